//! A simulated board. It runs the agent's real session and decisions, with a disk and a runtime in memory.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drupe_wire::assignment::{Assigned, Pod};
use drupe_wire::message::{Down, Up};
use drupe_wire::network::{Identity, Key, Lookup, Service};
use drupe_wire::report::{
    Condition, Exit, Facts, PodStatus, RUNTIME_UNAVAILABLE, Reported, Resources,
};
use drupe_wire::sync::Set;
use drupelet::link::session::Session;
use drupelet::reconcile::schedule::{Runs, outcome};
use drupelet::reconcile::{Failure, Progress, Step};
use drupelet::runtime::{Instance, Phase};
use drupelet::state::Assignment;
use fastrand::Rng;

pub const CPU_MILLIS: u64 = 1000;
/// A container whose image name has this prefix exits as soon as it starts.
pub const BAD: &str = "bad";
/// An image whose name has this prefix cannot be pulled.
pub const MISSING: &str = "missing";
/// A container whose image name has this prefix succeeds as soon as it starts.
pub const TASK: &str = "task";

#[derive(Default)]
pub struct Board {
    /// The board's key on the network between boards.
    key: Key,
    disk: Option<Assignment>,
    /// Each container, with the name of its image.
    pub containers: Vec<(Instance, String)>,
    /// The image of each container that has succeeded.
    pub completed: Vec<String>,
    /// The saved runs of each pod that has a schedule.
    runs: BTreeMap<String, Runs>,
    /// The time by the board's clock.
    pub clock: i64,
    pub agent: Option<Agent>,
    /// The containers that the agent has stopped since the invariants were last checked.
    pub stopped: Vec<Instance>,
}

pub struct Agent {
    pub session: Session,
    /// This is `None` until the agent has an assignment.
    pods: Option<BTreeMap<String, Pod>>,
    workers: BTreeMap<String, Worker>,
    report: Set,
    /// When the agent must next reconcile its containers.
    due: Option<Instant>,
}

#[derive(Default)]
struct Worker {
    version: (Vec<String>, bool),
    progress: Progress,
}

fn pods(held: &Assignment) -> BTreeMap<String, Pod> {
    let items = held.set.items().map(|item| drupe_wire::tree::decode(item).unwrap());
    items
        .filter_map(|item| {
            if let Assigned::Pod(pod) = item { Some((pod.uid.clone(), *pod)) } else { None }
        })
        .collect()
}

fn pull(image: &str) -> Result<(), Failure> {
    if image.starts_with(MISSING) {
        Err(Failure { reason: "ErrImagePull", message: "not found".into() })
    } else {
        Ok(())
    }
}

fn exited(code: i32) -> Phase {
    Phase::Exited(Exit { code, ..Exit::default() })
}

impl Board {
    pub fn new(name: &str) -> Self {
        Self { key: Key::derive(name.as_bytes(), &[]), ..Self::default() }
    }

    pub fn start_agent(&mut self, rng: &mut Rng, now: Instant) {
        let (session, pods) =
            (Session::new(self.disk.clone(), rng.fork()), self.disk.as_ref().map(pods));
        self.agent = Some(Agent {
            session,
            pods,
            workers: BTreeMap::new(),
            report: Set::default(),
            due: Some(now),
        });
    }

    /// The Service that every board looks up, as the board has it on its disk.
    pub fn service(&self) -> Option<Service> {
        self.disk.as_ref()?.set.items().find_map(|item| match drupe_wire::tree::decode(item) {
            Ok(Assigned::Name(name)) => name.service,
            _ => None,
        })
    }

    pub fn running(&self) -> impl Iterator<Item = &Instance> {
        self.containers.iter().map(|(run, _)| run).filter(|run| run.is_running())
    }

    pub fn kill_containers(&mut self, most: usize, now: Instant) {
        let running = self.containers.iter_mut().filter(|(run, _)| run.is_running());
        running.take(most).for_each(|(run, _)| run.phase = exited(137));
        self.agent.iter_mut().for_each(|agent| agent.due = Some(now));
    }

    /// Handles a message from the master. As in the real agent, the acknowledgement is sent before
    /// the assignment is on disk.
    pub fn receive(
        &mut self,
        message: Down,
        mut crashes: impl FnMut() -> bool,
        now: Instant,
    ) -> Option<Up> {
        let agent = self.agent.as_mut()?;
        let reaction = agent.session.receive(message);
        if let Some(held) = reaction.assignment {
            (agent.pods, agent.due) = (Some(pods(&held)), Some(now));
            let dies_first = crashes();
            if !dies_first {
                self.disk = Some(held);
            }
            self.agent.take_if(|_| dies_first || crashes());
        }
        reaction.reply
    }

    pub fn poll(&mut self, now: Instant) -> Option<Up> {
        let agent = self.agent.as_mut()?;
        agent.session.poll(&agent.report, now)
    }

    pub fn deadline(&self, is_linked: bool) -> Option<Instant> {
        let agent = self.agent.as_ref()?;
        agent.due.into_iter().chain(agent.session.deadline().filter(|_| is_linked)).min()
    }

