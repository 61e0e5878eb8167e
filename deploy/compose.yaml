# adclick on the repository's model folder, with Prometheus. Train a model first, then:
#   ADCLICK_API_KEY=... docker compose -f deploy/compose.yaml up --build
name: adclick

services:
  adclick:
    build: ..
    image: adclick
    environment:
      ADCLICK_API_KEY: ${ADCLICK_API_KEY:?Set ADCLICK_API_KEY}
      ADCLICK_WORKERS: ${ADCLICK_WORKERS:-1}
      ADCLICK_RECORD: ${ADCLICK_RECORD:-false}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["../models:/models:ro", "recorded:/data"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    secrets: [adclick_api_key]
    restart: unless-stopped

secrets:
  adclick_api_key:
    environment: ADCLICK_API_KEY

volumes:
  recorded:
  metrics:
