//! Returns to the system the memory that a burst of requests has taken.

use std::sync::Arc;
use std::time::Duration;

use crate::feed::Feed;

/// Also the least time that readers have for a change, while the history is below its limit.
const PERIOD: Duration = Duration::from_secs(5);

pub async fn give_back(feed: Arc<Feed>) {
    loop {
        let version = feed.version();
        tokio::time::sleep(PERIOD).await;
        feed.trim(version);
        // By itself, it returns free pages only during later allocations, which an idle master does not make.
        #[cfg(target_pointer_width = "64")]
        mimalloc::collect(true);
    }
}
