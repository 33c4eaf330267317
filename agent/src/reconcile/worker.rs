//! Looks after one pod, so that nothing it waits for holds up another.

use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use drupe_wire::assignment::{Erasure, File, Pod};
use drupe_wire::message::Event;
use drupe_wire::report::PodStatus;
use drupe_wire::text::sanitize;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tracing::{Instrument, debug, info, trace, warn};

use super::probes::Probes;
use super::pulls::Ahead;
use super::{Failure, Progress, START_ERROR, Step, current, delay, earlier, is_current};
use crate::backoff::until;
use crate::desired::Desired;
use crate::outbox::Outbox;
use crate::runtime::{Engine, Error, Hardware, ImageRequest, Instance, first_exit, usage};
use crate::services::{Directory, Presence, is_on_host};

/// The pause when the runtime cannot list, or has not yet acted on what it agreed to.
const PAUSE: Duration = Duration::from_secs(2);

const HARDWARE_CHECK: Duration = Duration::from_secs(2);

/// The assigned pod, or nothing once it is no longer assigned.
pub type Goal = Option<Arc<Pod>>;

pub struct Worker {
    pub uid: String,
    pub engine: Arc<Engine>,
    pub outbox: Outbox,
    pub desired: watch::Receiver<Desired>,
    pub directory: watch::Sender<Directory>,
    /// Says that the pod's containers may have changed.
    pub nudge: Arc<Notify>,
    /// The runtime sends no events, so the worker must see for itself that a container ends.
    pub watches_exits: Arc<AtomicBool>,
}

/// Ends when it is dropped.
pub struct Task(JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work.in_current_span()))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// What makes a goal another version, for which all that was learnt is void.
fn version(goal: &Goal) -> Option<(Vec<String>, &str, bool)> {
    let pod = goal.as_deref()?;
    Some((pod.containers.iter().map(|c| pod.spec_hash(c)).collect(), pod.revision(), pod.deleted))
}

/// Returns at the next change of the goal. A download goes on unless the version or its logins change.
async fn interruption(goals: &watch::Receiver<Goal>, assigned: &Goal, step: &Step<'_>) {
    let (mut goals, logins) =
        (goals.clone(), |goal: &Goal| goal.as_ref().map(|pod| pod.logins.clone()));
    let ends_it = |new: &Goal| match step {
        Step::Fetch(..) => version(new) != version(assigned) || logins(new) != logins(assigned),
        _ => new != assigned,
    };
    if goals.wait_for(ends_it).await.is_err() {
        std::future::pending().await
    }
}

fn obstacle(hardware: &Hardware, started_with: &Hardware) -> Option<Failure> {
    if hardware.has_disk == Some(false) {
        let message = "it keeps data on the board's data disk, which is not mounted".into();
        return Some(Failure { reason: "DataDiskMissing", message });
    }
    // A container would keep the file of a device that has been plugged in anew, which is dead.
    let is_new =
        |path, inode| started_with.devices.iter().any(|(same, old)| same == path && old != inode);
    let (path, _) =
        hardware.devices.iter().find(|(path, inode)| inode.is_none() || is_new(path, inode))?;
    Some(Failure { reason: "DeviceMissing", message: format!("{path} is not plugged in") })
}

