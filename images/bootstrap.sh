#!/usr/bin/env bash
# bootstrap.sh ARCH DIR: makes a plain Debian system for a Pi in DIR, with nothing of Drupe's in it.
#
# This is the slow part of an image, because Debian's scripts run under emulation. It runs as root
# in a mount namespace of its own.
set -euo pipefail
arch=$1 root=$2

case $arch in
arm64) emulator=qemu-aarch64 kernel=linux-image-arm64 ;;
armhf) emulator=qemu-arm kernel=linux-image-armmp ;;
esac

packages=(
    "$kernel" initramfs-tools zstd u-boot-rpi
    systemd-sysv systemd-resolved systemd-timesyncd udev dbus
    podman crun netavark nftables catatonit ca-certificates tzdata
    firmware-brcm80211 wpasupplicant wireless-regdb
    dropbear-bin iproute2 e2fsprogs dosfstools fdisk
    rauc rauc-service libubootenv-tool
)

# These are left out because no Pi can use them. Drivers for USB devices, cameras and the header's buses stay.
modules='/usr/lib/modules/*/kernel'
unwanted=(
    '/usr/share/doc/*' '/usr/share/man/*' '/usr/share/info/*' '/usr/share/locale/*'
    "$modules"/drivers/{infiniband,scsi/*,ata,net/ethernet/{mellanox,intel,chelsio,qlogic,cavium,marvell,hisilicon,netronome,sfc}}/'*'
    "$modules"/drivers/{gpu/drm/{amd,nouveau,radeon,msm,xe,i915,tegra},media/{pci,dvb-frontends},comedi,target}/'*'
    "$modules"/fs/{ocfs2,gfs2,ceph,bcachefs,afs,nfsd,dlm,jfs,reiserfs,nilfs2}/'*'
)

options=(--dpkgopt='path-include=/usr/share/doc/*/copyright')
for pattern in "${unwanted[@]}"; do
    options=(--dpkgopt="path-exclude=$pattern" "${options[@]}")
done

# The kernel needs these modules to find its root on a Pi's SD card or USB disk, or on QEMU's virtual disk.
early_modules='ext4 crc32c_generic vfat nls_cp437 nls_ascii mmc_block bcm2835 bcm2835_dma sdhci_iproc bcm2835_wdt
gpio_regulator fixed gpio_raspberrypi_exp clk_raspberrypi reset_raspberrypi pcie_brcmstb phy_generic
xhci_pci dwc2 usb_storage uas sd_mod virtio_pci virtio_blk'

if ! arch-test "$arch" >/dev/null 2>&1; then
    mountpoint --quiet /proc/sys/fs/binfmt_misc || mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
    [ -e "/proc/sys/fs/binfmt_misc/$emulator" ] || cat "/usr/lib/binfmt.d/$emulator.conf" >/proc/sys/fs/binfmt_misc/register
fi

export early_modules
# The initramfs is made once, at the end, and not after each package.
# shellcheck disable=SC2016 # The hooks' own shell expands them.
INITRD=No mmdebstrap --mode=root --variant=apt --architectures="$arch" --components=main,non-free-firmware \
    --include="${packages[*]}" "${options[@]}" \
    --customize-hook='printf "MODULES=list\nCOMPRESS=zstd\nCOMPRESSLEVEL=3\nRESUME=none\nFSTYPE=ext4\n" >"$1/etc/initramfs-tools/conf.d/drupe.conf"' \
    --customize-hook='printf "%s\n" $early_modules >"$1/etc/initramfs-tools/modules"' \
    --customize-hook='chroot "$1" update-initramfs -c -k "$(ls "$1/usr/lib/modules")"' \
    --customize-hook='mkdir -p "$1/opt/extras" && chroot "$1" sh -c "cd /opt/extras && apt-get download raspi-firmware u-boot-qemu"' \
    trixie "$root"
