#!/bin/sh
# RAUC calls this script to read and write the boot state, which boot.cmd uses. RAUC's own U-Boot
# backend cannot keep BOOT_GOOD, or the two copies in this layout.
set -eu
PATH=/usr/sbin:/usr/bin
disk=/dev/$(lsblk --noheadings --output PKNAME "$(findmnt --noheadings --output SOURCE /)")
work=$(mktemp -d /run/drupe-boot-state.XXXXXX)
trap 'rm -r "$work"' EXIT

# Like U-Boot, this uses the first undamaged copy, or these defaults if there is none.
BOOT_ORDER='A B' BOOT_GOOD=A BOOT_A_LEFT=3 BOOT_B_LEFT=0
for offset in 0x100000 0x200000; do
    echo "$disk $offset 0x1000" >"$work/place"
    fw_printenv --config "$work/place" --defenv /nowhere >"$work/state" 2>/dev/null || continue
    for name in BOOT_ORDER BOOT_GOOD BOOT_A_LEFT BOOT_B_LEFT; do
        export "$name=$(sed -n "s/^$name=//p" "$work/state")"
    done
    break
done

# The first copy is synced before the second is written, so a power cut damages at most one.
save() {
    export BOOT_ORDER BOOT_GOOD BOOT_A_LEFT BOOT_B_LEFT
    env | grep -E '^BOOT_(ORDER|GOOD|[AB]_LEFT)=' >"$work/state"
    truncate --size 4096 "$work/copy"
    echo "$work/copy 0 0x1000" >"$work/place"
    fw_setenv --config "$work/place" --defenv "$work/state" --script "$work/state" 2>/dev/null
    for mebibyte in 1 2; do dd if="$work/copy" of="$disk" bs=1M seek=$mebibyte conv=notrunc,fsync status=none; done
}

slot=${2:-}
if [ "$slot" = A ]; then other=B left=$BOOT_A_LEFT; else other=A left=$BOOT_B_LEFT; fi
case "$1 ${3:-}" in
'get-primary ') echo "${BOOT_ORDER%% *}" ;;
'get-state ') if [ "$slot" = "$BOOT_GOOD" ] || [ "$left" -gt 0 ]; then echo good; else echo bad; fi ;;
'is-on-trial ') [ "$slot" = "${BOOT_ORDER%% *}" ] && [ "$slot" != "$BOOT_GOOD" ] ;;
'set-primary ') BOOT_ORDER="$slot $other" && export "BOOT_${slot}_LEFT=3" && save ;;
'set-state good') BOOT_ORDER="$slot $other" BOOT_GOOD=$slot && export "BOOT_${slot}_LEFT=3" && save ;;
'set-state bad') BOOT_ORDER="$other $slot" BOOT_GOOD=$other && export "BOOT_${slot}_LEFT=0" && save ;;
*) exit 1 ;;
esac
