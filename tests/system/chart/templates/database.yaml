apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {password: {{ .Values.password | quote }}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-db}
spec:
  clusterIP: None
  selector: {app: {{ .Release.Name }}-db}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ .Release.Name }}-db}
spec:
  serviceName: {{ .Release.Name }}-db
  selector: {matchLabels: {app: {{ .Release.Name }}-db}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-db}
    spec:
      nodeSelector: {ssd: "true"}
      securityContext: {runAsUser: 70, runAsGroup: 70, fsGroup: 70}
      containers:
        - name: postgres
          image: {{ .Values.image }}
          env:
            - {name: PGDATA, value: /data/pg}
            - {name: VERSION, value: {{ .Values.version | quote }}}
          command:
            - sh
            - -ec
            - |
              if [ ! -d $PGDATA ]; then
                rm -rf /data/new
                initdb --pwfile /secret/password --auth-local trust --auth-host scram-sha-256 /data/new
                echo host all all all scram-sha-256 >>/data/new/pg_hba.conf
                mv /data/new $PGDATA
              fi
              chmod 700 $PGDATA
              exec postgres -h '*'
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 2, timeoutSeconds: 10}
          lifecycle: {preStop: {exec: {command: [pg_ctl, stop, --mode, fast]}}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secret, mountPath: /secret}
            - {name: run, mountPath: /var/run/postgresql}
      volumes:
        - {name: secret, secret: {secretName: {{ .Release.Name }}}}
        - {name: run, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
