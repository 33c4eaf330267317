//! The script that a simulated board's pods follow. It has the reports and events of a real agent.

use std::time::{Duration, Instant};

use drupe_wire::assignment::Pod;
use drupe_wire::message::Event;
use drupe_wire::report::{ContainerStatus, PodStatus, State};
use drupe_wire::sha256;

/// The steps of an update, in order. A first start begins at `Creating`.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Pulling,
    Stopping,
    Creating,
    Running,
    Ready,
}

pub struct ScriptedPod {
    pub status: PodStatus,
    /// The name and image of each container.
    containers: Vec<(String, String)>,
    revision: String,
    next: Option<(Step, Instant)>,
}

fn random_hex() -> String {
    hex::encode(sha256(&fastrand::u64(..).to_be_bytes()))
}

impl ScriptedPod {
    pub fn new(uid: &str) -> Self {
        let status = PodStatus { uid: uid.into(), ..PodStatus::default() };
        Self { status, containers: Vec::new(), revision: String::new(), next: None }
    }

    pub fn assign(&mut self, pod: &Pod, now: Instant) {
        if pod.deleted {
            *self = Self::new(&pod.uid);
            self.status.removed = true;
            return;
        }
        let address = pod.network.iter().flat_map(|it| &it.addresses).next();
        self.status.ip = address.map(|(_, ip)| ip.to_string()).unwrap_or_default();
        self.status.pulled = pod.next.iter().map(|next| &*next.revision).collect();
        if self.containers.is_empty() || self.revision != pod.revision() {
            let first = if self.containers.is_empty() { Step::Creating } else { Step::Pulling };
            self.containers =
                pod.containers.iter().map(|it| (it.name.clone(), it.image.clone())).collect();
            (self.revision, self.next) = (pod.revision().into(), Some((first, now)));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next.map(|(_, due)| due)
    }

    /// Takes the step that is due, if any, and returns its event.
    pub fn advance(&mut self, now: Instant) -> Option<Event> {
        let (step, _) = self.next.take_if(|(_, due)| *due <= now)?;
        let after = |step, milliseconds| Some((step, now + Duration::from_millis(milliseconds)));
        let status = &mut self.status;
        match step {
            Step::Pulling => self.next = after(Step::Stopping, 500),
            Step::Stopping => (status.stopping, self.next) = (true, after(Step::Creating, 300)),
            Step::Creating => {
                let waiting = |(name, _): &(String, _)| ContainerStatus {
                    name: name.clone(),
                    ..ContainerStatus::default()
                };
                status.containers = self.containers.iter().map(waiting).collect();
                (status.stopping, status.revision) = Default::default();
                self.next = after(Step::Running, 300);
            }
            Step::Running => {
                for (container, (_, image)) in status.containers.iter_mut().zip(&self.containers) {
                    let digest = |salt| {
                        format!("sha256:{}", hex::encode(sha256(format!("{salt}{image}").as_ref())))
                    };
                    let nanoseconds = fastrand::u32(100_000_000..1_000_000_000);
                    let second = drupe_model::Time::now().to_string();
                    let started = second.replace('Z', &format!(".{nanoseconds}Z"));
                    (container.id, container.state) = (random_hex(), State::Running { started });
                    (container.image_id, container.digests) = (digest(0), vec![digest(1)]);
                }
                status.revision.clone_from(&self.revision);
                self.next = after(Step::Ready, 3000);
            }
            Step::Ready => status.containers.iter_mut().for_each(|it| it.ready = true),
        }
        let reason = match step {
            Step::Pulling => "Pulling",
            Step::Stopping => "Pulled",
            _ => return None,
        };
        Some(Event {
            pod: status.uid.clone(),
            warning: false,
            reason: reason.into(),
            message: format!("{reason} image {}", self.containers.first()?.1),
        })
    }
}
