//! Finds the image for a platform, and gets its blobs into the store.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use drupe_wire::images::MAX_CONFIG_BYTES;

use crate::layer;
use crate::oci::{Config, Descriptor, Digest};
use crate::store::Store;
use crate::upstream::Repository;

/// Where a repository's images come from.
pub enum Origin {
    /// They were pushed, and these are the digests of their manifests.
    Pushed(BTreeSet<Digest>),
    Registry(Repository),
}

/// An image for one platform. Its layers may not be in the store yet.
pub struct Image {
    /// The digest of its index if it has one, and that of its manifest.
    pub digests: Vec<Digest>,
    pub id: Digest,
    pub config: Config,
    pub layers: Vec<Descriptor>,
}

impl Origin {
    /// Returns the platform's image. `digests` are of one image's index and of its manifest on some
    /// platform, in any order.
    pub fn find(&self, digests: &[Digest], platform: &str, store: &Store) -> anyhow::Result<Image> {
        let mut outcomes =
            Vec::from_iter(digests.iter().map(|it| self.find_one(it, platform, store)));
        // An image from an index has both digests, which a board of another platform needs.
        outcomes.sort_by_key(|it| {
            it.as_ref()
                .ok()
                .map(|it| (it.config.platform.rank(platform).is_some(), it.digests.len()))
        });
        outcomes.pop().context("the image has no valid digest")?
    }

    fn find_one(&self, digest: &Digest, platform: &str, store: &Store) -> anyhow::Result<Image> {
        let read = |digest: &Digest| {
            match self {
                Self::Pushed(known) => ensure!(
                    known.contains(digest),
                    "the master has no image {digest} under that name"
                ),
                Self::Registry(repository) => repository.require_manifest(digest, store)?,
            }
            store.manifest(digest)
        };
        let (mut manifest, mut digests) = (read(digest)?, vec![digest.clone()]);
        if manifest.config.is_none() {
            let ranked = manifest
                .manifests
                .iter()
                .filter_map(|it| Some((it.platform.as_ref()?.rank(platform)?, &it.digest)));
            let (_, best) = ranked
                .min_by_key(|(rank, _)| *rank)
                .with_context(|| format!("the image has no version for {platform}"))?;
            digests.push(best.clone());
            manifest = read(best)?;
        }
        let config = manifest.config.context("the image's index has another index in it")?;
        ensure!(
            config.size <= MAX_CONFIG_BYTES,
            "the image's configuration is over {} KiB",
            MAX_CONFIG_BYTES >> 10
        );
        self.require(&config, store)?;
        let (id, layers) = (config.digest, manifest.layers);
        let config = Config::parse(&store.read(&id, MAX_CONFIG_BYTES)?)?;
        ensure!(
            config.rootfs.diff_ids.len() == layers.len(),
            "the image's configuration and its manifest have different layers"
        );
        Ok(Image { digests, id, config, layers })
    }

    fn require(&self, blob: &Descriptor, store: &Store) -> anyhow::Result<()> {
        match self {
            Self::Pushed(_) => store
                .open(&blob.digest)
                .map(drop)
                .context("this master lacks the image's files; push it again"),
            Self::Registry(repository) => repository.require_blob(blob, store),
        }
    }

    /// Gets the image's layers into the store, and checks them. Returns their uncompressed sizes.
    pub fn require_layers(&self, image: &Image, store: &Store) -> anyhow::Result<Vec<u64>> {
        // Refuse before the first download, so that a small master wastes none.
        if matches!(self, Self::Registry(_)) {
            let missing = image.layers.iter().filter(|it| store.open(&it.digest).is_err());
            store.make_room(missing.fold(0, |sum, it| it.size.saturating_add(sum)))?;
        }
        let require = |(blob, diff_id): (&Descriptor, _)| {
            self.require(blob, store).and_then(|()| layer::check(store, &blob.digest, diff_id))
        };
        image.layers.iter().zip(&image.config.rootfs.diff_ids).map(require).collect()
    }
}

impl Image {
    /// Returns how many of the first layers the two images have in common.
    pub fn shared_layers(&self, other: &Self) -> usize {
        let pairs = self.config.rootfs.diff_ids.iter().zip(&other.config.rootfs.diff_ids);
        pairs.take_while(|(own, other)| own == other).count()
    }
}
