global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: adclick
    authorization:
      credentials_file: /run/secrets/adclick_api_key
    static_configs:
      - targets: ["adclick:8000"]
