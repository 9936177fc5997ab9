# Prometheus rules.
groups:
  - name: everseg
    rules:
      - alert: EversegReplicaDown
        expr: > # Scraped by annotation, the job has another name.
          up == 0
          and on (job, instance) (up{job="everseg"} or last_over_time(everseg_live_release[1d]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: EversegNoReplica
        expr: absent(everseg_live_release)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers.

      - alert: EversegReleaseNotServed
        expr: > # Under --follow, a replica is rightly behind the newest release.
          everseg_live_release != everseg_alias_release
          or (everseg_live_release unless everseg_alias_release)
          < on (job) group_left max by (job) (everseg_latest_release)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is stuck on release {{ $value }}. Run everseg verify."

      - alert: EversegRegistryUnreachable
        expr: everseg_registry_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the registry, so changes and jobs fail."

      - alert: EversegRedisUnreachable
        expr: everseg_redis_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees changes only when it polls."

      - alert: EversegOverloaded
        expr: >
          sum by (job) (rate(everseg_requests_total{code=~"overloaded|deadline"}[5m]))
          / sum by (job) (rate(everseg_requests_total{method="POST"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests are refused for load. Add replicas.

      - alert: EversegJobFailed
        expr: max by (job) (increase(everseg_jobs_ended_total{state="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A training job failed. GET /v1/admin/jobs gives its cause.

      - alert: EversegJobsWaiting
        expr: max by (job) (everseg_oldest_job_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A training job has been queued or running for an hour. Check the workers.

      - alert: EversegInternalErrors
        expr: >
          increase(everseg_requests_total{status="500"}[10m]) > 0
          or (everseg_requests_total{status="500"} unless everseg_requests_total offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answered 500 on {{ $labels.route }}. Its log has more."

      - alert: EversegPhotosNotCollected
        expr: increase(everseg_collected_total{outcome="dropped"}[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops doubtful photos. Its log has the cause."

      - alert: EversegScrapeHasNoKey
        expr: everseg_photos_total unless on (job, instance) everseg_class_routed_total
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives no series by class. Send an API key with the scrape."

  # Each class's last hour against the day before it, where both have 50 photos.
  - name: everseg-classes
    rules:
      - record: class:unlike:mean1h
        expr: >
          sum by (job, class) (increase(everseg_class_unlike_sum[1h]))
          / (sum by (job, class) (increase(everseg_class_unlike_count[1h])) >= 50)
      - record: class:unlike:mean1d
        expr: >
          sum by (job, class) (increase(everseg_class_unlike_sum[1d] offset 1h))
          / (sum by (job, class) (increase(everseg_class_unlike_count[1d] offset 1h)) >= 50)
      - record: class:doubtful:mean1h
        expr: >
          sum by (job, class) (increase(everseg_class_doubtful_total[1h]))
          / (sum by (job, class) (increase(everseg_class_unlike_count[1h])) >= 50)
      - record: class:doubtful:mean1d
        expr: >
          sum by (job, class) (increase(everseg_class_doubtful_total[1d] offset 1h))
          / (sum by (job, class) (increase(everseg_class_unlike_count[1d] offset 1h)) >= 50)
      - record: class:present:mean1h
        expr: >
          sum by (job, class) (increase(everseg_class_present_total[1h]))
          / (sum by (job, class) (increase(everseg_class_unlike_count[1h])) >= 50)
      - record: class:present:mean1d
        expr: >
          sum by (job, class) (increase(everseg_class_present_total[1d] offset 1h))
          / (sum by (job, class) (increase(everseg_class_unlike_count[1d] offset 1h)) >= 50)

      - alert: EversegClassPhotosChanged
        expr: class:unlike:mean1h - class:unlike:mean1d > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The photos have become unlike the examples of {{ $labels.class }}. Has a camera moved?"

      - alert: EversegClassDoubtful
        expr: class:doubtful:mean1h - class:doubtful:mean1d > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.class }} doubts far more photos than it did. Collect some, and review them."

      - alert: EversegClassVanished
        expr: class:present:mean1h < (class:present:mean1d > 0.2) / 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.class }} is found in under a quarter of its usual share of photos."
