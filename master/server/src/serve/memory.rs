//! Returns to the system the memory that a burst of requests has taken.

use std::sync::Arc;
use std::time::Duration;

use crate::watch_cache::WatchCache;

/// Also the least time that readers have for a change, while the history is below its limit.
const PERIOD: Duration = Duration::from_secs(5);

pub async fn release_periodically(watch_cache: Arc<WatchCache>) {
    loop {
        let version = watch_cache.version();
        tokio::time::sleep(PERIOD).await;
        watch_cache.trim(version);
        // By itself, it returns free pages only during later allocations, which an idle master does not make.
        #[cfg(target_pointer_width = "64")]
        mimalloc::collect(true);
    }
}
