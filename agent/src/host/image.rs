//! Recognises Drupe's own system image, and names the paths that the agent knows on it.

use super::root::{Root, field};

/// Returns the name and the version of the system, if it is Drupe's image.
pub fn image(root: &Root) -> Option<(String, String)> {
    let release = root.text("/etc/os-release")?;
    let name = field(&release, "IMAGE_ID", '=').filter(|name| name.starts_with("drupe-"))?;
    Some((name.into(), field(&release, "IMAGE_VERSION", '=')?.into()))
}

pub const DATA_MOUNT: &str = "/var/data";
pub(crate) const ZONES: &str = "usr/share/zoneinfo";
