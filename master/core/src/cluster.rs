//! All of the master's logic in one value, with no sockets, disks or clocks.
//!
//! The caller changes the store or passes in a board's message, and then calls [`Cluster::settle`].
//! It must persist the outcome's changes before it sends the outcome's messages or replies to a
//! client.

use drupe_wire::network;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use drupe_model::api::failure::Failure;
use drupe_model::api::progress::Progress;
use drupe_model::api::why::Why;
use drupe_model::{ConfigMap, Key, Kind, Object};
use drupe_wire::message::Up;

pub use crate::clock::Now;
use crate::enrol;
use crate::explain::{progress, reach, why};
use crate::kinds::horizontal_pod_autoscaler as autoscaler;
use crate::manager::Manager;
pub use crate::sessions::Outcome;
use crate::sessions::{Sessions, Stale};
use crate::store::Store;
use drupe_wire::report::Usage;

pub struct Cluster {
    pub store: Store,
    manager: Manager,
    sessions: Sessions,
    settled_at: Instant,
}

impl Cluster {
    /// Creates the cluster. `store` must be empty, and `saved` is the objects read from disk.
    pub fn new(mut store: Store, saved: impl IntoIterator<Item = Object>, now: Now) -> Self {
        let saved = saved.into_iter().map(|object| Sessions::loaded(object, now.wall));
        let manager = Manager::load(&mut store, saved, now.wall);
        let sessions = Sessions::new(&store, now);
        Self { store, manager, sessions, settled_at: now.steady }
    }

    /// Sets the last commit of each run of the master, including the current run. The master uses
    /// these to detect that a board's assignment comes from a commit that the store has lost.
    pub fn set_runs(&mut self, runs: BTreeMap<u64, u64>) {
        self.sessions.runs = runs;
    }

    /// Sets the CAs that boards should trust, in PEM, and asks outdated boards to renew.
    pub fn set_trust(&mut self, authorities: &str, now: Now) {
        self.sessions.wanted.trust_sha256 = hex::encode(drupe_wire::sha256(authorities.as_bytes()));
        let data = [("ca.crt".into(), authorities.into())].into();
        self.store.keys.authorities = Some(ConfigMap { data, ..ConfigMap::default() }.into());
        self.sessions.outdate_all(Stale::AllPods);
        self.sessions.renew(&self.store, now);
    }

    /// Sets the secret from which boards' tickets for the relay, and pods' tokens, are derived.
    pub fn set_secret(&mut self, secret: network::Key) {
        self.store.keys.secret = secret;
        self.sessions.network.set_secret(secret);
    }

    /// Sets the digest of the masters' addresses, and asks outdated boards to renew.
    pub fn set_directory(&mut self, digest: String, now: Now) {
        self.sessions.wanted.directory_digest = digest;
        self.sessions.renew(&self.store, now);
    }

    /// Implements `drupe node accept`, for a board that is ahead of the store or that replaces
    /// another board.
    pub fn accept(&mut self, node: &str, key: &str, now: Now) -> Result<(), Failure> {
        if self.sessions.accept_ahead(&mut self.store, node, now) {
            Ok(())
        } else {
            enrol::replace(&mut self.store, node, key)
        }
    }

    /// Handles a message from a board. `node` is the sender's authenticated name.
    pub fn receive(&mut self, node: &str, message: Up, now: Now) {
        self.sessions.receive(&mut self.store, node, message, now);
    }

    /// Records that the board's connection has ended, whether or not its MQTT last will arrived.
    pub fn disconnect(&mut self, node: &str, now: Now) {
        self.sessions.disconnect(&mut self.store, node, now.wall);
    }

    /// Returns the boards whose usage an autoscaler needs.
    pub fn boards_to_measure(&self) -> BTreeSet<String> {
        autoscaler::boards_to_measure(&self.store)
    }

    /// Gives the autoscalers the usage that those boards have reported, and lets each decide once.
    pub fn set_usage(&mut self, answers: Vec<(String, Usage)>) {
        self.store.measurements = autoscaler::by_pod(&self.store, answers);
        for object in self.store.list(Kind::HorizontalPodAutoscaler, None) {
            self.manager.notify(object.key(), autoscaler::MEASURED);
        }
    }

    /// Runs the controllers until they have nothing left to do. Of work that concerns a whole large
    /// fleet, it does one batch, and [`Self::deadline`] then asks for another call at once.
    pub fn settle(&mut self, now: Now) -> Outcome {
        let mut outcome = Outcome::default();
        self.sessions.catch_up(&mut self.store, now);
        let are_many_connecting = self.sessions.are_many_connecting();
        self.manager.settle(&mut self.store, now, are_many_connecting, |change| {
            self.sessions.observe(&change, &mut outcome);
            outcome.changes.push(change);
        });
        self.sessions.flush(&mut self.store, now, &mut outcome);
        // Flushing changes nothing but events, and no controller acts on those.
        outcome.changes.extend(self.store.take_journal());
        self.store.release_unpacked();
        self.settled_at = now.steady;
        outcome
    }

    /// Rebuilds every controller's state and every assignment from the store. If the incremental
    /// state was correct, the next [`Self::settle`] changes none of them. The tests check this.
    pub fn resync(&mut self) {
        self.manager.resync(&self.store);
        self.sessions.outdate_all(Stale::AllPods);
    }

    pub fn why(&mut self, counted: why::Counted) -> Result<Why, Failure> {
        why::explain(&self.store, &mut self.manager.scheduler, counted)
    }

    /// Checks what the master can tell of whether the pod reaches a Service.
    pub fn reach(&self, pod: &Key, target: &str) -> Result<reach::Check, Failure> {
        reach::check(&self.store, &self.sessions.network, pod, target)
    }

    pub fn progress(&mut self, key: &Key, now: Now) -> Result<Progress, Failure> {
        progress::of(&self.store, &mut self.manager.scheduler, key, now.wall)
    }

    pub fn unconfirmed_boards(&self) -> usize {
        self.sessions.unconfirmed()
    }

    /// Returns when [`Self::settle`] must next be called, if nothing else happens first.
    pub fn deadline(&self) -> Option<Instant> {
        let at_once = self.has_backlog().then_some(self.settled_at);
        [at_once, self.manager.deadline(), self.sessions.deadline()].into_iter().flatten().min()
    }

    pub fn has_backlog(&self) -> bool {
        self.manager.has_backlog() || self.sessions.has_backlog()
    }
}
