#!/usr/bin/env bash
# busybox-image.sh [BUSYBOX]: writes a root filesystem of one static busybox to stdout, as a tar
# file. The demo and the tests import it, and so need no registry.
set -euo pipefail

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir "$root"/{bin,etc,tmp}
cp "${1:-$(command -v busybox)}" "$root/bin/busybox"
# One call makes the hundreds of links. They point at this machine's busybox, so tar rewrites their targets.
busybox --install -s "$root/bin"
chmod 755 "$root"
tar --create --owner 0 --group 0 --transform 's|.*|busybox|RH' --directory "$root" .
