//! Keeps one worker for each pod, and tells it when the runtime or the assignment has news.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use drupe_wire::report::{Condition, RUNTIME_UNAVAILABLE};
use drupe_wire::text::sanitize;
use drupe_wire::upgrade::{Order, Phase};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tracing::{Instrument, debug, info_span, trace};

use super::cleanup::{erase_volumes, sweep_images};
use super::worker::{Goal, Worker};
use crate::backoff::Backoff;
use crate::runtime::{Changes, Engine, Error, MEND};
use crate::services;
use crate::services::Directory;
use crate::state::{Desired, Outbox};

/// Makes up for an event that the runtime never sent.
const LOOK_AGAIN: Duration = Duration::from_secs(300);
/// For the simplest request there is.
const PING: Duration = Duration::from_secs(20);
const HUNG_UP: &str = "the container runtime hung up";

struct Supervisor {
    directory: watch::Sender<Directory>,
    engine: Arc<Engine>,
    outbox: Outbox,
    desired: watch::Receiver<Desired>,
    workers: BTreeMap<String, (watch::Sender<Goal>, Arc<Notify>)>,
    tasks: JoinSet<String>,
    watches_exits: Arc<AtomicBool>,
    /// The pods that had containers when the runtime was reached, until their workers end.
    found: BTreeSet<String>,
}

pub async fn run(engine: Arc<Engine>, desired: watch::Receiver<Desired>, outbox: Outbox) {
    let (workers, tasks, found, watches_exits) = Default::default();
    let directory = watch::Sender::default();
    tokio::spawn(services::run(directory.subscribe(), outbox.clone()));
    tokio::spawn(sweep_images(engine.clone(), desired.clone()));
    tokio::spawn(erase_volumes(engine.clone(), desired.clone(), outbox.clone()));
    tokio::spawn({
        let engine = engine.clone();
        async move { engine.follow_name_servers().await }
    });
    let mut supervisor =
        Supervisor { directory, engine, outbox, desired, workers, tasks, found, watches_exits };
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    loop {
        let complaint = match supervisor.attach().await {
            Ok(changes) => {
                supervisor.set_fault(None);
                backoff.reset();
                let complaint = supervisor.follow(changes).await;
                // One that has only restarted may be back at the next try.
                if complaint != HUNG_UP {
                    supervisor.set_fault(Some(&complaint));
                }
                complaint
            }
            Err(error) => {
                let complaint = format!("{error}; start the container runtime, or {}", MEND);
                supervisor.set_fault(Some(&complaint));
                complaint
            }
        };
        backoff.wait(complaint).await;
    }
}

impl Supervisor {
    async fn attach(&mut self) -> Result<Option<Changes>, Error> {
        let version = self.engine.version().await?;
        let is_on_demand = self.engine.starts_on_demand(&version).await;
        self.watches_exits.store(is_on_demand, Ordering::Relaxed);
        debug!(version, socket_activated = is_on_demand, "reached the container runtime");
        self.outbox.set_runtime(version);
        // Listening comes before listing, so that nothing falls between them.
        let changes = if is_on_demand { None } else { Some(self.engine.changes().await?) };
        let found = self.engine.instances(None).await?;
        self.engine.complete_ledger(&found).await;
        // A container is paused only while another starts, which an agent that was killed did not finish.
        let _turn = self.engine.start_turn.lock().await;
        for run in found.iter().filter(|run| run.is_paused) {
            _ = self.engine.set_paused(&run.id, false).await;
        }
        self.found = found.into_iter().map(|instance| instance.pod).collect();
        self.found.extend(self.engine.pods_with_files());
        Ok(changes)
    }

    fn set_fault(&self, fault: Option<&str>) {
        let (present, message) = (Some(fault.is_some()), sanitize(fault.unwrap_or_default()));
        self.outbox.set_condition(&Condition {
            kind: RUNTIME_UNAVAILABLE.into(),
            present,
            message,
        });
    }

