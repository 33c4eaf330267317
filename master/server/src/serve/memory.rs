//! Returns memory to the operating system after a burst of requests.

use std::sync::Arc;
use std::time::Duration;

use crate::watch_cache::WatchCache;

/// This is also the least time that a change stays in the watch cache, unless the cache is full.
const PERIOD: Duration = Duration::from_secs(5);

pub async fn release_periodically(watch_cache: Arc<WatchCache>) {
    loop {
        let version = watch_cache.version();
        tokio::time::sleep(PERIOD).await;
        watch_cache.trim(version);
        // mimalloc returns free pages only during later allocations, and an idle master makes none.
        #[cfg(target_pointer_width = "64")]
        mimalloc::collect(true);
    }
}
