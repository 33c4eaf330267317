//! Returns memory to the operating system after a burst of requests.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::EngineHandle;
use crate::watch_cache::WatchCache;

/// This is also the least time that a change stays in the watch cache, unless the cache is full.
const PERIOD: Duration = Duration::from_secs(5);

pub async fn release_periodically(watch_cache: Arc<WatchCache>, engine: EngineHandle) {
    loop {
        let version = watch_cache.version();
        tokio::time::sleep(PERIOD).await;
        let objects = engine.call(|cluster, _| {
            // Each thread has its own heap, and the engine's is the largest.
            release();
            Ok(cluster.store.object_count())
        });
        watch_cache.trim(version, objects.await.unwrap_or_default());
        release();
    }
}

fn release() {
    // mimalloc returns free pages only during later allocations, and an idle master makes none.
    #[cfg(target_pointer_width = "64")]
    mimalloc::collect(true);
}
