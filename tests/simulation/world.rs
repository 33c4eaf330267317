//! The master, the boards and the network between them, in virtual time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drupe_core::cluster::{Cluster, Now};
use drupe_core::store::Store;
use drupe_model::meta::Metadata;
use drupe_model::{Key, Node, Object, Time};
use drupe_wire::message::{Down, Up};
use fastrand::Rng;

use crate::board::Board;
use crate::invariants::Invariants;

/// An MQTT connection times out after one and a half keep-alives.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(45);

enum Message {
    Up(Up),
    Down(Down),
}

#[derive(Default)]
pub struct Link {
    /// The link carries no messages until this time.
    pub cut_until: Option<Instant>,
    /// The MQTT last will of the connection that the board believes to be open.
    will: Option<Up>,
    /// When the MQTT server times the connection out, or, if there is none, when the board reconnects.
    redial: Option<Instant>,
}

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    started: Instant,
    /// The error of the master's clock, in seconds.
    pub skew: i64,
    pub master: Option<Cluster>,
    disk: BTreeMap<Key, Object>,
    pub boards: Vec<(String, Board, Link)>,
    in_flight: Vec<(Instant, usize, Message)>,
    /// The percentage of messages that are lost. The same percentage is repeated, and the same is delayed.
    pub loss: u8,
    /// The percentage of writes with a crash just before them, and also just after them.
    pub crashes: u8,
    /// The percentage of the master's steps after which it restarts at once, whether or not the
    /// step wrote anything.
    pub restarts: u8,
    /// The board that never comes back.
    pub dead: Option<usize>,
    /// Whether the master has changed something since its last chance to restart.
    has_stepped: bool,
    pub last_message: Instant,
    pub invariants: Invariants,
}

impl World {
    pub fn new(mut rng: Rng) -> Self {
        let (now, names) = (Instant::now(), ["a", "b", "c", "d", "e"][..rng.usize(1..=5)].iter());
        let (mut disk, mut boards) = (BTreeMap::new(), Vec::new());
        for &name in names {
            let mut node = Node {
                metadata: Metadata { name: name.into(), uid: name.into(), ..Metadata::default() },
                ..Node::default()
            };
            node.status
                .attributes
                .operator
                .insert("ssd".into(), (name == "a" || rng.bool()).to_string());
            node.relabel();
            disk.insert(Object::from(node.clone()).key(), node.into());
            boards.push((name.into(), Board::new(name), Link::default()));
        }
        let (in_flight, invariants) = Default::default();
        Self {
            rng,
            now,
            started: now,
            skew: 0,
            master: None,
            disk,
            boards,
            in_flight,
            loss: 0,
            crashes: 0,
            restarts: 0,
            dead: None,
            has_stepped: false,
            last_message: now,
            invariants,
        }
    }

    pub fn time(&self) -> Now {
        let seconds = (self.now - self.started).as_secs().cast_signed();
        Now { wall: Time(1_800_000_000 + self.skew + seconds), steady: self.now }
    }

    fn soon(&mut self, most_seconds: u64) -> Instant {
        self.now + Duration::from_millis(self.rng.u64(1..=most_seconds * 1000))
    }

    fn start_master(&mut self) {
        if self.master.is_none() {
            let store = Store::new(self.rng.u64(..1 << 60), self.rng.u64(..));
            let master = Cluster::new(store, self.disk.values().cloned(), self.time());
            self.invariants.restarted(&master.store, self.now);
            self.master = Some(master);
            // Every connection ends with the old master, even if that master died in the last
            // instant of a run.
            for (.., link) in self.boards.iter_mut().filter(|(.., link)| link.will.is_some()) {
                link.redial.get_or_insert(self.now);
            }
        }
    }

    /// Starts whatever is not running.
    pub fn start_stopped(&mut self) {
        self.start_master();
        for (index, (_, board, _)) in self.boards.iter_mut().enumerate() {
            if board.agent.is_none() && self.dead != Some(index) {
                board.start_agent(&mut self.rng, self.now);
            }
        }
    }

