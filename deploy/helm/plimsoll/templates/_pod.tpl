{{/* The name leaves room for a suffix, and for the hash that a StatefulSet adds. */}}
{{- define "plimsoll.name" -}}
{{- .Release.Name | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{/* The labels of one kind of pod. It takes `root` and `role`. */}}
{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end -}}

{{- define "plimsoll.ownSecretName" -}}
{{- include "plimsoll.name" . }}-made-keys
{{- end -}}

{{/* A release that has made its own Secret keeps using it, so that its callers' key does not change by itself. */}}
{{- define "plimsoll.secretName" -}}
{{- $own := include "plimsoll.ownSecretName" . -}}
{{- if .Values.secretName -}}
  {{- .Values.secretName -}}
{{- else if and (lookup "v1" "Secret" .Release.Namespace "plimsoll") (not (lookup "v1" "Secret" .Release.Namespace $own)) -}}
  plimsoll
{{- else -}}
  {{- $own -}}
{{- end -}}
{{- end -}}

{{- define "plimsoll.secret" -}}
- name: {{ .variable }}
  valueFrom:
    secretKeyRef: {name: {{ include "plimsoll.secretName" .root | quote }}, key: {{ .key }}, optional: {{ .optional | default false }}}
{{- end -}}

{{/* What both kinds of pod share. It takes `root`, `role`, `plan` and `host`. It ends inside the container. */}}
{{- define "plimsoll.pod" -}}
{{- $values := .root.Values -}}
{{- $annotations := deepCopy $values.podAnnotations -}}
{{- if eq .role "server" -}}
  {{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8002") -}}
{{- end -}}
metadata:
  labels: {{- include "plimsoll.selector" . | nindent 4 }}
  annotations: {{ toJson $annotations }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add $values.drainSeconds 15 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- range list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
  {{- if get $values . }}
  {{ . }}: {{ toJson (get $values .) }}
  {{- end }}
  {{- end }}
  volumes:
    - {{ toJson (merge (dict "name" "cache") ($values.cache | default (dict "emptyDir" dict))) }}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ max 1 (div (add .host.shm_bytes 1048575) 1048576) }}Mi}
    {{- range $values.volumes }}
    - {{ toJson . }}
    {{- end }}
  containers:
    - name: plimsoll
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      resources: {{- include "plimsoll.resources" . | nindent 8 }}
      # New requests still come for a moment after a pod starts to end.
      lifecycle:
        preStop:
          exec: {command: [sleep, "5"]}
      volumeMounts:
        - {name: cache, mountPath: /cache}
        - {name: shm, mountPath: /dev/shm}
        {{- range $values.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
      env:
        {{- if eq .role "server" }}
        {{- if $values.allowKeyless }}
        - {name: PLIMSOLL_ALLOW_KEYLESS, value: "true"}
        {{- else }}
        {{- include "plimsoll.secret" (dict "root" .root "variable" "PLIMSOLL_API_KEY" "key" "api-key") | nindent 8 }}
        {{- end }}
        {{- include "plimsoll.secret" (dict "root" .root "variable" "HF_TOKEN" "key" "hf-token" "optional" true) | nindent 8 }}
        {{- end }}
        {{- if gt (len .plan.hosts) 1 }}
        {{- include "plimsoll.secret" (dict "root" .root "variable" "PLIMSOLL_JOIN_SECRET" "key" "join-secret") | nindent 8 }}
        - {name: PLIMSOLL_JOIN_TIMEOUT, value: {{ int64 $values.startupSeconds | quote }}}
        {{- end }}
        - {name: PLIMSOLL_LOG_FORMAT, value: json}
        {{- range $values.env }}
        - {{ toJson . }}
        {{- end }}
{{- end -}}
