//! Starts the agent's tasks, and connects them.

use std::sync::Arc;
use std::time::Duration;

use drupe_wire::report::Condition;
use drupe_wire::text::sanitize;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use super::assignment::save_and_apply;
use super::membership::{join, new_runtime, socket};
use super::monitor::watch_board;
use crate::card::token;
use crate::config::Config;
use crate::download::Downloads;
use crate::facts::custom::CustomFacts;
use crate::host::image::image;
use crate::host::paths::HostPaths;
use crate::host::root::Root;
use crate::host::{catatonit, watchdog};
use crate::link::{Board, Link};
use crate::reconcile::supervisor;
use crate::runtime::Runtime;
use crate::state::{Assignment, Desired, Outbox, State};
use crate::upgrade::launcher::Outcome;
use crate::upgrade::{Upgrader, launcher};
use crate::{facts, log, network};

const SURVEY_EVERY: Duration = Duration::from_secs(10);

/// Runs the agent until SIGTERM or SIGINT. The containers keep running afterwards.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    });
    let is_image = image(&Root::live()).is_some();
    if let Outcome::Stopped = launcher::run(&config.state_dir, is_image, &mut stop).await? {
        return Ok(());
    }
    tokio::select! {
        result = work(config, SURVEY_EVERY) => return result.and_then(|()| Err(launcher::hand_over())),
        () = stop => {}
    }
    info!("stopping; the containers keep running");
    Ok(())
}

/// Runs the agent's tasks. Returns `Ok` only when a new agent has been installed and should take
/// over.
///
/// `survey_every` is how often facts are detected again. Benchmarks with thousands of agents make
/// it long.
pub async fn work(config: Config, survey_every: Duration) -> anyhow::Result<()> {
    let state = Arc::new(State::open(&config.state_dir)?);
    let root = Root::live();
    // Report readiness to systemd now, because joining can take indefinitely.
    _ = sd_notify::notify(&[NotifyState::Ready]);
    tokio::spawn(watchdog::feed());
    let (membership, has_just_joined) = match state.membership()? {
        Some(membership) => (membership, false),
        None => (join(&config, &state, &root).await?, true),
    };
    if let Some(name) = config.name.as_ref().filter(|name| **name != membership.name) {
        warn!(
            "this board joined as {}, not {name}; to rename it, run `drupelet leave` and join with a new token",
            membership.name
        );
    }

    let outbox = Outbox::default();
    let board = facts::survey(&root, &config, &CustomFacts::default(), None).board();
    let downloads = Arc::new(Downloads::new(state.clone()));
    let runtime = Arc::new(Runtime {
        board,
        downloads: Some(downloads.clone()),
        ..new_runtime(&config, &membership)
    });
    tokio::spawn(runtime.clone().expire_downloads());

    let held = state.assignment().unwrap_or_else(|error| {
        warn!(error = %format_args!("{error:#}"), "cannot read the saved assignment; every container stays as it is until the master answers");
        None
    });
    if let Some(damage) = state.damage() {
        let message = sanitize(&format!("{damage}; the card may be failing"));
        outbox.set_condition(&Condition {
            kind: "StateDamaged".into(),
            present: Some(true),
            message,
        });
    }
    let paths = HostPaths::new(Root::live(), socket(&config, &membership), &config.state_dir)?;
    let first = paths.adapt(Desired::from(held.as_ref().map(|held| &held.set)));
    log::set_assigned_level(first.log_level);
    debug!(
        version = crate::version(),
        node = membership.name,
        pods = first.pods.len(),
        "starting from the saved state"
    );
    let (desired_sender, desired) = watch::channel(first);
    let (assignment_sender, assigned) = watch::channel(Assignment::default());
    tokio::spawn(save_and_apply(state.clone(), assigned, desired_sender, paths, outbox.clone()));
    tokio::spawn(catatonit::install_when_needed(desired.clone()));
    let (network, has_network_facts) = network::start(
        config.has_network,
        state.clone(),
        &membership,
        desired.clone(),
        outbox.clone(),
    );
    tokio::spawn(supervisor::run(
        runtime.clone(),
        network.clone(),
        desired.clone(),
        outbox.clone(),
    ));

    // Pods have already started, because custom facts can be slow. The link waits for them, so that
    // the first report is complete.
    let custom = CustomFacts::default().refreshed(&config.facts_dir).await;
    let survey = facts::survey(&root, &config, &custom, None);
    survey.publish(&outbox);
    _ = has_network_facts.await;
    let needs_network = desired.borrow().has_proxied_services;
    let upgrader = Upgrader {
        needs_network,
        downloads,
        state: state.clone(),
        outbox: outbox.clone(),
        desired,
        facts: survey.facts().clone(),
        certificate: config.release_certificate.clone(),
    };
    tokio::spawn(token::replace_once_joined(&config, &membership.name, has_just_joined, &outbox));
    let link = Link::new(
        &config,
        membership,
        Board { runtime, network, outbox: outbox.clone(), state, transfer_lock: Arc::default() },
        held,
        assignment_sender,
    );
    tokio::select! {
        result = link.run() => result,
        () = upgrader.run() => Ok(()),
        never = watch_board(&root, &config, custom, survey, survey_every, &outbox) => never,
    }
}
