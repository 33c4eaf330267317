#!/usr/bin/env bash
# build.sh ARCH BINARIES VERSION KEY: makes dist/drupe-ARCH.img.xz, with the two programs in BINARIES, and
# the same system as a bundle, dist/drupe-ARCH.raucb. The release key KEY signs that, and the image trusts it.
# It needs root for the files' owners and for Debian's scripts. It uses no loop device.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/lib.sh
arch=$1 binaries=$2 version=$3 key=$4
[[ $version =~ ^[0-9]+(\.[0-9]+)*(-[A-Za-z0-9.]+)?$ ]] || die "VERSION must be as in 1.2.0 or 1.2.0-rc.1, and not $version"
[ -e "${key%.*}.pem" ] || die "there is no ${key%.*}.pem; put the release key's certificate beside it"
umask 022

# The layout, in MiB. Cards in the field have it, so it can never change.
readonly BOOT=4 SLOT_A=260 SLOT_B=1796 DATA=3332 END=3588

mkdir -p "target/image/$arch" dist
# systemctl cannot work in a root whose path has a link.
work=$(realpath "target/image/$arch")
base=$work/base root=$work/root boot=$work/boot slot=$work/slot.img image=$work/card.img

make_base() {
    local recipe
    recipe=$(sha256sum <images/bootstrap.sh)
    [ "$(cat "$base.recipe" 2>/dev/null)" != "$recipe" ] || return 0
    say "Bootstrapping Debian for $arch, which takes some twenty minutes. It is kept in $base."
    rm -rf --one-file-system "$base" "$base.recipe"
    unshare --mount images/bootstrap.sh "$arch" "$base"
    echo "$recipe" >"$base.recipe"
}

