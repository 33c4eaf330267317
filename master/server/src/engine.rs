//! Runs the `Cluster` on its own thread, and gives it storage and a clock.
//!
//! Jobs that arrive together share one commit. No client, watcher or board learns of a change
//! before it is durable.

use std::time::Instant;

use drupe_core::cluster::{Cluster, Now, Outcome};
use drupe_model::Time;
use drupe_model::api::failure::Failure;
use drupe_storage::Storage;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tracing::{Span, debug, debug_span};

/// The most jobs that can wait, and the most in one commit. When the queue is full, senders wait
/// and stop reading their sockets.
const QUEUE: usize = 1024;

/// Sends a job's result to its caller. It runs after the commit.
type Reply = Box<dyn FnOnce()>;
type Job = Box<dyn FnOnce(&mut Cluster, Now) -> Reply + Send>;

/// Sends jobs to the engine's thread.
#[derive(Clone)]
pub struct EngineHandle(mpsc::Sender<Job>);

/// The engine thread's end of the job queue.
pub struct Jobs(mpsc::Receiver<Job>);

pub fn now() -> Now {
    Now { wall: Time::now(), steady: Instant::now() }
}

pub fn channel() -> (EngineHandle, Jobs) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (EngineHandle(sender), Jobs(receiver))
}

impl EngineHandle {
    /// Runs the job with exclusive access to the cluster, and returns once its effects are durable.
    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Cluster, Now) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        // What the job logs belongs to the request or connection that sent it.
        let span = Span::current();
        let job: Job = Box::new(move |cluster, now| {
            let result = span.in_scope(|| job(cluster, now));
            Box::new(|| _ = reply.send(result))
        });
        _ = self.0.send(job).await;
        answer.await.unwrap_or_else(|_| Err(Failure::new(503, "the master is stopping")))
    }

    /// Like [`Self::call`], for a job that has no result.
    pub async fn update(&self, job: impl FnOnce(&mut Cluster, Now) + Send + 'static) {
        let job = self.call(|cluster, now| {
            job(cluster, now);
            Ok(())
        });
        _ = job.await;
    }
}

impl Jobs {
    /// Runs jobs until every [`EngineHandle`] is dropped, and blocks the calling thread. `publish`
    /// gets the outcome of each commit once it is durable.
    ///
    /// A failed commit is fatal, because memory is then ahead of the storage.
    pub fn run(
        mut self,
        mut cluster: Cluster,
        storage: &Storage,
        mut publish: impl FnMut(Outcome),
    ) -> anyhow::Result<()> {
        let runtime = Handle::current();
        let mut jobs = Vec::new();
        loop {
            let now = now();
            let replies: Vec<Reply> =
                jobs.drain(..).map(|job: Job| job(&mut cluster, now)).collect();
            let span = debug_span!("commit", jobs = replies.len()).entered();
            let outcome = cluster.settle(now);
            storage.commit(&outcome.changes)?;
            if !outcome.changes.is_empty() {
                debug!(changes = outcome.changes.len(), messages = outcome.messages.len(), elapsed = ?now.steady.elapsed(), "committed");
            }

            publish(outcome);
            drop(span);
            replies.into_iter().for_each(|reply| reply());

            let arrival = self.0.recv_many(&mut jobs, QUEUE);
            let arrived = runtime.block_on(async {
                match cluster.deadline() {
                    Some(deadline) => tokio::time::timeout_at(deadline.into(), arrival).await.ok(),
                    None => Some(arrival.await),
                }
            });
            if arrived == Some(0) {
                return Ok(());
            }
        }
    }
}
