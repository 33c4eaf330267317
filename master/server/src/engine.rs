//! Gives the cluster a thread, a disk and a clock.
//!
//! Jobs that arrive together share one commit. Nobody hears of a change before it is durable:
//! not the client that asked for it, not a watcher, and not a board.

use std::sync::Arc;
use std::time::Instant;

use drupe_core::cluster::{Cluster, Now};
use drupe_model::Time;
use drupe_model::api::failure::Failure;
use drupe_storage::disk::Disk;
use drupe_wire::message::Down;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use crate::api::lapse::Revocations;
use crate::feed::Feed;
use crate::hub::Hub;

/// Jobs that wait, and jobs in one commit. Beyond it, senders wait, and stop reading their sockets.
const QUEUE: usize = 1024;

type Reply = Box<dyn FnOnce()>;
type Job = Box<dyn FnOnce(&mut Cluster, Now) -> Reply + Send>;

#[derive(Clone)]
pub struct Engine(mpsc::Sender<Job>);

pub struct Jobs(mpsc::Receiver<Job>);

pub fn now() -> Now {
    Now { wall: Time::now(), steady: Instant::now() }
}

pub fn channel() -> (Engine, Jobs) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (Engine(sender), Jobs(receiver))
}

impl Engine {
    /// Runs the job alone on the cluster, and returns once its effects are durable.
    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Cluster, Now) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(|cluster, now| {
            let result = job(cluster, now);
            Box::new(|| _ = reply.send(result))
        });
        _ = self.0.send(job).await;
        answer.await.unwrap_or_else(|_| Err(Failure::new(503, "the master is stopping")))
    }

    /// The same, for a job that has no answer.
    pub async fn tell(&self, job: impl FnOnce(&mut Cluster, Now) + Send + 'static) {
        let job = self.call(|cluster, now| {
            job(cluster, now);
            Ok(())
        });
        _ = job.await;
    }
}

impl Jobs {
    /// Blocks its thread. After a failed commit, memory is ahead of the disk, so the master ends.
    pub fn run(
        mut self,
        mut cluster: Cluster,
        disk: &Disk,
        feed: &Feed,
        revocations: &Revocations,
        hub: &Arc<Hub>,
    ) -> anyhow::Result<()> {
        let runtime = Handle::current();
        let mut jobs = Vec::new();
        loop {
            let now = now();
            let replies: Vec<Reply> =
                jobs.drain(..).map(|job: Job| job(&mut cluster, now)).collect();
            let outcome = cluster.settle(now);
            disk.commit(&outcome.changes)?;

            revocations.publish(&outcome.changes);
            feed.publish(outcome.changes);
            for (node, mut message) in outcome.messages {
                if let Down::Assignment(offer) = &mut message {
                    offer.stamp = disk.stamp();
                }
                hub.send(&node, &message);
            }
            outcome.to_disconnect.iter().for_each(|node| hub.expel(node));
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
