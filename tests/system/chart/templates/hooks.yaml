apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: post-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          {{- include "client" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              until pg_isready; do sleep 1; done
              psql -c "create table if not exists notes (id serial, text text); insert into notes (text) values ('migrated-$VERSION')"
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  annotations: {helm.sh/hook: test}
spec:
  restartPolicy: Never
  containers:
    - name: test
      image: {{ .Values.image }}
      command: [sh, -c, "until wget -qO- http://{{ .Release.Name }} | grep migrated; do sleep 1; done"]
