//! What the image does with a Pi's hardware, as far as its files and QEMU's models can show.

use super::*;

fn configure_alone(arch: &str, settings: &str) {
    let token = format!("drupe1-01020304-{}-{}@127.0.0.1:1", "a".repeat(32), "b".repeat(64));
    sandbox::write("card.toml", settings);
    configure(arch, &format!("--config card.toml --token {token}"));
}

pub fn the_header_has_the_console_or_what_the_card_says(arch: &str, machine: &str, uart: &str) {
    let look = "systemctl is-system-running --wait >/dev/null; udevadm settle
        echo $(grep -o 'tty[A-Z][A-Z0-9]*' /sys/class/tty/console/active) / \
            $(readlink /dev/serial0) $(ls /dev | grep -e spidev -e 'i2c-1$') $(ls /sys/bus/w1/devices | grep master)";
    configure_alone(arch, "console-login = true");
    let guest = Guest::power_on(machine, 1, "");
    guest.console.wait_for_log("root@drupe");
    assert_eq!(guest.run(look), format!("{uart} / i2c-1"));
    drop(guest);

    shell("rm 1.qcow2 key key.pub");
    configure_alone(arch, "interfaces = { i2c = false, spi = true, one-wire = true, uart = true }");
    let guest = Guest::power_on(machine, 1, "");
    assert_eq!(guest.run(look), format!("/ {uart} spidev0.0 spidev0.1 w1_bus_master1"));
    guest.run("echo to the kernel >/dev/kmsg; echo from a pod >/dev/serial0");
    assert!(!guest.console.wait_for_log("from a pod").contains("to the kernel"));
}

/// This test backs the table of drivers in `docs/tasks/images.md`.
pub fn the_kernel_has_the_drivers_that_the_manual_says(arch: &str) {
    let image = sandbox::project(&format!("target/drupe-{arch}.img"));
    shell(&format!(
        "dd if='{0}' of=slot bs=1M skip=260 count=1536 conv=sparse; debugfs -R 'rdump /boot .' slot
        mcopy -i '{0}@@4M' '::*.dtb' .",
        image.display()
    ));
    let config = shell("cat boot/config-*");
    let has = |option: &str| config.contains(&format!("\nCONFIG_{option}="));
    let everywhere = "MMC_BCM2835 MMC_SDHCI_IPROC USB_DWC2 USB_NET_SMSC95XX USB_LAN78XX BRCMFMAC_SDIO \
        BCM2835_WDT BCM2835_THERMAL I2C_BCM2835 SPI_BCM2835 SPI_SPIDEV W1_MASTER_GPIO W1_SLAVE_THERM";
    for option in everywhere.split(' ') {
        assert!(has(option), "{option}");
    }
    // These drivers are for the Ethernet, the USB ports and the temperature sensor of a Pi 4.
    for option in ["BCMGENET", "PCIE_BRCMSTB", "BCM2711_THERMAL"] {
        assert_eq!(has(option), arch == "arm64", "{option}");
    }
    for option in ["SENSORS_RASPBERRYPI_HWMON", "VIDEO_BCM2835_UNICAM"] {
        assert!(!has(option), "{option} is there now, so the manual can claim it");
    }

    let boards = "bcm2837-rpi-3-b bcm2837-rpi-3-b-plus bcm2837-rpi-3-a-plus bcm2837-rpi-zero-2-w bcm2711-rpi-4-b bcm2711-rpi-400";
    for board in boards.split(' ').chain((arch == "armhf").then_some("bcm2836-rpi-2-b")) {
        let statuses = shell(&format!(
            "fdtoverlay -i {board}.dtb -o tree boot/one-wire.dtbo boot/spi.dtbo
            fdtget tree /soc/spi@7e204000 status /soc/i2c@7e804000 status /soc/serial@7e215040 status"
        ));
        let mini_uart = if board.ends_with("rpi-2-b") { "disabled" } else { "okay" };
        assert_eq!(statuses, format!("okay\nokay\n{mini_uart}\n"), "{board}");
        // SPI's driver fails if the GPIO controller has claimed its pins.
        assert_eq!(shell("fdtget tree /soc/gpio@7e200000/alt0 brcm,pins"), "4 5\n", "{board}");
    }
}
