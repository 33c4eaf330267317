//! Which boards are down, since when, and whether the fault is more likely the master's own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use drupe_model::{Node, Time};

use super::Action;
use crate::cluster::Now;
use crate::store::Store;

/// How long a pod waits for its board, unless a toleration says otherwise.
pub const USUAL_PATIENCE: Duration = Duration::from_secs(300);

/// How long after its start the master waits for boards to report, before it takes them to be offline.
const RECONNECT_TIME: Duration = Duration::from_secs(60);

/// It goes by the steady clock, so that setting the time evicts nothing.
#[derive(Default)]
pub struct Outages {
    up: BTreeSet<String>,
    down: BTreeMap<String, Instant>,
    /// Those that are down and not yet lost, and so may be signs of a wider fault.
    suspect: BTreeSet<String>,
    /// Nodes whose readiness may have changed.
    pub changed: Vec<String>,
    is_in_doubt: bool,
    /// The first look at the nodes, which is when the master started.
    started: Option<Instant>,
}

impl Outages {
    /// Says whether the master has begun, or ceased, to doubt itself.
    pub fn update(&mut self, store: &Store, now: Instant) -> Option<bool> {
        let is_start = self.started.is_none();
        self.started.get_or_insert(now);
        for name in std::mem::take(&mut self.changed) {
            let since = self.down.remove(&name).unwrap_or(now);
            // A board that has only just joined was never up, and so is no sign of a fault.
            let counts = self.up.remove(&name) | self.suspect.remove(&name) | is_start;
            let Some(node) = store.find::<Node>("", &name) else { continue };
            if node.is_ready() || node.is_ahead() {
                self.up.insert(name);
            } else {
                self.suspect.extend((counts && !node.status.is_lost).then(|| name.clone()));
                self.down.insert(name, since);
            }
        }
        let is_in_doubt = self.would_doubt(0);
        if is_in_doubt == std::mem::replace(&mut self.is_in_doubt, is_in_doubt) {
            return None;
        }
        // The stragglers get their whole time to come back.
        self.down.extend(self.suspect.iter().map(|name| (name.clone(), now)));
        Some(is_in_doubt)
    }

    /// While the master has only just started: when it will stop waiting for boards to report.
    pub fn reconnect_deadline(&self, now: Now) -> Option<Time> {
        let left = (self.started? + RECONNECT_TIME).checked_duration_since(now.steady)?;
        (!left.is_zero()).then(|| now.wall.plus(left.as_secs().cast_signed() + 1))
    }

    /// If this many more went down.
    fn would_doubt(&self, more: usize) -> bool {
        self.up.len() < self.suspect.len() + 2 * more
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.down.keys().map(String::as_str)
    }

    /// Absent if it is up, or if that cannot be held against it.
    pub fn length(&self, node: &str, now: Instant) -> Option<Duration> {
        self.down.get(node).filter(|_| !self.is_in_doubt).map(|since| now - *since)
    }

    /// A board with a long keep-alive is slow to notice a new master, and to be missed by one that is cut off.
    pub fn is_too_early(&self, node: &Node, down: Duration, store: &Store) -> bool {
        let is_slow = |node: &Node| {
            node.keep_alive()
                .is_some_and(|seconds| down < Duration::from_secs(seconds.into()) * 3 / 2)
        };
        is_slow(node)
            || self
                .would_doubt(store.all().filter(|&node| is_slow(node) && node.is_ready()).count())
    }

    /// Keeps `isLost` true to the facts. It is stored, so that boards long gone raise no doubt after a restart.
    pub fn mark(&self, node: &Node, steady: Instant, now: Time) -> Option<Action> {
        let is_lost = match self.length(&node.metadata.name, steady) {
            _ if node.is_ready() => false,
            Some(down) if down >= USUAL_PATIENCE => true,
            Some(down) => {
                let left = (USUAL_PATIENCE - down).as_secs().cast_signed();
                return Some(Action::WakeAt(now.plus(left)));
            }
            None => return None,
        };
        (is_lost != node.status.is_lost).then(|| {
            let mut node = node.clone();
            node.status.is_lost = is_lost;
            Action::Update(node.into())
        })
    }
}
