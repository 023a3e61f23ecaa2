{{- /* The further hosts of a node that has several. They open no port, and the server watches them. */}}
{{- $plan := include "plimsoll.plan" . | fromJson }}
{{- if gt (len ($plan.hosts | default list)) 1 }}
{{- $pod := dict "root" . "role" "host" "plan" $plan "host" (index $plan.hosts 1) }}
{{- $name := include "plimsoll.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-host
  labels: {{- include "plimsoll.selector" $pod | nindent 4 }}
spec:
  replicas: {{ mul .Values.replicas (sub (len $plan.hosts) 1) }}
  podManagementPolicy: Parallel
  serviceName: {{ $name }}-first
  selector:
    matchLabels: {{- include "plimsoll.selector" $pod | nindent 6 }}
  template:
    {{- include "plimsoll.pod" $pod | nindent 4 }}
          args: [join, "{{ $name }}-first:29501"]
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-first
  labels: {{- include "plimsoll.selector" $pod | nindent 4 }}
spec:
  clusterIP: None
  # The server becomes ready only after the others have found it.
  publishNotReadyAddresses: true
  selector: {{- include "plimsoll.selector" (dict "root" . "role" "server") | nindent 4 }}
  ports:
    - {name: join, port: 29501}
{{- end }}
