//! Runs the programs that start and stop the machines of node groups.
//!
//! The pending work is in each group's status, so a new master repeats whatever the previous one
//! left unfinished.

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
use tracing::{Instrument, debug, info_span, warn};

use crate::engine::EngineHandle;
use crate::membership::Membership;
use crate::pki::Pki;
use crate::watch_cache::WatchCache;

const MAX_CONCURRENT_RUNS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(600);
/// How long to wait before retrying a failed stop.
const RETRY_DELAY: Duration = Duration::from_secs(60);

pub struct Provisioner {
    /// The directory that holds the programs.
    pub dir: PathBuf,
    pub engine: EngineHandle,
    pub watch_cache: Arc<WatchCache>,
    pub pki: Arc<Pki>,
    pub membership: watch::Receiver<Membership>,
}

pub async fn run(provisioner: Arc<Provisioner>) {
    let (mut running, mut busy) = (JoinSet::new(), BTreeSet::new());
    let permits = Arc::new(Semaphore::new(MAX_CONCURRENT_RUNS));
    while let Ok((due, version)) = provisioner
        .engine
        .call(|cluster, _| Ok((tasks(&cluster.store), cluster.store.version())))
        .await
    {
        for task in due.into_iter().filter(|task| busy.insert(task.node_name())) {
            let span = info_span!("provisioner", group = %task.group.metadata.name, node = %task.node_name(), action = %action(&task));
            running.spawn(run_task(task, provisioner.clone(), permits.clone()).instrument(span));
        }
        tokio::select! {
            Some(Ok(name)) = running.join_next() => drop(busy.take(&name)),
            () = wait_for_group_change(&provisioner.watch_cache, version) => {}
        }
    }
}

/// The first argument of the program.
fn action(task: &Task) -> &'static str {
    if task.is_start() { "start" } else { "stop" }
}

async fn wait_for_group_change(watch_cache: &WatchCache, mut version: u64) {
    while let Ok(changes) = watch_cache.after(version).await {
        if changes.iter().any(|change| change.object().kind() == Kind::NodeGroup) {
            return;
        }
        version = changes.last().map_or(version, |change| change.version);
    }
}

/// Runs the program, and records the result. Returns the machine's name.
async fn run_task(task: Task, provisioner: Arc<Provisioner>, permits: Arc<Semaphore>) -> String {
    // The permit is released before the retry delay, so that one broken group cannot block the
    // others.
    let permit = permits.acquire().await;
    let outcome =
        run_program(&task, &provisioner).await.map_err(|error| sanitize(&format!("{error:#}")));
    drop(permit);
    match outcome {
        Ok(()) => debug!("the program succeeded"),
        // The error is left out, because the program may have printed its token.
        Err(_) => warn!("the program failed; `drupe describe nodegroup` shows its error"),
    }
    let (name, must_back_off) = (task.node_name(), outcome.is_err() && !task.is_start());
    provisioner
        .engine
        .update(move |cluster, now| finish(&mut cluster.store, &task, outcome, now.wall))
        .await;
    if must_back_off {
        tokio::time::sleep(RETRY_DELAY).await;
    }
    name
}

async fn run_program(task: &Task, provisioner: &Provisioner) -> anyhow::Result<()> {
    let (spec, mut errors) = (&task.group.spec, tempfile::tempfile()?);
    let (program, verb) = (provisioner.dir.join(&spec.provisioner), action(task));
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
        // Stderr goes to a file. The started machine could inherit a pipe, and keep it open for as
        // long as it runs.
        .stderr(errors.try_clone()?)
        .kill_on_drop(true);
    if task.is_start() {
        command.env("DRUPE_TOKEN", create_token(task, provisioner).await?);
    }
    debug!(program = %program.display(), "running the program");
    let ended = tokio::time::timeout(TIMEOUT, command.status()).await;
    let status = ended.with_context(|| format!("{verb} took over {} s", TIMEOUT.as_secs()))?;
    let status = status.with_context(|| format!("cannot run {}", program.display()))?;
    if !status.success() {
        let (mut last, length) = (Vec::new(), errors.metadata()?.len());
        errors.seek(SeekFrom::Start(length.saturating_sub(TEXT_BYTES as u64 / 2)))?;
        errors.take(TEXT_BYTES as u64).read_to_end(&mut last)?;
        bail!("{verb} ended with {status}: {}", String::from_utf8_lossy(&last));
    }
    Ok(())
}

/// Creates a join token for one board. The group's controller deletes it when it no longer waits
/// for that machine.
async fn create_token(task: &Task, provisioner: &Provisioner) -> anyhow::Result<String> {
    let (group, mut token) = (&task.group.metadata, Token::default());
    token.metadata.owner_references = vec![group.as_controller(Kind::NodeGroup)].into();
    token.metadata.labels.insert(HOSTNAME_LABEL.into(), task.node_name());
    token.spec.node_labels.insert(GROUP_LABEL.into(), group.name.to_string());
    token.spec.max_uses = Some(1);
    let masters = provisioner.membership.borrow().api_endpoints(None);
    let text = enrol::issue_token(&mut token, &*provisioner.pki.authority(), masters).to_string();
    let job = provisioner.engine.call(|cluster, now| {
        let token = admission::create(&mut cluster.store, token.into(), now.wall)?;
        Ok(cluster.store.put(token))
    });
    job.await?;
    Ok(text)
}
