# Prometheus rules. The thresholds for latency are a start; set them from your own load.
groups:
  - name: plimsoll
    rules:
      - alert: PlimsollGone
        expr: max by (model_name) (max_over_time(plimsoll_ready[1h])) unless max by (model_name) (plimsoll_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No server of {{ $labels.model_name }} answers. The last line of its log has the cause.
      - alert: PlimsollNotAlive
        expr: plimsoll_live == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a dead listener or a step that is far overdue. Restart it."
      - alert: PlimsollNotReady
        expr: plimsoll_ready == 0 unless on (instance) changes(plimsoll_load_progress_ratio[10m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is neither ready nor loading. It may be waiting for a host."
      - alert: PlimsollRanksRestarted
        expr: increase(plimsoll_restarts_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A rank of {{ $labels.instance }} died or stalled. The log names it and the cause.
      - alert: PlimsollRequestsFail
        expr: >
          sum without (outcome) (rate(plimsoll_requests_total{outcome="failed"}[5m]))
          / sum without (outcome) (rate(plimsoll_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of the requests to {{ $labels.instance }} fail.
      - alert: PlimsollRequestsRefused
        expr: >
          sum without (outcome) (rate(plimsoll_requests_total{outcome="refused"}[5m]))
          / sum without (outcome) (rate(plimsoll_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses over 5% of requests. Its queue is full, or they are invalid."
      - alert: PlimsollCacheTooSmall
        expr: rate(plimsoll_preemptions_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps computing sequences again. Try --kv-cache-dtype int8, or more GPUs."
      - alert: PlimsollSlowFirstToken
        expr: histogram_quantile(0.95, rate(plimsoll_time_to_first_token_seconds_bucket[5m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests to {{ $labels.instance }} wait 10 s for a first token. Add a replica.
      - alert: PlimsollLogDropped
        expr: increase(plimsoll_log_lines_dropped_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops lines of its log. Whatever reads its standard error has fallen behind."
