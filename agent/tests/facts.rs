//! Tests the facts that are read from the `/proc` and `/sys` of different boards.
//!
//! The trees were written from the documentation of the kernel and the boards. They were not copied
//! from running boards.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use drupelet::config::{Config, Flags};
use drupelet::facts::custom::CustomFacts;
use drupelet::facts::{self, Survey};
use drupelet::host::root::Root;
use serde_json::{Value, json};

const ARM: u8 = 40;
const X86_64: u8 = 62;
const AARCH64: u8 = 183;

struct Tree {
    dir: tempfile::TempDir,
    config: Config,
    last: Option<Survey>,
}

impl Tree {
    /// `core` is the text of each core in `/proc/cpuinfo`, and `userland` is the ELF machine number
    /// of the programs.
    fn new(cores: usize, core: &str, userland: u8, memory_kib: u64) -> Self {
        let config = Config::merge(Flags::default(), None).unwrap();
        let tree = Self { dir: tempfile::tempdir().unwrap(), config, last: None };
        tree.file(
            "proc/cpuinfo",
            (0..cores).map(|n| format!("processor\t: {n}\n{core}\n\n")).collect::<String>(),
        )
        .file(
            "proc/meminfo",
            format!("MemTotal: {memory_kib:>15} kB\nMemAvailable: {:>11} kB\n", memory_kib / 2),
        )
        .file("proc/sys/kernel/hostname", "raspberrypi\n")
        .file("usr/bin/dash", [&b"\x7fELF"[..], &[0; 14], &[userland, 0]].concat())
        .link("bin", "usr/bin")
        .link("usr/bin/sh", "/usr/bin/dash")
        .file("sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory pids\n");
        tree
    }

    fn pi(self, model: &str, serial: &str) -> Self {
        self.file("sys/firmware/devicetree/base/model", format!("Raspberry Pi {model}\0"))
            .file("sys/firmware/devicetree/base/serial-number", format!("{serial}\0"))
            .file("sys/class/thermal/thermal_zone0/temp", "48312\n")
            .file("sys/class/video4linux/video10/name", "bcm2835-codec-decode\n")
            .file("sys/class/video4linux/video13/name", "bcm2835-isp-output0\n")
            .file("dev/gpiochip0", "")
            .file("dev/ttyAMA0", "");
        for disk in ["mmcblk0", "loop0", "zram0", "sr0", "ram0"] {
            self.disk(disk, "platform", 0, 4096);
        }
        self
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.dir.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn file(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.path(path), contents).unwrap();
        self
    }

    fn link(&self, path: &str, target: &str) -> &Self {
        symlink(target, self.path(path)).unwrap();
        self
    }

    fn disk(&self, name: &str, bus: &str, rotational: u8, discard: u64) -> &Self {
        let home = format!("devices/{bus}/block/{name}");
        self.file(&format!("sys/{home}/queue/rotational"), format!("{rotational}\n"))
            .file(&format!("sys/{home}/queue/discard_max_bytes"), format!("{discard}\n"))
            .file(&format!("sys/{home}/{name}1/partition"), "1\n")
            .link(&format!("sys/block/{name}"), &format!("../{home}"))
    }

    fn root(&self) -> Root {
        Root::new(self.dir.path().into()).unwrap()
    }

    /// Returns the facts, as the agent's next survey would detect them.
    fn look(&mut self) -> Value {
        let survey =
            facts::survey(&self.root(), &self.config, &CustomFacts::default(), self.last.as_ref());
        self.last.insert(survey).to_json()
    }

