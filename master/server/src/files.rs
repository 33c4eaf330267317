//! The files that are too large for the store: those of images, and those of upgrades.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use drupe_images::oci::Digest;
use drupe_images::store::{Needed, Store};
use drupe_wire::upgrade::sha256_of;
use tempfile::NamedTempFile;

#[derive(Clone)]
pub struct Files {
    pub images: Arc<Store>,
    /// The folder of the upgrades' files, each named by its SHA-256.
    pub releases: PathBuf,
}

impl Files {
    pub fn new(data_dir: &Path, image_limit: Option<u64>, needed: Needed) -> Self {
        let images = Store::new(data_dir.join("images"), image_limit, needed).into();
        Self { images, releases: data_dir.join("releases") }
    }

    pub fn path(&self, digest: &Digest, is_release: bool) -> PathBuf {
        if is_release { self.releases.join(digest.hex()) } else { self.images.path(digest) }
    }

    /// Keeps another master's copy of a file, if it has the right digest.
    pub fn insert(
        &self,
        file: NamedTempFile,
        digest: &Digest,
        is_release: bool,
    ) -> anyhow::Result<()> {
        if !is_release {
            return self.images.insert(file, Some(digest), None).map(drop);
        }
        ensure!(sha256_of(file.reopen()?)? == digest.hex(), "the copy of {digest} is damaged");
        file.as_file().sync_all()?;
        fs::create_dir_all(&self.releases)?;
        file.persist(self.path(digest, true)).context("cannot keep the copy of a release")?;
        Ok(File::open(&self.releases)?.sync_all()?)
    }
}
