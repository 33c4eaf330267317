//! Volume claims: named volumes of the runtime that outlive their pods. They are on the card or on
//! the data disk.

use std::collections::BTreeSet;
use std::fs;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drupe_wire::assignment::{Erasure, Pod, is_derived_claim};

use super::copies;
use crate::host::root::Root;
use crate::runtime::api::{
    CreateVolume, Error, VolumeDetails, VolumeList, VolumeOptions, from_json,
};
use crate::runtime::files::{clear, make_open_dir, write_durably, write_error};
use crate::runtime::handle::Runtime;
use crate::runtime::images::catalog::remember;
use crate::runtime::names::volume_name;

/// The name of a file beside the catalog. Each line has the id of an erasure that has been carried
/// out.
const ERASURES: &str = "erased-1";

/// Returns the folder, beside a volume's own, that holds data on its way into that volume.
pub(super) fn incoming(dir: &Path) -> PathBuf {
    dir.with_added_extension("incoming")
}

/// Returns the file that marks a volume as made only to receive a transfer that has not finished.
pub(super) fn unfilled_mark(dir: &Path) -> PathBuf {
    dir.with_added_extension("unfilled")
}

pub(super) fn is_unfilled(dir: &Path) -> bool {
    unfilled_mark(dir).exists() && dir.read_dir().is_ok_and(|mut it| it.next().is_none())
}

fn belonging_to<'a>(claim: &str, names: &'a BTreeSet<String>) -> impl Iterator<Item = &'a String> {
    names.iter().filter(move |name| *name == claim || is_derived_claim(name, claim))
}

impl Runtime {
    /// Returns the folder that holds a named volume's data, or `None` if the volume does not exist.
    pub(super) async fn volume_dir(&self, volume: &str) -> Result<Option<PathBuf>, Error> {
        let details = self.api.find(&format!("/volumes/{volume}")).await?;
        Ok(details.map(|VolumeDetails { options, mountpoint, .. }| {
            if options.device.starts_with('/') { options.device } else { mountpoint }.into()
        }))
    }

    pub(super) async fn create_volume(
        &self,
        volume: &str,
        options: Option<VolumeOptions<'_>>,
    ) -> Result<PathBuf, Error> {
        let body = CreateVolume { driver_opts: options, name: volume };
        let created: VolumeDetails = from_json(&self.api.post("/volumes/create", &body).await?)?;
        Ok(created.mountpoint.into())
    }

    fn dir_on_data_disk(&self, claim: &str) -> Option<PathBuf> {
        Some(self.board.data_mount.as_ref()?.join("drupe").join(claim))
    }

    /// Returns the claim's folder, if it has one. It also looks on the data disk, which may have
    /// outlived the card and the runtime's records.
    pub(super) async fn find_claim(&self, name: &str) -> Result<Option<PathBuf>, Error> {
        let known = self.volume_dir(&volume_name(&self.node, name)).await?;
        Ok(known.or(self.dir_on_data_disk(name).filter(|dir| dir.exists())))
    }

    /// Returns the claim's folder, and creates the volume if it is new. A named volume is used
    /// because the runtime fills it with the image's files at that path.
    pub(super) async fn claim(&self, pod: &Pod, name: &str) -> Result<PathBuf, Error> {
        let dir = self.volume_dir(&volume_name(&self.node, name)).await?;
        if let Some(dir) = dir.clone().filter(|dir| !is_unfilled(dir)) {
            return Ok(dir);
        }
        if pod.filled_claims.iter().any(|it| it == name)
            && (dir.is_some() || self.names_of(name).await?.is_empty())
        {
            return Err(Error::Precondition(
                "the data of its claim is no longer on this board; to start with an empty volume, delete the claim and its PersistentVolume".into(),
            ));
        }
        let dir = self.create_claim(name).await?;
        _ = fs::remove_file(unfilled_mark(&dir));
        Ok(dir)
    }

