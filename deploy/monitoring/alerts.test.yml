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

  - name: under --follow, only the replica that is not at its alias is named
    interval: 1m
    input_series:
      - {series: 'everseg_live_release{job="everseg", instance="a"}', values: 7x5}
      - {series: 'everseg_live_release{job="everseg", instance="b"}', values: 8x5}
      - {series: 'everseg_alias_release{job="everseg", instance="a"}', values: 7x5}
      - {series: 'everseg_alias_release{job="everseg", instance="b"}', values: 7x5}
      - {series: 'everseg_latest_release{job="everseg", instance="a"}', values: 9x5}
      - {series: 'everseg_latest_release{job="everseg", instance="b"}', values: 9x5}
    alert_rule_test:
      - eval_time: 4m
        alertname: EversegReleaseNotServed
        exp_alerts:
          - exp_labels: {severity: critical, job: everseg, instance: b}
            exp_annotations: {summary: b is stuck on release 8. Run everseg verify.}

  - name: a replica that is down is named under any job, and another program's pod is not
    interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", instance="a"}', values: 1 1 0x20}
      - {series: 'everseg_live_release{job="kubernetes-pods", instance="a"}', values: 7 7 stale}
      - {series: 'up{job="kubernetes-pods", instance="other"}', values: 1 1 0x20}
      - {series: 'up{job="everseg", instance="b"}', values: 0x22}
    alert_rule_test:
      - eval_time: 20m
        alertname: EversegReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: kubernetes-pods, instance: a}
            exp_annotations: {summary: a does not answer.}
          - exp_labels: {severity: warning, job: everseg, instance: b}
            exp_annotations: {summary: b does not answer.}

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

  - name: only the class whose camera moved, after three hours, is named
    interval: 1m
    input_series:
      - {series: 'everseg_class_unlike_count{job="everseg", class="cell"}', values: 0+10x180 1810+10x90}
      - {series: 'everseg_class_unlike_sum{job="everseg", class="cell"}', values: 0+3x180 546+6x90}
      - {series: 'everseg_class_doubtful_total{job="everseg", class="cell"}', values: 0+1x180 186+6x90}
      - {series: 'everseg_class_present_total{job="everseg", class="cell"}', values: 0+8x180 1440+0x90}
      - {series: 'everseg_class_unlike_count{job="everseg", class="cat"}', values: 0+10x180 1810+10x90}
      - {series: 'everseg_class_unlike_sum{job="everseg", class="cat"}', values: 0+3x180 543+3x90}
      - {series: 'everseg_class_doubtful_total{job="everseg", class="cat"}', values: 0+1x180 181+1x90}
      - {series: 'everseg_class_present_total{job="everseg", class="cat"}', values: 0+8x180 1448+8x90}
    alert_rule_test:
      - {eval_time: 3h, alertname: EversegClassPhotosChanged}
      - eval_time: 265m
        alertname: EversegClassPhotosChanged
        exp_alerts:
          - exp_labels: {severity: warning, job: everseg, class: cell}
            exp_annotations:
              summary: The photos have become unlike the examples of cell. Has a camera moved?
      - {eval_time: 3h, alertname: EversegClassDoubtful}
      - eval_time: 265m
        alertname: EversegClassDoubtful
        exp_alerts:
          - exp_labels: {severity: warning, job: everseg, class: cell}
            exp_annotations:
              summary: cell doubts far more photos than it did. Collect some, and review them.
      - {eval_time: 3h, alertname: EversegClassVanished}
      - eval_time: 265m
        alertname: EversegClassVanished
        exp_alerts:
          - exp_labels: {severity: warning, job: everseg, class: cell}
            exp_annotations:
              summary: cell is found in under a quarter of its usual share of photos.

  - name: only the replica that is scraped without a key is named
    interval: 1m
    input_series:
      - {series: 'everseg_photos_total{job="everseg", instance="a"}', values: 0x20}
      - {series: 'everseg_photos_total{job="everseg", instance="b"}', values: 0x20}
      - {series: 'everseg_class_routed_total{job="everseg", instance="a"}', values: 0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: EversegScrapeHasNoKey
        exp_alerts:
          - exp_labels: {severity: warning, job: everseg, instance: b}
            exp_annotations: {summary: b gives no series by class. Send an API key with the scrape.}
