//! `drupe volume delete`.

use std::time::Duration;

use anyhow::{bail, ensure};
use drupe_model::{Kind, PersistentVolumeClaim, Typed};
use tokio::time::{Instant, sleep};

use super::find;
use crate::client::{Client, is_not_found};
use crate::output::print_line;

/// An offline board erases the data when it returns, so the command does not wait for long.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// A claim's name, or pv/NAME
    #[arg(value_name = "CLAIM")]
    what: String,
}

pub async fn run(Options { what }: Options, mut client: Client) -> anyhow::Result<()> {
    let volume = find::volume(&find::key(&what, &client)?, &mut client).await?;
    let (key, owner) = (volume.metadata.key(Kind::PersistentVolume), volume.spec.claim_ref.key());
    ensure!(
        !volume.is_static(),
        "{key} is a folder that Drupe never erases\n  `drupe delete {key}` forgets it"
    );
    let found = client.find(&owner).await?;
    let claim = found.as_ref().and_then(PersistentVolumeClaim::of);
    if let Some(claim) = claim.filter(|it| it.status.volume_name == key.name) {
        if let Some(pod) = find::pods(&owner, &mut client).await?.first() {
            bail!("pod/{} uses {owner}\n  delete its workload first", pod.metadata.name);
        }
        ensure!(!claim.is_moving(), "{owner} is moving\n  try again when it has arrived");
        client.delete(&owner).await?;
        print_line(&format!("{owner} deleted"))?;
    }
    // The volume's class may have deleted it together with the claim.
    match client.delete(&key).await {
        Err(error) if !is_not_found(&error) => return Err(error),
        _ => {}
    }
    let deadline = Instant::now() + PATIENCE;
    while client.find(&key).await?.is_some() {
        if Instant::now() > deadline {
            return Ok(print_line(&format!(
                "{key} stays Terminating until its boards have erased it"
            ))?);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(print_line(&format!("{key} erased"))?)
}
