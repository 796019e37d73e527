# A coordinator and three sites on generated data, with mutual TLS. See docs/deployment.md.
#
#   docker compose up --wait
#   docker compose exec analyst dkde query demo --at 0,3

x-container: &container
  image: localhost/dkde
  pull_policy: never
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-lasting: &lasting
  <<: *container
  restart: unless-stopped
  depends_on:
    prepare: {condition: service_completed_successfully}

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 2m

x-site: &site
  <<: *lasting
  command: [dkde, site, serve]
  environment:
    DKDE_SITE_DATA: /data
    DKDE_SITE_RELEASE: rows
    DKDE_SITE_COLUMNS: x,y
    DKDE_SITE_LISTEN: 0.0.0.0:7401
    DKDE_SITE_TLS: /tls
    DKDE_SITE_STATE: /state
  healthcheck:
    <<: *health
    test: [CMD, dkde, site, health]
  networks: [sites]

services:
  # The only container that sees the authority's key. It has no network, and exits.
  prepare:
    <<: *container
    build: {context: ., dockerfile: deploy/Dockerfile}
    command: [python, /opt/prepare.py, /prepare]
    network_mode: none
    volumes:
      - ca:/prepare/ca
      - coordinator-tls:/prepare/tls/coordinator
      - analyst-tls:/prepare/tls/analyst
      - north-tls:/prepare/tls/north
      - east-tls:/prepare/tls/east
      - west-tls:/prepare/tls/west
      - north-data:/prepare/data/north
      - east-data:/prepare/data/east
      - west-data:/prepare/data/west

  north:
    <<: *site
    volumes: ["north-tls:/tls:ro", "north-data:/data:ro", "north-state:/state"]

  east:
    <<: *site
    volumes: ["east-tls:/tls:ro", "east-data:/data:ro", "east-state:/state"]

  west:
    <<: *site
    volumes: ["west-tls:/tls:ro", "west-data:/data:ro", "west-state:/state"]

  coordinator:
    <<: *lasting
    command: [dkde, coordinator, serve]
    environment:
      DKDE_COORDINATOR_SITE: north=north:7401 east=east:7401 west=west:7401
      DKDE_COORDINATOR_LISTEN: 0.0.0.0:7400
      DKDE_COORDINATOR_TLS: /tls
      DKDE_COORDINATOR_STATE: /state
      # Docker passes on the host's proxy, which cannot reach these names.
      no_grpc_proxy: north,east,west
    healthcheck:
      <<: *health
      test: [CMD, dkde, coordinator, health]
    networks: [default, sites]
    ports: ["127.0.0.1:${DKDE_PORT:-7400}:7400"]
    volumes: ["coordinator-tls:/tls:ro", "coordinator-state:/state"]

  # Fits the model `demo` unless it exists, and then waits for `docker compose exec`.
  analyst:
    <<: *lasting
    command:
      - sh
      - -ec
      - |
        dkde models show demo 2> /dev/null || dkde fit --name demo --columns x,y
        echo "Now try: docker compose exec analyst dkde query demo --at 0,3"
        touch /tmp/ready
        trap "exit 0" TERM; sleep infinity & wait
    environment:
      DKDE_COORDINATOR: coordinator:7400
      DKDE_TLS: /tls
      no_grpc_proxy: coordinator
    healthcheck:
      <<: *health
      test: [CMD, test, -e, /tmp/ready]
      interval: 2s
    depends_on:
      coordinator: {condition: service_healthy}
      north: {condition: service_healthy}
      east: {condition: service_healthy}
      west: {condition: service_healthy}
    volumes: ["analyst-tls:/tls:ro"]

networks:
  # No route leads from a site to the analyst or to the world.
  sites: {internal: true}

volumes:
  ca:
  analyst-tls:
  coordinator-tls:
  coordinator-state:
  north-tls:
  north-data:
  north-state:
  east-tls:
  east-data:
  east-state:
  west-tls:
  west-data:
  west-state:
