# Grafana's data sources, pointed at Transom. Put this in /etc/grafana/provisioning/datasources/, and keep those you use.
# Grafana fills in the variables from its environment. TRANSOM_HOST is where Transom runs, such as localhost.
apiVersion: 1

datasources:
  - name: Prometheus
    uid: transom-prometheus
    type: prometheus
    access: proxy
    url: http://${TRANSOM_HOST}:9190
    isDefault: true
    jsonData:
      httpMethod: POST
      timeInterval: 15s

  # Needs the plugin. Transom speaks ClickHouse's HTTP interface, and not the native protocol.
  - name: ClickHouse
    uid: transom-clickhouse
    type: grafana-clickhouse-datasource
    jsonData:
      protocol: http
      host: ${TRANSOM_HOST}
      port: 8223
      username: grafana
    secureJsonData:
      password: $CLICKHOUSE_PASSWORD

  # Use `sslmode: verify-full` once Transom's [postgres] section has `listen_cert_file`.
  - name: PostgreSQL
    uid: transom-postgres
    type: postgres
    url: ${TRANSOM_HOST}:5532
    user: grafana
    jsonData:
      database: postgres
      sslmode: disable
    secureJsonData:
      password: $POSTGRES_PASSWORD
