//! Looks after one pod, so that nothing it waits for holds up another.

use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use drupe_wire::assignment::{File, Login, PAUSE_IMAGE, Pod, Pull};
use drupe_wire::message::Event;
use drupe_wire::report::PodStatus;
use drupe_wire::text::tidy;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::probes::Probes;
use super::{Failure, Progress, START_ERROR, Step, delay};
use crate::backoff::until;
use crate::desired::Desired;
use crate::outbox::Outbox;
use crate::runtime::{Engine, Error, Hardware, Instance, first_exit};
use crate::services::{Directory, Presence};

/// The pause when the runtime cannot list, or has not yet acted on what it agreed to.
const PAUSE: Duration = Duration::from_secs(2);

const HARDWARE_CHECK: Duration = Duration::from_secs(2);

/// The assigned pod, or nothing once it is no longer assigned.
pub type Goal = Option<Arc<Pod>>;

pub struct Worker {
    pub uid: String,
    /// For the log. It outlasts the pod's place in the assignment.
    pub name: String,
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
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// What to pull ahead.
#[derive(Clone, PartialEq)]
struct Pulls {
    images: Vec<(String, Pull)>,
    logins: Vec<Login>,
}

impl Pulls {
    fn of(goal: &Pod, progress: &Progress) -> Option<Self> {
        let images = progress.images_ahead(goal);
        (!images.is_empty()).then(|| Self { images, logins: goal.logins.clone() })
    }
}

/// Pulls images while the pod runs on.
struct Ahead {
    pulls: Pulls,
    /// Absent until all are there, or one has failed.
    outcome: watch::Receiver<Option<Result<(), String>>>,
    _task: Task,
}

/// What makes a goal another version, for which all that was learnt is void.
fn version(goal: &Goal) -> Option<(Vec<String>, &str, bool)> {
    let pod = goal.as_deref()?;
    Some((pod.containers.iter().map(|c| pod.spec_hash(c)).collect(), pod.revision(), pod.deleted))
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
        let (mut goal, mut progress, mut probes) = (None, Progress::default(), Probes::default());
        let (mut last_found, mut ahead, mut started_with) = (None, None::<Ahead>, None);
        loop {
            let latest = goals.borrow_and_update().clone();
            if version(&latest) != version(&goal) {
                progress = Progress::default();
            }
            goal = latest;
            let Ok(found) = self.engine.instances(Some(&self.uid)).await else {
                // The supervisor reports a runtime that does not answer.
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            let now = Instant::now();
            let pulls = goal.as_deref().and_then(|goal| Pulls::of(goal, &progress));
            ahead.take_if(|ahead| Some(&ahead.pulls) != pulls.as_ref());
            let pulled = match pulls {
                Some(_) => ahead.as_ref().and_then(|ahead| ahead.outcome.borrow().clone()),
                None => Some(Ok(())),
            };
            progress.blocker = goal.as_deref().and_then(|goal| self.blocker(goal));
            let (had_failed, stage) =
                (progress.fallen_from.is_some(), discriminant(&progress.stage));
            let pod = goal
                .as_deref()
                .map(|goal| progress.choose(goal, &found, pulled == Some(Ok(())), now));
            let hardware = pod.map(|pod| self.engine.board.hardware_for(pod)).unwrap_or_default();
            started_with.take_if(|_| !found.iter().any(Instance::is_running));
            progress.obstacle =
                obstacle(&hardware, started_with.get_or_insert_with(|| hardware.clone()));
            progress.health = probes.sync(&self, pod, &found);
            let step = progress.next(pod, &found, now);

            let Some((goal, pod)) =
                goal.as_deref().zip(pod).filter(|(goal, _)| !goal.deleted || !found.is_empty())
            else {
                if self.report_end(goal.as_deref(), &found) {
                    return self.uid.clone();
                }
                if last_found.replace(found.clone()).is_some_and(|last| last == found)
                    && !matches!(step, Step::Wait(_))
                {
                    tokio::time::sleep(PAUSE).await;
                }
                tokio::select! {
                    outcome = self.take(&step, None) => progress.record(&step, outcome, Instant::now()),
                    Ok(()) = goals.changed() => {}
                }
                continue;
            };
            let mut status = progress.status(pod, &found, now);
            let pulled = pulled.filter(|_| stage == discriminant(&progress.stage));
            progress.add_rollout(&mut status, goal, pulled);
            if status.fell_back && !had_failed {
                self.tell(
                    true,
                    "RolledBack",
                    &format!("Going back to the last good version, because {}", status.failure),
                );
            }
            self.publish(&status, &found);
            let files = self.write_files(goal, pod, &found);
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
                    outcome = self.take(&step, Some(pod)) => outcome,
                    Ok(()) = goals.changed(), if may_interrupt => continue,
                    () = first_exit(&found), if matches!(step, Step::Wait(_)) && self.watches_exits.load(Ordering::Relaxed) => continue,
                    () = self.unblocks(goal), if may_interrupt && progress.blocker.is_some() => continue,
                    () = self.hardware_changes(pod, &hardware), if may_interrupt && hardware != Hardware::default() => continue,
                },
            };
            if let Err(Failure { reason, message }) = &outcome {
                self.tell(true, reason, message);
            }
            progress.record(&step, outcome, Instant::now());
            last_found = acts_on_instance.then(|| found.clone());
        }
    }

    /// For a pod that is unassigned, or deleted and gone. Says whether the work is over.
    fn report_end(&self, goal: Option<&Pod>, found: &[Instance]) -> bool {
        self.directory.send_if_modified(|directory| directory.pods.remove(&self.uid).is_some());
        if found.is_empty() {
            self.engine.remove_files(&self.uid);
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

    fn publish(&self, status: &PodStatus, found: &[Instance]) {
        self.outbox.set_pod(status);
        let running = found.iter().filter(|run| run.is_running());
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
    fn write_files(&self, goal: &Pod, pod: &Pod, found: &[Instance]) -> Result<(), Error> {
        for container in &pod.containers {
            let text = self.directory.borrow().hosts(pod, container, found);
            _ = self.engine.write_hosts(&self.uid, &container.name, &text);
        }
        if !pod.lacks.is_empty() {
            return Ok(());
        }
        let versions = [goal].into_iter().chain(goal.trial.iter().map(|trial| &*trial.fallback));
        self.engine.keep_folders(
            &self.uid,
            versions.flat_map(|pod| &pod.folders).map(|folder| &*folder.name),
        );
        pod.folders.iter().try_for_each(|folder| {
            let bytes = self.desired.borrow().join(&folder.pieces);
            let files: Option<Vec<File>> =
                bytes.and_then(|bytes| drupe_wire::tree::decode(&bytes).ok());
            let files = files.ok_or_else(|| {
                Error::Unfit(format!("the files of {} have not arrived", folder.name))
            })?;
            self.engine.write_folder(&self.uid, &folder.name, &files)
        })
    }

    fn pull_ahead(self: &Arc<Self>, pulls: Pulls) -> Ahead {
        let ((sender, outcome), worker) = (watch::channel(None), self.clone());
        let Pulls { images, logins } = pulls.clone();
        let task = Task::spawn(async move {
            let report = |outcome| {
                sender.send_replace(Some(outcome));
                worker.nudge.notify_one();
            };
            let mut failures = 0;
            for (image, pull) in &images {
                while let Err(failure) = worker.fetch(image, *pull, &logins).await {
                    worker.tell(true, failure.reason, &failure.message);
                    report(Err(tidy(&format!("{image} cannot be pulled: {}", failure.message))));
                    failures += 1;
                    tokio::time::sleep(delay(failures)).await;
                }
            }
            report(Ok(()));
        });
        Ahead { pulls, outcome, _task: task }
    }

    /// What the new version lacks, and its fallback does not.
    fn blocker(&self, goal: &Pod) -> Option<String> {
        let lack = |pod: &Pod| {
            let hardware = self.engine.board.hardware_for(pod);
            let missing = obstacle(&hardware, &hardware).map(|failure| failure.message);
            Some(pod.lacks.clone()).filter(|lacks| !lacks.is_empty()).or(missing)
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

    async fn take(&self, step: &Step<'_>, pod: Option<&Pod>) -> Result<(), Failure> {
        match (step, pod) {
            (Step::Fetch(container, pull), Some(pod)) => {
                self.fetch(&container.image, *pull, &pod.logins).await
            }
            (Step::Create(container, run), Some(pod)) => self
                .engine
                .create(pod, container, run)
                .await
                .map_err(failure("CreateContainerError")),
            (Step::Start(instance), _) => {
                self.engine.start(&instance.id).await.map_err(|error| match error {
                    Error::Refused { .. } => failure(START_ERROR)(error),
                    _ => failure("RuntimeUnavailable")(error),
                })?;
                self.tell(false, "Started", &format!("Started container {}", instance.container));
                Ok(())
            }
            (Step::Stop(instance, grace), _) => {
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

    async fn fetch(&self, image: &str, pull: Pull, logins: &[Login]) -> Result<(), Failure> {
        let present = self.engine.has_image(image).await.map_err(failure("ImageInspectError"))?;
        match pull {
            Pull::IfNotPresent | Pull::Never if present => return Ok(()),
            Pull::Never => {
                let message = format!("{image} is not on the board, and imagePullPolicy is Never");
                return Err(Failure { reason: "ErrImageNeverPull", message });
            }
            _ if image == PAUSE_IMAGE => {
                return self.engine.pull(image, &[]).await.map_err(failure("ErrImagePull"));
            }
            Pull::IfNotPresent | Pull::Always => {}
        }
        self.tell(false, "Pulling", &format!("Pulling image {image}"));
        match self.engine.pull(image, logins).await {
            Ok(()) => self.tell(false, "Pulled", &format!("Pulled image {image}")),
            // A board with no link must still start what it has.
            Err(error) if present => {
                self.tell(
                    true,
                    "PullFailed",
                    &format!("Using the board's copy of {image}: {error}"),
                );
            }
            Err(error) => return Err(failure("ErrImagePull")(error)),
        }
        Ok(())
    }

    /// Logs it here, and queues it for the master.
    pub fn tell(&self, warning: bool, reason: &str, message: &str) {
        let (name, message) = (&self.name, tidy(message));
        if warning {
            warn!("{name}: {message}")
        } else {
            info!("{name}: {message}")
        }
        self.outbox.push_event(Event {
            pod: self.uid.clone(),
            warning,
            reason: reason.into(),
            message,
        });
    }
}

fn failure(reason: &'static str) -> impl Fn(Error) -> Failure {
    move |error| Failure { reason, message: tidy(&error.to_string()) }
}
