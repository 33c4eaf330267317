//! Opens sockets in a container's network namespace.

use std::fs::File;
use std::io;

use nix::sched::{CloneFlags, setns};

/// Makes a socket in the network of this process. A socket stays where it was made.
pub async fn inside<T: Send + 'static>(
    pid: u64,
    make: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, made) = tokio::sync::oneshot::channel();
    // A thread of its own, which ends there.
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
