{{- $plan := include "plimsoll.plan" . | fromJson }}
{{- if $plan.hosts }}
{{- $pod := dict "root" . "role" "server" "plan" $plan "host" (first $plan.hosts) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "plimsoll.name" . }}
  labels: {{- include "plimsoll.selector" $pod | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A new pod may need the GPUs that an old one holds.
  {{- if gt (int .Values.replicas) 1 }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  selector:
    matchLabels: {{- include "plimsoll.selector" $pod | nindent 6 }}
  template:
    {{- include "plimsoll.pod" $pod | nindent 4 }}
          args:
            - serve
            - {{ .Values.model | quote }}
            - --host=0.0.0.0
            - --drain-timeout={{ int64 .Values.drainSeconds }}
            - --nnodes={{ len $plan.hosts }}
            {{- include "plimsoll.plannedFlags" $plan | nindent 12 }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          startupProbe:
            grpc: {port: 8001}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div .Values.startupSeconds 5 }}
          readinessProbe:
            grpc: {port: 8001}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            grpc: {port: 8001, service: liveness}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "plimsoll.name" . }}
  labels: {{- include "plimsoll.selector" $pod | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "plimsoll.selector" $pod | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
{{- end }}
