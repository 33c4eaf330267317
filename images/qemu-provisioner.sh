#!/usr/bin/env bash
# qemu-provisioner.sh start|stop NAME: one machine of a node group, as a board in QEMU on this machine.
#
# Link it into the master's --provisioner-dir. The group's parameters are `image`, and optionally `dir`
# for the cards, `config` for a drupe.toml to start from, and `machine` as in qemu.sh.
set -euo pipefail
verb=$1 name=$2
dir=$(realpath --canonicalize-missing "${DRUPE_PARAMETER_DIR:-/var/lib/drupe/machines}/$name")

# After a reboot, the saved process id may belong to another process.
is_running() {
    pid=$(cat "$dir/pid" 2>/dev/null) && grep --quiet --fixed-strings "$dir/pid" "/proc/$pid/cmdline" 2>/dev/null
}

stop() {
    ! is_running || kill "$pid"
    while is_running; do sleep 0.2; done
    rm -rf "$dir"
}

start() {
    local image=${DRUPE_PARAMETER_IMAGE:?give the group the parameter image, with the path of one from make image}
    # A master that has restarted asks again, with a new token.
    stop
    (umask 077 && mkdir -p "$dir")
    drupe image configure "$image" --output-file "$dir/card.img" --token "$DRUPE_TOKEN" --name "$name" \
        ${DRUPE_PARAMETER_CONFIG:+--config "$DRUPE_PARAMETER_CONFIG"}
    setsid "$(dirname "$(realpath "$0")")/qemu.sh" "${DRUPE_PARAMETER_MACHINE:-virt}" "$dir/card.img" "$dir/card.qcow2" \
        "$DRUPE_NUMBER" -pidfile "$dir/pid" >"$dir/console.log" 2>&1 &
    until is_running; do
        kill -0 $! 2>/dev/null || { cat "$dir/console.log" >&2 && exit 1; }
        sleep 0.2
    done
}

case $verb in
start | stop) "$verb" ;;
*) echo 'usage: qemu-provisioner.sh start|stop NAME' >&2 && exit 2 ;;
esac
