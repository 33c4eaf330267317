//! Starts the agent's parts, and joins them up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use drupe_wire::report::Condition;
use drupe_wire::text::sanitize;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use crate::backoff::Backoff;
use crate::card::host_paths::HostPaths;
use crate::card::{init, token};
use crate::config::Config;
use crate::desired::Desired;
use crate::facts::custom::Custom;
use crate::facts::{self, Survey, history};
use crate::link::{Link, enrol};
use crate::meter::Meter;
use crate::outbox::Outbox;
use crate::reconcile::supervisor;
use crate::root::Root;
use crate::runtime::{self, Engine};
use crate::state::{Held, Membership, State};
use crate::upgrade::Upgrader;
use crate::upgrade::launcher::{self, Outcome};
use crate::{log, watchdog};

const SURVEY_EVERY: Duration = Duration::from_secs(10);
/// The user's programs cost far more than the agent's own look does.
const CUSTOM_FACTS_EVERY: Duration = Duration::from_secs(300);

/// Runs until a signal ends it. The containers keep running.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    });
    let is_image = facts::image(&Root::live()).is_some();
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

/// It ends well only when a new agent has been installed.
///
/// A simulation of thousands of boards cannot afford that each keeps surveying.
pub async fn work(config: Config, survey_every: Duration) -> anyhow::Result<()> {
    let state = Arc::new(State::open(&config.state_dir)?);
    let root = Root::live();
    // Joining can take for ever, so systemd is not made to wait for it.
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
    let board = facts::survey(&root, &config, &Custom::default(), None).board();
    let engine = Arc::new(Engine { board, ..engine(&config, &membership) });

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
    let (desire, desired) = watch::channel(first);
    let (assign, assigned) = watch::channel(Held::default());
    tokio::spawn(keep(state.clone(), assigned, desire, paths, outbox.clone()));
    tokio::spawn(init::install_when_needed(desired.clone()));
    tokio::spawn(supervisor::run(engine.clone(), desired.clone(), outbox.clone()));

    // The workloads do not wait for the user's programs. The first report does, to be whole.
    let custom = Custom::default().refreshed(&config.facts_dir).await;
    let survey = facts::survey(&root, &config, &custom, None);
    survey.publish(&outbox);
    let upgrader = Upgrader {
        state: state.clone(),
        outbox: outbox.clone(),
        desired,
        facts: survey.facts().clone(),
        certificate: config.release_certificate.clone(),
    };
    tokio::spawn(token::replace_once_joined(&config, &membership.name, has_just_joined, &outbox));
    let link = Link::new(&config, state, membership, engine, outbox.clone(), held, assign);
    tokio::select! {
        result = link.run() => result,
        () = upgrader.run() => Ok(()),
        never = watch_board(&root, &config, custom, survey, survey_every, &outbox) => never,
    }
}

async fn watch_board(
    root: &Root,
    config: &Config,
    mut custom: Custom,
    mut survey: Survey,
    every: Duration,
    outbox: &Outbox,
) -> anyhow::Result<()> {
    // The pods must be looked after even if the history stays empty.
    let mut meter = Meter::new().inspect_err(|error| warn!("{error}")).ok();
    let mut refreshed = Instant::now();
    outbox.record(|history| history.step_seconds = every.as_secs());
    loop {
        if let Some(reading) = meter.as_mut().map(Meter::read) {
            outbox.record(|it| history::record(it, &reading, root, &survey, &config.state_dir));
        }
        tokio::time::sleep(every).await;
        if refreshed.elapsed() >= CUSTOM_FACTS_EVERY {
            (custom, refreshed) = (custom.refreshed(&config.facts_dir).await, Instant::now());
        }
        survey = facts::survey(root, config, &custom, Some(&survey));
        survey.publish(outbox);
    }
}

async fn join(config: &Config, state: &State, root: &Root) -> anyhow::Result<Membership> {
    let token = config.token.as_ref().ok_or_else(|| {
        anyhow!("this board has not joined a fleet\n  run `drupe token create` on the master, and pass the result as --token")
    })?;
    // Before the token is spent on a board that could run nothing.
    let socket = runtime::find(config.runtime.clone()).await?;
    // Early in a boot, the network interface that the name comes from may not be there yet.
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    let name =
        loop {
            match config.name.clone().or_else(|| facts::default_name(root)) {
                Some(name) => break name,
                None => backoff
                    .wait(
                        "waiting for a network interface to name this board after; or pass --name"
                            .into(),
                    )
                    .await,
            }
        };
    enrol::join(state, token, name, socket).await
}

