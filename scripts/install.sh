#!/usr/bin/env bash
# install.sh JOB...: installs what `make JOB` needs and this machine lacks, and says so first.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh

missing=()

# need PACKAGE PROGRAM-OR-FILE...: marks the package as missing unless one of the programs or files exists.
need() {
    local package=$1 candidate
    shift
    for candidate in "$@"; do
        if have "$candidate" || [[ $candidate == /* && -e $candidate ]]; then return; fi
    done
    missing+=("$package")
}

need_podman() {
    need podman podman
    need catatonit catatonit
    need runc runc
    need netavark /usr/lib/podman/netavark /usr/libexec/podman/netavark
    need iptables iptables
    need nftables nft
    need iproute2 ip
}

# The test image holds only this one file, so it must be statically linked.
need_static_busybox() {
    if ! have busybox || ldd "$(command -v busybox)" >/dev/null 2>&1; then missing+=(busybox-static); fi
}

# Drupe follows kubectl 1.34. Debian's kubectl is older, so it is only the fallback.
need_kubectl() {
    if [[ $(kubectl version --client 2>/dev/null) == *v1.34.* ]]; then return; fi
    if have micromamba; then
        say "Installing kubectl 1.34 from conda-forge into target/tools."
        micromamba create --yes --quiet --prefix "$PWD/target/tools" --channel conda-forge kubernetes-client=1.34
    else
        need kubernetes-client kubectl
    fi
}

# Debian has no Traefik. Without it, `make test` says that it leaves that test out.
need_traefik() {
    if have traefik || ! have micromamba; then return; fi
    say "Installing Traefik from conda-forge into target/traefik."
    micromamba create --yes --quiet --prefix "$PWD/target/traefik" --channel conda-forge traefik=3
}

# Debian has neither Helm 4 nor k9s.
need_helm() {
    if [[ $(helm version --short 2>/dev/null) == v4.* ]] && have k9s; then return; fi
    have micromamba || die "install Helm 4 and k9s, or micromamba to fetch them"
    say "Installing Helm 4 and k9s from conda-forge into target/helm."
    micromamba create --yes --quiet --prefix "$PWD/target/helm" --channel conda-forge kubernetes-helm=4 k9s
}

need_cargo_deny() {
    if have cargo-deny; then return; fi
    say "Installing cargo-deny into target/deny."
    if have micromamba; then
        micromamba create --yes --quiet --prefix "$PWD/target/deny" --channel conda-forge cargo-deny
    else
        cargo install --locked --root target/deny cargo-deny
    fi
}

need_nextest() {
    if have cargo-nextest; then return; fi
    say "Installing cargo-nextest into target/nextest-program."
    if have micromamba; then
        micromamba create --yes --quiet --prefix "$PWD/target/nextest-program" --channel conda-forge cargo-nextest
    else
        cargo install --locked --root target/nextest-program cargo-nextest
    fi
}

# The web page's linter, type checker and tests need Node.js.
need_node() {
    if ! have npm || [ "$(node --print 'parseInt(process.versions.node)')" -lt 20 ]; then
        have micromamba || die "install Node.js 20 or later with npm, or micromamba to fetch it"
        say "Installing Node.js from conda-forge into target/node."
        micromamba create --yes --quiet --prefix "$PWD/target/node" --channel conda-forge nodejs=22
        PATH=$PWD/target/node/bin:$PATH
    fi
    [ node_modules/.package-lock.json -nt package-lock.json ] && return
    say "Installing ESLint, TypeScript and Playwright with npm into node_modules."
    npm ci --silent --ignore-scripts
}

# This runs after apt, which may have to install python3-venv first.
install_python_client() {
    [ ! -x target/python/bin/ruff ] || return 0
    say "Installing Kubernetes' Python client and ruff with pip into target/python."
    python3 -m venv target/python
    target/python/bin/pip install --quiet --disable-pip-version-check kubernetes==34.1.0 ruff==0.17.8
}

need_peers() {
    if [ -x target/peers/bin/nomad ] && [ -x target/peers/bin/kube-scheduler ]; then return; fi
    if have nomad && have kube-apiserver && have kube-scheduler; then return; fi
    have micromamba || die "install nomad, kube-apiserver and kube-scheduler, or micromamba to fetch them"
    say "Installing Nomad and Kubernetes' control plane from conda-forge into target/peers."
    micromamba create --yes --quiet --prefix "$PWD/target/peers" --channel conda-forge nomad=1.11 kubernetes-server=1.34
}

need_wireguard_go() {
    need iperf3 iperf3
    need wireguard-go wireguard-go wireguard
    need wireguard-tools wg
}

need_rdiff() {
    need rdiff rdiff
    need mmdebstrap mmdebstrap
}

need_for_dist() {
    need dpkg dpkg-deb
    python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
}

need_for_cards() {
    need dosfstools mkfs.vfat
    need fdisk sfdisk
    need mtools mcopy
    need qemu-user-static qemu-arm-static
    need systemd systemctl
    need xz-utils xz
}

need_for_image() {
    need arch-test arch-test
    need debian-archive-keyring /usr/share/keyrings/debian-archive-keyring.gpg
    need device-tree-compiler fdtput
    need e2fsprogs mkfs.ext4
    need libubootenv-tool fw_setenv
    need mmdebstrap mmdebstrap
    need openssh-client ssh
    need qemu-system-arm qemu-system-aarch64
    need qemu-utils qemu-img
    need rauc rauc
    need squashfs-tools mksquashfs
    need u-boot-tools mkimage
}

need_for_tests() {
    need dnsmasq-base dnsmasq
    need bind9-dnsutils dig
    need pebble pebble
    need docker.io dockerd
    # From Debian 13 on, the docker command is a package of its own.
    if ! have docker && apt-cache show docker-cli >/dev/null 2>&1; then missing+=(docker-cli); fi
    need chromium chromium chromium-browser
    need docker-registry docker-registry
    need etcd-client etcdctl
    need etcd-server etcd
    need faketime faketime
    need git git
    need iproute2 ip
    need mosquitto mosquitto
    need mosquitto-clients mosquitto_sub
    need openssl openssl
    need postgresql /usr/lib/postgresql/*/bin/initdb
    need procps pgrep
    need prometheus prometheus
    # From Debian 13 on, promtool is a package of its own too.
    need "$(apt-cache show promtool >/dev/null 2>&1 && echo promtool || echo prometheus)" promtool
    need python3-yaml /usr/lib/python3/dist-packages/yaml
    need shellcheck shellcheck
    need skopeo skopeo
    for tool in fmt:rustfmt clippy:clippy; do
        if ! cargo "${tool%:*}" --version >/dev/null 2>&1; then
            say "Installing ${tool#*:} with rustup."
            rustup component add "${tool#*:}"
        fi
    done
}

have cargo || die "Rust is missing; install it from https://rustup.rs"
need gcc cc
need libc6-dev /usr/include/stdio.h
[ "$*" = test-quick ] || need curl curl
for job in "$@"; do
    case $job in
    demo) needs=(static_busybox podman) ;;
    test) needs=(static_busybox podman kubectl traefik helm cargo_deny nextest node for_dist for_cards for_tests) ;;
    test-quick) needs=(nextest) ;;
    bench) needs=(peers) ;;
    bench-network) needs=(wireguard_go) ;;
    bench-delivery) needs=(rdiff) ;;
    dist) needs=(for_dist) ;;
    image) needs=(for_dist for_cards for_image) ;;
    *) die "usage: install.sh demo|test|test-quick|bench|bench-network|bench-delivery|dist|image..." ;;
    esac
    for what in "${needs[@]}"; do "need_$what"; done
done

if [ ${#missing[@]} != 0 ]; then
    have apt-get || die "install these, under their names on your system: ${missing[*]}"
    say "Installing with apt: ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
    # Installing one package can remove another, as Debian's QEMU does to a backport of its tools.
    # So everything is checked a second time.
    [ -n "${SECOND_PASS:-}" ] || SECOND_PASS=1 exec scripts/install.sh "$@"
fi
[[ " $* " != *' test '* ]] || install_python_client
