//! Detects whether the board has an SSD.
//!
//! The kernel's `rotational` flag is not enough. It is 0 for SD cards and RAM disks, and 1 for most
//! SSDs on USB.

use std::path::Path;

use crate::host::root::Root;

const OVERRULE: &str = "if it is an SSD, pass --label ssd=true";

/// Returns whether the board has an SSD, and the evidence.
///
/// If there is a data disk, only that disk counts, because pods that ask for an SSD will write
/// there.
pub fn detect(root: &Root, data_mount: Option<&Path>) -> (bool, String) {
    let mut disks = root.list("/sys/block");
    if let Some(mount) = data_mount {
        let Some(device) = root.mounted_at(mount) else {
            return (false, format!("the data disk is not mounted at {}", mount.display()));
        };
        let name = device.rsplit('/').next().unwrap_or_default();
        disks.retain(|disk| {
            disk == name || root.resolve(format!("/sys/block/{disk}/{name}")).exists()
        });
        if disks.is_empty() {
            return (false, format!("the data disk {device} is not a plain disk; {OVERRULE}"));
        }
    }
    let mut against = Vec::new();
    for disk in disks {
        let number = |file| root.number(&format!("/sys/block/{disk}/{file}"));
        let is_disk =
            ["nvme", "sd", "vd", "xvd", "hd"].iter().any(|prefix| disk.starts_with(prefix));
        // A card reader with no card in it has no size.
        if !is_disk || number("size") == Some(0) {
            continue;
        }
        let is_usb = root.resolve(format!("/sys/block/{disk}/device")).iter().any(|part| {
            part.to_str()
                .and_then(|part| part.strip_prefix("usb"))
                .is_some_and(|bus| bus.parse::<u8>().is_ok())
        });
        let discards = number("queue/discard_max_bytes").is_some_and(|bytes| bytes > 0);
        let result = match () {
            () if disk.starts_with("nvme") => Ok("is an NVMe disk"),
            // Discard counts only for `sd` disks. A virtual disk can support it whatever its
            // backing store is.
            () if discards && disk.starts_with("sd") => Ok("supports discard"),
            () if number("removable") == Some(1) => Err("is a memory stick or a card reader"),
            () if number("queue/rotational") == Some(0) => Ok("does not rotate"),
            () if is_usb => Err("says that it rotates, but many USB adapters say so of an SSD"),
            () => Err("says that it rotates"),
        };
        match result {
            Ok(sign) => return (true, format!("{disk} {sign}")),
            Err(sign) => against.push(format!("{disk} {sign}")),
        }
    }
    if against.is_empty() {
        return (false, "there is no disk but SD cards, eMMC and virtual devices".into());
    }
    (false, format!("{}; {OVERRULE}", against.join("; ")))
}
