//! Simulates a fleet in one process. Each board has its own key and certificate, and speaks the
//! agent's real protocol. Its containers follow a script.
//!
//! Usage: `boards KUBECONFIG TOKEN COUNT [FOLDER]`. With a folder, each board keeps its assignment
//! in a file there, so that a test can see which board holds what. After SIGUSR1, one board in a
//! hundred leaves once a minute, and returns ten seconds later. SIGUSR2 ends that.

mod board;
mod connection;
mod enrol;
mod pods;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::connection::Connection;

/// A faster allocator leaves more processor time to the master.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How many boards share a connection to a broker. On the master's own port, each has its own.
const BOARDS_PER_CONNECTION: usize = 2000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [kubeconfig, token, count, rest @ ..] = &arguments[..] else {
        anyhow::bail!("usage: boards KUBECONFIG TOKEN COUNT [FOLDER]")
    };
    let folder = rest.first().map(Path::new);
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let (mut start, mut stop) =
        (signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?);

    let mut by_server = BTreeMap::<_, Vec<_>>::new();
    for member in enrol::all(kubeconfig, &token.parse()?, count.parse()?).await? {
        by_server.entry(member.servers[0].to_string()).or_default().push(member);
    }
    let mut flaky = Vec::new();
    for members in by_server.values() {
        let size = if members[0].has_broker { BOARDS_PER_CONNECTION } else { 1 };
        for group in members.chunks(size) {
            let (leave, leaving) = mpsc::unbounded_channel();
            let own = group.iter().enumerate().filter(|(_, member)| member.number % 100 == 99);
            flaky.extend(own.map(|(index, _)| (leave.clone(), index)));
            tokio::spawn(Connection::new(group, folder)?.run(leaving));
        }
    }
    drop(by_server);

    let pause = Duration::from_secs(60) / u32::try_from(flaky.len().max(1))?;
    loop {
        start.recv().await;
        let mut ticks = tokio::time::interval(pause);
        for (leave, index) in flaky.iter().cycle() {
            tokio::select! {
                _ = ticks.tick() => leave.send(*index)?,
                _ = stop.recv() => break,
            }
        }
    }
}
