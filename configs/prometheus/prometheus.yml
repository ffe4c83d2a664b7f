# Scrapes a run on this host that has `metrics.listen: 127.0.0.1:9464`:
#   prometheus --config.file=configs/prometheus/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: shoal
    static_configs:
      # One port for each rank of each host. Those that no rank uses raise no alert.
      - targets:
          - 127.0.0.1:9464
          - 127.0.0.1:9465
          - 127.0.0.1:9466
          - 127.0.0.1:9467
          - 127.0.0.1:9468
          - 127.0.0.1:9469
          - 127.0.0.1:9470
          - 127.0.0.1:9471
