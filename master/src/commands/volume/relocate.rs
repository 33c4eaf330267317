//! `drupe volume move`. It only annotates the claim and watches, so the move goes on without it.

use std::time::Duration;

use anyhow::{bail, ensure};
use drupe_model::api::failure::Failure;
use drupe_model::kinds::persistent_volume_claim::{MOVE_ANNOTATION, Move, MovePhase};
use drupe_model::kinds::pod::SCHEDULED;
use drupe_model::{Key, Kind};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::find;
use crate::client::Client;
use crate::output::{print_line, print_note};
use crate::values;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(
    after_help = "The claim's pods are stopped while its data is copied. To cancel a move, name the node that it started from."
)]
pub struct Options {
    /// The claim's name
    #[arg(value_name = "CLAIM")]
    claim: String,
    /// The node to move it to
    #[arg(value_parser = values::node)]
    node: String,
    /// Stop waiting after this long, which does not stop the move. 0 means never
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = values::seconds)]
    timeout: u32,
}

enum Progress {
    Waiting(String),
    Refused(String),
    /// The data has moved, but a pod cannot follow it.
    Stranded(String),
    Arrived,
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let (key, node) = (find::key(&options.claim, &client)?, &*options.node);
    let claim = find::claim(&key, &mut client).await?;
    client.get(&client.key(Kind::Node, node)).await?;
    // A move that has failed is tried again only once its annotation has changed.
    if claim.status.moving.as_ref().is_some_and(|it| it.phase == MovePhase::Failed) {
        annotate(&key, None, &mut client).await?;
    }
    annotate(&key, Some(node), &mut client).await?;
    let (start, mut shown) = (Instant::now(), String::new());
    loop {
        let state = match look(&key, node, &mut client).await {
            Ok(Progress::Arrived) => return Ok(print_line(&format!("{key} is on {node}"))?),
            Ok(Progress::Waiting(state)) => state,
            Ok(Progress::Stranded(cause)) => bail!("{key} is on {node}, but {cause}"),
            Ok(Progress::Refused(cause)) => {
                // Otherwise the move could begin at some later time, when nobody expects it.
                annotate(&key, None, &mut client).await?;
                bail!("{key} stays where it was: {cause}");
            }
            Err(error) if find::is_refusal(&error) => return Err(error),
            Err(_) => "Waiting for the master".into(),
        };
        if std::mem::replace(&mut shown, state) != shown {
            print_note(&shown);
        }
        ensure!(
            options.timeout == 0 || start.elapsed().as_secs() < options.timeout.into(),
            "the move has not finished, and goes on\n  `drupe volume list` shows where it is"
        );
        sleep(POLL_INTERVAL).await;
    }
}

async fn annotate(claim: &Key, node: Option<&str>, client: &mut Client) -> anyhow::Result<()> {
    let patch = json!({ "metadata": { "annotations": { MOVE_ANNOTATION: node } } });
    client.patch(claim, patch).await.map(drop)
}

async fn look(key: &Key, node: &str, client: &mut Client) -> anyhow::Result<Progress> {
    let claim = find::claim(key, client).await?;
    if claim.destination() != Some(node) {
        bail!(Failure::new(409, "the move was cancelled or changed"));
    }
    match claim.status.moving.clone() {
        Some(Move { phase: MovePhase::Blocked | MovePhase::Failed, message, .. }) => {
            return Ok(Progress::Refused(message));
        }
        Some(Move { phase, message, .. }) => {
            return Ok(Progress::Waiting(
                format!("{phase:?}: {message}").trim_end_matches(": ").into(),
            ));
        }
        None if claim.node() != Some(node) => {
            return Ok(Progress::Refused(
                "it is being deleted, or cannot have a volume there".into(),
            ));
        }
        None => {}
    }
    for pod in find::pods(key, client).await?.iter().filter(|pod| !pod.is_finished()) {
        let name = &pod.metadata.name;
        if let Some(verdict) = pod.status.conditions.get(SCHEDULED).filter(|_| pod.node().is_none())
        {
            return Ok(Progress::Stranded(format!("pod/{name} cannot run: {}", verdict.message)));
        }
        if pod.node() != Some(node) || pod.ready_since().is_none() {
            return Ok(Progress::Waiting(format!("Waiting for pod/{name}")));
        }
    }
    Ok(Progress::Arrived)
}
