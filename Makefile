# Programs that are not Debian packages are installed here.
export PATH := $(CURDIR)/target/tools/bin:$(CURDIR)/target/node/bin:$(CURDIR)/target/traefik/bin:$(CURDIR)/target/helm/bin:$(CURDIR)/target/deny/bin:$(CURDIR)/target/nextest-program/bin:$(PATH):/usr/sbin:/sbin

ARM64 := aarch64-unknown-linux-musl
ARMV7 := armv7-unknown-linux-musleabihf
ARMV6 := arm-unknown-linux-musleabihf
AMD64 := x86_64-unknown-linux-musl
TARGETS := $(ARM64) $(ARMV7) $(ARMV6) $(AMD64)

# The image's architecture: arm64 or armhf.
ARCH := arm64
IMAGE_TARGET := $(if $(filter arm64,$(ARCH)),$(ARM64),$(ARMV7))
# The system's version, and the key that signs its bundle. The key is made if it is missing.
VERSION := $(shell date -u +%Y.%m.%d.%H%M)
RELEASE_KEY := release.key
# The commit that users run now.
LAST_RELEASE := a1c571a
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# A system test waits for about four fifths of its time, so four of them share each core. Each has
# a container runtime of its own, so the limit of 32 keeps a large machine within its memory.
export NEXTEST_TEST_THREADS ?= $(shell n=$$((4 * $$(nproc))); echo $$((n < 32 ? n : 32)))

# Every run builds the whole workspace's features, so that no library is compiled twice.
NEXTEST := cargo nextest run --locked --workspace
NEXTEST_AS_ROOT := scripts/with-sudo.sh $(NEXTEST)
# Nextest does not run the examples in doc comments.
DOC_TESTS := cargo test --locked --workspace --doc --quiet

# These tests cannot run with Mosquitto. They test the master's own MQTT server or its port, start
# masters of their own, or hold a certificate that only that server accepts. `broker::` has their
# counterparts for Mosquitto, and runs in `make test`.
NOT_ON_MOSQUITTO := mqtt_server:: masters:: broker:: each_failed_check another_mqtt_port a_master_that_starts_empty a_backup_in_format_1

.PHONY: demo test test-quick test-full test-soak test-mosquitto idle lint audit footprint bench-plan bench-network bench-delivery scale bench measuring-tools release
.PHONY: fields dist test-fleet test-oracle test-upgrade test-install test-cross image test-image test-update boards

## demo: a master and three boards on this machine. KEEP=1 leaves them up to play with.
demo:
	@scripts/install.sh demo
	cargo build --locked -p drupe -p drupelet
	@scripts/demo.sh $(if $(KEEP),--keep)

## test: the linters, and every test that is quick enough for each commit.
test: lint
	images/dist.sh drupelet $(ARMV6)
	$(NEXTEST_AS_ROOT) -- $$(command -v traefik >/dev/null || echo --skip traefik)
	$(DOC_TESTS)
	@command -v traefik >/dev/null || echo 'warning: the test with Traefik was left out; install traefik or micromamba' >&2

## test-quick: every test that needs no root, and no tool but cargo-nextest.
test-quick:
	@scripts/install.sh test-quick
	$(NEXTEST) --profile quick
	$(DOC_TESTS)

## fields: writes the manual's table of fields from the schema.
fields:
	WRITE_FIELDS=1 cargo test --locked --workspace --test schema the_manual_lists_every_field

## test-full: also the slow checks.
test-full: test test-fleet test-upgrade test-oracle test-mosquitto test-soak dist test-install image test-image test-update footprint idle bench-plan bench-network bench-delivery

## test-upgrade: a running fleet of the last release, built from git, gets this master and then this agent.
test-upgrade:
	@scripts/install.sh test
	rm -rf target/last-release/source && mkdir -p target/last-release/source
	git archive $(LAST_RELEASE) | tar --extract --touch --directory target/last-release/source
	cargo build --locked --manifest-path target/last-release/source/Cargo.toml --target-dir target/last-release
	$(NEXTEST_AS_ROOT) --profile slow --test last_release

