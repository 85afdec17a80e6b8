# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: each alert fires on a faulty instance, and none on a sound one
    interval: 1m
    input_series:
      - {series: 'up{job="transom", instance="sound"}', values: 1x60}
      - {series: 'transom_audits_total{instance="sound", verdict="disagreed"}', values: 0x60}
      - {series: 'transom_reloads_total{instance="sound", outcome="refused"}', values: 0x60}
      - {series: 'transom_requests_total{instance="sound", route="panes"}', values: 0+100x60}
      - {series: 'transom_requests_total{instance="sound", route="upstream", reason="over-budget"}', values: 0+1x60}
      - {series: 'transom_requests_total{instance="sound", route="upstream", reason="store-error"}', values: 0x40 3x20}
      - {series: 'up{job="transom", instance="faulty"}', values: 1x50 0x10}
      - {series: 'transom_audits_total{instance="faulty", verdict="disagreed"}', values: 0x30 1x30}
      - {series: 'transom_reloads_total{instance="faulty", outcome="refused"}', values: 0x50 1x10}
      - {series: 'transom_requests_total{instance="faulty", route="upstream", reason="over-budget"}', values: 0+9x60}
      - {series: 'transom_requests_total{instance="faulty", route="upstream", reason="internal"}', values: 0+1x60}
      - {series: 'transom_requests_total{instance="faulty", route="upstream", reason="no-decoding"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 58m
        exp_samples:
          - {labels: '{instance="faulty", alertname="TransomDown"}', value: 1}
          - {labels: '{instance="faulty", alertname="TransomDisagreed"}', value: 1}
          - {labels: '{instance="faulty", alertname="TransomFaults"}', value: 1}
          - {labels: '{instance="faulty", alertname="TransomShortOfMemory"}', value: 1}
          - {labels: '{instance="faulty", alertname="TransomCannotSeeChanges"}', value: 1}
          - {labels: '{instance="faulty", alertname="TransomReloadRefused"}', value: 1}
