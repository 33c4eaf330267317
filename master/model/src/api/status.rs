//! What `drupe status` shows. The master works out the part about nodes and pods, because a large
//! fleet has too many to send.

use std::collections::BTreeMap;

use drupe_wire::report::UPDATE_LOCKED;
use serde::{Deserialize, Serialize};

use crate::kind::{Key, Kind};
use crate::kinds::job::{self, Job};
use crate::kinds::node::{AHEAD, Node};
use crate::kinds::pod::{Pod, UPDATE_HELD, pod_status};

pub const PATH: &str = "/apis/drupe.io/v1/status";

/// The lowest rank, for what somebody has asked for. It does not change the exit code.
pub const INTENDED: u8 = 5;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub nodes: usize,
    pub nodes_ready: usize,
    pub pods: usize,
    pub pods_ready: usize,
    /// The most serious problem comes first.
    pub problems: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
pub struct Problem {
    /// A stable name for scripts. For a node condition or a pod status, it is that condition or
    /// status.
    pub reason: String,
    pub kind: String,
    pub what: String,
    pub names: Vec<String>,
    /// A command that explains or fixes the problem, for the first object in `names`.
    pub next: String,
    /// Lower is more serious.
    pub rank: u8,
}

/// The problems, sorted by rank, reason, kind and description.
#[derive(Default)]
pub struct Problems(BTreeMap<(u8, String, Kind, String), Problem>);

impl Problems {
    pub fn add(&mut self, rank: u8, [reason, what]: [&str; 2], key: &Key, verb: &str) {
        let (kind, own) =
            (key.kind.name(), format!("{}/{}", key.kind.name().to_lowercase(), key.name));
        let (name, next) = match (key.kind, &*key.namespace) {
            (Kind::Node, _) => (key.name.to_string(), format!("drupe {verb} {}", key.name)),
            (_, "") => (key.name.to_string(), format!("drupe {verb} {own}")),
            (_, space) => {
                (format!("{space}/{}", key.name), format!("drupe {verb} {own} -n {space}"))
            }
        };
        let blank = Problem {
            reason: reason.into(),
            kind: kind.into(),
            what: what.into(),
            names: Vec::new(),
            next,
            rank,
        };
        self.0
            .entry((rank, reason.into(), key.kind, what.into()))
            .or_insert(blank)
            .names
            .push(name);
    }

    pub fn note_node(&mut self, node: &Node) {
        let mut add = |rank, words: [&str; 2], verb| {
            self.add(rank, words, &node.metadata.key(Kind::Node), verb)
        };
        if node.is_ahead() {
            add(0, [AHEAD, "Boards that know more than the master"], "describe node");
        } else if !node.is_connected() {
            add(0, ["Offline", "Boards that are offline"], "describe node");
        } else if !node.is_ready() {
            add(0, ["RuntimeUnavailable", "Boards whose runtime does not answer"], "node logs");
        } else {
            for fault in node.faults() {
                let rank = if fault == UPDATE_LOCKED { INTENDED } else { 4 };
                add(rank, [fault, &format!("Boards with {fault}")], "describe node");
            }
        }
        if !node.status.identity.replacement_keys.is_empty() {
            add(2, ["Replacement", "Boards that a new one asks to replace"], "node accept");
        }
        if node.spec.unschedulable {
            add(INTENDED, ["Cordoned", "Boards that are cordoned"], "uncordon");
        }
    }

    /// Notes the Jobs that have failed, unless a later Job of the same CronJob has succeeded.
    pub fn note_jobs(&mut self, jobs: &[&Job]) {
        for job in jobs.iter().filter(|job| job.outcome().is_none()) {
            self.note_boards(&job.metadata.key(Kind::Job), job.status.boards.as_ref());
        }
        for job in jobs.iter().filter(|job| job.status.conditions.is_true(job::FAILED)) {
            let is_later_success = |other: &&Job| {
                other.metadata.controller().is_some_and(|it| Some(it) == job.metadata.controller())
                    && other.metadata.creation_timestamp > job.metadata.creation_timestamp
                    && other.status.completion_time.is_some()
            };
            if !jobs.iter().any(is_later_success) {
                let key = job.metadata.key(Kind::Job);
                self.add(3, ["JobFailed", "Jobs that have failed"], &key, "describe");
            }
        }
    }

    /// Notes the problems of a Job or a CronJob that runs on each board.
    pub fn note_boards(&mut self, key: &Key, boards: Option<&job::BoardCounts>) {
        let kind = key.kind.name();
        if boards.is_some_and(|it| it.desired == 0) {
            self.add(2, ["Unplaced", &format!("{kind}s that match no board")], key, "why");
        } else if boards.is_some_and(|it| it.failed > 0) {
            self.add(
                3,
                ["JobFailed", &format!("{kind}s that have failed on some boards")],
                key,
                "describe",
            );
        }
    }

    /// Notes a pod's problems. If its board is down, its status is not reported, because the board
    /// already is.
    pub fn note_pod(&mut self, pod: &Pod, is_up: impl Fn(&str) -> bool) {
        let mut add = |rank, words: [&str; 2], verb: &str| {
            self.add(rank, words, &pod.metadata.key(Kind::Pod), verb)
        };
        let Some(node) = pod.node() else {
            return add(2, ["Unplaced", "Pods that fit on no board"], "why");
        };
        let lacks = &pod.status.rollout.missing_references;
        if !lacks.is_empty() {
            add(3, ["ConfigMissing", &format!("Pods for which {lacks}")], "describe");
        }
        let is_held = pod.status.conditions.is_true(UPDATE_HELD);
        if is_held && is_up(node) {
            add(
                INTENDED,
                [UPDATE_HELD, "Pods whose update waits for a lock or a window"],
                "describe",
            );
        }
        match &*pod_status(pod) {
            _ if !is_up(node) || pod.works() => {}
            "Completed" | "Idle" => {}
            "Running" if is_held && pod.ready_since().is_some() => {}
            // The CronJob is listed itself if the run fails.
            "Error" if pod.status.schedule.is_some() => {}
            // The Job may yet succeed, and is listed itself if it fails.
            _ if pod.is_finished() && pod.metadata.is_controlled_by(Kind::Job) => {}
            "Running" => add(3, ["NotReady", "Pods that run, but are not ready"], "describe"),
            status @ "CrashLoopBackOff" => {
                let waiting =
                    pod.status.container_statuses.iter().find(|it| it.state.waiting.is_some());
                let container = waiting.map(|it| format!(" -c {}", it.name)).unwrap_or_default();
                add(3, [status, "Pods that keep crashing"], &format!("logs --previous{container}"));
            }
            status => add(3, [status, &format!("Pods with the status {status}")], "describe"),
        }
    }

    pub fn into_sorted(self) -> Vec<Problem> {
        self.0.into_values().collect()
    }
}

impl From<Vec<Problem>> for Problems {
    fn from(problems: Vec<Problem>) -> Self {
        let key = |it: &Problem| {
            Some((it.rank, it.reason.clone(), Kind::from_name(&it.kind)?, it.what.clone()))
        };
        Self(problems.into_iter().filter_map(|it| Some((key(&it)?, it))).collect())
    }
}