## test-fleet: 400 simulated boards, each with a key of its own.
test-fleet:
	@scripts/install.sh test
	cargo build --locked --workspace --bin boards --test many_boards
	$(NEXTEST_AS_ROOT) --profile slow --test many_boards

## test-oracle: gives Drupe and Kubernetes 1.34 the same objects and applies, and compares what they do.
test-oracle:
	@scripts/install.sh test bench
	PATH=$(CURDIR)/target/peers/bin:$$PATH $(NEXTEST_AS_ROOT) --profile slow --test oracle

## test-soak: the simulation and the fuzzing at length, and long runs of real faults.
test-soak:
	@scripts/install.sh test
	SEEDS=0..10000 FUZZ_SECONDS=180 $(NEXTEST) --profile slow --cargo-profile measure --test simulation --test fuzz
	$(NEXTEST_AS_ROOT) --profile slow --test soak
	SESSIONS=5000 $(NEXTEST_AS_ROOT) --profile slow --test system damaged_sessions

lint:
	@scripts/install.sh test
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --test image --test install --test last_release --test many_boards --test oracle --test soak -- -D warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck -x
	npm run --silent lint
	target/python/bin/ruff check --quiet --no-cache tests/clients
	cargo deny --locked check licenses sources

## audit: fails on a security advisory that deny.toml does not answer. It fetches RustSec's list.
audit:
	@scripts/install.sh test
	cargo deny --locked check advisories

# Each program is built alone, as `cargo install` does. Otherwise the agent would get the master's features of the libraries they share.
release:
	cargo build --locked --release -p drupe
	cargo build --locked --release -p drupelet

## footprint: the memory and size of release builds, beside Docker Swarm's.
footprint: release
	@scripts/install.sh test
	cargo run --locked -q -p drupe-benchmarks --bin footprint -- target/release

## idle: the traffic, writes, memory and processor time of an idle board, beside Docker Swarm's.
idle: release
	@scripts/install.sh test
	cargo run --locked -q -p drupe-benchmarks --bin idle -- target/release

## bench-plan: the processor time of `drupe plan`, on 1,000 nodes and on 10,000.
bench-plan: release
	cargo run --locked -q -p drupe-benchmarks --bin placing -- target/release/drupe

## bench-network: the throughput, memory, idle traffic and first byte of tunnels, beside wireguard-go.
bench-network: release
	@scripts/install.sh test bench-network
	cargo build --locked -q --workspace --bin network
	target/debug/network target/release

## bench-delivery: the bytes that an image's update costs a board and a LAN, beside podman pull and rdiff.
bench-delivery: release
	@scripts/install.sh test bench-delivery
	tests/benchmarks/versions.sh target/app-versions
	cargo build --locked -q --workspace --bin delivery
	target/debug/delivery target/release

## test-mosquitto: the system tests again, with Mosquitto in place of the master's own MQTT server.
test-mosquitto:
	@scripts/install.sh test
	images/dist.sh drupelet $(ARMV6)
	BROKER=mosquitto $(NEXTEST_AS_ROOT) --test system -- $(addprefix --skip ,$(NOT_ON_MOSQUITTO))

## scale: a master under a simulated fleet of 18,000 boards, or of BOARDS. Larger fleets use brokers.
scale: measuring-tools
	target/measure/scale target/release $(or $(BOARDS),binding 18000 failover)

## bench: Drupe beside Nomad, Docker Swarm and Kubernetes. ONLY='Drupe Nomad' picks some.
bench: measuring-tools
	@scripts/install.sh bench
	PATH=$(CURDIR)/target/peers/bin:$$PATH target/measure/bench target/release $(ONLY)

measuring-tools: release
	@scripts/install.sh test
	cargo build --locked --profile measure --workspace --bin boards --bin scale --bin bench