fn socket(config: &Config, membership: &Membership) -> PathBuf {
    config.runtime.as_ref().unwrap_or(&membership.runtime).clone()
}

fn engine(config: &Config, membership: &Membership) -> Engine {
    // The runtime is given paths in it, and has another working folder.
    let pods_dir = std::path::absolute(config.state_dir.join("pods")).unwrap_or_default();
    Engine {
        pods_dir,
        ledger: config.state_dir.join("images"),
        ..Engine::new(socket(config, membership), &membership.cluster, &membership.name)
    }
}

/// Puts each assignment on disk before it is acted on. A full or failing disk delays nothing.
async fn keep(
    state: Arc<State>,
    mut assigned: watch::Receiver<Held>,
    desire: watch::Sender<Desired>,
    paths: HostPaths,
    outbox: Outbox,
) {
    let mut backoff = Backoff::up_to(Duration::from_secs(60));
    let mut fault = None;
    loop {
        let message = fault.clone().unwrap_or_default();
        let present = Some(fault.is_some());
        outbox.set_condition(&Condition { kind: "StateUnwritable".into(), present, message });
        tokio::select! {
            changed = assigned.changed() => if changed.is_err() { return },
            () = backoff.wait(fault.clone().unwrap_or_default()), if fault.is_some() => {}
        }
        let (state, assignment) = (state.clone(), assigned.borrow_and_update().clone());
        let desired = paths.adapt(Desired::from(Some(&assignment.set)));
        log::set_assigned_level(desired.log_level);
        let saved = tokio::task::spawn_blocking(move || state.save_assignment(&assignment)).await;
        fault = saved.map_err(Into::into).flatten().err().map(|error| {
            sanitize(&format!(
                "{error:#}; after a restart with no link, this board would run an older assignment"
            ))
        });
        debug!(
            pods = desired.pods.len(),
            services = desired.services.len(),
            saved = fault.is_none(),
            "applying the assignment"
        );
        desire.send_replace(desired);
    }
}

/// Removes the board's containers, and then its identity.
pub async fn leave(config: Config) -> anyhow::Result<()> {
    let state = State::open(&config.state_dir)?;
    match state.membership() {
        Ok(Some(membership)) => {
            let engine = engine(&config, &membership);
            for instance in engine.instances(None).await? {
                engine.stop(&instance.id, instance.grace_seconds).await?;
                engine.remove(&instance.id).await?;
            }
            for pod in engine.pods_with_files() {
                engine.remove_pod(&pod).await?;
            }
            info!(
                "left the fleet; to remove the node too, run `drupe delete node {}`",
                membership.name
            );
        }
        Ok(None) => info!("this board is in no fleet"),
        Err(error) => {
            warn!(error = %format_args!("{error:#}"), "cannot tell which containers are this board's; remove the containers named drupe_* yourself")
        }
    }
    state.clear()
}

#[cfg(test)]
mod tests {
    use drupe_wire::assignment::{Assigned, LogLevel};
    use tracing::trace;

    use super::*;

    #[tokio::test]
    async fn the_log_level_is_raised_only_while_the_assignment_asks_for_it() {
        log::init(log::Format::Text, LogLevel::Info);
        let dir = tempfile::tempdir().unwrap();
        let state = Arc::new(State::open(dir.path()).unwrap());
        let paths = HostPaths::new(Root::live(), dir.path().join("socket"), dir.path()).unwrap();
        let (assign, assigned) = watch::channel(Held::default());
        let (desire, mut desired) = watch::channel(Desired::default());
        tokio::spawn(keep(state, assigned, desire, paths, Outbox::default()));

        let cases = [
            (Some(LogLevel::Debug), [true, false]),
            (Some(LogLevel::Trace), [true, true]),
            (None, [false, false]),
        ];
        for (round, (level, expected)) in cases.into_iter().enumerate() {
            let item = level.map(|level| drupe_wire::encode(&Assigned::LogLevel(level)));
            assign.send_replace(Held { set: item.into_iter().collect(), stamp: None });
            desired.changed().await.unwrap();
            debug!(round, "at debug");
            trace!(round, "at trace");
            let is_logged =
                |name| log::recent_lines().contains(&format!("at {name} round={round}"));
            assert_eq!(["debug", "trace"].map(is_logged), expected, "{level:?}");
        }
    }
}
