//! Runs the `Cluster` on its own thread, and gives it storage and a clock.
//!
//! The engine works in *rounds*: it runs the waiting jobs, and then the controllers. A second thread
//! commits the finished rounds, so the engine does not wait for the disk. No client, watcher or board
//! learns of a change before it is durable.
//!
//! Clients' requests and boards' messages wait in separate queues, and each round takes a limited
//! number of the latter. So a fleet that reconnects all at once is admitted as fast as the master
//! can serve it, and requests are still answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use drupe_core::cluster::{Cluster, Now, Outcome};
use drupe_core::store::count;
use drupe_model::api::failure::Failure;
use drupe_model::{Kind, Time};
use drupe_storage::Storage;
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::sleep_until;
use tracing::{Span, debug, debug_span};

/// The most requests that can wait, and the most in one round. When a queue is full, senders wait
/// and stop reading their sockets.
const REQUESTS: usize = 1024;
/// The size of the boards' messages that can wait. A small one counts as [`MIN_MESSAGE_BYTES`].
const MESSAGE_QUEUE_BYTES: u32 = 4 << 20;
const MIN_MESSAGE_BYTES: u32 = 2048;
/// How long one round applies boards' messages. What follows from them takes about as long again.
const MESSAGE_TIME: Duration = Duration::from_millis(8);
/// Boards' messages start a round at most this often, because large batches cost less.
const MESSAGE_INTERVAL: Duration = Duration::from_millis(10);
/// A large fleet always has a few messages on the way, and a round for each would keep the master
/// busy. So they wait this long for each node of the fleet, unless [`FULL_BATCH_BYTES`] have gathered.
const WAIT_PER_NODE: Duration = Duration::from_nanos(1500);
const MAX_WAIT: Duration = Duration::from_millis(150);
const FULL_BATCH_BYTES: usize = 64 * MIN_MESSAGE_BYTES as usize;
/// The engine pauses while this many changes wait for the disk. A round counts as at least [`MIN_ROUND_CHANGES`].
const UNCOMMITTED_CHANGES: u32 = 512;
const MIN_ROUND_CHANGES: u32 = 16;

/// Sends a job's result to its caller. It runs after the commit.
type Reply = Box<dyn FnOnce() + Send>;
type Job = Box<dyn FnOnce(&mut Cluster, Now) -> Reply + Send>;

struct Round {
    outcome: Outcome,
    replies: Vec<Reply>,
    /// The store's version at its end.
    version: u64,
    start: Instant,
    _room: OwnedSemaphorePermit,
}

/// Sends jobs to the engine's thread.
#[derive(Clone)]
pub struct EngineHandle(Arc<Senders>);

struct Senders {
    requests: mpsc::Sender<Job>,
    messages: mpsc::UnboundedSender<Job>,
    room_for_messages: Arc<Semaphore>,
    stop_waiting: Arc<Notify>,
}

/// The engine thread's end of the queues.
pub struct Jobs {
    requests: mpsc::Receiver<Job>,
    messages: mpsc::UnboundedReceiver<Job>,
    /// Ends the wait for more messages. See [`WAIT_PER_NODE`].
    stop_waiting: Arc<Notify>,
}

pub fn now() -> Now {
    Now { wall: Time::now(), steady: Instant::now() }
}

pub fn channel() -> (EngineHandle, Jobs) {
    let ((requests, waiting), (messages, arrived)) =
        (mpsc::channel(REQUESTS), mpsc::unbounded_channel());
    let room_for_messages = Semaphore::new(MESSAGE_QUEUE_BYTES as usize).into();
    let stop_waiting = Arc::new(Notify::new());
    let jobs = Jobs { requests: waiting, messages: arrived, stop_waiting: stop_waiting.clone() };
    (EngineHandle(Senders { requests, messages, room_for_messages, stop_waiting }.into()), jobs)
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
        _ = self.0.requests.send(job).await;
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

    /// Queues a job for a board's message of this size. It waits only for room in the queue.
    pub async fn post(&self, bytes: usize, job: impl FnOnce(&mut Cluster, Now) + Send + 'static) {
        let size =
            u32::try_from(bytes).unwrap_or(u32::MAX).clamp(MIN_MESSAGE_BYTES, MESSAGE_QUEUE_BYTES);
        let (room, span) =
            (self.0.room_for_messages.clone().acquire_many_owned(size).await, Span::current());
        _ = self.0.messages.send(Box::new(move |cluster, now| {
            span.in_scope(|| job(cluster, now));
            drop(room);
            Box::new(|| ())
        }));
        let queued = MESSAGE_QUEUE_BYTES as usize - self.0.room_for_messages.available_permits();
        if queued >= FULL_BATCH_BYTES {
            self.0.stop_waiting.notify_one();
        }
    }

    /// Like [`Self::post`], but returns the job's result, which may not be durable yet.
    pub async fn post_and_wait<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Cluster) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.post(0, |cluster, _| _ = reply.send(job(cluster))).await;
        self.0.stop_waiting.notify_one();
        answer.await.ok()
    }
}

