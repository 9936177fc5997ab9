# For a Prometheus in the cluster. List this file in `scrape_config_files`.
scrape_configs:
  - job_name: everseg
    # The series by class need one of the API keys. Leave this out if the replicas have none.
    authorization:
      credentials_file: /etc/prometheus/everseg-key
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: app.kubernetes.io/name=everseg,app.kubernetes.io/component=replica
