# For a Prometheus on the compose file's default network. List this file in `scrape_config_files`.
scrape_configs:
  - job_name: everseg
    # The series by class need one of the API keys. Leave this out if the replicas have none.
    authorization:
      credentials_file: /etc/prometheus/everseg-key
    static_configs:
      - targets: ["replica-1:8000", "replica-2:8000"]
