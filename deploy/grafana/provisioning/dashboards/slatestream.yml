apiVersion: 1
providers:
  - name: slatestream
    type: file
    options: {path: /etc/grafana/dashboards}
