//! What the board's hardware allows containers to do.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drupe_wire::assignment::{Mount, Pod, Volume};

use super::api::Image;
use crate::host::root::Root;

#[derive(Clone, Debug, Default)]
pub struct Board {
    /// The platform to pull, such as `linux/arm/v6`. Runtimes guess it wrongly on a Pi Zero, and
    /// for a 32-bit system with a 64-bit kernel.
    pub platform: Option<&'static str>,
    /// Whether the kernel has the memory cgroup. Without it, Podman would refuse a container that
    /// has a memory limit.
    pub limits_memory: bool,
    pub data_mount: Option<PathBuf>,
}

/// The current state of the removable hardware that one pod needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    /// Whether the data disk is mounted, or `None` if the pod does not use it.
    pub has_disk: Option<bool>,
    /// Each device's path and inode. The inode changes each time the device is plugged in.
    pub devices: Vec<(String, Option<u64>)>,
}

impl Board {
    /// Returns the architecture and its variant, as images name them.
    fn arch(&self) -> Option<(&'static str, &'static str)> {
        let arch = self.platform?.strip_prefix("linux/")?;
        Some(arch.split_once('/').unwrap_or((arch, "")))
    }

    pub fn is_native(&self, image: &Image) -> bool {
        self.arch().is_none_or(|(arch, variant)| {
            let is_too_new = variant == "v6" && *image.variant > *variant;
            [arch, ""].contains(&&*image.architecture) && !is_too_new
        })
    }

    /// Whether the board can run the image. A 64-bit board also runs the 32-bit images of its
    /// family.
    pub fn can_run(&self, image: &Image) -> bool {
        let pair = (self.arch().unwrap_or_default().0, &*image.architecture);
        self.is_native(image) || matches!(pair, ("arm64", "arm") | ("amd64", "386"))
    }

    pub fn hardware_for(&self, pod: &Pod) -> Hardware {
        let is_on = |disk: &Path, mount: &Mount| {
            Path::new(&mount.host_path).starts_with(disk)
                || matches!(mount.volume, Some(Volume::Claim(_)))
        };
        let mut mounts = pod.containers.iter().flat_map(|container| &container.mounts);
        let may_claim = pod.containers.iter().any(|container| !container.image_claims.is_empty());
        let disk = self
            .data_mount
            .as_deref()
            .filter(|disk| may_claim || mounts.any(|mount| is_on(disk, mount)));
        let paths = pod.containers.iter().flat_map(|container| &container.devices);
        Hardware {
            has_disk: disk.map(|disk| Root::live().mounted_at(disk).is_some()),
            devices: paths
                .map(|(path, _)| {
                    (path.clone(), std::fs::metadata(path).ok().map(|file| file.ino()))
                })
                .collect(),
        }
    }
}
