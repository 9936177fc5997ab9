# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: only the replica that lags is named
    interval: 1m
    input_series:
      - {series: 'everseg_live_release{job="everseg", instance="a"}', values: 7 8 8 8 8}
      - {series: 'everseg_live_release{job="everseg", instance="b"}', values: 7 7 7 7 7}
      - {series: 'everseg_latest_release{job="everseg", instance="a"}', values: 7 8 8 8 8}
      - {series: 'everseg_latest_release{job="everseg", instance="b"}', values: 7 7 7 7 7}
    alert_rule_test:
      - {eval_time: 2m, alertname: EversegReleaseNotServed}
      - eval_time: 4m
        alertname: EversegReleaseNotServed
        exp_alerts:
          - exp_labels: {severity: critical, job: everseg, instance: b}
            exp_annotations: {summary: b is stuck on release 7. Run everseg verify.}

  - name: the first 500 counts, though its series starts at 1
    interval: 1m
    input_series:
      - {series: 'everseg_requests_total{instance="a", route="/r", status="500"}', values: _ 1x20}
    alert_rule_test:
      - eval_time: 2m
        alertname: EversegInternalErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, route: /r, status: "500"}
            exp_annotations: {summary: a answered 500 on /r. Its log has more.}
      - {eval_time: 20m, alertname: EversegInternalErrors}
