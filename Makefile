.PHONY: build run install dist deb image test test-jms test-deploy lint doc bench soak chaos slow-lines large-transactions setup setup-test

# Leaves target/release/martlet.
build: setup
	cargo build --locked --release

# Three linked routers on loopback, until Ctrl-C.
run: build
	@cat deploy/local/TRY.txt
	@exec target/release/martlet run deploy/local/router1.xml deploy/local/router2.xml deploy/local/router3.xml

# As yourself, `make install PREFIX=~/.local`; or `make build && sudo scripts/install /usr/local`.
PREFIX ?= /usr/local
install: build
	scripts/install $(DESTDIR)$(PREFIX)

dist: build
	rm -rf dist
	scripts/install dist

# A Debian package for this machine's release of Debian or a later one, in target/.
deb: build
	@scripts/setup deb
	scripts/package-deb

# The image `martlet`, from a build on this machine. The base's C library must be no older than this machine's.
BASE_IMAGE ?= debian:bookworm-slim
image: dist
	docker build --file deploy/docker/Dockerfile --tag martlet \
	  --build-arg BUILD_IMAGE=$(BASE_IMAGE) --build-arg BASE_IMAGE=$(BASE_IMAGE) .

# Needs root, and pulls no image. Without a Docker engine it runs the other checks, and names what it left out.
test-deploy: dist
	@scripts/setup deploy
	tests/deploy/run

MAVEN = mvn --batch-mode --no-transfer-progress --file tests/jms/pom.xml
TEST_JMS = MARTLET_BINARY=$(abspath $(or $(CARGO_TARGET_DIR),target))/debug/martlet $(MAVEN) test

# `cargo test` leaves the binary that the JMS tests run.
test: setup-test
	cargo test --locked
	$(TEST_JMS)

# Only the tests with JMS clients. `make test-jms ONLY=DurableTest` runs one class.
test-jms: setup-test
	cargo test --locked --no-run --test system
	$(TEST_JMS) $(if $(ONLY),'-Dtest=$(ONLY)')

# The quick checks come first. The copy of Cargo.lock keeps `cargo fuzz` on the same versions.
# The client is also checked alone, since the router's features could hide one that it lacks.
lint: setup-test
	@scripts/setup lint
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/build.rs
	python3 scripts/check-structure.py
	scripts/lint-links
	scripts/lint-python
	scripts/lint-javascript
	scripts/lint-dependencies
	cp Cargo.lock fuzz/
	cargo tree --quiet --manifest-path fuzz/Cargo.toml >/dev/null
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cargo check --locked --package martlet-client
	$(RUSTDOC_ALL)
	$(MAVEN) --quiet test-compile

# With --examples, cargo picks the same features as for clippy, and compiles no dependency again.
RUSTDOC_ALL = RUSTDOCFLAGS='--cfg internal_docs --deny warnings' \
  cargo doc --locked --no-deps --document-private-items --lib --examples

# Both crates with their private items, in target/doc/martlet and target/doc/martlet_client.
doc: setup
	$(RUSTDOC_ALL)

# Prints the tables of docs/performance.md. Build nothing meanwhile.
bench:
	@scripts/setup bench
	cargo bench --locked --bench suite

# A quarter of an hour of durable load, for the last table of docs/performance.md.
soak: setup
	cargo bench --locked --bench suite -- soak

# Three instances under load, through FAULTS faults, and then 1,000 devices on a cluster, through
# CLUSTER_FAULTS. It prints the figures of docs/reliability.md.
chaos: setup-test
	FAULTS=$(or $(FAULTS),200) cargo test --locked --release --test system -- --nocapture chaos::no_acknowledged
	ulimit -n 8192 && CLUSTER_CLIENTS=1000 CLUSTER_FAULTS=$(or $(CLUSTER_FAULTS),30) \
		cargo test --locked --release --test system -- --nocapture chaos::roaming_devices

# Ten minutes of three routers on slow lines, with kills.
slow-lines: setup
	SLOW_LINES_SECONDS=$(or $(SLOW_LINES_SECONDS),600) cargo test --locked --release --test system -- --nocapture slow_run

# A million messages and 1 GiB in one transaction, with kills. It prints the times and the peak memory.
large-transactions: setup
	TRANSACTION_MESSAGES=$(or $(TRANSACTION_MESSAGES),1000000) TRANSACTION_BODY_BYTES=$(or $(TRANSACTION_BODY_BYTES),1100) \
		cargo test --locked --release --test system -- --nocapture --test-threads=1 large_transactions

setup:
	@scripts/setup

setup-test:
	@scripts/setup test
