{{/* Each listener's port by its name, as JSON. They follow `config`, where that says where to listen. */}}
{{- define "pillion.ports" -}}
{{- $config := .Values.config }}
{{- $listeners := dict
  "agents" (dig "listen" ":8118" $config)
  "admin" (dig "admin" "listen" ":8119" $config)
  "grpc" (dig "grpc" "listen" "" $config)
  "postgres" (dig "postgres" "listen" "" $config) }}
{{- $ports := dict }}
{{- range $name, $listen := $listeners }}{{ if $listen }}
{{- if regexMatch "^(127\\.|localhost:|\\[::1\\])" $listen }}
{{- fail (printf "Nothing outside the pod could reach the %s listener on %s. Listen on [::]:PORT." $name $listen) }}
{{- end }}
{{- $_ := set $ports $name (splitList ":" $listen | last) }}
{{- end }}{{ end }}
{{- toJson $ports }}
{{- end }}
