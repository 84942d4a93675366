# docker compose -f deploy/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: streamhmm

x-streamhmm: &streamhmm
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment: {STREAMHMM_BROKER__URL: "mqtt://mosquitto:1883"}
  configs:
    - {source: streamhmm, target: /etc/streamhmm/streamhmm.yaml}
    - {source: machine, target: /etc/streamhmm/machine.yaml}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  mosquitto:
    image: eclipse-mosquitto:2.0
    # The shipped settings, with the container's address and directory.
    command:
      - sh
      - -c
      - >-
        sed -e 's/^listener .*/listener 1883/' -e 's|/var/lib/mosquitto/|/mosquitto/data/|'
        /shipped.conf > /tmp/mosquitto.conf && exec mosquitto -c /tmp/mosquitto.conf
    volumes: ["./mosquitto.conf:/shipped.conf:ro", "mosquitto:/mosquitto/data"]
    ports: ["127.0.0.1:1883:1883"]
    restart: unless-stopped

  streamhmm:
    <<: *streamhmm
    volumes: ["streamhmm:/var/lib/streamhmm"]
    ports: ["127.0.0.1:9877:9877"]
    stop_grace_period: 20s
    depends_on: [mosquitto]

  sensors:
    <<: *streamhmm
    command: [simulate, /etc/streamhmm/streamhmm.yaml, --streams, "8"]
    healthcheck: {disable: true}
    depends_on: {streamhmm: {condition: service_healthy}}

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  alertmanager:
    image: prom/alertmanager:v0.27.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/streamhmm.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/streamhmm.yaml:ro
      - ./grafana/dashboard.json:/dashboards/streamhmm.json:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

configs:
  streamhmm: {file: streamhmm.yaml}
  machine: {file: machine.yaml}

volumes: {mosquitto: {}, streamhmm: {}, prometheus: {}, alertmanager: {}}
