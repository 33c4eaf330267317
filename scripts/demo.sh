#!/usr/bin/env bash
# Runs a master and three agents on this machine, deploys the examples, and cleans up.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh

bin=${CARGO_TARGET_DIR:-$PWD/target}/debug
if [ "$(id -u)" != 0 ]; then
    say "The container runtime needs root, so the demo runs under sudo."
    exec sudo env PATH="$PATH" CARGO_TARGET_DIR="${bin%/debug}" scripts/demo.sh "$@"
fi
export PATH=$bin:$PATH

image=localhost/drupe-demo
page=http://127.0.0.1:8480/
dir=$(mktemp -d /tmp/drupe-demo.XXXXXX)
export KUBECONFIG=$dir/master/admin.kubeconfig
daemons=() socket='' podman=''

heading() { printf '\n== %s\n\n' "$*"; }

show() {
    printf '$ %s\n' "$*"
    "$@"
}

# Background programs get a session of their own, so that Ctrl-C does not end them before the
# clean-up needs them.
background() {
    local log=$1
    shift
    setsid "$@" >"$dir/$log.log" 2>&1 &
}

runtime_api() {
    local path=$1
    shift
    curl --silent --show-error --fail --noproxy '*' --unix-socket "$socket" "$@" "http://localhost$path"
}

fetch_page() { curl --silent --show-error --fail --noproxy '*' --max-time 5 "$page"; }

count_is() { [ "$(drupe get "$1" --no-headers | grep -cw "$2")" = "$3" ]; }

clean_up() {
    local status=$? state
    set +e
    trap '' INT TERM
    [ "$status" = 0 ] || tail -n 15 "$dir"/*.log >&2
    heading "Cleaning up"
    [ ${#daemons[@]} = 0 ] || { kill "${daemons[@]}"; wait "${daemons[@]}"; } 2>/dev/null
    for state in "$dir"/pi-*/; do
        [ ! -d "$state" ] || drupelet leave --config /dev/null --state-dir "$state" 2>/dev/null
    done
    runtime_api "/images/$image:1" --request DELETE >/dev/null 2>&1
    if [ -n "$podman" ]; then
        kill "$podman"
        wait "$podman"
        umount "$dir/podman/root/overlay" 2>/dev/null
    fi
    rm -rf --one-file-system "$dir"
    echo "Nothing of the demo is left."
}
trap clean_up EXIT
trap 'exit 0' INT TERM

start_runtime() {
    if ! socket=$(running_runtime); then
        socket=$dir/podman.sock
        background podman scripts/private-podman.sh "$dir/podman" system service --time 0 "unix://$socket"
        podman=$!
    fi
    wait_for 30 "the container runtime at $socket" runtime_api /version
    scripts/busybox-image.sh | runtime_api "/images/create?fromSrc=-&repo=$image:1" --data-binary @- \
        --header 'Content-Type: application/x-tar' >/dev/null
}

# start_board NAME SSD PUBLIC_IP: all three boards are this machine, so each declares the labels
# that a real board detects.
start_board() {
    background "$1" drupelet --config /dev/null --token "$token" --name "$1" --state-dir "$dir/$1" \
        --runtime "unix://$socket" --label "ssd=$2" --label "public_ip=$3"
    daemons+=($!)
}

! (: </dev/tcp/127.0.0.1/8480) 2>/dev/null || die "the example web server needs port 8480, which is in use"

heading "A master and three boards"
start_runtime
background master drupe serve --data-dir "$dir/master" --api 127.0.0.1:0 --mqtt 127.0.0.1:0
daemons+=($!)
wait_for 30 "the master" drupe get nodes
token=$(drupe token create 2>/dev/null)
start_board pi-storage true false
start_board pi-gateway false true
start_board pi-spare false false
wait_for 60 "the boards" count_is nodes Ready 3
show drupe get nodes -L arch,ssd,public_ip

heading "Three workloads"
mkdir "$dir/examples"
for example in examples/*.yaml; do
    sed -e "s|image: .*|image: $image:1|" -e "s|/var/data/example-database|$dir/database|" "$example" >"$dir/$example"
done
(cd "$dir" && show drupe apply -f examples)
wait_for 60 "the containers" count_is pods Running 2
echo
show drupe get pods -o wide

heading "Why each is where it is"
for app in database web inference; do
    printf '%-10s %s\n' "$app" "$(drupe describe pods -l "app=$app" | sed -n 's/^Placement: *//p')"
done

heading "The page that the web server serves"
wait_for 30 "the web server" fetch_page
echo "\$ curl $page"
fetch_page
echo
show drupe logs deployment/database

if [ "${1:-}" = --keep ]; then
    chmod 711 "$dir" "$dir/master"
    chown "${SUDO_UID:-0}" "$KUBECONFIG"
    heading "The fleet stays up until Ctrl-C. In another terminal, try"
    cat <<END
  export KUBECONFIG=$KUBECONFIG PATH=$bin:\$PATH
  drupe label node pi-spare accelerator=tpu
  drupe get pods -o wide
  kubectl describe node pi-storage
END
    wait "${daemons[0]}"
fi
