//! The master's whole logic as one value, with no socket, disk or clock.
//!
//! A caller changes the store or passes in a board's message, then calls [`Cluster::settle`], and
//! makes the outcome's changes durable before it lets anything else of the outcome be seen.

use std::collections::BTreeMap;
use std::time::Instant;

use drupe_model::api::failure::Failure;
use drupe_model::api::progress::Progress;
use drupe_model::api::why::Why;
use drupe_model::{Key, Object};
use drupe_wire::message::Up;

pub use crate::clock::Now;
use crate::enrol;
use crate::explain::{progress, why};
use crate::manager::Manager;
pub use crate::sessions::Outcome;
use crate::sessions::Sessions;
use crate::store::Store;

pub struct Cluster {
    pub store: Store,
    manager: Manager,
    sessions: Sessions,
}

impl Cluster {
    /// `store` is empty, and `saved` is what the disk holds.
    pub fn new(mut store: Store, saved: Vec<Object>, now: Now) -> Self {
        let manager = Manager::load(&mut store, saved, now.wall);
        let sessions = Sessions::new(&mut store, now.wall);
        Self { store, manager, sessions }
    }

    /// `runs` has the last commit of each run of the master, including this one. With it, the master can
    /// tell that a board's assignment comes from a commit that the store has lost.
    pub fn set_runs(&mut self, runs: BTreeMap<u64, u64>) {
        self.sessions.runs = runs;
    }

    pub fn set_trust(&mut self, sha256: String, now: Now) {
        self.sessions.wanted.trust_sha256 = sha256;
        self.sessions.renew(&self.store, now);
    }

    pub fn set_directory(&mut self, digest: String, now: Now) {
        self.sessions.wanted.directory_digest = digest;
        self.sessions.renew(&self.store, now);
    }

    /// Carries out `drupe node accept`, for a board that is ahead of the store or that replaces another.
    pub fn accept(&mut self, node: &str, key: &str, now: Now) -> Result<(), Failure> {
        if self.sessions.overrule(&mut self.store, node, now) {
            Ok(())
        } else {
            enrol::replace(&mut self.store, node, key)
        }
    }

    /// `node` is the name that the sender has proved to be its own.
    pub fn receive(&mut self, node: &str, message: Up, now: Now) {
        self.sessions.receive(&mut self.store, node, message, now);
    }

    /// The board's connection has ended, whether or not it left a will.
    pub fn disconnect(&mut self, node: &str, now: Now) {
        self.sessions.lose(&mut self.store, node, now.wall);
    }

    /// Runs the controllers until they have nothing left to do.
    pub fn settle(&mut self, now: Now) -> Outcome {
        let mut outcome = Outcome::default();
        self.sessions.catch_up(&mut self.store, now);
        self.manager.settle(&mut self.store, now, |change| {
            self.sessions.observe(&change, &mut outcome);
            outcome.changes.push(change);
        });
        self.sessions.flush(&mut self.store, now, &mut outcome);
        // Flushing changes nothing but events, and no controller acts on those.
        outcome.changes.extend(self.store.take_journal());
        outcome
    }

    /// Makes every controller rebuild its state from the store. If they have kept it right, the next
    /// [`Self::settle`] changes no object, which the tests check.
    pub fn resync(&mut self) {
        self.manager.resync(&self.store);
    }

    pub fn why(&mut self, key: &Key) -> Result<Why, Failure> {
        why::explain(&self.store, &mut self.manager.scheduler, key)
    }

    pub fn progress(&mut self, key: &Key, now: Now) -> Result<Progress, Failure> {
        progress::of(&self.store, &mut self.manager.scheduler, key, now.wall)
    }

    pub fn unconfirmed_boards(&self) -> usize {
        self.sessions.unconfirmed()
    }

    /// When [`Self::settle`] is next due, if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.manager.deadline().into_iter().chain(self.sessions.deadline()).min()
    }
}
