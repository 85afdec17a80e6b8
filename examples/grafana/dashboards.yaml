# Loads transom.json from the folder below. Put this in /etc/grafana/provisioning/dashboards/.
apiVersion: 1

providers:
  - name: Transom
    type: file
    options:
      path: /etc/grafana/dashboards
