//! Accepts connections, and bounds what strangers can hold before they have shown who they are.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;
use tracing::warn;

const STRANGERS: usize = 256;
/// Generous, for cellular links.
const PATIENCE: Duration = Duration::from_secs(20);
/// Once all places are taken, the oldest stranger gives way to a newcomer after this long.
/// So silent connections cannot keep boards out.
const PATIENCE_WHEN_CROWDED: Duration = Duration::from_secs(2);

/// One of the places for strangers.
pub struct Lobby {
    _place: OwnedSemaphorePermit,
    crowded: Arc<Notify>,
}

impl Lobby {
    /// Gives up the place when the handshake ends, and gives up the handshake if it takes too long.
    pub async fn admit<T>(self, handshake: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::select! {
            result = handshake => result,
            () = sleep(PATIENCE) => None,
            () = async { sleep(PATIENCE_WHEN_CROWDED).await; self.crowded.notified().await } => None,
        }
    }
}

pub async fn accept<F>(listener: std::net::TcpListener, serve: impl Fn(TcpStream, Lobby) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener =
        TcpListener::from_std(listener).expect("the runtime takes a socket that it made");
    let (places, crowded) = (Arc::new(Semaphore::new(STRANGERS)), Arc::new(Notify::new()));
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let place = loop {
            if let Ok(place) = places.clone().try_acquire_owned() {
                break place;
            }
            crowded.notify_one();
            sleep(Duration::from_millis(1)).await;
        };
        _ = stream.set_nodelay(true);
        tokio::spawn(serve(stream, Lobby { _place: place, crowded: crowded.clone() }));
    }
}
