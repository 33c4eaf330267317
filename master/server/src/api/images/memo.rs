//! Runs a piece of work once for all the boards that ask for it at about the same time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use drupe_model::api::failure::Failure;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::api::blocking;

/// A failure is remembered for this long, so that a fleet does not flood a registry.
const FAILURE_TTL: Duration = Duration::from_secs(8);
const MAX_ENTRIES: usize = 4096;

/// Its result, and when it ended.
type Work<T> = Shared<BoxFuture<'static, (Result<Arc<T>, Failure>, Instant)>>;

pub struct Memo<T> {
    ttl: Duration,
    /// The work that is under way or done, by a hash of what it depends on.
    entries: Mutex<BTreeMap<[u8; 32], Work<T>>>,
    workers: Arc<Semaphore>,
}

impl<T: Send + Sync + 'static> Memo<T> {
    pub fn new(ttl: Duration, workers: usize) -> Self {
        Self { ttl, entries: Mutex::default(), workers: Semaphore::new(workers).into() }
    }

    /// The work blocks. It goes on if the caller stops waiting.
    pub async fn get(
        &self,
        key: &impl serde::Serialize,
        work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> Result<Arc<T>, Failure> {
        let key = drupe_wire::sha256(&drupe_wire::encode(key));
        let shared = {
            let mut entries = self.entries.lock().expect("the lock is not poisoned");
            entries.retain(|_, it| {
                it.peek().is_none_or(|(result, end)| {
                    end.elapsed() < if result.is_ok() { self.ttl } else { FAILURE_TTL }
                })
            });
            if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
                return Err(Failure::new(503, "the master is preparing too many images"));
            }
            let workers = self.workers.clone();
            let start = || {
                let work = async move {
                    let _permit = workers.acquire().await;
                    (blocking(502, work).await.map(Arc::new), Instant::now())
                };
                let shared = work.in_current_span().boxed().shared();
                tokio::spawn(shared.clone());
                shared
            };
            entries.entry(key).or_insert_with(start).clone()
        };
        shared.await.0
    }
}
