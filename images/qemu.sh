#!/usr/bin/env bash
# qemu.sh MACHINE IMAGE CARD NUMBER [QEMU-ARGUMENTS...]: boots one board, with its console on stdio.
#
# MACHINE is virt, raspi3b or raspi2b. CARD is the board's own 8 GiB card. If it is missing, it is made as
# if IMAGE had been flashed onto it. NUMBER gives the board its MAC address. To the board, this
# machine's loopback is 10.0.2.2. NET holds more options for that network, such as a hostfwd.
set -euo pipefail
machine=$1 image=$(realpath "$2") card=$3 number=$4
shift 4

[ -e "$card" ] || qemu-img create -q -f qcow2 -F raw -b "$image" "$card" 8G

# QEMU does not run the Pi's firmware, so it is handed what that would have loaded.
from_boot() {
    mcopy -n -i "$image@@4M" "::$1" "$card.$1"
    echo "$card.$1"
}

mac=$(printf '52:54:00:00:%02x:%02x' $((number >> 8)) $((number & 255)))
common=(-display none -monitor none -netdev "user,id=net${NET:+,$NET}")
drive="file=${card//,/,,},format=qcow2"

case $machine in
virt)
    emulator=(qemu-system-arm -cpu cortex-a15 -M 'virt,highmem=off')
    ! mdir -i "$image@@4M" ::u-boot-rpi_arm64.bin >/dev/null 2>&1 || emulator=(qemu-system-aarch64 -cpu cortex-a53 -M virt)
    exec "${emulator[@]}" -smp 2 -m 1G "${common[@]}" -serial mon:stdio -bios "$(from_boot u-boot-qemu.bin)" \
        -drive "$drive,if=none,id=card" -device virtio-blk-pci,drive=card \
        -device "virtio-net-pci,netdev=net,mac=$mac,romfile=" -device virtio-rng-pci -device i6300esb "$@"
    ;;
raspi[23]b)
    arguments=module_blacklist=bcm2835_wdt
    if [ "$machine" = raspi3b ]; then
        # The second serial port is the mini UART, which is on the header of a Pi 3.
        emulator=(qemu-system-aarch64 -serial null)
        tree=$(from_boot bcm2837-rpi-3-b.dtb) loader=$(from_boot u-boot-rpi_arm64.bin)
    else
        # This U-Boot runs only at the firmware's address, and QEMU takes that from a header.
        emulator=(qemu-system-arm)
        tree=$(from_boot bcm2836-rpi-2-b.dtb) loader=$card.u-boot
        mkimage -A arm -C none -a 0x8000 -d "$(from_boot u-boot-rpi_2.bin)" "$loader" >/dev/null
        # U-Boot hangs on QEMU's model of the usual SD controller, so the card goes on the other one.
        fdtput --type s "$tree" /soc/mmc@7e202000 status disabled
        fdtput --type s "$tree" /soc/mmc@7e300000 status okay
        # With all four cores, the kernel stalls before it starts the initramfs.
        arguments+=' maxcpus=1'
    fi
    # QEMU announces a USB device only once. If U-Boot gets that announcement, the kernel has no network.
    fdtput --type s "$tree" /soc/usb@7e980000 status disabled
    fdtput --type s "$tree" /soc/usb@7e980000 drupe,hidden yes
    # The watchdog's driver is blacklisted, because QEMU's model of it resets the board as soon as
    # it is armed.
    # All cores share one thread, or the three that wait for Linux would keep the host busy.
    # An SD card has no flush command, so the drive writes through. Otherwise killing QEMU would
    # lose what the board had synced.
    drive+=,cache.writeback=off,cache.no-flush=on
    exec "${emulator[@]}" -M "$machine" -accel tcg,thread=single "${common[@]}" -serial mon:stdio \
        -kernel "$loader" -dtb "$tree" \
        -append "$arguments" -drive "$drive,if=sd" -device "usb-net,netdev=net,mac=$mac" "$@"
    ;;
*)
    echo "error: the machine is virt, raspi3b or raspi2b, and not $machine" >&2
    exit 1
    ;;
esac
