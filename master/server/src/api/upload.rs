//! Saves a request's body of any length, as far as the store of images has room for it.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use drupe_images::store::Store;
use drupe_model::api::failure::Failure;
use futures_util::StreamExt;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;

use super::{TIMEOUT, blocking};

/// Room is made for this much at a time.
const STEP_BYTES: usize = 4 << 20;

/// Appends the body to the file, which is one of the store's temporary files.
pub async fn save(body: Body, file: &NamedTempFile, store: &Arc<Store>) -> Result<(), Failure> {
    let unwritable =
        |error: io::Error| Failure::new(500, format!("the master cannot store the file: {error}"));
    let mut file = tokio::fs::File::from_std(file.as_file().try_clone().map_err(unwritable)?);
    let (mut pieces, mut room) = (body.into_data_stream(), 0);
    let cut = || Failure::new(408, "the request's body did not arrive");
    while let Some(piece) = tokio::time::timeout(TIMEOUT, pieces.next()).await.map_err(|_| cut())? {
        let piece = piece.map_err(|_| cut())?;
        if room < piece.len() {
            let store = store.clone();
            room = STEP_BYTES.max(piece.len());
            if let Err(failure) = blocking(500, move || store.make_room(room as u64)).await {
                // A client that is still sending would not read the reason.
                _ = tokio::time::timeout(TIMEOUT, pieces.count()).await;
                return Err(failure);
            }
        }
        room -= piece.len();
        file.write_all(&piece).await.map_err(unwritable)?;
    }
    file.flush().await.map_err(unwritable)
}
