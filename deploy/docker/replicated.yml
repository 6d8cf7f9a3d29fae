# A router on three instances, and two edge routers that link to it. docs/guides/containers.md has the commands.
version: "3.9"

x-router: &router
  image: ${MARTLET_IMAGE:-martlet}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    init: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, martlet, ready, --tls-ca, /etc/martlet/ca.pem]
    interval: 5s

services:
  # Writes the settings, secrets and certificates once. Each router sees only its own.
  init:
    image: ${MARTLET_IMAGE:-martlet}
    user: root
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - test -e /secrets/admin.env || martlet init /secrets --shared-passwords --hub core core=core-0,core-1,core-2 edge1=edge1 edge2=edge2;
        chown -R martlet:martlet /secrets
    volumes:
      - replicated-secrets:/secrets
      - core-settings:/secrets/core
      - edge1-settings:/secrets/edge1
      - edge2-settings:/secrets/edge2

  # docker compose run --rm cli status
  cli:
    image: ${MARTLET_IMAGE:-martlet}
    profiles: [cli]
    entrypoint: [sh, -c, '. /secrets/admin.env && exec martlet "$$@"', martlet]
    volumes: ["replicated-secrets:/secrets"]

  core-0:
    <<: *router
    environment: {MARTLET_INSTANCE: "0"}
    volumes: ["core-settings:/etc/martlet:ro", "core-0-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4300:4300", "127.0.0.1:8883:8883", "127.0.0.1:5671:5671", "127.0.0.1:9089:9089"]

  core-1:
    <<: *router
    environment: {MARTLET_INSTANCE: "1"}
    volumes: ["core-settings:/etc/martlet:ro", "core-1-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4301:4300", "127.0.0.1:8884:8883", "127.0.0.1:5672:5671", "127.0.0.1:9090:9089"]

  core-2:
    <<: *router
    environment: {MARTLET_INSTANCE: "2"}
    volumes: ["core-settings:/etc/martlet:ro", "core-2-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4302:4300", "127.0.0.1:8885:8883", "127.0.0.1:5673:5671", "127.0.0.1:9091:9089"]

  edge1:
    <<: *router
    volumes: ["edge1-settings:/etc/martlet:ro", "edge1-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4303:4300", "127.0.0.1:8886:8883", "127.0.0.1:5674:5671", "127.0.0.1:9092:9089"]

  edge2:
    <<: *router
    volumes: ["edge2-settings:/etc/martlet:ro", "edge2-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4304:4300", "127.0.0.1:8887:8883", "127.0.0.1:5675:5671", "127.0.0.1:9093:9089"]

volumes:
  replicated-secrets:
  core-settings:
  edge1-settings:
  edge2-settings:
  core-0-data:
  core-1-data:
  core-2-data:
  edge1-data:
  edge2-data:
