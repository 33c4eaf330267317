//! Detects which architecture of containers the board can run. It depends on the userland, which
//! may be 32-bit under a 64-bit kernel.

use crate::host::root::{Root, field};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arch {
    /// The value of the `arch` attribute.
    pub name: &'static str,
    /// The value of `kubernetes.io/arch`.
    pub kubernetes: &'static str,
    /// The platform that a pull asks the registry for.
    pub platform: &'static str,
}

const AMD64: Arch = Arch { name: "amd64", kubernetes: "amd64", platform: "linux/amd64" };
const ARM64: Arch = Arch { name: "arm64", kubernetes: "arm64", platform: "linux/arm64" };
const ARMV7: Arch = Arch { name: "armv7", kubernetes: "arm", platform: "linux/arm/v7" };
const ARMV6: Arch = Arch { name: "armv6", kubernetes: "arm", platform: "linux/arm/v6" };
/// The programs whose ELF header shows the userland's architecture. The runtime comes first,
/// because it starts the containers.
const PROGRAMS: [&str; 7] = [
    "/usr/bin/podman",
    "/usr/bin/dockerd",
    "/usr/sbin/dockerd",
    "/bin/sh",
    "/usr/bin/sh",
    "/usr/bin/env",
    "/sbin/init",
];

impl Arch {
    pub fn named(name: &str) -> Option<Self> {
        [AMD64, ARM64, ARMV7, ARMV6].into_iter().find(|arch| arch.name == name)
    }
}

/// Returns the architecture, and the evidence for it.
pub fn detect(root: &Root) -> Option<(Arch, String)> {
    let cpuinfo = root.text("/proc/cpuinfo").unwrap_or_default();
    let cpu = |key| field(&cpuinfo, key, ':').unwrap_or_default();
    let kernel = root.text("/proc/sys/kernel/arch").unwrap_or_default();
    // A Pi Zero reports "CPU architecture: 7" although it is ARMv6, so check its model name and
    // part number.
    let is_v6 =
        cpu("model name").starts_with("ARMv6") || cpu("CPU part") == "0xb76" || kernel == "armv6l";
    let (arm32, core) =
        if is_v6 { (ARMV6, "an ARMv6 core") } else { (ARMV7, "an ARMv7 or later core") };

    let program = PROGRAMS.into_iter().find_map(|path| match root.bytes(path, 20)?[..] {
        [0x7f, b'E', b'L', b'F', .., low, high] => Some((path, u16::from_le_bytes([low, high]))),
        _ => None,
    });
    Some(match program {
        Some((path, 62)) => (AMD64, format!("{path} is an x86-64 program")),
        Some((path, 183)) => (ARM64, format!("{path} is a 64-bit ARM program")),
        Some((path, 40)) => (arm32, format!("{path} is a 32-bit ARM program, on {core}")),
        Some(_) => return None,
        None => {
            let arch = match () {
                () if cpu("flags").split(' ').any(|flag| flag == "lm") || kernel == "x86_64" => {
                    AMD64
                }
                () if cpu("Features").split(' ').any(|feature| feature == "asimd")
                    || kernel == "aarch64" =>
                {
                    ARM64
                }
                () if !cpu("CPU architecture").is_empty() || kernel.starts_with("arm") => arm32,
                () => return None,
            };
            (arch, "no program could be read, so this follows the kernel and /proc/cpuinfo".into())
        }
    })
}