    fn condition(&mut self, kind: &str) -> Value {
        self.look()["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|c| c["kind"] == kind)
            .unwrap()
            .clone()
    }
}

fn arm64_core(part: &str) -> String {
    format!(
        "BogoMIPS\t: 108.00\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU architecture: 8\nCPU part\t: {part}"
    )
}

fn pi_zero() -> Tree {
    let core = "model name\t: ARMv6-compatible processor rev 7 (v6l)\nCPU architecture: 7\nCPU part\t: 0xb76";
    Tree::new(1, core, ARM, 439_000).pi("Zero W Rev 1.1", "00000000c0ffee01")
}

fn pi_3() -> Tree {
    let core = "model name\t: ARMv7 Processor rev 4 (v7l)\nCPU architecture: 7\nCPU part\t: 0xd03";
    Tree::new(4, core, ARM, 943_000).pi("3 Model B Plus Rev 1.3", "00000000c0ffee03")
}

fn pi_4(userland: u8) -> Tree {
    let tree = Tree::new(4, &arm64_core("0xd08"), userland, 3_882_000)
        .pi("4 Model B Rev 1.4", "10000000c0ffee04");
    tree.file("proc/sys/kernel/arch", "aarch64\n");
    tree
}

fn pi_5() -> Tree {
    let tree = Tree::new(4, &arm64_core("0xd0b"), AARCH64, 8_245_000)
        .pi("5 Model B Rev 1.0", "9a1b2c3dc0ffee05");
    tree.disk("nvme0n1", "pci0000:00", 0, 0)
        .file("sys/class/video4linux/video20/name", "pispbe-input\n");
    tree
}

fn rock_pro_64() -> Tree {
    let tree = Tree::new(6, &arm64_core("0xd03"), AARCH64, 3_950_000);
    tree.file("sys/firmware/devicetree/base/model", "Pine64 RockPro64 v2.1\0")
        .file("sys/class/video4linux/video0/name", "rockchip,rk3399-vpu-enc\n")
        .file("sys/class/video4linux/video1/name", "rkvdec\n")
        .file("proc/sys/kernel/hostname", "debian\n")
        .file("sys/class/net/docker0/address", "02:42:00:00:00:01\n")
        .file("sys/class/net/end0/address", "7e:11:c0:ff:ee:06\n")
        .file("sys/class/net/end0/device/uevent", "")
        .disk("mmcblk2", "platform", 0, 4096);
    tree
}

fn pc() -> Tree {
    let tree = Tree::new(
        8,
        "model name\t: Intel(R) N305\ncpu MHz\t\t: 800.000\nflags\t\t: fpu lm sse2",
        X86_64,
        16_000_000,
    );
    tree.file("sys/class/dmi/id/product_name", "NUC13ANKi3\n")
        .file("sys/class/dmi/id/product_serial", "Default string\n")
        .file("proc/sys/kernel/hostname", "Office_NUC\n")
        .disk("sda", "pci0000:00/ata1", 0, 0);
    tree
}

#[test]
fn each_board_gets_the_right_architecture_model_and_name() {
    let boards = [
        (pi_zero(), "armv6 linux/arm/v6 false raspberry-pi-zero-w raspberrypi-c0ffee01", 1),
        (pi_3(), "armv7 linux/arm/v7 false raspberry-pi-3-model-b-plus raspberrypi-c0ffee03", 4),
        (pi_4(AARCH64), "arm64 linux/arm64 false raspberry-pi-4-model-b raspberrypi-c0ffee04", 4),
        (pi_4(ARM), "armv7 linux/arm/v7 false raspberry-pi-4-model-b raspberrypi-c0ffee04", 4),
        (pi_5(), "arm64 linux/arm64 true raspberry-pi-5-model-b raspberrypi-c0ffee05", 4),
        (rock_pro_64(), "arm64 linux/arm64 false pine64-rockpro64-v2-1 debian-c0ffee06", 6),
        (pc(), "amd64 linux/amd64 true nuc13anki3 office-nuc", 8),
    ];
    for (mut tree, expected, cores) in boards {
        let (facts, name) = (tree.look(), json!(facts::default_name(&tree.root())));
        let labels = &facts["labels"];
        let found = [&labels["arch"], &facts["platform"], &labels["ssd"], &labels["model"], &name];
        assert_eq!(found.map(|value| value.as_str().unwrap()).join(" "), expected);
        assert_eq!(
            (&facts["capacity"]["cpuMillis"], &labels["camera"]),
            (&json!(cores * 1000), &json!("false")),
            "{expected}"
        );
        assert!(labels.as_object().unwrap().keys().all(|key| facts["evidence"][key].is_string()));
    }
    assert_eq!(pc().look()["labels"]["serial_number"], Value::Null);
    assert_eq!(pi_5().look()["labels"]["serial_number"], "9a1b2c3dc0ffee05");
    assert_eq!(pi_zero().look()["allocatable"]["memoryBytes"], 439_000 * 1024 - 64 * 1024 * 1024);
}

#[test]
fn a_usb_disk_is_an_ssd_only_with_evidence() {
    let (mut trims, mut silent, mut stick) = (pi_4(AARCH64), pi_4(AARCH64), pi_4(AARCH64));
    assert_eq!(trims.look()["labels"]["ssd"], "false");
    trims.disk("sda", "platform/usb2/2-1", 1, 4_294_966_784);
    assert_eq!(trims.look()["labels"]["ssd"], "true");

    silent.disk("sda", "platform/usb2/2-1", 1, 0);
    let facts = silent.look();
    assert_eq!(facts["labels"]["ssd"], "false");
    assert_eq!(
        facts["evidence"]["ssd"],
        "sda says that it rotates, but many USB adapters say so of an SSD; if it is an SSD, pass --label ssd=true"
    );
    silent.config.labels.insert("ssd".into(), "true".into());
    assert!(
        silent.look()["evidence"]["ssd"]
            .as_str()
            .unwrap()
            .starts_with("declared, overruling false")
    );

    stick.disk("sda", "platform/usb2/2-1", 0, 0).file("sys/block/sda/removable", "1\n");
    assert_eq!(stick.look()["labels"]["ssd"], "false");
}

#[test]
fn with_a_data_disk_only_that_disk_makes_an_ssd() {
    let mut tree = pi_5();
    tree.config.data_mount = Some("/var/data".into());
    tree.disk("sda", "platform/usb2/2-1", 1, 0);
    for (device, ssd, missing) in
        [("", "false", true), ("sda1", "false", false), ("nvme0n11", "true", false)]
    {
        let mount =
            if missing { String::new() } else { format!("/dev/{device} /var/data ext4 rw 0 0\n") };
        tree.file("proc/self/mounts", format!("/dev/mmcblk0p4 /var ext4 rw 0 0\n{mount}"));
        assert_eq!(
            (
                tree.look()["labels"]["ssd"].take(),
                tree.condition("DataDiskMissing")["present"].take()
            ),
            (json!(ssd), json!(missing))
        );
    }
}

#[test]
fn the_memory_cgroup_is_detected_from_the_cgroup_controllers() {
    let mut tree = pi_4(AARCH64);
    // Kernel 6.12 leaves the row out of this file.
    tree.file("proc/cgroups", "#subsys_name\thierarchy\tnum_cgroups\tenabled\ncpu\t0\t70\t1\n");
    assert_eq!(tree.condition("LimitsNotEnforced")["present"], false);
    assert!(tree.last.as_ref().unwrap().board().limits_memory);

    tree.file("sys/fs/cgroup/cgroup.controllers", "cpuset cpu io pids\n");
    assert!(
        tree.condition("LimitsNotEnforced")["message"]
            .as_str()
            .unwrap()
            .contains("add cgroup_enable=memory")
    );
    assert!(!tree.last.as_ref().unwrap().board().limits_memory);
}

#[test]
fn under_voltage_follows_the_alarm_and_is_unknown_without_one() {
    let mut tree = pi_3();
    tree.file("sys/class/hwmon/hwmon0/name", "cpu_thermal\n");
    assert_eq!(tree.condition("UnderVoltage")["present"], Value::Null);
    for alarm in [0, 1, 0] {
        tree.file("sys/class/hwmon/hwmon1/in0_lcrit_alarm", format!("{alarm}\n"));
        assert_eq!(tree.condition("UnderVoltage")["present"], alarm == 1);
    }
}

#[test]
fn readings_that_hover_at_a_threshold_change_the_report_once() {
    let mut tree = pi_zero();
    let steps = [(200, 79, false), (31, 81, true), (33, 79, true), (47, 71, true), (49, 69, false)];
    for (free_mib, celsius, alarming) in steps {
        tree.file(
            "proc/meminfo",
            format!("MemTotal: 439000 kB\nMemAvailable: {} kB\n", free_mib * 1024),
        );
        tree.file("sys/class/thermal/thermal_zone0/temp", format!("{celsius}000\n"));
        assert_eq!(tree.condition("MemoryPressure")["present"], alarming);
        let facts = tree.look();
        assert_eq!(facts["labels"]["temperature"], if alarming { "hot" } else { "normal" });
        assert_eq!(facts["temperatureCelsius"], f64::from(celsius));
    }
}

#[test]
fn attached_devices_become_labels() {
    let mut tree = pi_4(AARCH64);
    let devices = |tree: &mut Tree| {
        ["gpio", "i2c", "spi", "serial", "camera"].map(|key| tree.look()["labels"][key] == "true")
    };
    assert_eq!(devices(&mut tree), [true, false, false, false, false]);
    tree.file("dev/i2c-1", "").file("dev/spidev0.0", "").file("dev/ttyACM0", "");
    tree.file("sys/class/video4linux/video0/name", "unicam-image\n");
    assert_eq!(devices(&mut tree), [true; 5]);
}

#[test]
fn a_pi_5s_internal_devices_get_no_label_and_its_boot_eeprom_is_not_offered() {
    let mut tree = pi_5();
    for device in ["spidev10.0", "gpiomem0", "gpiomem3", "i2c-13", "ttyAMA10"] {
        tree.file(&format!("dev/{device}"), "");
    }
    tree.file("sys/class/i2c-dev/i2c-13/name", "107d508200.i2c\n").link("dev/serial0", "ttyAMA10");
    let buses =
        |tree: &mut Tree| ["spi", "i2c", "serial"].map(|key| tree.look()["labels"][key] == "true");
    assert_eq!(buses(&mut tree), [false; 3]);

    std::fs::remove_file(tree.path("dev/serial0")).unwrap();
    tree.file("dev/spidev0.0", "").file("dev/i2c-1", "").link("dev/serial0", "ttyAMA0");
    assert_eq!(buses(&mut tree), [true; 3]);
    assert_eq!(
        tree.last.unwrap().facts().devices.join(" "),
        "gpiochip0 gpiomem0 i2c-1 i2c-13 serial0 spidev0.0 ttyAMA0 ttyAMA10"
    );
}

#[tokio::test]
async fn the_users_programs_add_labels_and_keep_them_through_a_failure() {
    let tree = pi_4(AARCH64);
    let program = |name: &str, script: &str| {
        let path = tree.path(&format!("facts.d/{name}"));
        // Write the file from a child process. If this process had it open while another test
        // forked, running it would fail with ETXTBSY.
        let written = std::process::Command::new("sh")
            .args(["-c", "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$0\""])
            .arg(&path)
            .arg(script)
            .status();
        assert!(written.unwrap().success());
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    };
    let look = |custom: &CustomFacts| {
        let survey = facts::survey(&tree.root(), &tree.config, custom, None);
        (
            survey.labels()["modem"].clone(),
            survey.fault("CustomFactsFailing").unwrap_or_default().to_owned(),
        )
    };
    tree.file("facts.d/notes.txt", "not a program");
    program("modem", "printf 'modem = lte\\r\\n\\n'");
    let mut custom = CustomFacts::default().refreshed(&tree.path("facts.d")).await;
    assert_eq!(look(&custom), ("lte".into(), String::new()));

    let failures = [
        ("echo modem=none; exit 3", "exit status: 3"),
        ("echo hello", "not KEY=VALUE"),
        ("echo drupe.io/role=master", "cannot give itself"),
        ("exec yes a=b", "over 4096 bytes"),
        ("sleep 600", "it took over 10 s"),
    ];
    for (script, cause) in failures {
        program("modem", script);
        custom = custom.refreshed(&tree.path("facts.d")).await;
        let (modem, fault) = look(&custom);
        assert!(modem == "lte" && fault.contains(cause), "{fault}");
    }
}
