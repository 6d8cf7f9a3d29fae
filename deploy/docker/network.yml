# Three routers, each linked to both others. docs/guides/containers.md has the commands.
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
      - test -e /secrets/admin.env || martlet init /secrets --shared-passwords east=east west=west north=north;
        chown -R martlet:martlet /secrets
    volumes:
      - network-secrets:/secrets
      - east-settings:/secrets/east
      - west-settings:/secrets/west
      - north-settings:/secrets/north

  # docker compose run --rm cli status
  cli:
    image: ${MARTLET_IMAGE:-martlet}
    profiles: [cli]
    entrypoint: [sh, -c, '. /secrets/admin.env && exec martlet "$$@"', martlet]
    volumes: ["network-secrets:/secrets"]

  east:
    <<: *router
    volumes: ["east-settings:/etc/martlet:ro", "east-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4300:4300", "127.0.0.1:8883:8883", "127.0.0.1:5671:5671", "127.0.0.1:9089:9089"]

  west:
    <<: *router
    volumes: ["west-settings:/etc/martlet:ro", "west-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4301:4300", "127.0.0.1:8884:8883", "127.0.0.1:5672:5671", "127.0.0.1:9090:9089"]

  north:
    <<: *router
    volumes: ["north-settings:/etc/martlet:ro", "north-data:/var/lib/martlet"]
    ports: ["127.0.0.1:4302:4300", "127.0.0.1:8885:8883", "127.0.0.1:5673:5671", "127.0.0.1:9091:9089"]

volumes:
  network-secrets:
  east-settings:
  west-settings:
  north-settings:
  east-data:
  west-data:
  north-data:
