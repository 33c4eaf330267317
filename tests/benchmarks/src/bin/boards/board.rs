//! One simulated board: the agent's session, with made-up facts and scripted pods.

use std::path::PathBuf;
use std::time::Instant;

use bytes::Bytes;
use drupe_wire::assignment::Assigned;
use drupe_wire::message::{Down, Up};
use drupe_wire::network::{Identity, Key, Lookup};
use drupe_wire::report::{self, Address, Condition, Facts, Reported, Resources};
use drupe_wire::sync::Set;
use drupe_wire::{encode, random};
use drupelet::link::session::Session;

use crate::pods::ScriptedPod;

const SITES: u32 = 50;
const CONDITIONS: [&str; 7] = [
    report::RUNTIME_UNAVAILABLE,
    report::NETWORK_UNAVAILABLE,
    "MemoryPressure",
    "DiskPressure",
    "UnderVoltage",
    "Throttled",
    "ClockUnset",
];

pub struct Board {
    session: Session,
    /// The items of the report that never change.
    fixed: Vec<Bytes>,
    pods: Vec<ScriptedPod>,
    assignment: Set,
    assignment_file: Option<PathBuf>,
    report: Set,
}

fn facts(number: u32) -> Facts {
    let labels = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    };
    let [_, b, c, d] = number.to_be_bytes();
    let capacity = Resources {
        cpu_millis: 4000,
        memory_bytes: (4 << 30) - u64::from(number % 7) * 4096,
        disk_bytes: (29 << 30) + u64::from(number % 11) * 4096,
        pods: 110,
    };
    Facts {
        detected: labels(&[
            ("arch", "arm64"),
            ("kubernetes.io/arch", "arm64"),
            ("kubernetes.io/os", "linux"),
            ("model", "raspberry-pi-4-model-b"),
            ("public_ip", "false"),
            ("ssd", if number.is_multiple_of(3) { "true" } else { "false" }),
        ]),
        declared: labels(&[("site", &format!("site-{}", number % SITES))]),
        allocatable: capacity.clone(),
        capacity,
        addresses: vec![Address { ip: format!("10.{b}.{c}.{d}"), public: false }],
        os: "Debian GNU/Linux 13 (trixie)".into(),
        kernel: "6.12.48+deb13-arm64".into(),
        runtime: "podman://5.4.2".into(),
        agent: drupe_model::VERSION.into(),
        boot_id: hex::encode(random::<18>()),
        network: Some(Identity { key: Key(random()), port: 51820 }),
        ..Facts::default()
    }
}

impl Board {
    pub fn new(number: u32, assignment_file: Option<PathBuf>) -> Self {
        let absent = |kind: &str| Condition {
            kind: kind.into(),
            present: Some(false),
            message: String::new(),
        };
        let lookup = Lookup::Name { namespace: "default".into(), name: "collector".into() };
        let items = [Reported::Facts(facts(number).into()), Reported::Lookups(vec![lookup])];
        let items = items.into_iter().chain(CONDITIONS.map(absent).map(Reported::Condition));
        let fixed = Vec::from_iter(items.map(|item| encode(&item)));
        Self {
            session: Session::new(None, fastrand::Rng::new()),
            report: fixed.iter().cloned().collect(),
            fixed,
            pods: Vec::new(),
            assignment: Set::default(),
            assignment_file,
        }
    }

    /// Starts a new session, and returns its last will.
    pub fn connect(&mut self) -> Up {
        self.session.connect()
    }

    pub fn receive(&mut self, message: Down, now: Instant) -> Option<Up> {
        let reaction = self.session.receive(message);
        let Some(assignment) = reaction.assignment else { return reaction.reply };
        let holds =
            |item: &Bytes, uid: &str| item.windows(uid.len()).any(|it| it == uid.as_bytes());
        let new = assignment.set.compared_with(&self.assignment).filter(|(_, is_new)| *is_new);
        let mut has_changed = false;
        for (item, _) in new {
            let Ok(Assigned::Pod(pod)) = drupe_wire::decode(item) else { continue };
            let known = self.pods.iter().position(|it| it.status.uid == pod.uid);
            self.pods.extend(known.is_none().then(|| ScriptedPod::new(&pod.uid)));
            let index = known.unwrap_or(self.pods.len() - 1);
            self.pods[index].assign(&pod, now);
            has_changed = true;
        }
        // A removed pod is reported until the master has taken it out of the assignment.
        let is_gone = |pod: &mut ScriptedPod| {
            pod.status.removed && !assignment.set.items().any(|it| holds(it, &pod.status.uid))
        };
        if self.pods.extract_if(.., is_gone).count() > 0 || has_changed {
            self.update_report();
        }
        self.assignment = assignment.set;
        if let Some(file) = &self.assignment_file {
            let bytes = Vec::from_iter(self.assignment.items().flatten().copied());
            std::fs::write(file, bytes).expect("the folder is writable");
        }
        reaction.reply
    }

    /// Returns the messages that are due.
    pub fn poll(&mut self, now: Instant) -> Vec<Up> {
        let mut messages = Vec::new();
        if self.pods.iter().filter_map(ScriptedPod::deadline).any(|due| due <= now) {
            messages.extend(self.pods.iter_mut().filter_map(|it| it.advance(now)).map(Up::Event));
            self.update_report();
        }
        messages.extend(self.session.poll(&self.report, now));
        messages
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pods.iter().filter_map(ScriptedPod::deadline).chain(self.session.deadline()).min()
    }

    fn update_report(&mut self) {
        let started = self.pods.iter().map(|pod| &pod.status);
        let started = started.filter(|it| it.removed || !it.containers.is_empty());
        let statuses = started.map(|status| encode(&Reported::Pod(status.clone())));
        self.report = self.fixed.iter().cloned().chain(statuses).collect();
    }
}
