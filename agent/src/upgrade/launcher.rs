//! The launcher. The packaged agent starts a fetched agent as its child, supervises it, and rolls
//! it back if it fails.
//!
//! An image's launcher outlives many fetched agents. So everything that passes between the two is a
//! stable format: [`Agents`], the variable [`LAUNCH`], and the exit code [`HAND_OVER`].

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

use super::files::release_path;
use super::record::{Agents, Installed};
use crate::download::is_intact;
use crate::host::watchdog;
use crate::state::State;

/// The variable that a fetched agent is started with. It holds that agent's SHA-256, a space, and
/// the packaged version.
const LAUNCH: &str = "DRUPELET_LAUNCH";
/// The exit code by which a fetched agent says that it has installed its successor.
const HAND_OVER: i32 = 75;
/// An agent is rolled back after this many crashes, each within `CRASH_WINDOW` of the last, even if
/// it has passed its trial.
const MAX_CRASHES: u32 = 3;
const CRASH_WINDOW: Duration = Duration::from_secs(600);
const MAX_STRIKES: u32 = 6;
const GRACE: Duration = Duration::from_secs(5);

pub struct Launch {
    pub sha256: String,
    pub base: String,
}

impl Launch {
    /// Returns how this agent was launched, or `None` if it is the packaged agent.
    pub fn of_this_agent() -> Option<Self> {
        let text = std::env::var(LAUNCH).ok()?;
        let mut words = text.split(' ').map(String::from);
        Some(Self { sha256: words.next()?, base: words.next()? })
    }
}

/// Ends this agent so that the newly installed one can start. It returns only if that fails.
pub fn hand_over() -> anyhow::Error {
    if Launch::of_this_agent().is_some() {
        std::process::exit(HAND_OVER);
    }
    let again = |path| std::process::Command::new(path).args(std::env::args_os().skip(1)).exec();
    anyhow::Error::new(std::env::current_exe().map_or_else(|error| error, again))
        .context("cannot start again")
}

/// Whether a fetched agent should run instead of the packaged one.
///
/// When the package changes, it takes over, so that apt has the last word. On Drupe's image, it
/// takes over only if it is at least as new as the fetched agent.
fn overrides_package(agent: &Installed, packaged: &str, is_image: bool) -> bool {
    agent.base == packaged || is_image && is_older(packaged, &agent.version)
}

pub enum Outcome {
    /// There is no fetched agent to start, so this process is the agent.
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
    let (mut rejection, mut crashes) = (None, 0);
    loop {
        let Some((agent, path)) = choose(dir, is_image, rejection.take())? else {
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
                (rejection, crashes) = (Some((agent, format!("cannot be started: {error}"))), 0);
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
                crashes = if start.elapsed() < CRASH_WINDOW { crashes + 1 } else { 1 };
                if crashes < MAX_CRASHES {
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
                format!("ended {MAX_CRASHES} times, at last with {status}")
            }
            () = trial_timeout(dir, &agent) => {
                end(child).await?;
                format!("was not Ready for long enough within {} s", agent.trial_seconds)
            }
        };
        (rejection, crashes) = (Some((agent, cause)), 0);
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

/// Chooses the fetched agent to start, if any. It first drops the agent in `rejection`, and any
/// agent that is damaged or has too many strikes.
fn choose(
    dir: &Path,
    is_image: bool,
    mut rejection: Option<(Installed, String)>,
) -> anyhow::Result<Option<(Installed, std::path::PathBuf)>> {
    let state = State::open(dir)?;
    let mut agents = Agents::read(&state);
    let before = agents.clone();
    let chosen = loop {
        if let Some((failed, cause)) = rejection.take() {
            let cause = format!("the agent {} {cause}, so the one before is back", failed.version);
            warn!("{cause}");
            // Remove the file, so that the agent cannot run again even if the record cannot be
            // written.
            _ = std::fs::remove_file(release_path(&state, &failed.sha256));
            agents.installed.retain(|agent| agent.order != failed.order);
            agents.failure.get_or_insert((failed.order, cause));
        }
        let mut installed = agents.installed.iter_mut();
        let Some(agent) = installed.rfind(|it| overrides_package(it, crate::version(), is_image))
        else {
            break None;
        };
        let path = release_path(&state, &agent.sha256);
        if !is_intact(&path, &agent.sha256) {
            rejection = Some((agent.clone(), "is damaged on the card".into()));
        } else if agent.strikes >= MAX_STRIKES {
            rejection = Some((
                agent.clone(),
                format!("hung, or was interrupted during its trial, {MAX_STRIKES} times"),
            ));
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

/// Returns if the agent's trial runs out. Until then it feeds systemd's watchdog, so that the
/// launcher and not systemd decides the result.
async fn trial_timeout(dir: &Path, agent: &Installed) {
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
            |is_image| ["0", "1", "2", "3", "4"].map(|it| overrides_package(&agent, it, is_image));
        assert_eq!(by_package(false), [false, true, false, false, false]);
        assert_eq!(by_package(true), [true, true, true, false, false]);
    }
}
