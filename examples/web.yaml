# A web server on port 8480 of a board that the internet can reach. Its page comes from the database.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  # A board has the port once, so the old version must go before the new one comes.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      nodeSelector:
        public_ip: "true"
      containers:
        - name: web
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              trap exit TERM
              mkdir -p /tmp/cgi-bin
              cat > /tmp/cgi-bin/index.cgi <<END
              #!/bin/sh
              echo; echo "$GREETING"
              wget -qO- http://database/ || echo "The database does not answer."
              END
              chmod +x /tmp/cgi-bin/index.cgi
              httpd -f -v -p 8480 -h /tmp & wait
          env:
            - {name: GREETING, value: Hello from a container that Drupe placed.}
          ports:
            - {containerPort: 8480, hostPort: 8480}
