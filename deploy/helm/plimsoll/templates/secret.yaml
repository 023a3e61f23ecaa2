{{- $name := include "plimsoll.ownSecretName" . }}
{{- if and (not .Values.secretName) (eq $name (include "plimsoll.secretName" .)) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "plimsoll.selector" (dict "root" . "role" "server") | nindent 4 }}
data:
  {{- range list "api-key" "join-secret" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 43 | b64enc) | quote }}
  {{- end }}
{{- end }}
