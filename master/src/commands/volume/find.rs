//! Finds the claim or the volume that an argument means, and the pods that use it.

use anyhow::{Context, bail};
use drupe_model::api::failure::Failure;
use drupe_model::{Key, Kind, PersistentVolume, PersistentVolumeClaim, Pod, Typed};

use crate::client::Client;
use crate::select;

/// Parses `CLAIM`, `pvc/CLAIM` or `pv/NAME`.
pub fn key(what: &str, client: &Client) -> anyhow::Result<Key> {
    let (kind, name) = what.split_once('/').unwrap_or(("pvc", what));
    match select::kind(kind)? {
        kind @ (Kind::PersistentVolume | Kind::PersistentVolumeClaim) if !name.is_empty() => {
            Ok(client.key(kind, name))
        }
        _ => bail!("{what:?} is no volume\n  give a claim's name, or pv/NAME"),
    }
}

pub async fn claim(key: &Key, client: &mut Client) -> anyhow::Result<PersistentVolumeClaim> {
    let object = client.get(key).await?;
    PersistentVolumeClaim::of(&object).cloned().with_context(|| format!("{key} is not a claim"))
}

/// Returns the volume with this key, or that of the claim with this key, even a deleted claim.
pub async fn volume(key: &Key, client: &mut Client) -> anyhow::Result<PersistentVolume> {
    let name = match client.find(key).await? {
        Some(object) => match PersistentVolumeClaim::of(&object) {
            Some(claim) if claim.status.volume_name.is_empty() => bail!(
                "{key} has no volume yet\n  to give it one, run `drupe volume move {} NODE`",
                key.name
            ),
            Some(claim) => claim.status.volume_name.clone(),
            None => key.name.to_string(),
        },
        None => {
            let all = client.list(&client.key(Kind::PersistentVolume, ""), &[]).await?;
            let released = (all.iter().filter_map(PersistentVolume::of))
                .filter(|it| it.spec.claim_ref.key() == *key && !it.metadata.is_deleted());
            match Vec::from_iter(released)[..] {
                [only] => only.metadata.name.to_string(),
                [] => bail!(Failure::not_found(key)),
                _ => bail!(
                    "{key} has left several volumes\n  give one from `drupe volume list`, as pv/NAME"
                ),
            }
        }
    };
    let object = client.get(&client.key(Kind::PersistentVolume, &name)).await?;
    PersistentVolume::of(&object).cloned().context("the master answered with another kind")
}

pub async fn pods(claim: &Key, client: &mut Client) -> anyhow::Result<Vec<Pod>> {
    let all = client.list(&Key::new(Kind::Pod, &claim.namespace, ""), &[]).await?;
    let pods = all.iter().filter_map(Pod::of);
    Ok(pods.filter(|pod| pod.claims().any(|name| name == claim.name)).cloned().collect())
}

/// Whether trying again would get the same answer from the master.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Failure { code: 400..=428, .. }))
}
