# Stands in for a database. It writes to the board's disk, so it must not run on an SD card.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: database
spec:
  # Two versions must never have the files open at once.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: database
  template:
    metadata:
      labels:
        app: database
    spec:
      nodeSelector:
        ssd: "true"
      containers:
        - name: database
          image: docker.io/library/busybox:1.37
          command: [sh, -c]
          args:
            - |
              trap exit TERM
              date >> /data/starts
              echo "The database has started $(wc -l < /data/starts) time(s)." | tee /data/index.html
              httpd -f -p 8000 -h /data & wait
          resources:
            requests: {cpu: 100m, memory: 32Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          hostPath: {path: /var/data/example-database, type: DirectoryOrCreate}
---
apiVersion: v1
kind: Service
metadata:
  name: database
spec:
  selector: {app: database}
  ports:
    - {port: 80, targetPort: 8000}