impl Worker {
    /// Ends, with the pod's uid, once the pod is unassigned and its containers are gone.
    pub async fn run(self: Arc<Self>, mut goals: watch::Receiver<Goal>) -> String {
        let (mut assigned, mut progress, mut probes) =
            (None, Progress::default(), Probes::default());
        let mut arranged = None;
        let (mut last_found, mut ahead, mut started_with) = (None, None::<Ahead>, None);
        loop {
            let latest = goals.borrow_and_update().clone();
            if version(&latest) != version(&assigned) {
                debug!(
                    uid = self.uid,
                    revision = latest.as_deref().map(Pod::revision),
                    assigned = latest.is_some(),
                    "the pod's version changed"
                );
                progress = Progress::default();
            } else if latest.as_ref().map(|pod| &pod.pins) != assigned.as_ref().map(|pod| &pod.pins)
            {
                progress.forget_images();
            }
            assigned = latest;
            let goal = assigned.clone().map(|pod| self.restored(pod));
            let Ok(found) = self.engine.instances(Some(&self.uid)).await else {
                // The supervisor reports a runtime that does not answer.
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            let now = Instant::now();
            let pulls =
                goal.as_deref().map(|goal| progress.images_ahead(goal)).filter(|it| !it.is_empty());
            ahead.take_if(|ahead| !ahead.serves(pulls.as_deref().unwrap_or_default()));
            let pulled = match pulls {
                Some(_) => ahead.as_ref().and_then(Ahead::outcome),
                None => Some(Ok(())),
            };
            progress.blocker = goal.as_deref().and_then(|goal| self.blocker(goal));
            let (had_failed, stage) =
                (progress.fallen_from.is_some(), discriminant(&progress.stage));
            let pod = goal
                .as_deref()
                .map(|goal| progress.choose(goal, &found, pulled == Some(Ok(())), now));
            if stage != discriminant(&progress.stage) {
                debug!(stage = progress.stage.name(), "the rollout entered a new stage");
            }
            let hardware = pod.map(|pod| self.engine.board.hardware_for(pod)).unwrap_or_default();
            started_with.take_if(|_| !found.iter().any(Instance::is_running));
            progress.obstacle =
                obstacle(&hardware, started_with.get_or_insert_with(|| hardware.clone()));
            progress.health = probes.sync(&self, pod, &found);
            let step = progress.next(pod, &found, now);

            let Some((goal, pod)) =
                goal.as_deref().zip(pod).filter(|(goal, _)| !goal.deleted || !found.is_empty())
            else {
                if self.report_end(goal.as_deref(), &found).await {
                    return self.uid.clone();
                }
                if last_found.replace(found.clone()).is_some_and(|last| last == found)
                    && !matches!(step, Step::Wait(_))
                {
                    tokio::time::sleep(PAUSE).await;
                }
                tokio::select! {
                    outcome = self.take(&step, None, &found, &progress) => progress.record(&step, outcome, Instant::now()),
                    Ok(()) = goals.changed() => {}
                }
                continue;
            };
            let mut status = progress.status(pod, &found, now);
            let pulled = pulled.filter(|_| stage == discriminant(&progress.stage));
            progress.add_rollout(&mut status, goal, pulled);
            status.missing_references = sanitize(
                assigned.as_ref().filter(|it| !it.finished).map_or("", |it| &it.missing_references),
            );
            if status.fell_back && !had_failed {
                self.tell(
                    true,
                    "RolledBack",
                    &format!("Going back to the last good version, because {}", status.failure),
                );
            }
            self.publish(pod, &status, &found);
            self.record_images(pod, &status, &found);
            let mut files = self.write_files(goal, pod, &found).await;
            let volumes = Some((
                assigned.clone(),
                progress.runs_fallback(),
                self.engine.is_on_trial.load(Ordering::Relaxed),
            ));
            if arranged != volumes
                && progress.obstacle.is_none()
                && pod.missing_references.is_empty()
                && !pod.deleted
            {
                let outcome = self.engine.arrange_volumes(goal, pod).await;
                arranged = volumes.filter(|_| outcome.is_ok());
                files = files.and(outcome);
            }
            // What the step has just learnt may end a trial, and a new stage has other images to pull.
            if stage != discriminant(&progress.stage) || progress.is_due_to_fail(pod, &found) {
                continue;
            }
            // Not sooner, or a pod that only passes through a stage would begin a pull and drop it.
            ahead = ahead.or_else(|| pulls.map(|pulls| self.pull_ahead(pulls)));

            let acts_on_instance =
                matches!(step, Step::Start(_) | Step::Stop(..) | Step::Remove(_));
            if last_found.take().is_some_and(|last| acts_on_instance && last == found) {
                tokio::time::sleep(PAUSE).await;
            }
            // Only what may take long is cut short. A create that was could still succeed unseen.
            let may_interrupt = matches!(step, Step::Fetch(..) | Step::Stop(..) | Step::Wait(_));
            let outcome = match files {
                Err(error) if matches!(step, Step::Create(..)) => {
                    Err(failure("CreateContainerConfigError")(error))
                }
                _ => tokio::select! {
                    outcome = self.take(&step, Some(pod), &found, &progress) => outcome,
                    () = interruption(&goals, &assigned, &step), if may_interrupt => continue,
                    () = first_exit(&found), if matches!(step, Step::Wait(_)) && self.watches_exits.load(Ordering::Relaxed) => continue,
                    () = self.unblocks(goal), if may_interrupt && progress.blocker.is_some() => continue,
                    () = self.hardware_changes(pod, &hardware), if may_interrupt && hardware != Hardware::default() => continue,
                },
            };
            if let Err(Failure { reason, message }) = &outcome {
                self.tell(true, reason, message);
            }
            if matches!(step, Step::Fetch(..) | Step::Create(..)) && outcome.is_ok() {
                progress.extend_trial(now.elapsed());
            }
            progress.record(&step, outcome, Instant::now());
            last_found = acts_on_instance.then(|| found.clone());
        }
    }

    /// For a pod that is unassigned, or deleted and gone. Says whether the work is over.
    async fn report_end(&self, goal: Option<&Pod>, found: &[Instance]) -> bool {
        self.directory.send_if_modified(|directory| directory.pods.remove(&self.uid).is_some());
        while found.is_empty()
            && let Err(error) = self.engine.remove_pod(&self.uid).await
        {
            warn!(%error, "cannot remove the pod's files and volumes");
            tokio::time::sleep(delay(1)).await;
        }
        match goal {
            Some(_) => self.outbox.set_pod(&PodStatus {
                uid: self.uid.clone(),
                removed: true,
                ..PodStatus::default()
            }),
            None => self.outbox.remove_pod(&self.uid),
        }
        goal.is_none() && found.is_empty()
    }

    /// The pod with what it last had, if the assignment now lacks some of it.
    fn restored(&self, mut pod: Arc<Pod>) -> Arc<Pod> {
        let fallback_lacks =
            pod.trial.as_ref().is_some_and(|trial| !trial.fallback.missing_references.is_empty());
        if !pod.finished && (fallback_lacks || !pod.missing_references.is_empty()) {
            let pod = Arc::make_mut(&mut pod);
            self.engine.restore_version(pod);
            pod.trial.iter_mut().for_each(|trial| self.engine.restore_version(&mut trial.fallback));
        }
        pod
    }

    /// Notes the images of a version that works, so that the board can go back to those very bytes.
    fn record_images(&self, pod: &Pod, status: &PodStatus, found: &[Instance]) {
        if status.revision.is_empty() || !status.containers.iter().all(|it| it.ready) {
            return;
        }
        for container in &pod.containers {
            if let Some(run) = current(pod, container, found).filter(|run| !run.image.is_empty()) {
                let usage = usage(pod, pod.revision(), &container.name);
                self.engine.record_use(&run.image, &container.image, &usage);
            }
        }
    }

    fn publish(&self, pod: &Pod, status: &PodStatus, found: &[Instance]) {
        self.outbox.set_pod(status);
        let has_network = |run: &Instance| {
            let mut own = pod.containers.iter().filter(|it| it.name == run.container);
            run.address(found).is_some() || own.any(|it| is_on_host(pod, it))
        };
        let running = found.iter().filter(|run| run.is_running() && has_network(run));
        let presence = Presence {
            is_ready: status.containers.iter().all(|container| container.ready),
            containers: running
                .map(|run| (run.container.clone(), (run.address(found), run.pid)))
                .collect(),
        };
        self.directory.send_if_modified(|directory| {
            let is_news = directory.pods.get(&self.uid) != Some(&presence);
            directory.pods.insert(self.uid.clone(), presence);
            is_news
        });
    }

    /// `pod` is the version of `goal` that runs.
    async fn write_files(&self, goal: &Pod, pod: &Pod, found: &[Instance]) -> Result<(), Error> {
        for container in &pod.containers {
            let text = self.directory.borrow().hosts(pod, container, found);
            _ = self.engine.write_hosts(&self.uid, &container.name, &text);
        }
        if !pod.missing_references.is_empty() {
            return Ok(());
        }
        let versions = [goal].into_iter().chain(goal.trial.iter().map(|trial| &*trial.fallback));
        self.engine.keep_versions(&self.uid, &Vec::from_iter(versions));
        self.engine.own_folders(pod).await?;
        for folder in pod.folders.iter().filter(|folder| !folder.pieces.is_empty()) {
            let bytes = self.desired.borrow().join(&folder.pieces);
            let files: Option<Vec<File>> =
                bytes.and_then(|bytes| drupe_wire::tree::decode(&bytes).ok());
            let files = files.ok_or_else(|| {
                Error::Unfit(format!("the files of {} have not arrived", folder.name))
            })?;
            self.engine.write_folder(&self.uid, &folder.name, &files)?;
        }
        self.engine.save_version(pod);
        Ok(())
    }

    /// What the new version lacks, and its fallback does not.
    fn blocker(&self, goal: &Pod) -> Option<String> {
        let lack = |pod: &Pod| {
            let hardware = self.engine.board.hardware_for(pod);
            let missing = obstacle(&hardware, &hardware).map(|failure| failure.message);
            Some(pod.missing_references.clone()).filter(|lacks| !lacks.is_empty()).or(missing)
        };
        let fallback = &goal.trial.as_ref()?.fallback;
        lack(goal).filter(|_| lack(fallback).is_none())
    }

    async fn unblocks(&self, goal: &Pod) {
        while self.blocker(goal).is_some() {
            tokio::time::sleep(HARDWARE_CHECK).await;
        }
    }

    async fn hardware_changes(&self, pod: &Pod, from: &Hardware) {
        while self.engine.board.hardware_for(pod) == *from {
            tokio::time::sleep(HARDWARE_CHECK).await;
        }
    }

    async fn take(
        &self,
        step: &Step<'_>,
        pod: Option<&Pod>,
        found: &[Instance],
        progress: &Progress,
    ) -> Result<(), Failure> {
        match step.container() {
            Some(container) => debug!(step = step.name(), container, "taking a step"),
            None => trace!(containers = found.len(), "nothing to do now"),
        }
        match (step, pod) {
            (Step::Fetch(container, pull), Some(pod)) => {
                let earlier = earlier(pod, container, found);
                let request = ImageRequest::new(pod, container, earlier, progress.runs_fallback());
                // An old copy is no new version, so a trial takes only one that was pulled for it.
                let ahead = usage(pod, pod.revision(), "");
                let will_do = |copy: &_| pod.trial.is_none() || self.engine.has_use(copy, &ahead);
                self.fetch(&ImageRequest { pull: *pull, ..request }, will_do).await.map(drop)
            }
            (Step::Create(container, run), Some(pod)) => {
                // Such a volume has a fixed name, so the order would hit the new data too.
                let is_open = |it: &Erasure| {
                    container.has_image_claim(&it.claim) && !self.engine.has_carried_out(it)
                };
                if self.desired.borrow().erasures.iter().any(is_open) {
                    return Err(Failure {
                        reason: "CreateContainerError",
                        message: "its image's volume is still being erased".into(),
                    });
                }
                let created = self.engine.create(pod, container, run).await;
                for file in created.map_err(failure("CreateContainerError"))? {
                    self.tell(true, "FileReplaced", &format!("The new version replaces {file}"));
                }
                Ok(())
            }
            (Step::Start(instance), _) => {
                let own = pod.and_then(|pod| {
                    Some((pod, pod.containers.iter().find(|it| it.name == instance.container)?))
                });
                let Some((pod, container)) = own else {
                    unreachable!("only an assigned container is started")
                };
                self.engine.start_run(pod, container, instance).await.map_err(
                    |error| match error {
                        Error::Refused { .. } => failure(START_ERROR)(error),
                        Error::Unfit(_) => failure("CreateContainerError")(error),
                        _ => failure("RuntimeUnavailable")(error),
                    },
                )?;
                self.tell(false, "Started", &format!("Started container {}", instance.container));
                Ok(())
            }
            (Step::Stop(instance, grace), _) => {
                if pod.is_some_and(|pod| !pod.finished && !is_current(pod, instance, found)) {
                    self.engine.note_replaced(instance);
                }
                self.tell(false, "Killing", &format!("Stopping container {}", instance.container));
                self.engine.stop(&instance.id, *grace).await.map_err(failure("KillContainerError"))
            }
            (Step::Remove(instance), _) => {
                self.engine.remove(&instance.id).await.map_err(failure("RemoveContainerError"))
            }
            (Step::Wait(deadline), _) => {
                tokio::select! {
                    () = until(*deadline) => Ok(()),
                    () = self.nudge.notified() => Ok(()),
                }
            }
            (Step::Fetch(..) | Step::Create(..), None) => {
                unreachable!("only an assigned pod has containers to create")
            }
        }
    }

    /// Logs it here, and queues it for the master.
    pub fn tell(&self, warning: bool, reason: &str, message: &str) {
        let message = sanitize(message);
        if warning {
            warn!(reason, "{message}")
        } else {
            info!(reason, "{message}")
        }
        self.outbox.push_event(Event {
            pod: self.uid.clone(),
            warning,
            reason: reason.into(),
            message,
        });
    }
}

pub(super) fn failure(reason: &'static str) -> impl Fn(Error) -> Failure {
    move |error| Failure { reason, message: sanitize(&error.to_string()) }
}
