# Your own Traefik on every public board, in front of the pods that have the label app=web.
# docs/tasks/ingress.md says how to make the Secret with its credential.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: traefik
spec:
  selector:
    matchLabels: { app: traefik }
  template:
    metadata:
      labels: { app: traefik }
      annotations:
        drupe.io/roles: slave_public
    spec:
      containers:
        - name: traefik
          image: docker.io/library/traefik:3
          args:
            - --entrypoints.web.address=:80
            - --providers.kubernetesingress.ingressclass=own-traefik
            - --global.checknewversion=false
          env:
            - { name: KUBECONFIG, value: /credential/kubeconfig }
          ports:
            - { containerPort: 80, hostPort: 80 }
          volumeMounts:
            - { name: credential, mountPath: /credential }
      volumes:
        - { name: credential, secret: { secretName: traefik } }
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: { app: web }
  ports:
    - { port: 80, targetPort: 8000 }
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: own-traefik
spec:
  controller: traefik.io/ingress-controller
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
spec:
  ingressClassName: own-traefik
  defaultBackend:
    service: { name: web, port: { number: 80 } }
