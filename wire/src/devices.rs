//! The devices that a pod can request as a resource, without being privileged.

/// A resource's name is this prefix and the device's path under `/dev`, with dots for slashes.
pub const RESOURCE_PREFIX: &str = "devices.drupe.io/";

/// The name prefixes of the devices that only one pod at a time can use.
const EXCLUSIVE: [&str; 9] =
    ["ttyUSB", "ttyACM", "ttyAMA", "serial0", "serial1", "video", "hidraw", "apex_", "hailo"];
const SHARED: [&str; 6] = ["gpiochip", "gpiomem", "i2c-", "spidev", "media", "vchiq"];
/// Devices that no pod may have. A Pi 5 always has them: its boot EEPROM, and the registers of its
/// internal pins.
const INTERNAL: [&str; 5] = ["spidev10.0", "gpiomem1", "gpiomem2", "gpiomem3", "gpiomem4"];
/// Shared devices that are matched by their whole path. `dri` and `snd` are folders, and a pod gets
/// everything in them.
pub const SHARED_PATHS: [&str; 4] = ["dri", "net/tun", "snd", GPU];
/// A board has this device if it has an NVIDIA GPU and its driver.
pub const GPU: &str = "nvidiactl";

/// Returns how many pods can use the device with this path under `/dev`, or `None` if no pod may
/// request it.
pub fn max_pods(path: &str) -> Option<u32> {
    let is_plain =
        path.len() <= 32 && path.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let is_one_of =
        |starts: &[&str]| is_plain && starts.iter().any(|start| path.starts_with(start));
    match () {
        () if INTERNAL.contains(&path) => None,
        () if is_one_of(&EXCLUSIVE) => Some(1),
        () if is_one_of(&SHARED) || SHARED_PATHS.contains(&path) => Some(crate::limits::PODS),
        () => None,
    }
}

pub fn resource(path: &str) -> String {
    format!("{RESOURCE_PREFIX}{}", path.replace('/', "."))
}

/// Returns the path under `/dev` that a resource stands for.
pub fn path(resource: &str) -> Option<&str> {
    let name = resource.strip_prefix(RESOURCE_PREFIX)?;
    let nested = SHARED_PATHS.into_iter().find(|path| path.replace('/', ".") == name);
    nested.or(max_pods(name).map(|_| name))
}
