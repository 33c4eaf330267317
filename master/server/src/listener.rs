//! Accepts connections, and limits how many can be unauthenticated at once.

use std::sync::Arc;
use std::time::Duration;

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

pub async fn accept<F>(
    listener: std::net::TcpListener,
    serve: impl Fn(TcpStream, PendingHandshake) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::from_std(listener)
        .expect("the socket is non-blocking and the runtime is running");
    let (permits, full) = (Arc::new(Semaphore::new(MAX_PENDING)), Arc::new(Notify::new()));
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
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
