#!/usr/bin/env bash
# Runs a master and three boards in network namespaces, deploys the examples, and cleans up.
#
#   this machine --- internet (the master) --- pi-gateway
#                        |
#                   router (NAT) --- pi-storage, pi-spare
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
# This range is set aside for tests of networks, so no real one uses it.
internet=198.18.77 lan=192.168.77
page=http://$internet.2:8480/
dir=$(mktemp -d /tmp/drupe-demo.XXXXXX)
export KUBECONFIG=$dir/master/admin.kubeconfig
daemons=() runtimes=() namespaces=()

heading() { printf '\n== %s\n\n' "$*"; }

show() {
    printf '$ %s\n' "$*"
    "$@"
}

# Background programs get a session of their own, so that Ctrl-C does not end them before the
# clean-up needs them.
background() {
    local log=$1 namespace=$2
    shift 2
    setsid nsenter "--net=/run/netns/drupe-demo-$namespace" "$@" >"$dir/$log.log" 2>&1 &
}

# inside NAME COMMAND...: runs a command in a network namespace. `ip netns exec` would hide the cgroups.
inside() {
    local name=$1
    shift
    nsenter "--net=/run/netns/drupe-demo-$name" "$@"
}

runtime_api() {
    local board=$1 path=$2
    shift 2
    curl --silent --show-error --fail --noproxy '*' --unix-socket "$dir/$board.sock" "$@" "http://localhost$path"
}

fetch_page() { curl --silent --show-error --fail --noproxy '*' --max-time 5 "$page"; }

page_is_whole() { fetch_page | grep -q "has started"; }

count_is() { [ "$(drupe get "$1" --no-headers | grep -cw "$2")" = "$3" ]; }

clean_up() {
    local status=$? name
    set +e
    trap '' INT TERM
    [ "$status" = 0 ] || tail -n 15 "$dir"/*.log >&2
    heading "Cleaning up"
    [ ${#daemons[@]} = 0 ] || { kill "${daemons[@]}"; wait "${daemons[@]}"; } 2>/dev/null
    for name in "${namespaces[@]}"; do
        [ ! -d "$dir/$name" ] || inside "$name" drupelet leave --config /dev/null --state-dir "$dir/$name" 2>/dev/null
    done
    [ ${#runtimes[@]} = 0 ] || { kill "${runtimes[@]}"; wait "${runtimes[@]}"; } 2>/dev/null
    [ ${#namespaces[@]} = 0 ] || ip link delete drupe-demo 2>/dev/null
    for name in "${namespaces[@]}"; do
        umount "$dir/podman-$name/root/overlay" 2>/dev/null
        ip netns delete "drupe-demo-$name"
    done
    rm -rf --one-file-system "$dir"
    echo "Nothing of the demo is left."
}
trap clean_up EXIT
trap 'exit 0' INT TERM

make_namespace() {
    ip netns add "drupe-demo-$1"
    namespaces+=("$1")
    inside "$1" ip link set lo up
}

# make_switch NAME ADDRESS: gives a namespace a network that others can be plugged into.
make_switch() {
    inside "$1" ip link add switch address "02:00:00:00:00:0${#namespaces[@]}" type bridge
    inside "$1" ip address add "$2/24" dev switch
    inside "$1" ip link set switch up
}

# make_host NAME SWITCH ADDRESS
make_host() {
    make_namespace "$1"
    inside "$2" ip link add name "$1" type veth peer name eth0 netns "drupe-demo-$1"
    inside "$2" ip link set dev "$1" master switch up
    inside "$1" ip address add "$3/24" dev eth0
    inside "$1" ip link set eth0 up
    inside "$1" ip route add default via "${3%.*}.1"
}

make_internet() {
    make_namespace internet
    make_switch internet $internet.1
    ip link add drupe-demo type veth peer name machine netns drupe-demo-internet
    inside internet ip link set machine master switch up
    ip address add $internet.9/24 dev drupe-demo
    ip link set drupe-demo up

    make_host router internet $internet.3
    make_switch router $lan.1
    inside router sysctl --quiet net.ipv4.ip_forward=1
    inside router nft 'add table nat
        add chain nat out { type nat hook postrouting priority 100; }
        add rule nat out oifname eth0 masquerade'
}

# start_board NAME SSD PUBLIC_IP: all three boards are this machine, so each declares the labels
# that a real board detects.
start_board() {
    local socket=unix://$dir/$1.sock
    background "podman-$1" "$1" scripts/private-podman.sh "$dir/podman-$1" system service --time 0 "$socket"
    runtimes+=($!)
    wait_for 30 "the container runtime of $1" runtime_api "$1" /version
    scripts/busybox-image.sh | runtime_api "$1" "/images/create?fromSrc=-&repo=$image:1" --data-binary @- \
        --header 'Content-Type: application/x-tar' >/dev/null
    background "$1" "$1" drupelet --config /dev/null --token "$token" --name "$1" --state-dir "$dir/$1" \
        --runtime "$socket" --label "ssd=$2" --label "public_ip=$3"
    daemons+=($!)
}

[ ! -e /run/netns/drupe-demo-internet ] || die "another demo is running; if not, delete the drupe-demo-* namespaces with ip netns"

heading "A master, a board on the internet, and two boards behind NAT"
make_internet
make_host pi-gateway internet $internet.2
make_host pi-storage router $lan.2
make_host pi-spare router $lan.3
background master internet drupe serve --data-dir "$dir/master" --api $internet.1:6443 --advertise $internet.1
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

heading "The path from the web server to the database"
wait_for 60 "the web server" page_is_whole
show drupe reach deployment/web database

heading "The web server's page, with the database's answer"
echo "\$ curl $page"
fetch_page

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