## dist: static programs for every target, Debian packages, and their checksums.
dist:
	@scripts/install.sh dist
	images/dist.sh 'drupelet drupe' $(TARGETS)
	rm -rf dist/*.deb target/manuals
	cargo run --locked -q -p drupe-manuals -- target/manuals
	@# Raspberry Pi OS calls ARMv6 armhf too, so that package must run on a Pi Zero.
	for pair in arm64:$(ARM64) armhf:$(ARMV6) amd64:$(AMD64); do for program in drupelet drupe; do \
		images/deb.sh $$program $${pair%:*} dist/$${pair#*:}/$$program dist target/manuals/$$program || exit; done; done
	cd dist && sha256sum */drupe* *.deb >SHA256SUMS

## test-install: what is committed, by `cargo install --git`, and the packages of the last `make dist`.
test-install:
	@scripts/install.sh test
	cargo install --locked --force --git file://$(CURDIR) --root target/install --target-dir target/install/build drupe drupelet
	$(NEXTEST_AS_ROOT) --profile slow --test install

## test-cross: the unit tests on each target, with cross and a container runtime that can pull its images.
test-cross:
	@command -v cross >/dev/null || { echo 'Installing cross with cargo.'; cargo install cross; }
	for target in $(TARGETS); do CROSS_CONFIG=cross.toml \
		cross test --locked --workspace $(addprefix --exclude drupe-,benchmarks harness simulation system-tests) --target $$target || exit; done

$(RELEASE_KEY):
	cargo run --locked -p drupe -- release key --output-file $@

## image: dist/drupe-ARCH.img.xz for new cards, and dist/drupe-ARCH.raucb to upgrade those in the field.
image: $(RELEASE_KEY)
	@case '$(ARCH)' in arm64 | armhf) ;; *) echo 'error: ARCH is arm64 or armhf' >&2; exit 1 ;; esac
	@scripts/install.sh image
	images/dist.sh 'drupelet drupe' $(IMAGE_TARGET)
	$(SUDO) images/build.sh $(ARCH) dist/$(IMAGE_TARGET) $(VERSION) $(RELEASE_KEY)

dist/drupe-%.img.xz:
	$(MAKE) image ARCH=$*

# The image is unpacked once, for all the tests.
target/drupe-%.img: dist/drupe-%.img.xz
	xz --decompress --stdout $< >$@.new && mv $@.new $@

target/busybox-%/usr/bin/busybox:
	$(SUDO) rm -rf target/busybox-$*
	$(SUDO) mmdebstrap --quiet --variant=extract --architectures=$* --include=busybox-static trixie target/busybox-$*

## test-image: boots the image in QEMU. It builds one only if there is none.
test-image: dist/drupe-$(ARCH).img.xz
	@scripts/install.sh test image
	@$(MAKE) --no-print-directory target/drupe-$(ARCH).img target/busybox-$(ARCH)/usr/bin/busybox
	$(NEXTEST_AS_ROOT) --profile slow --test image --test-threads 1 $(ARCH)::$(ONLY)

## test-update: good and bad upgrades of the agent and the system, with power cuts, in QEMU.
test-update: dist/drupe-arm64.img.xz
	@scripts/install.sh test image
	@$(MAKE) --no-print-directory target/drupe-arm64.img target/busybox-arm64/usr/bin/busybox
	images/dist.sh drupelet $(ARMV6)
	$(NEXTEST_AS_ROOT) --profile slow --test image --test-threads 1 update::$(ONLY)

## boards: N boards in QEMU, joined to a master of their own. Takes MACHINE=raspi3b and CONSOLE=1.
boards: dist/drupe-$(ARCH).img.xz
	@scripts/install.sh image
	cargo build --locked -p drupe
	@IMAGE=$< images/boards.sh $(or $(N),2) $(or $(MACHINE),virt) $(if $(CONSOLE),console)
