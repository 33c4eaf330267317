//! Accepts connections, within the limit of open files and a limit on unauthenticated ones.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tracing::{debug, warn};

const MAX_PENDING: usize = 256;
/// This is generous, because boards may be on cellular links.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// When all slots are taken, a new connection replaces the oldest pending one that has had this
/// long. So silent connections cannot keep boards out.
const HANDSHAKE_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Port {
    Api,
    Mqtt,
}

impl Port {
    /// Returns whether a connection of this port may keep the socket.
    ///
    /// Linux gives a new file the lowest free number, and the limit of open files caps that number.
    /// So a port that refuses the highest numbers leaves that many files to others. Boards leave
    /// some to the API, and the API leaves some to the store and the master's other work.
    pub fn has_room_for(self, socket: &TcpStream) -> bool {
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).expect("Linux has this limit");
        let reserved = match self {
            Self::Api => (limit / 100).max(32),
            Self::Mqtt => (limit / 20).max(128),
        };
        let has_room = u64::from(socket.as_raw_fd().cast_unsigned()) + reserved < limit;
        if !has_room {
            warn_of_refusals(limit);
        }
        has_room
    }
}

fn warn_of_refusals(limit: u64) {
    static LAST_WARNING: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST_WARNING.lock().expect("the lock is not poisoned");
    if last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
        *last = Some(Instant::now());
        warn!(
            "refusing connections, because the master may open only {limit} files; raise that limit, as with LimitNOFILE= in its systemd unit"
        );
    }
}

/// One of the limited slots for connections that have not authenticated yet.
pub struct PendingHandshake {
    _permit: OwnedSemaphorePermit,
    full: Arc<Notify>,
}

impl PendingHandshake {
    /// Runs the handshake, and then frees the slot. Returns `None` if the handshake fails or times
    /// out.
    pub async fn run<T>(self, handshake: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::select! {
            result = handshake => return result,
            () = sleep(HANDSHAKE_TIMEOUT) => {}
            () = async { sleep(HANDSHAKE_TIMEOUT_WHEN_FULL).await; self.full.notified().await } => {}
        }
        debug!("closed a connection that did not finish its handshake in time");
        None
    }
}

/// A connection for which there is no room is closed at once, so that its client can try another
/// master.
pub async fn accept<F>(
    listener: std::net::TcpListener,
    port: Port,
    serve: impl Fn(TcpStream, PendingHandshake) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::from_std(listener)
        .expect("the socket is non-blocking and the runtime is running");
    let (permits, full) = (Arc::new(Semaphore::new(MAX_PENDING)), Arc::new(Notify::new()));
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) if port.has_room_for(&stream) => stream,
            Ok(_) => continue,
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let permit = loop {
            if let Ok(permit) = permits.clone().try_acquire_owned() {
                break permit;
            }
            full.notify_one();
            sleep(Duration::from_millis(1)).await;
        };
        _ = stream.set_nodelay(true);
        tokio::spawn(serve(stream, PendingHandshake { _permit: permit, full: full.clone() }));
    }
}