    /// Takes each pod's steps until it must wait. The agent may die after any of them.
    pub fn reconcile(&mut self, mut crashes: impl FnMut() -> bool, now: Instant) {
        let Some(mut agent) = self.agent.take_if(|agent| agent.due.is_some_and(|due| due <= now))
        else {
            return;
        };
        let assigned = agent.pods.iter().flatten().map(|(uid, _)| uid.clone());
        let found =
            self.containers.iter().filter(|_| agent.pods.is_some()).map(|(run, _)| run.pod.clone());
        let uids: std::collections::BTreeSet<_> = assigned.chain(found).collect();
        agent.workers.retain(|uid, _| uids.contains(uid));
        let (mut statuses, mut wakes) = (Vec::new(), Vec::new());
        for uid in uids {
            let assigned = agent.pods.as_ref().and_then(|pods| pods.get(&uid));
            let schedule =
                assigned.filter(|pod| !pod.deleted).and_then(|pod| pod.schedule.as_ref());
            let scheduled = assigned.zip(schedule).map(|(pod, schedule)| {
                let runs = self.runs.entry(uid.clone()).or_default();
                runs.advance(schedule, None, self.clock);
                runs.goal(pod)
            });
            let goal = scheduled.as_ref().or(assigned);
            let version = goal
                .map(|pod| (pod.containers.iter().map(|c| pod.spec_hash(c)).collect(), pod.deleted))
                .unwrap_or_default();
            let worker = agent.workers.entry(uid.clone()).or_default();
            if worker.version != version {
                *worker = Worker { version, ..Worker::default() };
            }
            let Some((mut status, wake)) =
                self.work(&uid, goal, &mut worker.progress, &mut crashes, now)
            else {
                return;
            };
            if let (Some(status), Some(goal), Some(schedule), Some(runs)) =
                (&mut status, goal, schedule, self.runs.get_mut(&uid))
            {
                runs.advance(schedule, outcome(goal, status), self.clock);
                status.runs.clone_from(&runs.list);
                wakes.push(now + Duration::from_secs(60));
            }
            statuses.extend(status.map(Reported::Pod));
            wakes.extend(wake);
        }
        let allocatable =
            Resources { cpu_millis: CPU_MILLIS, memory_bytes: 1 << 30, disk_bytes: 0, pods: 110 };
        let runtime = Condition {
            kind: RUNTIME_UNAVAILABLE.into(),
            present: Some(false),
            ..Condition::default()
        };
        let network = Some(Identity { key: self.key, port: 41820 });
        statuses.extend([
            Reported::Facts(Facts { allocatable, network, ..Facts::default() }.into()),
            Reported::Lookups(vec![Lookup::Name {
                namespace: "default".into(),
                name: "web".into(),
            }]),
            Reported::Condition(runtime),
        ]);
        (agent.report, agent.due) =
            (statuses.iter().map(drupe_wire::encode).collect(), wakes.into_iter().min());
        self.agent = Some(agent);
    }

    fn work(
        &mut self,
        uid: &str,
        goal: Option<&Pod>,
        progress: &mut Progress,
        crashes: &mut impl FnMut() -> bool,
        now: Instant,
    ) -> Option<(Option<PodStatus>, Option<Instant>)> {
        let mut has_waited = false;
        for _ in 0..100 {
            let found: Vec<_> = self
                .containers
                .iter()
                .map(|(run, _)| run.clone())
                .filter(|run| run.pod == uid)
                .collect();
            let ahead = goal.map(|goal| progress.images_to_prepull(goal)).unwrap_or_default();
            let pulled =
                ahead.iter().try_for_each(|it| pull(&it.name)).map_err(|failure| failure.message);
            let pod = goal.map(|goal| progress.choose(goal, &found, pulled.is_ok(), now));
            let mut outcome = Ok(());
            let step = progress.next(pod, &found, now);
            match (&step, pod) {
                _ if pod.is_some_and(|pod| progress.is_due_to_fail(pod, &found)) => continue,
                // One pass can change what the next pass decides, so the pod waits only after two.
                (Step::Wait(_), _) if !std::mem::replace(&mut has_waited, true) => continue,
                (Step::Wait(until), _) => {
                    let mut status = pod.map(|pod| progress.status(pod, &found, now));
                    if let Some((status, goal)) = status.as_mut().zip(goal) {
                        progress.add_rollout(status, goal, Some(pulled));
                    }
                    return Some((status, *until));
                }
                (Step::Create(container, run), Some(pod)) => {
                    let instance = Instance {
                        id: format!("{uid}-{}", run.attempt),
                        pod: uid.into(),
                        container: container.name.clone(),
                        attempt: run.attempt,
                        spec_hash: pod.spec_hash(container),
                        failed_trial: run.failed_trial,
                        ..Instance::default()
                    };
                    self.containers.push((instance, container.image.clone()));
                }
                (Step::Start(run), _) => {
                    let (run, image) = self.container(run);
                    let code = [(BAD, 1), (TASK, 0)]
                        .into_iter()
                        .find(|(prefix, _)| image.starts_with(prefix))
                        .map(|(_, code)| code);
                    run.phase = code.map_or(Phase::Running { started: String::new() }, exited);
                    let completed = (code == Some(0)).then(|| image.clone());
                    self.completed.extend(completed);
                }
                (Step::Stop(run, _), _) => {
                    self.stopped.push(Instance::clone(run));
                    self.container(run).0.phase = exited(143);
                }
                (Step::Remove(run), _) => self.containers.retain(|(other, _)| other.id != run.id),
                (Step::Fetch(container, _), _) => outcome = pull(&container.image),
                (Step::Create(..), None) => {}
            }
            if crashes() {
                return None;
            }
            progress.record(&step, outcome, now);
            has_waited = false;
        }
        panic!("the steps for {uid} have no end");
    }

    fn container(&mut self, run: &Instance) -> &mut (Instance, String) {
        self.containers.iter_mut().find(|(other, _)| other.id == run.id).unwrap()
    }
}
