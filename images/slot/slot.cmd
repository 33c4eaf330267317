# U-Boot runs this from a root slot, once boot.cmd has loaded the kernel and the initramfs.
# It uses that script's variables. Numbers are hex.

setenv tree ${fdt_addr}
if test "${board}" = rpi; then
    # On a board with Bluetooth the header has the mini UART. A Pi 2 has the full one there.
    fdt addr ${tree}
    fdt get value mini_uart /soc/serial@7e215040 status
    if test "${mini_uart}" != okay; then setenv serial_console ttyAMA0,115200; fi

    # A card's device trees are never replaced, so the header's buses are added here. An overlay in
    # config.txt may have set up SPI already.
    fdt get value spi /soc/spi@7e204000 status
    if test "${spi}" = okay; then setenv overlays one-wire; else setenv overlays one-wire spi; fi

    # An overlay that fails corrupts the device tree, so the overlays are applied to a copy.
    setexpr copy ${spare} + 100000
    setexpr overlay_addr ${spare} + 200000
    setenv is_whole
    fdt move ${tree} ${copy} 40000 && setenv is_whole yes
    for overlay in ${overlays}; do
        if test -n "${is_whole}"; then
            setenv is_whole
            load ${devtype} ${devnum}:${part} ${overlay_addr} /boot/${overlay}.dtbo && fdt apply ${overlay_addr} && setenv is_whole yes
        fi
    done
    if test -n "${is_whole}"; then setenv tree ${copy}; fi
fi

setenv bootargs console=${serial_console} ${firmware_args} root=PARTUUID=${root_id} rauc.slot=${slot} ro rootwait init=/usr/lib/drupe/preinit.sh panic=10 fsck.mode=skip net.ifnames=0 cgroup_enable=memory quiet
@START@ ${kernel_addr_r} ${ramdisk_addr_r}:${initramfs_size} ${tree}
