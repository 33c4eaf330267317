//! Keeps one worker for each pod, and wakes it when the assignment or the pod's containers change.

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

use super::cleanup::{erase_volumes, remove_old_images};
use super::worker::{Goal, Worker, pod_state};
use crate::backoff::Backoff;
use crate::host::resolver::Resolver;
use crate::network::{Network, Status};
use crate::runtime::{Changes, Error, INSTALL_HINT, Instance, Runtime};
use crate::state::{Desired, Outbox};

/// How often every worker lists its containers again, in case the runtime missed an event.
const RESYNC_INTERVAL: Duration = Duration::from_secs(300);
/// How long the runtime may take to answer a request for its version.
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// How often to check whether the board's name servers have changed.
const RESOLVER_INTERVAL: Duration = Duration::from_secs(5);
const HUNG_UP: &str = "the container runtime closed its event stream";

struct Supervisor {
    network: Network,
    runtime: Arc<Runtime>,
    outbox: Outbox,
    desired: watch::Receiver<Desired>,
    workers: BTreeMap<String, (watch::Sender<Goal>, Arc<Notify>)>,
    tasks: JoinSet<String>,
    watches_exits: Arc<AtomicBool>,
    /// The uids of the pods that already had containers or files when the runtime was reached. Each
    /// stays until its worker ends.
    existing_pods: BTreeSet<String>,
}

pub async fn run(
    runtime: Arc<Runtime>,
    network: Network,
    desired: watch::Receiver<Desired>,
    outbox: Outbox,
) {
    let (workers, tasks, existing_pods, watches_exits) = Default::default();

    tokio::spawn(remove_old_images(runtime.clone(), desired.clone()));
    tokio::spawn(erase_volumes(runtime.clone(), desired.clone(), outbox.clone()));

    let mut supervisor = Supervisor {
        network,
        runtime,
        outbox,
        desired,
        workers,
        tasks,
        existing_pods,
        watches_exits,
    };
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    loop {
        let problem = match supervisor.attach().await {
            Ok(changes) => {
                supervisor.set_fault(None);
                backoff.reset();
                let problem = supervisor.follow(changes).await;
                // Do not report a hang-up yet. A runtime that has only restarted will answer the
                // next attempt.
                if problem != HUNG_UP {
                    supervisor.set_fault(Some(&problem));
                }
                problem
            }
            Err(error) => {
                let problem = format!("{error}; start the container runtime, or {}", INSTALL_HINT);
                supervisor.set_fault(Some(&problem));
                problem
            }
        };
        backoff.wait(problem).await;
    }
}

