#!/usr/bin/env bash
# boards.sh COUNT [MACHINE] [console]: boots boards from the image in QEMU, joined to a master of
# their own on this machine. Ctrl-C ends them all, and nothing is kept.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh
count=$1 machine=${2:-virt} console=${3:-}
image=${IMAGE:-dist/drupe-arm64.img.xz}
export PATH=${CARGO_TARGET_DIR:-$PWD/target}/debug:$PATH

[[ $count =~ ^[1-9][0-9]{0,3}$ ]] || die "the number of boards is from 1 to 9999, and not $count"
[ -e "$image" ] || die "there is no $image; run \`make image\` first"
dir=$(mktemp -d /var/tmp/drupe-boards.XXXXXX)
export KUBECONFIG=$dir/master/admin.kubeconfig
children=()

clean_up() {
    [ ${#children[@]} = 0 ] || { kill "${children[@]}" && wait; } 2>/dev/null || true
    rm -rf "$dir"
}
trap clean_up EXIT
trap 'exit 0' INT TERM

drupe serve --data-dir "$dir/master" --api 127.0.0.1:0 --mqtt 127.0.0.1:0 --advertise 10.0.2.2 2>"$dir/master.log" &
children+=($!)
wait_for 30 "the master" drupe get nodes
drupe image configure "$image" --output-file "$dir/boards.img" --console-login

say "
Booting $count, each with 1 GiB of memory. Their consoles are in $dir. To use the fleet:

  export KUBECONFIG=$KUBECONFIG PATH=${PATH%%:*}:\$PATH
"
for ((number = ${console:+1} + 1; number <= count; number++)); do
    images/qemu.sh "$machine" "$dir/boards.img" "$dir/$number.qcow2" $number </dev/null >"$dir/$number.log" 2>&1 &
    children+=($!)
done

if [ -n "$console" ]; then
    say "This is the first board's console. Ctrl-A and then X ends them all."
    images/qemu.sh "$machine" "$dir/boards.img" "$dir/1.qcow2" 1
    exit
fi
until [ "$(drupe get nodes 2>/dev/null | grep -cw Ready)" = "$count" ]; do
    for child in "${children[@]}"; do
        kill -0 "$child" 2>/dev/null || die "a board or the master has ended: $(tail -qn 2 "$dir"/*.log)"
    done
    sleep 1
done
drupe get nodes -L arch,ssd,public_ip
say "All are Ready. Ctrl-C ends them."
wait
