# Prometheus, Transom in front of it, and Grafana on http://localhost:3000 with Transom's own dashboard.
name: transom

services:
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  transom:
    build:
      context: ../..
      dockerfile: examples/docker/Dockerfile
    environment:
      TRANSOM_PROMETHEUS_UPSTREAM: http://prometheus:9090
      TRANSOM_PROMETHEUS_LISTEN: 0.0.0.0:9190
      TRANSOM_ADMIN_LISTEN: 0.0.0.0:9199
      TRANSOM_MEMORY: 1GiB
      # From the shell, if it is set there. The status page needs it.
      TRANSOM_ADMIN_TOKEN:
    ports:
      - 127.0.0.1:9190:9190
      - 127.0.0.1:9199:9199
    volumes:
      - transom:/var/lib/transom
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 35s
    depends_on: [prometheus]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      TRANSOM_HOST: transom
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/datasources.yaml:/etc/grafana/provisioning/datasources/transom.yaml:ro
      - ../grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/transom.yaml:ro
      - ../grafana/transom.json:/etc/grafana/dashboards/transom.json:ro
    depends_on: [transom]

volumes:
  prometheus:
  transom:
