# The image has PostgreSQL, busybox, and the user postgres with the id 70.
image: localhost/postgres:1
version: 1
password: secret