    /// Lets the master settle and write its changes. Returns whether they reached its disk.
    pub fn commit(&mut self) -> bool {
        let now = self.time();
        let Some(master) = &mut self.master else { return false };
        let outcome = master.settle(now);
        let durable = |side: &Option<Object>| side.as_ref().and_then(Object::to_stored);
        let writes: Vec<_> =
            outcome.changes.iter().filter(|it| durable(&it.old) != durable(&it.new)).collect();
        let mut crashes = || !writes.is_empty() && self.rng.u8(..100) < self.crashes;
        let (dies_before, dies_after) = (crashes(), crashes());
        if !dies_before {
            self.invariants.committed(&master.store, &outcome.changes, self.now);
            for change in &writes {
                match durable(&change.new) {
                    Some(object) => self.disk.insert(object.key(), object),
                    None => self.disk.remove(&change.object().key()),
                };
            }
        }
        self.master.take_if(|_| dies_before || dies_after);
        for (node, message) in outcome.messages.into_iter().filter(|_| !dies_before && !dies_after)
        {
            let index = self.boards.iter().position(|(name, ..)| *name == node).unwrap();
            self.send(index, &|| Message::Down(message.clone()));
        }
        self.has_stepped |= !outcome.changes.is_empty();
        !dies_before
    }

    fn send(&mut self, board: usize, message: &dyn Fn() -> Message) {
        self.last_message = self.now;
        let [is_lost, is_repeated, is_late] = [(); 3].map(|()| self.rng.u8(..100) < self.loss);
        for _ in 0..u8::from(!is_lost) + u8::from(is_repeated) {
            let arrival = self.soon(if is_late { 40 } else { 1 });
            self.in_flight.push((arrival, board, message()));
        }
    }

    pub fn run_for(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        for _ in 0..100_000 {
            (0..self.boards.len()).for_each(|index| self.step_board(index));
            self.commit();
            if std::mem::take(&mut self.has_stepped)
                && self.rng.u8(..100) < self.restarts
                && self.master.take().is_some()
            {
                // The boards' connections end with the master.
                (0..self.boards.len()).for_each(|index| self.step_board(index));
                self.start_master();
                self.commit();
                self.has_stepped = false;
            }
            if self.now == end {
                return;
            }
            let boards = self.boards.iter().flat_map(|(_, board, link)| {
                [board.deadline(link.will.is_some()), link.redial, link.cut_until]
            });
            let times = boards.chain([self.master.as_ref().and_then(Cluster::deadline)]).flatten();
            self.now = times
                .chain(self.in_flight.iter().map(|(time, ..)| *time))
                .fold(end, Instant::min)
                .max(self.now);
        }
        panic!("time has stopped");
    }

    /// Does all that is due for one board and its link.
    fn step_board(&mut self, index: usize) {
        let (now, redial) = (self.time(), self.soon(10));
        let (name, board, link) = &mut self.boards[index];
        let (mut rng, chance) = (self.rng.fork(), self.crashes);
        let mut crashes = || rng.u8(..100) < chance;
        link.cut_until.take_if(|until| *until <= now.steady);
        let is_open = link.cut_until.is_none() && self.master.is_some() && board.agent.is_some();
        if !is_open && link.will.is_some() {
            link.redial.get_or_insert(if link.cut_until.is_some() {
                now.steady + CONNECTION_TIMEOUT
            } else {
                now.steady
            });
        }
        let mut sent = Vec::new();
        if link.redial.take_if(|time| *time <= now.steady).is_some() {
            match (link.will.take(), &mut board.agent) {
                (Some(will), _) => {
                    self.master.iter_mut().for_each(|master| master.disconnect(name, now));
                    // A broker may deliver the last will much later.
                    self.in_flight.push((redial, index, Message::Up(will)));
                }
                (None, Some(agent)) if is_open => link.will = Some(agent.session.connect()),
                (None, _) => {}
            }
        }
        if is_open && link.will.is_none() {
            link.redial.get_or_insert(redial);
        }

        let is_linked = is_open && link.will.is_some();
        for (_, _, message) in
            self.in_flight.extract_if(.., |(time, to, _)| *to == index && *time <= now.steady)
        {
            match (message, &mut self.master) {
                (Message::Up(up), Some(master)) if is_linked => master.receive(name, up, now),
                (Message::Down(down), _) if is_linked => {
                    sent.extend(board.receive(down, &mut crashes, now.steady))
                }
                _ => {}
            }
        }
        board.clock = now.wall.0 - self.skew;
        board.reconcile(&mut crashes, now.steady);
        sent.extend(link.will.as_ref().and_then(|_| board.poll(now.steady)));
        if board.agent.is_none() && link.will.is_some() {
            link.redial = Some(now.steady);
        }
        board.stopped.drain(..).for_each(|run| self.invariants.stopped(&run));
        sent.into_iter().for_each(|up| self.send(index, &|| Message::Up(up.clone())));
    }

    /// Crashes a board's agent, or the master if no board is given. Its connections end too.
    pub fn crash(&mut self, board: Option<usize>) {
        match board {
            Some(index) => self.boards[index].1.agent = None,
            None => self.master = None,
        }
        self.run_for(1);
    }
}
