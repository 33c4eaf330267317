//! Opens sockets in a container's network namespace.

use std::fs::File;
use std::io;

use nix::sched::{CloneFlags, setns};

/// Runs `make` in the network namespace of the process `pid`. A socket stays in the namespace in
/// which it was created.
pub async fn in_network_of<T: Send + 'static>(
    pid: u64,
    make: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, made) = tokio::sync::oneshot::channel();
    // Use a new thread, because `setns` changes the whole thread and this one never switches back.
    std::thread::Builder::new().spawn(move || {
        let network = File::open(format!("/proc/{pid}/ns/net"));
        _ = sender.send(
            network
                .and_then(|network| Ok(setns(network, CloneFlags::CLONE_NEWNET)?))
                .and_then(|()| make()),
        );
    })?;
    made.await.map_err(io::Error::other)?
}
