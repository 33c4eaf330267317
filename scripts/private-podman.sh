#!/usr/bin/env bash
# private-podman.sh DIR ARGUMENTS...: runs Podman with all of its state in DIR.
set -euo pipefail

dir=$1
shift
if [ ! -e "$dir/containers.conf" ]; then
    mkdir -p "$dir"
    # These settings work without systemd. They choose runc, because crun refuses hybrid cgroups.
    cat >"$dir/containers.conf" <<'END'
[containers]
default_ulimits = []
# This file replaces Debian's own, so it repeats Debian's defaults.
default_capabilities = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"]
default_sysctls = ["net.ipv4.ping_group_range=0 0"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
[network]
network_backend = "netavark"
END
    printf '[[registry]]\nlocation = "%s:5000"\ninsecure = true\n' 127.0.0.1 10.9.0.1 >"$dir/registries.conf"
fi
export CONTAINERS_CONF=$dir/containers.conf CONTAINERS_REGISTRIES_CONF=$dir/registries.conf
# For each request for its version, Podman asks dpkg which packages own its helper programs. That
# search is slow and nothing here needs the answer, so dpkg gets an empty database.
export DPKG_ADMINDIR=$dir/no-packages
exec podman --root "$dir/root" --runroot "$dir/run" --tmpdir "$dir/tmp" --network-config-dir "$dir/net" "$@"
