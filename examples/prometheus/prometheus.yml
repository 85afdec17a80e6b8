# Scrapes Transom's admin listener, under the name that it has in compose.yaml.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: transom
    static_configs:
      - targets: [transom:9199]
