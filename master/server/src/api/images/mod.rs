//! Gives boards their images.

mod estimate;
mod memo;
mod offer;
mod prepare;

use std::sync::Arc;
use std::time::Duration;

use drupe_images::store::Needed;
use tracing::warn;

pub use self::estimate::estimate;
pub(super) use self::offer::{download, offer};
pub use self::prepare::Images;
use super::{Api, blocking};
use crate::engine::EngineHandle;

const CLEAN_EVERY: Duration = Duration::from_secs(3600);

/// Returns the function with which the store of images asks the engine what it must keep.
pub fn needed(engine: EngineHandle) -> Needed {
    Box::new(move || {
        let job = engine.call(|cluster, _| Ok(cluster.store.needed_images()));
        let digests = tokio::runtime::Handle::current().block_on(job)?;
        Ok(digests.iter().filter_map(|it| it.parse().ok()).collect())
    })
}

pub async fn clean_periodically(api: Arc<Api>) {
    loop {
        tokio::time::sleep(CLEAN_EVERY).await;
        let store = api.files.images.clone();
        if let Err(error) = blocking(500, move || store.clean()).await {
            warn!(%error, "cannot clean the store of images");
        }
    }
}
