# U-Boot runs this to choose a root slot. docs/reference/card.md describes the layout and the variables.
# Numbers here are hex, and places on the card are in sectors.

setenv BOOT_ORDER "A B"
setenv BOOT_GOOD A
setenv BOOT_A_LEFT 3
setenv BOOT_B_LEFT 0
setenv state_names BOOT_ORDER BOOT_GOOD BOOT_A_LEFT BOOT_B_LEFT

# On a Pi, U-Boot's default address for the initramfs is too close to the end of Debian's kernel.
if test "${board}" = rpi; then setenv ramdisk_addr_r 0x10000000; fi

# The state is kept twice, each copy with a checksum, so a power cut spoils at most one.
${devtype} dev ${devnum}
setenv has_state
for sector in 800 1000; do
    if test -z "${has_state}" && ${devtype} read ${ramdisk_addr_r} ${sector} 8; then
        env import -c ${ramdisk_addr_r} 1000 ${state_names} && setenv has_state yes
    fi
done
setenv save_state 'mw.b ${ramdisk_addr_r} 0 1000; env export -c -s 1000 ${ramdisk_addr_r} ${state_names}; ${devtype} write ${ramdisk_addr_r} 800 8; ${devtype} write ${ramdisk_addr_r} 1000 8'

# The firmware has put cmdline.txt into the device tree.
fdt addr ${fdt_addr}
# qemu.sh hides the USB controller from U-Boot, and the kernel needs it back.
if fdt get value hidden /soc/usb@7e980000 drupe,hidden; then fdt set /soc/usb@7e980000 status okay; fi
setenv firmware_args
fdt get value firmware_args /chosen bootargs
if test "${board}" = rpi; then setenv serial_console ttyS1,115200; else setenv serial_console ttyAMA0; fi

# Each slot brings its own kernel, its arguments, and the command that starts it. See slot/slot.env.
setenv load_slot 'load ${devtype} ${devnum}:${part} ${ramdisk_addr_r} /boot/slot.env && env import -t ${ramdisk_addr_r} ${filesize} slot_args slot_start && load ${devtype} ${devnum}:${part} ${kernel_addr_r} /boot/kernel && load ${devtype} ${devnum}:${part} ${ramdisk_addr_r} /boot/initramfs'
setenv start_slot 'part uuid ${devtype} ${devnum}:${part} root_id; setenv bootargs console=${serial_console} ${firmware_args} root=PARTUUID=${root_id} rauc.slot=${slot} ${slot_args}; ${slot_start} ${kernel_addr_r} ${ramdisk_addr_r}:${filesize} ${fdt_addr}'

for next in ${BOOT_ORDER}; do
    setenv slot ${next}
    if test ${slot} = A; then
        setenv part 2; setenv left ${BOOT_A_LEFT}
    else
        setenv part 3; setenv left ${BOOT_B_LEFT}
    fi
    # Only a slot on trial counts its boot attempts. So an ordinary boot writes nothing, and
    # repeated power cuts cannot disable a slot that works.
    if test ${slot} = "${BOOT_GOOD}"; then
        run load_slot && run start_slot
    elif test ${left} -gt 0; then
        setexpr BOOT_${slot}_LEFT ${left} - 1
        run save_state
        run load_slot && run start_slot
    fi
done

# If no slot has started, try both regardless of the boot state.
setenv slot A; setenv part 2; run load_slot && run start_slot
setenv slot B; setenv part 3; run load_slot && run start_slot
sleep 10
reset
