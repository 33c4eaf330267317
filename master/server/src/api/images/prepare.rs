//! Prepares an image for boards in two steps: finding it, and getting its layers and deltas.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use drupe_core::images::{self as core, Pull};
use drupe_images::deltas;
use drupe_images::image::{Image, Origin};
use drupe_images::oci::Digest;
use drupe_images::store::{Holder, Store};
use drupe_images::upstream::Repository;
use drupe_model::api::failure::Failure;
use drupe_wire::assignment::Login;
use drupe_wire::images::{split, tag};
use drupe_wire::report::MAX_DIGESTS;

use super::memo::Memo;

/// A rollout's first board runs within this time, and the revision is then pinned to its image.
const TAG_TTL: Duration = Duration::from_secs(300);
const TTL: Duration = Duration::from_secs(60);

pub struct Images {
    insecure_registries: Arc<[String]>,
    /// The digest of a tag, and the login that got it.
    tags: Memo<(Digest, Option<Login>)>,
    found: Memo<Found>,
    prepared: Memo<Vec<Layer>>,
}

/// An image whose manifest and configuration are in the store.
pub struct Found {
    origin: Origin,
    pub image: Image,
    /// The version that the board has, if the master can get that too.
    pub base: Option<Image>,
    pub is_public: bool,
    /// What it was found by.
    key: Vec<u8>,
}

pub struct Layer {
    pub uncompressed_bytes: u64,
    pub whole: (Digest, u64),
    pub delta: Option<(Digest, u64)>,
}

fn parse(digests: &[String]) -> Vec<Digest> {
    digests.iter().rev().take(MAX_DIGESTS).filter_map(|it| it.parse().ok()).collect()
}

/// Returns the first success with one of the logins, or with none if there are none.
fn with_logins<T>(
    logins: &[Login],
    attempt: impl Fn(Option<&Login>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    logins
        .iter()
        .skip(1)
        .fold(attempt(logins.first()), |outcome, it| outcome.or_else(|_| attempt(Some(it))))
}

impl Images {
    pub fn new(insecure_registries: Vec<String>) -> Self {
        let (tags, found, prepared) =
            (Memo::new(TAG_TTL, 16), Memo::new(TTL, 16), Memo::new(TTL, 4));
        Self { insecure_registries: insecure_registries.into(), tags, found, prepared }
    }

    pub async fn find(
        &self,
        store: &Arc<Store>,
        pull: Pull,
        platform: &str,
        base: &[String],
    ) -> Result<Arc<Found>, Failure> {
        let (Pull { name, origin, digests }, insecure) = (pull, self.insecure_registries.clone());
        let (mut digests, base, platform) = (parse(&digests), parse(base), platform.to_owned());
        let (pushed, logins) = match origin {
            core::Origin::Pushed(_) if digests.is_empty() => {
                return Err(Failure::new(
                    404,
                    format!("{name} has not been pushed; run `drupe push`"),
                ));
            }
            core::Origin::Pushed(manifests) => (Some(manifests), Vec::new()),
            core::Origin::Registry { logins, rollout } if digests.is_empty() => {
                let (key, name, insecure, store) = (
                    (name.clone(), rollout, logins.clone()),
                    name.clone(),
                    insecure.clone(),
                    store.clone(),
                );
                let resolve = move || {
                    with_logins(&logins, |login| {
                        let digest =
                            Repository::new(&name, login, &insecure).resolve(tag(&name), &store)?;
                        Ok((digest, login.cloned()))
                    })
                };
                let (digest, login) = (*self.tags.get(&key, resolve).await?).clone();
                digests.push(digest);
                (None, Vec::from_iter(login))
            }
            core::Origin::Registry { logins, .. } => (None, logins),
        };
        let key = drupe_wire::encode(&(split(&name), &digests, &base, &platform, &pushed, &logins))
            .to_vec();
        let (store, own_key) = (store.clone(), key.clone());
        let find = move || {
            with_logins(&logins, |login| {
                let origin = match &pushed {
                    Some(manifests) => {
                        Origin::Pushed(manifests.iter().filter_map(|it| it.parse().ok()).collect())
                    }
                    None => Origin::Registry(Repository::new(&name, login, &insecure)),
                };
                let is_public =
                    matches!(&origin, Origin::Registry(it) if it.holder() == Holder::anyone());
                let (image, base) = (
                    origin.find(&digests, &platform, &store)?,
                    origin.find(&base, &platform, &store).ok(),
                );
                Ok(Found { origin, image, base, is_public, key: own_key.clone() })
            })
        };
        self.found.get(&key, find).await
    }

    pub async fn layers(
        &self,
        store: &Arc<Store>,
        found: &Arc<Found>,
    ) -> Result<Arc<Vec<Layer>>, Failure> {
        let (store, shared) = (store.clone(), found.clone());
        let prepare = move || {
            let Found { origin, image, base, .. } = &*shared;
            let sizes = origin.require_layers(image, &store)?;
            let deltas = base.as_ref().map(|base| deltas::between(origin, base, image, &store));
            let sized = |digest: &Digest| Some((digest.clone(), store.size(digest)?));
            let layer = |(index, uncompressed_bytes): (usize, u64)| {
                let whole = sized(&image.layers[index].digest)
                    .ok_or_else(|| anyhow!("a layer has gone"))?;
                let delta = deltas.as_ref().and_then(|it| sized(it[index].as_ref()?));
                Ok(Layer { uncompressed_bytes, whole, delta })
            };
            sizes.into_iter().enumerate().map(layer).collect()
        };
        self.prepared.get(&found.key, prepare).await
    }
}
