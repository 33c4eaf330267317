{{- define "client" -}}
image: {{ .Values.image }}
env:
  - {name: PGHOST, value: {{ .Release.Name }}-db-0.{{ .Release.Name }}-db}
  - {name: PGUSER, value: postgres}
  - {name: PGCONNECT_TIMEOUT, value: "3"}
  - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: {{ .Release.Name }}, key: password}}}
  - {name: VERSION, value: {{ .Values.version | quote }}}
{{- end }}
