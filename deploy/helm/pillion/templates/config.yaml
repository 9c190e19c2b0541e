{{- if and (gt (int .Values.replicas) 1) (not (and (dig "shared" "redis" "" .Values.config) (dig "shared" "postgres" "" .Values.config))) }}
{{- fail "More than one replica needs config.shared.redis and config.shared.postgres, or a retried write could be sent twice." }}
{{- end }}
{{- $admin := dict "listen" (dig "admin" "listen" "[::]:8119" .Values.config) }}
{{- $tls := dict "bundle" "/var/lib/pillion/ca-bundle.pem" }}
{{- if .Values.tlsSecret }}
{{- $pair := dict "cert" "/etc/pillion/tls/tls.crt" "key_file" "/etc/pillion/tls/tls.key" }}
{{- $_ := set $admin "tls" $pair }}
{{- $_ := set $tls "listener" $pair }}
{{- end }}
{{- if .Values.caSecret }}
{{- $_ := merge $tls (dict "ca_cert" "/etc/pillion/ca/tls.crt" "ca_key_file" "/etc/pillion/ca/tls.key") }}
{{- end }}
{{- $fixed := dict "version" 1 "listen" (dig "listen" "[::]:8118" .Values.config) "admin" $admin "tls" $tls "rules" "/etc/pillion/rules" "data" "/var/lib/pillion/data" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-config}
data:
  sidecar.yaml: {{ merge $fixed .Values.config | toYaml | quote }}
{{- if not .Values.rulesConfigMap }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-rules}
data: {{ toJson .Values.rules }}
{{- end }}