impl Jobs {
    /// Runs jobs until every [`EngineHandle`] is dropped, and blocks the calling thread. `publish`
    /// gets each outcome once it is durable.
    ///
    /// A failed commit is fatal, because memory is then ahead of the storage.
    pub fn run(
        self,
        cluster: Cluster,
        storage: &Storage,
        publish: impl FnMut(Outcome) + Send,
    ) -> anyhow::Result<()> {
        let ((rounds, waiting), span) = (mpsc::unbounded_channel(), Span::current());
        let durable_version = AtomicU64::new(u64::MAX);
        std::thread::scope(|scope| {
            let committer = scope.spawn(|| {
                span.in_scope(|| commit_rounds(waiting, storage, &durable_version, publish))
            });
            let ended = self.run_rounds(cluster, storage, &durable_version, rounds);
            committer.join().expect("the committer does not panic").and(ended)
        })
    }

    fn run_rounds(
        mut self,
        mut cluster: Cluster,
        storage: &Storage,
        durable_version: &AtomicU64,
        rounds: mpsc::UnboundedSender<Round>,
    ) -> anyhow::Result<()> {
        let (runtime, room) =
            (Handle::current(), Arc::new(Semaphore::new(UNCOMMITTED_CHANGES as usize)));
        let (mut requests, mut message) = (Vec::<Job>::new(), None::<Job>);
        loop {
            let (now, mut replies) = (now(), Vec::new());
            for job in requests.drain(..) {
                let reply = job(&mut cluster, now);
                // A read that has seen only durable state need not wait for the commit.
                if durable_version.load(Ordering::Acquire) == cluster.store.version() {
                    storage.commit([])?;
                    reply();
                } else {
                    replies.push(reply);
                }
            }
            let (start, mut is_behind) = (Instant::now(), false);
            while !is_behind
                && let Some(job) = message.take().or_else(|| self.messages.try_recv().ok())
            {
                replies.push(job(&mut cluster, now));
                is_behind = start.elapsed() > MESSAGE_TIME;
            }
            let outcome = cluster.settle(now);
            let size = count(outcome.changes.len()).clamp(MIN_ROUND_CHANGES, UNCOMMITTED_CHANGES);
            let _room = runtime.block_on(room.clone().acquire_many_owned(size))?;
            let (version, start) = (cluster.store.version(), now.steady);
            if rounds.send(Round { outcome, replies, version, start, _room }).is_err() {
                return Ok(());
            }

            let deadline = cluster.deadline();
            let wait = (WAIT_PER_NODE * count(cluster.store.count(Kind::Node))).min(MAX_WAIT);
            let is_stopped = runtime.block_on(async {
                let next_message = async {
                    wait_until(Some(now.steady + MESSAGE_INTERVAL)).await;
                    if !is_behind {
                        tokio::select! {
                            () = wait_until(Some(now.steady + wait)) => {}
                            () = self.stop_waiting.notified() => {}
                        }
                    }
                    self.messages.recv().await
                };
                tokio::select! {
                    biased;
                    count = self.requests.recv_many(&mut requests, REQUESTS) => return count == 0,
                    () = rounds.closed() => return true,
                    () = wait_until(deadline) => {}
                    job = next_message => message = job,
                }
                false
            });
            if is_stopped {
                return Ok(());
            }
        }
    }
}

/// Writes all the rounds that wait in one commit, and then lets the world know of them.
fn commit_rounds(
    mut waiting: mpsc::UnboundedReceiver<Round>,
    storage: &Storage,
    durable_version: &AtomicU64,
    mut publish: impl FnMut(Outcome),
) -> anyhow::Result<()> {
    let mut rounds = Vec::new();
    while waiting.blocking_recv_many(&mut rounds, usize::MAX) > 0 {
        let _span = debug_span!("commit", rounds = rounds.len()).entered();
        storage.commit(rounds.iter().flat_map(|round| &round.outcome.changes))?;
        for Round { outcome, replies, version, start, _room } in rounds.drain(..) {
            if !outcome.changes.is_empty() {
                debug!(jobs = replies.len(), changes = outcome.changes.len(), messages = outcome.messages.len(), elapsed = ?start.elapsed(), "committed");
            }
            publish(outcome);
            durable_version.store(version, Ordering::Release);
            replies.into_iter().for_each(|reply| reply());
        }
    }
    Ok(())
}

/// Unlike a timer, it does not round a time that has passed up to the next millisecond.
async fn wait_until(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => {}
        Some(time) => sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
