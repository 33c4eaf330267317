//! Which boards are down, since when, and whether the fault is more likely the master's own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use drupe_model::{Node, Time};

use crate::clock::Now;
use crate::store::{Store, Term};

/// How long a pod waits for its board, unless a toleration says otherwise.
pub const LOST_AFTER: Duration = Duration::from_secs(300);

/// How long after its start the master waits for boards to report, before it takes them to be offline.
const RECONNECT_TIME: Duration = Duration::from_secs(60);

/// It goes by the steady clock, so that setting the time evicts nothing.
#[derive(Default)]
pub struct Outages {
    up: BTreeSet<String>,
    down: BTreeMap<String, Instant>,
    /// The nodes that are down but not yet lost. Many of them at once are a sign of a fleet-wide outage.
    suspect: BTreeSet<String>,
    /// Nodes whose readiness may have changed.
    pub changed: Vec<String>,
    is_fleet_down: bool,
    /// The first look at the nodes, which is when the master started.
    started: Option<Instant>,
}

impl Outages {
    /// Takes in the changed nodes. Returns `Some(true)` when a fleet-wide outage begins, and `Some(false)` when it ends.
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
        let is_fleet_down = self.would_be_fleet_down(0);
        if is_fleet_down == std::mem::replace(&mut self.is_fleet_down, is_fleet_down) {
            return None;
        }
        // The boards that are still down get the full timeout again, from now.
        self.down.extend(self.suspect.iter().map(|name| (name.clone(), now)));
        Some(is_fleet_down)
    }

    /// While the master has only just started: when it will stop waiting for boards to report.
    pub fn reconnect_deadline(&self, now: Now) -> Option<Time> {
        let left = (self.started? + RECONNECT_TIME).checked_duration_since(now.steady)?;
        (!left.is_zero()).then(|| now.wall.plus(left.as_secs().cast_signed() + 1))
    }

    /// Whether most boards would be down, if this many more went down.
    fn would_be_fleet_down(&self, more: usize) -> bool {
        self.up.len() < self.suspect.len() + 2 * more
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.down.keys().map(String::as_str)
    }

    /// How long the node has been down. It is `None` if the node is up, or during a fleet-wide outage.
    pub fn length(&self, node: &str, now: Instant) -> Option<Duration> {
        self.down.get(node).filter(|_| !self.is_fleet_down).map(|since| now - *since)
    }

    /// Whether long keep-alives may be hiding the truth. Such a board is slow to find a new master, and a
    /// master that has lost its own network is slow to miss it.
    pub fn is_too_early(&self, node: &Node, down: Duration, store: &Store) -> bool {
        let is_slow = |node: &Node| {
            node.keep_alive()
                .is_some_and(|seconds| down < Duration::from_secs(seconds.into()) * 3 / 2)
        };
        is_slow(node)
            || self.would_be_fleet_down(
                store
                    .find_all(&Term::OwnKeepAlive)
                    .filter(|&node| is_slow(node) && node.is_ready())
                    .count(),
            )
    }

    /// Whether the node counts as lost. If it has yet to, this also gives the time that is left.
    ///
    /// `isLost` is stored, so that after a restart, boards that are long gone do not look like an outage.
    pub fn is_lost(&self, node: &Node, now: Instant) -> (bool, Option<Duration>) {
        match self.length(&node.metadata.name, now) {
            _ if node.is_ready() => (false, None),
            Some(down) if down >= LOST_AFTER => (true, None),
            down => (node.status.is_lost, down.map(|down| LOST_AFTER - down)),
        }
    }
}
