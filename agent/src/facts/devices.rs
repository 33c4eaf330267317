//! Detects the devices that are attached to the board.

use drupe_wire::{devices, limits};

use crate::host::root::Root;

/// Each label, with the prefixes of the device names that count for it.
const BUSES: [(&str, &[&str]); 4] = [
    ("gpio", &["gpiochip"]),
    ("i2c", &["i2c-"]),
    ("spi", &["spidev"]),
    // ttyS and ttyAMA do not count, because they exist even if nothing can be attached to them.
    ("serial", &["ttyUSB", "ttyACM", "serial0"]),
];

/// The addresses in the names of the I2C buses that belong to HDMI sockets, on a Pi 3, 4 and 5.
const HDMI_BUSES: [&str; 5] = ["7e805000", "fef04500", "fef09500", "107d508200", "107d508280"];
/// Words in the names of video devices that are codecs or image processors. A Pi has a dozen of
/// those even without a camera.
const NOT_CAMERAS: [&str; 11] =
    ["codec", "isp", "pispbe", "rpivid", "hevc", "rkvdec", "vdec", "venc", "vpu", "rga", "cedrus"];

/// Returns each label, whether the board has such a device, and the evidence.
pub fn detect(root: &Root) -> Vec<(&'static str, bool, String)> {
    let files = root.list("/dev");
    let buses = BUSES.map(|(label, starts)| {
        let found = files.iter().filter(|file| starts.iter().any(|start| file.starts_with(start)));
        (label, found.filter(|file| !is_internal(root, file)).cloned().collect::<Vec<_>>())
    });
    let is_camera = |device: &String| {
        let name = root
            .text(&format!("/sys/class/video4linux/{device}/name"))
            .unwrap_or_default()
            .to_lowercase();
        let is_helper = |word: &str| NOT_CAMERAS.contains(&word);
        device.starts_with("video")
            && !name.split(|c: char| !c.is_ascii_alphanumeric()).any(is_helper)
    };
    let cameras = root.list("/sys/class/video4linux").into_iter().filter(is_camera).collect();
    let result = |(label, found): (_, Vec<String>)| match &found[..] {
        [] => (label, false, "there is no such device".into()),
        _ => (label, true, format!("/dev has {}", found.join(", "))),
    };
    buses.into_iter().chain([("camera", cameras)]).map(result).collect()
}

/// Whether the board has this device even when all its interfaces are switched off.
fn is_internal(root: &Root, device: &str) -> bool {
    let bus = root.text(&format!("/sys/class/i2c-dev/{device}/name")).unwrap_or_default();
    devices::max_pods(device).is_none()
        || HDMI_BUSES.iter().any(|address| bus.contains(address))
        // This is the debug connector of a Pi 5.
        || root.resolve(format!("/dev/{device}")).ends_with("ttyAMA10")
}

/// Returns the devices that pods can request, as paths under `/dev`.
pub fn offered(root: &Root) -> Vec<String> {
    let nested = root.list("/dev/net").into_iter().map(|name| format!("net/{name}"));
    let known = root
        .list("/dev")
        .into_iter()
        .chain(nested)
        .filter(|path| devices::max_pods(path).is_some());
    known.take(limits::DEVICES).collect()
}
