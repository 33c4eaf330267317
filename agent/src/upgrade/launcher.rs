//! The packaged agent starts a fetched one in its place, watches it, and gives it up if it fails.
//!
//! An image's launcher outlives many agents, so all that passes between the two is a released
//! format: [`Agents`], the variable [`LAUNCH`], and the exit code [`HAND_OVER`].

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use drupe_wire::upgrade::is_older;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sd_notify::NotifyState;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::files::{is_intact, release_path};
use super::record::{Agents, Installed};
use crate::host::watchdog;
use crate::state::State;

/// A fetched agent's SHA-256, a space, and the packaged version.
const LAUNCH: &str = "DRUPELET_LAUNCH";
/// The agent has recorded its successor.
const HAND_OVER: i32 = 75;
/// This many, each within `CALM` of the last, end an agent whether or not it is on trial.
const CRASHES: u32 = 3;
const CALM: Duration = Duration::from_secs(600);
const STRIKES: u32 = 6;
const GRACE: Duration = Duration::from_secs(5);

pub struct Launch {
    pub sha256: String,
    pub base: String,
}

impl Launch {
    /// Absent in the packaged one.
    pub fn of_this_agent() -> Option<Self> {
        let text = std::env::var(LAUNCH).ok()?;
        let mut words = text.split(' ').map(String::from);
        Some(Self { sha256: words.next()?, base: words.next()? })
    }
}

/// Makes way for the agent that has just been installed. It returns only an error.
pub fn hand_over() -> anyhow::Error {
    if Launch::of_this_agent().is_some() {
        std::process::exit(HAND_OVER);
    }
    let again = |path| std::process::Command::new(path).args(std::env::args_os().skip(1)).exec();
    anyhow::Error::new(std::env::current_exe().map_or_else(|error| error, again))
        .context("cannot start again")
}

/// A package that changes takes over, so that apt has the last word. An image's does so only if it is no older.
fn is_in_force(agent: &Installed, packaged: &str, is_image: bool) -> bool {
    agent.base == packaged || is_image && is_older(packaged, &agent.version)
}

pub enum Outcome {
    /// No fetched agent is to run, so this program is the agent.
    RunHere,
    Stopped,
}

pub async fn run(
    dir: &Path,
    is_image: bool,
    mut stop: impl Future<Output = ()> + Unpin,
) -> anyhow::Result<Outcome> {
    if Launch::of_this_agent().is_some() {
        _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM));
        return Ok(Outcome::RunHere);
    }
    let (mut verdict, mut crashes) = (None, 0);
    loop {
        let Some((agent, path)) = choose(dir, is_image, verdict.take())? else {
            return Ok(Outcome::RunHere);
        };
        _ = sd_notify::notify(&[NotifyState::Ready]);
        let mut watchdog = signal(SignalKind::from_raw(Signal::SIGABRT as i32))?;
        info!(version = agent.version, "starting the fetched agent");
        let mut command = Command::new(path);
        command.args(std::env::args_os().skip(1)).env_remove("WATCHDOG_PID");
        command.env(LAUNCH, format!("{} {}", agent.sha256, crate::version()));
        let (mut child, start) = match command.spawn() {
            Ok(child) => (child, Instant::now()),
            Err(error) => {
                (verdict, crashes) = (Some((agent, format!("cannot be started: {error}"))), 0);
                continue;
            }
        };
        let cause = tokio::select! {
            biased;
            () = &mut stop => return end(child).await.map(|_| Outcome::Stopped),
            _ = watchdog.recv() => {
                end(child).await?;
                return strike(dir, &agent).map(|()| Outcome::Stopped);
            }
            status = child.wait() => {
                let (status, latest) = (status?, recorded(dir).installed.pop());
                if status.code() == Some(HAND_OVER) && latest.is_some_and(|it| it.order != agent.order) {
                    crashes = 0;
                    continue;
                }
                warn!(version = agent.version, "the fetched agent ended with {status}");
                crashes = if start.elapsed() < CALM { crashes + 1 } else { 1 };
                if crashes < CRASHES {
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
                format!("ended {CRASHES} times, at last with {status}")
            }
            () = overdue(dir, &agent) => {
                end(child).await?;
                format!("was not Ready for long enough within {} s", agent.trial_seconds)
            }
        };
        (verdict, crashes) = (Some((agent, cause)), 0);
    }
}

fn recorded(dir: &Path) -> Agents {
    State::inspect(dir).map(|state| Agents::read(&state)).unwrap_or_default()
}

fn strike(dir: &Path, hung: &Installed) -> anyhow::Result<()> {
    let state = State::open(dir)?;
    let mut agents = Agents::read(&state);
    agents.installed.iter_mut().filter(|it| it.order == hung.order).for_each(|it| it.strikes += 1);
    agents.write(&state)
}

/// Drops the agent that has failed, and any that is unfit, and counts the start of the one that it returns.
fn choose(
    dir: &Path,
    is_image: bool,
    mut verdict: Option<(Installed, String)>,
) -> anyhow::Result<Option<(Installed, std::path::PathBuf)>> {
    let state = State::open(dir)?;
    let mut agents = Agents::read(&state);
    let before = agents.clone();
    let chosen = loop {
        if let Some((failed, cause)) = verdict.take() {
            let cause = format!("the agent {} {cause}, so the one before is back", failed.version);
            warn!("{cause}");
            // Even if the record cannot be written, it will not run again.
            _ = std::fs::remove_file(release_path(&state, &failed.sha256));
            agents.installed.retain(|agent| agent.order != failed.order);
            agents.failure.get_or_insert((failed.order, cause));
        }
        let mut installed = agents.installed.iter_mut();
        let Some(agent) = installed.rfind(|it| is_in_force(it, crate::version(), is_image)) else {
            break None;
        };
        let path = release_path(&state, &agent.sha256);
        if !is_intact(&path, &agent.sha256) {
            verdict = Some((agent.clone(), "is damaged on the card".into()));
        } else if agent.strikes >= STRIKES {
            verdict =
                Some((agent.clone(), format!("hung, or was cut off on trial, {STRIKES} times")));
        } else {
            agent.strikes += u32::from(agent.trial_seconds > 0);
            break Some((agent.clone(), path));
        }
    };
    if agents != before {
        agents.write(&state).unwrap_or_else(
            |error| warn!(error = %format_args!("{error:#}"), "cannot record which agent runs"),
        );
    }
    Ok(chosen)
}

/// Completes if the agent's trial runs out. Until then systemd is reassured, so that the verdict falls here.
async fn overdue(dir: &Path, agent: &Installed) {
    if agent.trial_seconds > 0 {
        _ = timeout(Duration::from_secs(agent.trial_seconds.into()), watchdog::feed()).await;
        let is_on_trial = |it: &Installed| it.order == agent.order && it.trial_seconds > 0;
        if recorded(dir).installed.iter().any(is_on_trial) {
            return;
        }
    }
    std::future::pending().await
}

async fn end(mut child: Child) -> anyhow::Result<ExitStatus> {
    _ = child.id().map(|pid| kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM));
    if timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await?;
    }
    Ok(child.wait().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_package_takes_over_and_an_image_only_if_it_is_no_older() {
        let agent = Installed { version: "3".into(), base: "1".into(), ..Installed::default() };
        let by_package =
            |is_image| ["0", "1", "2", "3", "4"].map(|it| is_in_force(&agent, it, is_image));
        assert_eq!(by_package(false), [false, true, false, false, false]);
        assert_eq!(by_package(true), [true, true, true, false, false]);
    }
}
