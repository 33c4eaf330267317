apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-web}
data:
  index.cgi: |
    #!/bin/sh
    echo
    echo version $VERSION: $(psql -Atc 'select text from notes order by id')
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}}
spec:
  type: NodePort
  selector: {app: {{ .Release.Name }}-web}
  ports: [{port: 80, targetPort: 8000, nodePort: 30080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}-web}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}-web}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-web}
    spec:
      nodeSelector: {ssd: "false"}
      containers:
        - name: web
          {{- include "client" . | nindent 10 }}
          command: [sh, -c, "trap exit TERM; httpd -f -p 8000 -h /site & wait"]
          readinessProbe: {tcpSocket: {port: 8000}, periodSeconds: 2}
          volumeMounts: [{name: site, mountPath: /site/cgi-bin}]
      volumes: [{name: site, configMap: {name: {{ .Release.Name }}-web, defaultMode: 0755}}]
