//! Runs many agents in one process. Each is the real one, with its own key and TLS connection.
//! Only its container runtime is faked, and it looks at its hardware just once.
//!
//! Usage: `boards TOKEN FIRST COUNT`

mod runtime;

use std::time::Duration;

use drupelet::config::{Config, Flags};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// A faster allocator leaves more processor time to the master.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The pause between the starts of two boards.
const PACE: Duration = Duration::from_millis(5);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [token, first, count] = &arguments[..] else { panic!("usage: boards TOKEN FIRST COUNT") };
    let [first, count] = [first, count].map(|text| text.parse::<u32>().expect("a number"));
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("there is a limit");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("it may be raised that far");

    let mut agents = tokio::task::JoinSet::new();
    for name in (first..first + count).map(|number| format!("sim-{number}")) {
        let dir = std::path::absolute(format!("boards/{name}")).expect("a working folder");
        std::fs::create_dir_all(&dir).expect("the folder is writable");
        let socket = dir.join("runtime.sock");
        tokio::spawn(runtime::serve(tokio::net::UnixListener::bind(&socket).expect("a free path")));
        let flags = Flags {
            token: Some(token.clone()),
            name: name.parse().ok(),
            state_dir: Some(dir),
            runtime: Some(format!("unix://{}", socket.display())),
            no_network: true,
            ..Flags::default()
        };
        let config = Config::merge(flags, None).expect("the flags are right");
        agents.spawn(drupelet::agent::work(config, Duration::MAX));
        tokio::time::sleep(PACE).await;
    }
    panic!("an agent has ended: {:?}", agents.join_next().await);
}