    /// Returns what has gone wrong with the runtime. With no `changes`, it is left in peace.
    async fn follow(&mut self, mut changes: Option<Changes>) -> String {
        let (mut look_again, has_events) = (tokio::time::interval(LOOK_AGAIN), changes.is_some());
        let engine = self.engine.clone();
        let mut failure = std::pin::pin!(async {
            loop {
                engine.trouble().await;
                match tokio::time::timeout(PING, engine.version()).await {
                    Ok(Ok(_)) => {}
                    Ok(Err(error)) => break format!("{error}; start the container runtime"),
                    Err(_) => {
                        break format!(
                            "the container runtime has not answered for {} s",
                            PING.as_secs()
                        );
                    }
                }
            }
        });
        self.workers.values().for_each(|(_, nudge)| nudge.notify_one());
        let mut news = self.outbox.news();
        let (mut directory, mut names) = (self.directory.subscribe(), Vec::new());
        self.assign();
        loop {
            tokio::select! {
                // Each pod's hosts file has them.
                Ok(()) = directory.changed() => {
                    if std::mem::replace(&mut names, directory.borrow().names()) != names {
                        self.workers.values().for_each(|(_, nudge)| nudge.notify_one());
                    }
                }
                Ok(()) = self.desired.changed() => self.assign(),
                () = news.arrived(), if self.engine.is_on_trial.load(Ordering::Relaxed) => self.follow_trial(),
                Some(Ok(uid)) = self.tasks.join_next() => {
                    self.workers.remove(&uid);
                    self.found.remove(&uid);
                    self.assign();
                }
                complaint = &mut failure => return complaint,
                uid = async { changes.as_mut()?.next().await }, if has_events => {
                    let Some(uid) = uid else { return HUNG_UP.into() };
                    trace!(uid, "the runtime sent an event for a pod");
                    if let Some((_, nudge)) = self.workers.get(&uid) {
                        nudge.notify_one();
                    }
                }
                _ = look_again.tick(), if has_events => self.workers.values().for_each(|(_, nudge)| nudge.notify_one()),
            }
        }
    }

    /// Notes whether an upgrade may still be taken back.
    fn follow_trial(&self) {
        let is_open = |order: &Order| {
            let standing = self.outbox.upgrade(order.part).filter(|it| it.id == order.id);
            order.may_install && standing.is_none_or(|it| it.phase < Phase::Done)
        };
        let is_on_trial = self.desired.borrow().orders.upgrades.iter().any(is_open);
        if self.engine.is_on_trial.swap(is_on_trial, Ordering::Relaxed) != is_on_trial {
            self.workers.values().for_each(|(_, nudge)| nudge.notify_one());
        }
    }

    fn assign(&mut self) {
        self.follow_trial();
        let receiver = self.desired.clone();
        let desired = self.desired.borrow_and_update();
        self.directory.send_modify(|directory| directory.services.clone_from(&desired.services));
        let mut uids: BTreeSet<String> = desired.pods.keys().cloned().collect();
        if desired.is_whole {
            uids.extend(self.found.iter().chain(self.workers.keys()).cloned());
        }
        for uid in uids {
            let goal = desired.pods.get(&uid).cloned();
            if let Some((goals, _)) = self.workers.get(&uid) {
                goals.send_if_modified(|current| std::mem::replace(current, goal) != *current);
                continue;
            }
            let name =
                goal.as_ref().map_or(uid.clone(), |pod| format!("{}/{}", pod.namespace, pod.name));
            let (goals, nudge) = (watch::Sender::new(goal), Arc::new(Notify::new()));
            let (engine, outbox) = (self.engine.clone(), self.outbox.clone());
            let (desired, directory) = (receiver.clone(), self.directory.clone());
            let worker = Worker {
                uid: uid.clone(),
                engine,
                outbox,
                desired,
                directory,
                nudge: nudge.clone(),
                watches_exits: self.watches_exits.clone(),
            };
            let span = info_span!("pod", id = %name);
            self.tasks.spawn(Arc::new(worker).run(goals.subscribe()).instrument(span));
            self.workers.insert(uid, (goals, nudge));
        }
    }
}
