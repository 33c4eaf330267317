//! Starts the network daemon, or finds the one that already runs.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::control::{self, Event, Id};
use crate::host::program;

/// A Pi Zero that is booting can be this slow.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The daemon reads packets from the internet, so its unit allows little else than its work needs.
const UNIT_PROPERTIES: [&str; 7] = [
    "CapabilityBoundingSet=CAP_NET_ADMIN CAP_NET_RAW CAP_SYS_MODULE",
    "NoNewPrivileges=yes",
    "ProtectSystem=full",
    "ProtectHome=read-only",
    "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK",
    "RestrictNamespaces=yes",
    "OOMScoreAdjust=-900",
];

pub struct Daemon {
    pub stream: BufReader<UnixStream>,
    pub port: u16,
}

/// Connects to the daemon of this build. A daemon of another build is replaced, which leaves its
/// routes and rules in place.
pub async fn connect(id: &Id, state_dir: &Path) -> anyhow::Result<Daemon> {
    let (deadline, mut has_started) = (Instant::now() + START_TIMEOUT, false);
    while Instant::now() < deadline {
        match UnixStream::connect(id.socket()).await {
            Ok(stream) => {
                if let Some(daemon) = greet(stream).await? {
                    return Ok(daemon);
                }
            }
            Err(_) if !std::mem::replace(&mut has_started, true) => spawn(id, state_dir).await?,
            Err(_) => {}
        }
        sleep(POLL_INTERVAL).await;
    }
    bail!("its daemon did not start within {} s", START_TIMEOUT.as_secs())
}

/// Returns `None` if the daemon had to be ended.
async fn greet(stream: UnixStream) -> anyhow::Result<Option<Daemon>> {
    let pid = stream.peer_cred()?.pid().filter(|pid| *pid > 0).context("its daemon has no pid")?;
    let (mut stream, mut build) = (BufReader::new(stream), String::new());
    _ = timeout(START_TIMEOUT / 2, stream.read_line(&mut build)).await;
    if build != control::build() {
        info!(build = build.trim(), "replacing the network daemon");
        _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        return Ok(None);
    }
    match control::receive(&mut stream).await? {
        Event::Started(port) => {
            Ok(Some(Daemon { stream, port: port.map_err(|cause| anyhow!(cause))? }))
        }
        other => bail!("its daemon began with {other:?}"),
    }
}

async fn spawn(id: &Id, state_dir: &Path) -> anyhow::Result<()> {
    let (program, state_dir) = (std::env::current_exe()?, std::path::absolute(state_dir)?);
    let (program, state_dir) = (program.to_string_lossy(), state_dir.to_string_lossy());
    let format = crate::log::format_flag();
    let arguments = ["network", &id.0, "--state-dir", &state_dir, "--log-format", format];
    // Under systemd, a child would inherit the agent's restrictions, and be killed with it.
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        let mut words = vec!["--quiet", "--collect", "--description=Drupe network"];
        // The unit of a daemon that was just killed may still exist, so each has a new name.
        let unit = format!("--unit=drupe-network-{:08x}", fastrand::u32(..));
        words.extend(UNIT_PROPERTIES.iter().flat_map(|property| ["--property", property]));
        words.extend([&unit, &*program].into_iter().chain(arguments));
        return program::output("systemd-run", &words, START_TIMEOUT).await.map(drop);
    }
    let mut command = std::process::Command::new(&*program);
    // It must not keep the agent's output open, or whoever reads that would wait for it too.
    command
        .args(arguments)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    tokio::process::Command::from(command).spawn().map(drop).context("cannot start its daemon")
}
