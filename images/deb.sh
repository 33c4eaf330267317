#!/usr/bin/env bash
# deb.sh PROGRAM ARCH BINARY DIR [MANUALS]: packs one program as a .deb in DIR. MANUALS goes into /usr/share.
set -euo pipefail
here=$(dirname "$0")
program=$1 arch=$2 binary=$3 dir=$4 manuals=${5:-}

version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$here/../Cargo.toml")
# A tilde replaces the hyphen, or dpkg would sort 1.0.0-rc.1 after 1.0.0.
version=${version/-/\~}
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
umask 022
chmod 755 "$tree"
units=$tree/usr/lib/systemd/system

install -D "$binary" "$tree/usr/bin/$program"
install -D -m 644 "$here/../LICENSE" "$tree/usr/share/doc/$program/copyright"
install -D -m 644 -t "$units" "$here/package/$program.service"
if [ -n "$manuals" ]; then
    cp -r --no-preserve=mode "$manuals/." "$tree/usr/share"
    gzip -9 --no-name "$tree"/usr/share/man/man1/*
fi
if [ "$program" = drupelet ]; then
    summary="agent that runs a Drupe fleet's containers on this board"
    relation='Recommends: podman | docker.io | docker-ce, catatonit, nftables, iproute2'
    # The units' conditions keep both idle until the board has settings.
    enabled='drupelet.service drupe-card.service'
    install -m 644 -t "$units" "$here/package/drupe-card.service"
    install -D -m 644 "$here/package/podman.conf" "$units/podman.service.d/drupe.conf"
    install -D -t "$tree/usr/lib/drupe" "$here/package/card.sh"
    mkdir -p "$tree/etc/drupe/facts.d"
else
    summary='master and command line for fleets of small boards'
    relation='Suggests: drupelet'
    install -D -t "$tree/usr/lib/drupe" "$here"/qemu{,-provisioner}.sh
    # The master's unit stays disabled, because most users install this package only for the command line.
    enabled=''
fi

mkdir "$tree/DEBIAN"
cat >"$tree/DEBIAN/control" <<END
Package: $program
Version: $version
Architecture: $arch
Maintainer: The Drupe project
Installed-Size: $(du --summarize --block-size 1K "$tree" | cut -f 1)
$relation
Section: admin
Priority: optional
Description: $summary
END

# An upgrade restarts running units, and leaves disabled ones disabled. It touches no container.
cat >"$tree/DEBIAN/postinst" <<END
#!/bin/sh
set -e
[ "\$1" = configure ] && command -v systemctl >/dev/null || exit 0
[ -n "\$2" ] || for unit in $enabled; do systemctl enable "\$unit"; done
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart $program.service
fi
END
cat >"$tree/DEBIAN/prerm" <<END
#!/bin/sh
[ "\$1" != remove ] || [ ! -d /run/systemd/system ] || systemctl stop $program.service
END
cat >"$tree/DEBIAN/postrm" <<END
#!/bin/sh
[ "\$1" != purge ] || for unit in $program.service $enabled; do rm -f /etc/systemd/system/*.wants/"\$unit"; done
[ ! -d /run/systemd/system ] || systemctl daemon-reload
END
chmod 755 "$tree"/DEBIAN/{postinst,prerm,postrm}
dpkg-deb --root-owner-group -Zxz --build "$tree" "$dir/${program}_${version}_$arch.deb" >/dev/null
