# shellcheck shell=bash
# The image and the Compose files. The clients run on the host, through the published ports.

test_image() {
  local base=martlet-test-base:bookworm
  if ! docker image inspect $base >/dev/null 2>&1; then
    debootstrap --variant=minbase bookworm "$work/base" >"$work/debootstrap.log"
    rm -rf "$work"/base/var/cache/apt "$work"/base/var/lib/apt/lists "$work"/base/usr/share/{doc,locale,man}
    tar -C "$work/base" -c . | docker import - $base >/dev/null
  fi
  docker build --quiet --network none --file deploy/docker/Dockerfile --tag "$MARTLET_IMAGE" \
    --build-arg BUILD_IMAGE=$base --build-arg BASE_IMAGE=$base .
  # shellcheck disable=SC2034
  image_built=yes
  [ "$(docker run --rm --network none --entrypoint id "$MARTLET_IMAGE" -u)" = 10001 ]
}

container() { compose ps -q "$1"; }

is_healthy() { [ "$(docker inspect --format '{{.State.Health.Status}}' "$(container "$1")")" = healthy ]; }

# A command for the router whose published ports are $1 above the usual ones.
at() {
  MARTLET_SERVER=127.0.0.1:$((4300 + $1)) MARTLET_ADMIN=127.0.0.1:$((9089 + $1)) dist/bin/martlet "${@:2}"
}

bring_up() {
  export COMPOSE_FILE=deploy/docker/$1.yml
  compose up --detach
  for service in "${@:2}"; do eventually is_healthy "$service"; done
  compose run --rm -T cli status >"$work/status"
  grep -q '^router ' "$work/status"
  docker cp "$(compose ps -q --all init | head -1):/secrets" "$work/$1"
  # shellcheck disable=SC1090
  . "$work/$1/admin.env"
  MARTLET_TLS_CA=$work/$1/ca.pem
  sent=0
}

bring_down() {
  compose down --volumes
  unset COMPOSE_FILE
}

forwards() { at "$1" trace orders --to "$2" --json | grep -q '"forwarded"'; }

# Publishes the next 2,000 numbers, and returns once they are acknowledged.
send() {
  seq $((sent + 1)) $((sent + 2000)) | at "$1" pub orders
  sent=$((sent + 2000))
}

# All that has been sent, in order, and nothing more.
expect_all() {
  at "$1" sub orders --durable all --count $sent --idle 90s >"$work/got"
  at "$1" sub orders --durable all --idle 2s >>"$work/got"
  seq $sent | cmp - "$work/got"
  say "$sent messages arrived once and in order"
}

disconnect() { docker network disconnect "${COMPOSE_PROJECT_NAME}_default" "$(container "$1")"; }
reconnect() { docker network connect --alias "$1" "${COMPOSE_PROJECT_NAME}_default" "$(container "$1")"; }

test_network() {
  bring_up network east west north
  at 2 sub orders --durable all --count 0
  eventually forwards 0 north
  send 0
  compose stop north
  send 0
  # What east has acknowledged is now only on its own disk.
  compose kill east
  compose start east north
  eventually at 0 ready
  eventually forwards 0 north
  send 0
  disconnect north
  send 0
  reconnect north
  send 0
  eventually at 2 ready
  expect_all 2
  bring_down
}

leader() { at "$1" instance list --json | sed -n 's/.*"leader":"\([0-9]\)".*/\1/p' | grep .; }
is_led_by_another() { [ "$(leader "$1" || echo "$2")" != "$2" ]; }

test_replicated() {
  local first second
  bring_up replicated core-0 core-1 core-2 edge1 edge2
  at 0 sub orders --durable all --count 0
  at 4 sub orders --durable all --count 0
  eventually forwards 3 edge2
  eventually sh -c 'dist/bin/martlet router list --admin 127.0.0.1:9092 | grep -c "orders (durable)" | grep -qx 2'
  send 3
  first=$(leader 0)
  compose kill "core-$first"
  send 3
  compose start "core-$first"
  eventually at "$first" ready
  second=$(leader "$first")
  disconnect "core-$second"
  send 3
  eventually is_led_by_another $(((second + 1) % 3)) "$second"
  compose stop edge2
  send 3
  reconnect "core-$second"
  compose start edge2
  send 3
  eventually at "$second" ready
  eventually at 4 ready
  expect_all 4
  expect_all "$second"
  bring_down
}
