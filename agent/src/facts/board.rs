//! Detects the board's model and serial number, and makes a unique default name for it.

use drupe_wire::names;

use crate::host::root::{Root, field};

/// Default host names, which every card flashed from one image shares.
const STOCK_NAMES: [&str; 6] = ["drupe", "raspberrypi", "debian", "ubuntu", "localhost", "linux"];
const SUFFIX_LENGTH: usize = 8;

/// Returns the first meaningful value from the device tree, `/proc/cpuinfo` or DMI, with the path
/// that it came from.
fn first_value(
    root: &Root,
    device_tree: &str,
    cpuinfo: &str,
    dmi: Option<&str>,
) -> Option<(String, String)> {
    let file = |path: String| Some((root.text(&path)?, path));
    let line = || {
        Some((field(&root.text("/proc/cpuinfo")?, cpuinfo, ':')?.into(), "/proc/cpuinfo".into()))
    };
    let candidates = [
        file(format!("/sys/firmware/devicetree/base/{device_tree}")),
        file(format!("/proc/device-tree/{device_tree}")),
        line(),
        dmi.and_then(|name| file(format!("/sys/class/dmi/id/{name}"))),
    ];
    // Boards without a serial number report zeros, and PCs often report their maker's placeholder.
    let is_filler = |text: &str| {
        let text = slug(text);
        text.trim_matches('0').is_empty()
            || ["to-be-filled", "default-string", "system-", "not-specified"]
                .iter()
                .any(|f| text.starts_with(f))
    };
    candidates.into_iter().flatten().find(|(text, _)| !is_filler(text))
}

/// Makes a label value: lower case, with one `-` for each run of characters other than letters and
/// digits.
fn slug(text: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let slug = words.join("-").to_lowercase();
    slug[..slug.len().min(63)].trim_end_matches('-').into()
}

/// Returns the key, the value and the evidence of each label.
pub fn detect(root: &Root) -> Vec<(&'static str, String, String)> {
    // Drop the revision, which makes no difference to a workload.
    let model = first_value(root, "model", "Model", Some("product_name")).map(|(model, path)| {
        (
            "model",
            slug(model.split(" Rev ").next().unwrap_or_default()),
            format!("{path} says {model:?}"),
        )
    });
    let serial = first_value(root, "serial-number", "Serial", Some("product_serial"));
    model
        .into_iter()
        .chain(
            serial.map(|(serial, path)| ("serial_number", slug(&serial), format!("from {path}"))),
        )
        .collect()
}

/// Returns the host name followed by the end of the serial number, so that cards flashed from one
/// image become different nodes.
///
/// Without a serial number, a default host name gets the end of a MAC address instead.
pub fn default_name(root: &Root) -> Option<String> {
    let host =
        root.text("/proc/sys/kernel/hostname").unwrap_or_default().to_lowercase().replace('_', "-");
    let host = if names::node_name(&host).is_ok() { host } else { STOCK_NAMES[0].into() };
    let unique = match first_value(root, "serial-number", "Serial", None) {
        Some((serial, _)) => slug(&serial).replace('-', ""),
        None if STOCK_NAMES.contains(&&*host) => mac_address(root)?,
        None => return Some(host),
    };
    let stem = host[..host.floor_char_boundary(62 - SUFFIX_LENGTH)].trim_end_matches('.');
    let name = format!("{stem}-{}", &unique[unique.len().saturating_sub(SUFFIX_LENGTH)..]);
    names::node_name(&name).is_ok().then_some(name)
}

fn mac_address(root: &Root) -> Option<String> {
    let is_hardware =
        |name: &String| root.resolve(format!("/sys/class/net/{name}/device")).exists();
    let interface = root.list("/sys/class/net").into_iter().find(is_hardware)?;
    Some(slug(&root.text(&format!("/sys/class/net/{interface}/address"))?).replace('-', ""))
}
