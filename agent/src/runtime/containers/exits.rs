//! Notices that a container has exited, without a connection to the runtime.
//!
//! A socket-activated Podman exits when no client is connected. That frees most of the memory that
//! Drupe would otherwise use on the board.

use std::os::fd::OwnedFd;
use std::task::Poll;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;

use crate::runtime::handle::Runtime;
use crate::runtime::instance::Instance;

/// The time that the runtime gets to record the exit code.
const SETTLE: Duration = Duration::from_millis(100);
/// How soon to ask again if the runtime reports a running container whose process cannot be
/// watched.
const ASK_AGAIN: Duration = Duration::from_secs(3);

#[expect(deprecated, reason = "it is unsound only with a file that it does not own")]
fn watch(pid: u64) -> Option<AsyncFd<OwnedFd>> {
    let pid = Pid::from_raw(pid.try_into().ok()?)?;
    AsyncFd::new(pidfd_open(pid, PidfdFlags::empty()).ok()?).ok()
}

impl Runtime {
    /// Whether Podman is socket-activated, which means that another program, such as systemd, holds
    /// its socket.
    ///
    /// If the agent can see that program's process, it can see the containers' processes too.
    pub async fn starts_on_demand(&self, version: &str) -> bool {
        let holder = UnixStream::connect(&self.api.socket).await.and_then(|it| it.peer_cred());
        let Some(pid) = holder.ok().and_then(|it| it.pid()?.try_into().ok()) else { return false };
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm"));
        version.starts_with("podman")
            && name.is_ok_and(|name| !name.starts_with("podman"))
            && watch(pid).is_some()
    }
}

/// Returns when any of the running instances exits.
pub async fn first_exit(instances: &[Instance]) {
    let running = instances.iter().filter(|run| run.is_running());
    let watches: Vec<_> = running.map(|run| watch(run.pid)).collect();
    let exit = std::future::poll_fn(|context| {
        let any = watches.iter().flatten().any(|watch| watch.poll_read_ready(context).is_ready());
        if any { Poll::Ready(()) } else { Poll::Pending }
    });
    if watches.iter().all(Option::is_some) {
        exit.await;
    } else {
        _ = tokio::time::timeout(ASK_AGAIN, exit).await;
    }
    tokio::time::sleep(SETTLE).await;
}
