//! The master's whole logic as one value, with no socket, disk or clock.
//!
//! A caller changes the store or passes in a board's message, then calls [`Cluster::settle`], and
//! makes the outcome's changes durable before it lets anything else of the outcome be seen.

use std::collections::BTreeMap;
use std::time::Instant;

use drupe_model::api::failure::Failure;
use drupe_model::api::progress::Progress;
use drupe_model::api::why::Why;
use drupe_model::{Change, Key, Object, Time};
use drupe_wire::message::{Down, Up};

use crate::controllers::{Controllers, Rests};
use crate::enrol;
use crate::explain::{progress, why};
use crate::sessions::Boards;
use crate::store::Store;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Time,
    /// For waits. It does not jump when the wall clock is set.
    pub steady: Instant,
}

pub struct Cluster {
    pub store: Store,
    controllers: Controllers,
    boards: Boards,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub changes: Vec<Change>,
    /// By the node's name.
    pub messages: Vec<(String, Down)>,
    /// The nodes to disconnect, after their messages.
    pub to_disconnect: Vec<String>,
}

impl Cluster {
    /// `store` is empty, and `saved` is what the disk holds.
    pub fn new(mut store: Store, saved: Vec<Object>, now: Now) -> Self {
        let mut controllers = Controllers::load(&mut store, saved, now.wall);
        controllers.rests = Some(Rests::default());
        let boards = Boards::new(&mut store, now.wall);
        Self { store, controllers, boards }
    }

    /// `runs` has the last commit of each run of the master, this one's too.
    pub fn set_runs(&mut self, runs: BTreeMap<u64, u64>) {
        self.boards.runs = runs;
    }

    pub fn set_trust(&mut self, sha256: String, now: Now) {
        self.boards.wanted.trust_sha256 = sha256;
        self.boards.renew(&self.store, now);
    }

    pub fn set_directory(&mut self, digest: String, now: Now) {
        self.boards.wanted.directory_digest = digest;
        self.boards.renew(&self.store, now);
    }

    /// The operator's yes to a board that is ahead of the store, or to one that replaces another.
    pub fn accept(&mut self, node: &str, key: &str, now: Now) -> Result<(), Failure> {
        if self.boards.overrule(&mut self.store, node, now) {
            Ok(())
        } else {
            enrol::replace(&mut self.store, node, key)
        }
    }

    /// `node` is the name that the sender has proved to be its own.
    pub fn receive(&mut self, node: &str, message: Up, now: Now) {
        self.boards.receive(&mut self.store, node, message, now);
    }

    /// The board's connection has ended, whether or not it left a will.
    pub fn disconnect(&mut self, node: &str, now: Now) {
        self.boards.lose(&mut self.store, node, now.wall);
    }

    /// Runs the controllers until they have nothing left to do.
    pub fn settle(&mut self, now: Now) -> Outcome {
        let mut outcome = Outcome::default();
        self.boards.catch_up(&mut self.store, now);
        self.controllers.settle(&mut self.store, now, |change| {
            self.boards.observe(&change, &mut outcome);
            outcome.changes.push(change);
        });
        self.boards.flush(&mut self.store, now, &mut outcome);
        // Flushing records only events, which concern no controller.
        outcome.changes.extend(self.store.take_journal());
        outcome
    }

    pub fn why(&mut self, key: &Key) -> Result<Why, Failure> {
        why::explain(&self.store, &mut self.controllers, key)
    }

    pub fn progress(&mut self, key: &Key, now: Now) -> Result<Progress, Failure> {
        progress::of(&self.store, &mut self.controllers, key, now.wall)
    }

    pub fn unconfirmed_boards(&self) -> usize {
        self.boards.unconfirmed()
    }

    /// When [`Self::settle`] is next due, if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.controllers.deadline().into_iter().chain(self.boards.deadline()).min()
    }
}
