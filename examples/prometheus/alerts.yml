groups:
  - name: transom
    rules:
      - alert: TransomDown
        expr: up{job="transom"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Transom on {{ $labels.instance }} is down, and its clients reach no store.

      - alert: TransomDisagreed
        expr: increase(transom_audits_total{verdict="disagreed"}[1h]) > 0
        labels:
          severity: critical
        annotations:
          summary: An answer of {{ $labels.instance }} differed from the store's. /-/audits has the query.

      - alert: TransomFaults
        expr: sum by (instance, reason) (rate(transom_requests_total{reason=~"internal|plugin-fault|store-error"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} keeps forwarding queries for the reason {{ $labels.reason }}.'

      - alert: TransomShortOfMemory
        expr: |
          sum by (instance) (rate(transom_requests_total{reason="over-budget"}[5m]))
            / sum by (instance) (rate(transom_requests_total{reason!="not-a-query"}[5m])) > 0.05
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Over 5% of the queries on {{ $labels.instance }} do not fit in its memory.

      - alert: TransomCannotSeeChanges
        expr: sum by (instance, reason) (rate(transom_requests_total{reason=~"no-decoding|no-remote-read"}[5m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} forwards queries for the reason {{ $labels.reason }}. Run transom check.'

      - alert: TransomReloadRefused
        expr: increase(transom_reloads_total{outcome="refused"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} kept its old settings. Its log has the cause.'