impl Supervisor {
    async fn attach(&mut self) -> Result<Option<Changes>, Error> {
        let version = self.runtime.version().await?;
        let is_on_demand = self.runtime.starts_on_demand(&version).await;
        self.watches_exits.store(is_on_demand, Ordering::Relaxed);
        debug!(version, socket_activated = is_on_demand, "reached the container runtime");
        self.outbox.set_runtime(version);
        // Subscribe to events before listing, so that no change is missed in between.
        let changes = if is_on_demand { None } else { Some(self.runtime.changes().await?) };
        let instances = self.runtime.instances(None).await?;
        self.runtime.fill_in_digests(&instances).await;
        // The agent pauses a container only while it starts another. So a paused container was left
        // by an agent that was killed.
        let _guard = self.runtime.start_lock.lock().await;
        for run in instances.iter().filter(|run| run.is_paused) {
            _ = self.runtime.set_paused(&run.id, false).await;
        }
        self.existing_pods = instances.iter().map(|instance| instance.pod.clone()).collect();
        // Tell the network of all running containers at once. Otherwise it would drop their rules
        // until each pod's worker had reported.
        let states = self.existing_pods.iter().map(|uid| {
            let own = Vec::from_iter(instances.iter().filter(|run| run.pod == *uid).cloned());
            (uid.clone(), pod_state(own.iter().any(Instance::is_running), &own))
        });
        self.network.adopt(states);
        self.existing_pods.extend(self.runtime.pods_with_files());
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

    /// Dispatches changes to the workers until the runtime fails, and returns the reason.
    ///
    /// `changes` is `None` for a socket-activated Podman, which is not polled so that it can exit.
    async fn follow(&mut self, mut changes: Option<Changes>) -> String {
        let (mut resync, has_events) = (tokio::time::interval(RESYNC_INTERVAL), changes.is_some());
        let runtime = self.runtime.clone();
        let mut failure = std::pin::pin!(async {
            loop {
                runtime.may_be_down().await;
                match tokio::time::timeout(PING_TIMEOUT, runtime.version()).await {
                    Ok(Ok(_)) => {}
                    Ok(Err(error)) => break format!("{error}; start the container runtime"),
                    Err(_) => {
                        break format!(
                            "the container runtime has not answered for {} s",
                            PING_TIMEOUT.as_secs()
                        );
                    }
                }
            }
        });
        self.wake_all();
        let mut outbox_watch = self.outbox.watch();
        let (mut network, mut resolver_check) =
            (self.network.status(), tokio::time::interval(RESOLVER_INTERVAL));
        let (mut resolver, mut was_available) = (Resolver::current(), true);
        self.assign();
        loop {
            tokio::select! {
                // Each pod's resolv.conf depends on the board's own, and on whether it has a network.
                _ = resolver_check.tick() => {
                    if std::mem::replace(&mut resolver, Resolver::current()) != resolver {
                        self.wake_all();
                    }
                }
                Ok(()) = network.changed() => {
                    let is_available = !matches!(*network.borrow_and_update(), Status::Unavailable(_));
                    if std::mem::replace(&mut was_available, is_available) != is_available {
                        self.wake_all();
                    }
                    self.assign();
                }
                Ok(()) = self.desired.changed() => self.assign(),
                () = outbox_watch.changed(), if self.runtime.is_upgrading.load(Ordering::Relaxed) => self.track_upgrade(),
                Some(Ok(uid)) = self.tasks.join_next() => {
                    self.workers.remove(&uid);
                    self.existing_pods.remove(&uid);
                    self.assign();
                }
                problem = &mut failure => return problem,
                uid = async { changes.as_mut()?.next().await }, if has_events => {
                    let Some(uid) = uid else { return HUNG_UP.into() };
                    trace!(uid, "the runtime sent an event for a pod");
                    if let Some((_, wake)) = self.workers.get(&uid) {
                        wake.notify_one();
                    }
                }
                _ = resync.tick(), if has_events => self.wake_all(),
            }
        }
    }

    fn wake_all(&self) {
        self.workers.values().for_each(|(_, wake)| wake.notify_one());
    }

    /// Tells the runtime whether an upgrade of the board could still be rolled back.
    fn track_upgrade(&self) {
        let is_unfinished = |order: &Order| {
            let status = self.outbox.upgrade(order.part).filter(|it| it.id == order.id);
            order.may_install && status.is_none_or(|it| it.phase < Phase::Done)
        };
        let is_upgrading = self.desired.borrow().orders.upgrades.iter().any(is_unfinished);
        if self.runtime.is_upgrading.swap(is_upgrading, Ordering::Relaxed) != is_upgrading {
            self.wake_all();
        }
    }

    fn assign(&mut self) {
        self.track_upgrade();
        let receiver = self.desired.clone();
        let desired = self.desired.borrow_and_update();

        let mut uids: BTreeSet<String> = desired.pods.keys().cloned().collect();
        if desired.is_complete {
            uids.extend(self.existing_pods.iter().chain(self.workers.keys()).cloned());
        }
        for uid in uids {
            let goal = desired.pods.get(&uid).cloned();
            // An agent of level 1 ran a pause container for each Service, to give it an address.
            let is_service =
                desired.names.iter().flat_map(|it| &it.service).any(|it| it.uid == uid);
            if goal.is_none()
                && is_service
                && self.network.status().borrow().keeps_former_address(&uid)
            {
                continue;
            }
            if let Some((goals, _)) = self.workers.get(&uid) {
                goals.send_if_modified(|current| std::mem::replace(current, goal) != *current);
                continue;
            }
            let name =
                goal.as_ref().map_or(uid.clone(), |pod| format!("{}/{}", pod.namespace, pod.name));
            let (goals, wake) = (watch::Sender::new(goal), Arc::new(Notify::new()));
            let (runtime, outbox) = (self.runtime.clone(), self.outbox.clone());
            let (desired, network) = (receiver.clone(), self.network.clone());
            let worker = Worker {
                uid: uid.clone(),
                runtime,
                outbox,
                desired,
                network,
                wake: wake.clone(),
                watches_exits: self.watches_exits.clone(),
                statuses: watch::Sender::default(),
            };
            let span = info_span!("pod", id = %name);
            self.tasks.spawn(Arc::new(worker).run(goals.subscribe()).instrument(span));
            self.workers.insert(uid, (goals, wake));
        }
    }
}