make_root() {
    rm -rf "$root" "$work/extras"
    cp -a "$base" "$root"
    mkdir "$work/extras"
    for package in "$root"/opt/extras/*.deb; do dpkg-deb --extract "$package" "$work/extras"; done
    cp -a --no-clobber "$work"/extras/usr/lib/firmware "$root/usr/lib"
    for program in drupelet drupe; do
        images/deb.sh $program "$arch" "$binaries/$program" "$work/extras"
        dpkg-deb --extract "$work/extras/${program}_"*.deb "$root"
    done
    cp -r --no-preserve=mode images/root/. "$root"
    chmod 755 "$root"/usr/lib/drupe/*.sh
    install -m 644 "${key%.*}.pem" "$root/etc/drupe/release.pem"
    sed -i "s/@IMAGE@/drupe-$arch/" "$root/etc/rauc/system.conf"
    sed -i "s/^PRETTY_NAME=.*/PRETTY_NAME=\"Drupe $version (Debian 13)\"/" "$root/usr/lib/os-release"
    printf 'IMAGE_ID=drupe-%s\nIMAGE_VERSION=%s\n' "$arch" "$version" >>"$root/usr/lib/os-release"

    systemctl --quiet --root "$root" disable wpa_supplicant podman.service podman-auto-update.{service,timer} \
        podman-{restart,clean-transient} netavark-dhcp-proxy.{service,socket} netavark-firewalld-reload
    systemctl --quiet --root "$root" enable drupelet drupe-{card,wifi,ssh,trial,clock} podman.socket systemd-networkd
    systemctl --quiet --root "$root" mask getty@.service systemd-{remount-fs,fsck-root,firstboot,networkd-wait-online}.service \
        {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all}.timer e2scrub_reap.service

    # The image holds no identity. The machine id is made at each boot, and the SSH host key is made
    # on the data partition.
    rm -rf "$root"/{opt/extras,var/lib/apt/lists/*,var/cache/*,var/log/*,var/lib/dbus/machine-id,etc/dropbear}
    : >"$root/etc/machine-id"
    ln -s ../var/lib/dropbear "$root/etc/dropbear"
    ln -sf ../run/systemd/resolve/resolv.conf "$root/etc/resolv.conf"
    ln -sf ../run/drupe/localtime "$root/etc/localtime"
    mkdir -p "$root/boot/firmware"
    # The agent keeps pods' host paths under /var/data/host. These links let a shell on the board
    # find them at their usual paths.
    for folder in DATA home media mnt opt srv; do
        [ ! -d "$root/$folder" ] || rmdir "$root/$folder"
        ln -s "var/data/host/$folder" "$root/$folder"
    done

    # A card's boot.scr is never replaced, so these three files and the two variables keep their names.
    ln "$root"/boot/vmlinuz-* "$root/boot/kernel"
    ln "$root"/boot/initrd.img-* "$root/boot/initramfs"
    cp images/slot/slot.env "$root/boot"
    sed "s/@START@/$([ "$arch" = arm64 ] && echo booti || echo bootz)/" images/slot/slot.cmd >"$work/slot.cmd"
    mkimage -A arm -T script -C none -d "$work/slot.cmd" "$root/boot/slot.scr" >/dev/null
    for overlay in spi one-wire; do dtc -q -@ -o "$root/boot/$overlay.dtbo" "images/slot/$overlay.dtso"; done
}

make_boot() {
    rm -rf "$boot"
    mkdir "$boot"
    cp "$work"/extras/usr/lib/raspi-firmware/{bootcode.bin,start.elf,start4.elf,fixup.dat,fixup4.dat} "$boot"
    cp "$work/extras/usr/share/doc/raspi-firmware/copyright" "$boot/firmware-licence.txt"
    find "$root"/usr/lib/linux-image-* -name 'bcm2[78][13][167]-rpi-*.dtb' -exec cp {} "$boot" \;
    # This turns off U-Boot's prompt. Otherwise any device that sends on the serial port, such as a
    # GPS, would stop the boot.
    for tree in "$boot"/*.dtb; do fdtput --auto-path --type i -- "$tree" /config bootdelay -2; done
    cat images/boot/config.txt "images/boot/config-$arch.txt" >"$boot/config.txt"
    sed -n 's/^kernel=u-boot-\(.*\).bin/\1/p' "$boot/config.txt" | while read -r board; do
        cp "$root/usr/lib/u-boot/$board/u-boot.bin" "$boot/u-boot-$board.bin"
    done
    # A Pi does not use this file. It lets QEMU's `virt` machine boot from the image alone.
    cp "$work/extras/usr/lib/u-boot/qemu_$([ "$arch" = arm64 ] && echo arm64 || echo arm)/u-boot.bin" "$boot/u-boot-qemu.bin"
    cp images/boot/cmdline.txt "$boot"
    for file in drupe-layout.txt drupe-example.toml; do sed 's/$/\r/' "images/boot/$file" >"$boot/$file"; done
    mkimage -A arm -T script -C none -d images/boot.cmd "$boot/boot.scr" >/dev/null
}

make_card() {
    rm -f "$image"
    truncate --size ${END}M "$image"
    sfdisk --quiet "$image" <<END
label: dos
label-id: 0x44525550
${BOOT}MiB,$((SLOT_A - BOOT))MiB,c,*
${SLOT_A}MiB,$((SLOT_B - SLOT_A))MiB,83
${SLOT_B}MiB,$((DATA - SLOT_B))MiB,83
${DATA}MiB,$((END - DATA))MiB,83
END
    printf 'BOOT_ORDER=A B\nBOOT_GOOD=A\nBOOT_A_LEFT=3\nBOOT_B_LEFT=0\n' | mkenvimage -s 4096 -o "$work/state" -
    for mebibyte in 1 2; do dd if="$work/state" of="$image" bs=1M seek=$mebibyte conv=notrunc status=none; done

    # With larger clusters, the partition would have too few of them to be FAT32.
    mkfs.vfat -F 32 -s 4 -n DRUPE --offset $((BOOT * 2048)) "$image" $(((SLOT_A - BOOT) * 1024)) >/dev/null 2>&1
    mcopy -i "$image@@${BOOT}M" "$boot"/* ::
    local size=$(($(du --summarize --block-size 1M "$root" | cut -f 1) * 11 / 10 + 32))
    [ $size -le $((SLOT_B - SLOT_A)) ] || die "the root takes $size MiB, which is more than its slot"
    rm -f "$slot"
    mkfs.ext4 -q -b 4096 -O ^has_journal -d "$root" "$slot" ${size}M >/dev/null
    dd if="$slot" of="$image" bs=1M seek=$SLOT_A conv=notrunc,sparse status=none
    # The filesystem's settings suit the whole card, which it will grow to fill.
    mkfs.ext4 -q -F -T default -J size=32 -m 1 -e remount-ro -L drupe-data -E nodiscard,offset=$((DATA << 20)) "$image" $((END - DATA))M
}

make_base
say "Assembling the card."
make_root
make_boot
make_card
say "Compressing it."
xz -2 --threads 0 --stdout "$image" >"dist/drupe-$arch.img.xz.new"
images/bundle.sh "$slot" "drupe-$arch" "$version" "$key" "dist/drupe-$arch.raucb"
mv "dist/drupe-$arch.img.xz"{.new,}
# The deltas of later upgrades start from this copy.
mkdir -p dist/systems
cp --sparse=always "$slot" "dist/systems/drupe-$arch-$version.img"
chown -R "${SUDO_UID:-0}" dist/systems
for file in "drupe-$arch".{img.xz,raucb}; do
    (cd dist && sha256sum "$file" >"$file.sha256")
    chown "${SUDO_UID:-0}" dist "dist/$file"*
    say "dist/$file: $(($(stat --format %s "dist/$file") / 1000000)) MB"
done
