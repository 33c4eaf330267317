//! Streams a backup, while the master goes on serving.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use drupe_core::authorization::Permissions;
use drupe_model::api::backup;
use drupe_model::api::failure::Failure;
use futures_util::stream;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::authority::{key, record};
use super::{Answer, Api};

/// The store cannot reuse the space of a snapshot, so a client that stops reading loses its backup.
const STALLED_CLIENT: Duration = Duration::from_secs(60);

pub async fn read(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
) -> Answer {
    permissions.require_admin(&key())?;
    api.engine.update(move |cluster, now| record(cluster, &permissions, "backup", now)).await;
    let guard = api.admin_copy_lock.clone().lock_owned().await;
    let contents = super::in_background(move || api.storage.snapshot()).await?;
    let contents = contents.map_err(|error| Failure::new(500, format!("{error:#}")))?;
    let (sender, mut pieces) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let (_guard, mut body) = (guard, BodyWriter(sender));
        if let Err(error) = backup::write(&*contents, &mut body) {
            _ = body.send(Err(io::Error::other(error)));
        }
    });
    Ok(Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context))).into_response())
}

/// Lets a blocking thread write a response.
struct BodyWriter(mpsc::Sender<io::Result<Vec<u8>>>);

impl BodyWriter {
    fn send(&self, piece: io::Result<Vec<u8>>) -> io::Result<()> {
        let sending = self.0.send_timeout(piece, STALLED_CLIENT);
        Handle::current().block_on(sending).or(Err(io::Error::other("the client does not read")))
    }
}

impl io::Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Ok(bytes.into())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
