//! Tracks which boards are down and since when, and detects fleet-wide outages, in which the fault
//! is more likely the master's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use drupe_model::{Node, Time};
use smol_str::SmolStr;

use crate::clock::Now;
use crate::store::{Store, Term};

/// How long a board may be down before it counts as lost. Its pods are then replaced, unless a
/// toleration sets another timeout.
pub const LOST_AFTER: Duration = Duration::from_secs(300);

/// How long the master waits for boards to reconnect after it starts, before it treats them as
/// offline.
const RECONNECT_TIME: Duration = Duration::from_secs(60);

/// The up or down state of every node. It uses the monotonic clock, so that setting the time evicts
/// nothing.
#[derive(Default)]
pub struct Outages {
    up: BTreeSet<SmolStr>,
    down: BTreeMap<SmolStr, Instant>,
    /// The nodes that are down but not yet lost. Many of them at once are a sign of a fleet-wide
    /// outage.
    suspect: BTreeSet<SmolStr>,
    /// Nodes whose readiness may have changed.
    pub changed: Vec<SmolStr>,
    is_fleet_down: bool,
    /// The time of the first update, which is when the master started.
    started: Option<Instant>,
}

impl Outages {
    /// Processes the changed nodes. Returns `Some(true)` when a fleet-wide outage begins, and
    /// `Some(false)` when it ends.
    pub fn update(&mut self, store: &Store, now: Instant) -> Option<bool> {
        let is_start = self.started.is_none();
        self.started.get_or_insert(now);
        for name in std::mem::take(&mut self.changed) {
            let since = self.down.remove(&name).unwrap_or(now);
            // A board that has just joined was never up, so it does not count toward an outage.
            let counts = self.up.remove(&name) | self.suspect.remove(&name) | is_start;
            let Some(node) = store.peek::<Node>("", &name) else { continue };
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

    /// Returns when the master will stop waiting for boards to reconnect after its start, or `None`
    /// if it has stopped waiting.
    pub fn reconnect_deadline(&self, now: Now) -> Option<Time> {
        let left = (self.started? + RECONNECT_TIME).checked_duration_since(now.steady)?;
        (!left.is_zero()).then(|| now.wall.plus(left.as_secs().cast_signed() + 1))
    }

    /// Returns whether most boards would be down if `more` additional boards went down.
    fn would_be_fleet_down(&self, more: usize) -> bool {
        self.up.len() < self.suspect.len() + 2 * more
    }

    pub fn is_down(&self, node: &str) -> bool {
        self.down.contains_key(node)
    }

    /// Returns the names of the nodes that are down.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.down.keys().map(SmolStr::as_str)
    }

    /// Returns how long the node has been down, or `None` if it is up or there is a fleet-wide
    /// outage.
    pub fn downtime(&self, node: &str, now: Instant) -> Option<Duration> {
        self.down.get(node).filter(|_| !self.is_fleet_down).map(|since| now - *since)
    }

    /// Returns whether it is too early to replace the node's pods, because of long keep-alive
    /// intervals. A board with a long interval is slow to find a new master. And a master that has
    /// lost its own network is slow to notice that such boards are gone, so a fleet-wide outage may
    /// not have shown yet.
    pub fn is_too_early(&self, node: &Node, down: Duration, store: &Store) -> bool {
        let is_slow = |node: &Node| {
            node.keep_alive()
                .is_some_and(|seconds| down < Duration::from_secs(seconds.into()) * 3 / 2)
        };
        is_slow(node)
            || self.would_be_fleet_down(
                store
                    .scan_with::<Node>(&Term::OwnKeepAlive)
                    .filter(|node| is_slow(node) && node.is_ready())
                    .count(),
            )
    }

    /// Returns whether the node counts as lost, and the time left until it will.
    ///
    /// `isLost` is persisted, so that boards that have long been gone do not look like an outage
    /// after a restart.
    pub fn is_lost(&self, node: &Node, now: Instant) -> (bool, Option<Duration>) {
        match self.downtime(&node.metadata.name, now) {
            _ if node.is_ready() => (false, None),
            Some(down) if down >= LOST_AFTER => (true, None),
            down => (node.status.is_lost, down.map(|down| LOST_AFTER - down)),
        }
    }
}
