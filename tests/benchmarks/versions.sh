#!/usr/bin/env bash
# versions.sh DIR: fills DIR/APP/1 and DIR/APP/2 with two versions of each application's files, for
# `make bench-delivery`. It needs pip, npm, micromamba and Debian's apt.
set -euo pipefail
mkdir -p "$1"
cd "$1"

python_app() {
    pip install --quiet --disable-pip-version-check --root-user-action ignore --no-compile --target lib \
        "django==$1" "sqlalchemy==$2" gunicorn==23.0.0 requests==2.32.3
    echo "print('$3')" >main.py
    # Each build has other times, and those are in every compiled file.
    python3 -m compileall -q -s "$PWD" "$PWD/lib"
}

node_app() {
    echo '{}' >package.json
    npm install --silent --ignore-scripts --no-audit --before 2025-03-01 "express@$1" "mqtt@$2" "axios@$3" lodash pino
}

# Takes the oldest or the newest version that Debian offers, as `head` or `tail` chooses.
debian_patches() {
    for package in libc6 libssl3 openssl systemd libsystemd-shared perl-base; do
        apt-get -qq download "$package=$(apt-cache madison $package | awk '/Packages/ && !/bpo/ { print $3 }' | sort -V | "$1" -1)"
        dpkg-deb --extract "$package"_*.deb .
        rm "$package"_*.deb
    done
}

go_program() {
    micromamba create --quiet --yes --prefix "$PWD/env" --channel conda-forge --no-deps "etcd=$1" >/dev/null
    cp env/bin/etcd .
    rm -r env
}

fill() {
    local dir=$1
    shift
    [ ! -d "$dir" ] || return 0
    rm -rf new && mkdir -p new "$(dirname "$dir")"
    (cd new && "$@")
    mv new "$dir"
}

fill python-edit/1 python_app 5.1.6 2.0.37 before
fill python-edit/2 python_app 5.1.6 2.0.37 after
fill python-patch/1 python_app 5.1.6 2.0.37 same
fill python-patch/2 python_app 5.1.7 2.0.38 same
fill node/1 node_app 4.20.0 5.9.1 1.7.9
fill node/2 node_app 4.21.2 5.10.3 1.8.1
fill debian/1 debian_patches head
fill debian/2 debian_patches tail
fill go/1 go_program 3.4.15
fill go/2 go_program 3.4.16
