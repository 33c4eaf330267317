//! Runs the programs that start and stop the machines of node groups.
//!
//! What is to be done is in each group's status, so a new master does again what the last had begun.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use drupe_core::kinds::node_group::tasks::{Task, finish, tasks};
use drupe_core::{admission, enrol};
use drupe_model::node_labels::{GROUP_LABEL, HOSTNAME_LABEL};
use drupe_model::{Kind, Token};
use drupe_wire::limits::TEXT_BYTES;
use drupe_wire::text::sanitize;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::directory::Directory;
use crate::engine::Engine;
use crate::feed::Feed;
use crate::pki::Pki;

const AT_ONCE: usize = 8;
const PATIENCE: Duration = Duration::from_secs(600);
/// After a stop that failed.
const RETRY: Duration = Duration::from_secs(60);

pub struct Provisioner {
    /// Where the programs are.
    pub dir: PathBuf,
    pub engine: Engine,
    pub feed: Arc<Feed>,
    pub pki: Arc<Pki>,
    pub directory: watch::Receiver<Directory>,
}

pub async fn run(own: Arc<Provisioner>) {
    let (mut running, mut busy) = (JoinSet::new(), BTreeSet::new());
    let places = Arc::new(Semaphore::new(AT_ONCE));
    while let Ok((due, version)) =
        own.engine.call(|cluster, _| Ok((tasks(&cluster.store), cluster.store.version()))).await
    {
        for task in due.into_iter().filter(|task| busy.insert(task.node_name())) {
            running.spawn(carry_out(task, own.clone(), places.clone()));
        }
        tokio::select! {
            Some(Ok(name)) = running.join_next() => drop(busy.take(&name)),
            () = change_of_a_group(&own.feed, version) => {}
        }
    }
}

async fn change_of_a_group(feed: &Feed, mut version: u64) {
    while let Ok(changes) = feed.after(version).await {
        if changes.iter().any(|change| change.object().kind() == Kind::NodeGroup) {
            return;
        }
        version = changes.last().map_or(version, |change| change.version);
    }
}

/// Returns the machine's name.
async fn carry_out(task: Task, own: Arc<Provisioner>, places: Arc<Semaphore>) -> String {
    // Not held while it rests, or one broken group would keep all others waiting.
    let place = places.acquire().await;
    let outcome = call(&task, &own).await.map_err(|error| sanitize(&format!("{error:#}")));
    drop(place);
    let (name, must_rest) = (task.node_name(), outcome.is_err() && !task.is_start());
    own.engine.tell(move |cluster, now| finish(&mut cluster.store, &task, outcome, now.wall)).await;
    if must_rest {
        tokio::time::sleep(RETRY).await;
    }
    name
}

async fn call(task: &Task, own: &Provisioner) -> anyhow::Result<()> {
    let (spec, mut errors) = (&task.group.spec, tempfile::tempfile()?);
    let (program, verb) =
        (own.dir.join(&spec.provisioner), if task.is_start() { "start" } else { "stop" });
    let mut command = tokio::process::Command::new(&program);
    command
        .args([verb, &task.node_name()])
        .envs(
            spec.parameters
                .iter()
                .map(|(name, value)| (format!("DRUPE_PARAMETER_{}", name.to_uppercase()), value)),
        )
        .env("DRUPE_GROUP", &task.group.metadata.name)
        .env("DRUPE_NUMBER", task.number.to_string())
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        // A pipe would stay open for as long as the machine that it starts.
        .stderr(errors.try_clone()?)
        .kill_on_drop(true);
    if task.is_start() {
        command.env("DRUPE_TOKEN", token(task, own).await?);
    }
    let ended = tokio::time::timeout(PATIENCE, command.status()).await;
    let status = ended.with_context(|| format!("{verb} took over {} s", PATIENCE.as_secs()))?;
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    if !status.success() {
        let (mut last, length) = (Vec::new(), errors.metadata()?.len());
        errors.seek(SeekFrom::Start(length.saturating_sub(TEXT_BYTES as u64 / 2)))?;
        errors.take(TEXT_BYTES as u64).read_to_end(&mut last)?;
        bail!("{verb} ended with {status}: {}", String::from_utf8_lossy(&last));
    }
    Ok(())
}

/// For one board. The group's controller removes it when the machine is no longer awaited.
async fn token(task: &Task, own: &Provisioner) -> anyhow::Result<String> {
    let (group, mut token) = (&task.group.metadata, Token::default());
    token.metadata.owner_references = vec![group.as_controller(Kind::NodeGroup)].into();
    token.metadata.labels.insert(HOSTNAME_LABEL.into(), task.node_name());
    token.spec.node_labels.insert(GROUP_LABEL.into(), group.name.clone());
    token.spec.max_uses = Some(1);
    let masters = own.directory.borrow().masters(None);
    let text = enrol::issue_token(&mut token, &*own.pki.authority(), masters).to_string();
    let job = own.engine.call(|cluster, now| {
        let token = admission::create(&mut cluster.store, token.into(), now.wall)?;
        Ok(cluster.store.put(token))
    });
    job.await?;
    Ok(text)
}