    /// Like [`Self::claim`], but also creates a volume whose data has been lost.
    pub(super) async fn create_claim(&self, name: &str) -> Result<PathBuf, Error> {
        let volume = volume_name(&self.node, name);
        if let Some(dir) = self.volume_dir(&volume).await? {
            return Ok(dir);
        }
        let Some(dir) = self.dir_on_data_disk(name) else {
            let dir = self.create_volume(&volume, None).await?;
            // Ignore a failure, because the agent may be unable to see the runtime's storage.
            _ = fs::set_permissions(&dir, Permissions::from_mode(0o777));
            return Ok(dir);
        };
        make_open_dir(&dir).map_err(write_error(&dir))?;
        let options =
            VolumeOptions { device: &dir.to_string_lossy(), options: "bind", filesystem: "none" };
        self.create_volume(&volume, Some(options)).await?;
        Ok(dir)
    }

    /// Returns the names on this board that belong to the claim: its own, and those of any separate
    /// volumes for its sub-paths.
    pub(super) async fn names_of(&self, claim: &str) -> Result<Vec<String>, Error> {
        Ok(belonging_to(claim, &self.names().await?).cloned().collect())
    }

    async fn names(&self) -> Result<BTreeSet<String>, Error> {
        let VolumeList { volumes } = self.api.get("/volumes").await?;
        let prefix = volume_name(&self.node, "");
        let on_disk =
            self.dir_on_data_disk("").into_iter().flat_map(|dir| dir.read_dir()).flatten();
        let names =
            (volumes.iter().filter_map(|it| Some(it.name.strip_prefix(&prefix)?.to_owned())))
                .chain(on_disk.filter_map(|entry| entry.ok()?.file_name().into_string().ok()));
        Ok(names.collect())
    }

    /// Returns the space that each claim takes, or `None` for one that is not on this board.
    pub async fn sizes(&self, claims: &[String]) -> Result<Vec<Option<u64>>, Error> {
        let (names, mut sizes) = (self.names().await?, Vec::new());
        for claim in claims {
            let mut total = None;
            for name in Vec::from_iter(belonging_to(claim, &names)) {
                if let Some(dir) = self.find_claim(name).await? {
                    *total.get_or_insert(0) += Self::space(dir).await;
                }
            }
            sizes.push(total);
        }
        Ok(sizes)
    }

    pub(super) fn require_data_disk(&self) -> Result<(), Error> {
        match &self.board.data_mount {
            Some(disk) if Root::live().mounted_at(disk).is_none() => {
                Err(Error::Precondition("the data disk is not mounted".into()))
            }
            _ => Ok(()),
        }
    }

    fn erasures(&self) -> Vec<String> {
        let file = fs::read_to_string(self.catalog.with_file_name(ERASURES)).unwrap_or_default();
        file.lines().map(Into::into).collect()
    }

    pub fn has_erased(&self, order: &Erasure) -> bool {
        self.erasures().contains(&order.id)
    }

    /// Permanently deletes the claim's data. The runtime refuses while a container uses the volume.
    pub async fn erase(&self, order @ Erasure { id, claim }: &Erasure) -> Result<(), Error> {
        // A restarted master repeats the order, and by then a new volume may have the same name.
        if self.has_erased(order) {
            return Ok(());
        }
        self.require_data_disk()?;
        for name in self.names_of(claim).await? {
            self.remove_volume(&volume_name(&self.node, &name)).await?;
            if let Some(dir) = self.dir_on_data_disk(&name) {
                let paths =
                    [copies::records(&dir), incoming(&dir), unfilled_mark(&dir), dir.clone()];
                _ = tokio::task::spawn_blocking(move || paths.iter().for_each(|it| clear(it)))
                    .await;
                if dir.exists() {
                    return Err(Error::Precondition(format!("cannot remove {}", dir.display())));
                }
            }
        }
        let (mut done, path) = (self.erasures(), self.catalog.with_file_name(ERASURES));
        remember(&mut done, id);
        write_durably(&path, done.join("\n").as_bytes(), 0o600).map_err(write_error(&path))
    }
}
