{{/* The plan as JSON, once it has been checked against the other values. */}}
{{- define "plimsoll.plan" -}}
{{- $plan := .Values.plan | trimPrefix "\ufeff" | default "{}" | fromJson -}}
{{- if not (and .Values.model $plan.hosts) -}}
  {{- fail "set model, and give the output of `plimsoll plan MODEL --gpus LIST --json` as --set-file plan=plan.json" -}}
{{- else if not $plan.fits -}}
  {{- fail "the plan says that the model does not fit; `plimsoll plan` lists flags with which it does" -}}
{{- else if gt (len $plan.hosts) 1 -}}
  {{- if gt (int .Values.replicas) 1 -}}
    {{- fail "a node of several hosts has one replica; make a release for each node" -}}
  {{- end -}}
  {{- range $plan.hosts -}}
    {{- if ne .rank_count (first $plan.hosts).rank_count -}}
      {{- fail "the pods are alike, so plan for the same number of GPUs on each host" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if regexMatch "--ssl[-_]" (join " " .Values.args) -}}
  {{- fail "Kubernetes' gRPC probes cannot use TLS; leave out the --ssl flags, and end TLS at an ingress or a mesh" -}}
{{- end -}}
{{- toJson $plan -}}
{{- end -}}

{{/* Flags that hold the pod to the plan. On GPUs the KV cache is left to fill what is really free. */}}
{{- define "plimsoll.plannedFlags" -}}
- --device={{ .device }}
- --tp={{ len .ranks }}
- --max-model-len={{ int64 .max_model_len }}
- --max-num-seqs={{ int64 .max_num_seqs }}
- --max-num-batched-tokens={{ int64 .max_num_batched_tokens }}
- --staging={{ int64 .staging_bytes }}
{{- if eq .device "cpu" }}
- --kv-tokens={{ int64 .kv_tokens }}
- --threads={{ include "plimsoll.threads" . }}
{{- end }}
{{- end -}}

{{- define "plimsoll.threads" -}}
{{- $threads := 0 -}}
{{- range .ranks }}{{ $threads = add $threads .threads }}{{ end -}}
{{- $threads -}}
{{- end -}}

{{/* A pod's resources. It takes `root`, `plan` and `host`. /dev/shm counts against a pod's memory, as the CPU
     workers' memory does. The further 128 MiB are for the kernel's own records, and for a tokenizer that
     the plan did not see. */}}
{{- define "plimsoll.resources" -}}
{{- $bytes := add .host.host_bytes .host.shm_bytes 134217728 -}}
{{- $limits := deepCopy .root.Values.extraResources -}}
{{- $cores := add .host.rank_count 2 -}}
{{- if eq .plan.device "cpu" -}}
  {{- range .plan.ranks }}{{ $bytes = add $bytes .total_bytes }}{{ end -}}
  {{- $cores = include "plimsoll.threads" .plan | int -}}
{{- else -}}
  {{- $_ := set $limits .root.Values.gpuResource (int .host.rank_count) -}}
{{- end -}}
{{- $_ := set $limits "memory" (printf "%dMi" (div (add $bytes 1048575) 1048576)) -}}
{{- toYaml (dict "limits" $limits "requests" (merge (dict "cpu" $cores) $limits)) -}}
{{- end -}}
