{{- $ports := include "pillion.ports" . | fromJson }}
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }} }
spec:
  selector: {app.kubernetes.io/name: pillion, app.kubernetes.io/instance: {{ .Release.Name }} }
  ports:
    {{- range $name, $port := omit $ports "admin" }}
    - {name: {{ $name }}, port: {{ $port }} }
    {{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-admin}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: pillion, app.kubernetes.io/instance: {{ .Release.Name }} }
  ports:
    - {name: admin, port: {{ $ports.admin }} }
