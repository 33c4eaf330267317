# Written as for any Docker host. Nothing in it is Drupe's.
name: home
services:
  recorder:
    image: busybox:1
    init: true
    entrypoint:
      - sh
      - -ec
      - |
        for folder in /mnt /opt /srv /DATA /config; do echo started >>$$folder/index.html; done
        sync
        exec sleep infinity
    volumes:
      - /mnt/app:/mnt
      - /opt/app:/opt
      - /srv/app:/srv
      - /DATA/app:/DATA
      - /etc/app:/config
      - /etc/localtime:/etc/localtime:ro
      - /etc/timezone:/etc/timezone:ro
      - /var/run/docker.sock:/var/run/docker.sock
  web:
    image: busybox:1
    user: "1000:1000"
    entrypoint: httpd -f -p 80 -h /www
    ports: ["8000:80"]
    volumes: ["/mnt/app:/www:ro"]
  dns:
    image: busybox:1
    # Debian's busybox has no name server, so this answers in HTTP.
    entrypoint: sh -c 'echo port 53 >/tmp/index.html; exec httpd -f -p 53 -h /tmp'
    ports: ["53:53/udp", "53:53/tcp"]
