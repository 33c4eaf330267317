//! The board's side of the protocol, as a state machine without I/O.

use drupe_wire::network::Lookup;
use drupe_wire::report::Reported;
use std::time::{Duration, Instant};

use drupe_wire::message::{Down, Hello, Up};
use drupe_wire::sync::{Offer, Receiver, Refusal, Sender, Set, Stamp};
use drupe_wire::{LEVEL, limits};

use crate::state::Assignment;

const HELLO_EVERY: Duration = Duration::from_secs(15);

pub struct Session {
    rng: fastrand::Rng,
    connection: u64,
    id: u64,
    assignment: Receiver,
    stamp: Option<Stamp>,
    phase: Phase,
}

enum Phase {
    /// The board has not been welcomed yet. `report` stays as the first hello described it, so that
    /// both ends compare the same digests.
    Greeting {
        last_hello: Option<Instant>,
        report: Set,
    },
    Welcomed {
        report: Sender,
    },
}

/// What the board must do in response to a message from the master.
#[derive(Debug, Default, PartialEq)]
pub struct Reaction {
    pub reply: Option<Up>,
    pub assignment: Option<Assignment>,
}

impl Session {
    pub fn new(held: Option<Assignment>, rng: fastrand::Rng) -> Self {
        let stamp = held.as_ref().and_then(|held| held.stamp);
        let assignment = Receiver::new(held.map(|held| held.set), limits::ASSIGNMENT_BYTES);
        Self {
            rng,
            connection: 0,
            id: 0,
            assignment,
            stamp,
            phase: Phase::Greeting { last_hello: None, report: Set::default() },
        }
    }

    /// Resets the session for a new connection, and returns that connection's last will.
    pub fn connect(&mut self) -> Up {
        self.connection = self.rng.u64(1..);
        self.greet();
        Up::Gone { connection: self.connection }
    }

    fn greet(&mut self) {
        self.id = self.rng.u64(1..);
        self.assignment.begin(self.id);
        self.phase = Phase::Greeting { last_hello: None, report: Set::default() };
    }

    pub fn is_welcomed(&self) -> bool {
        matches!(self.phase, Phase::Welcomed { .. })
    }

    pub fn receive(&mut self, message: Down) -> Reaction {
        let sender = match (&mut self.phase, &message) {
            (Phase::Welcomed { report }, _) => report,
            (Phase::Greeting { report, .. }, Down::Welcome(welcome))
                if welcome.session == self.id =>
            {
                self.phase = Phase::Welcomed {
                    report: Sender::new(self.id, report.clone(), welcome.report),
                };
                return Reaction::default();
            }
            (Phase::Greeting { .. }, _) => return Reaction::default(),
        };
        match message {
            Down::Receipt(receipt) => sender.acknowledge(&receipt),
            Down::Assignment(offer @ Offer { stamp, .. }) => {
                match self.assignment.accept(offer).map(|(receipt, new)| (receipt, new.is_some())) {
                    Ok((receipt, is_new)) => {
                        let is_changed = receipt.missing.is_empty()
                            && (std::mem::replace(&mut self.stamp, stamp) != stamp || is_new);
                        let set = self.assignment.held().filter(|_| is_changed).cloned();
                        return Reaction {
                            reply: Some(Up::Receipt(receipt)),
                            assignment: set.map(|set| Assignment { set, stamp }),
                        };
                    }
                    // A delayed hello may have put the master in an older session, so start a new
                    // one.
                    Err(Refusal::OtherSession) => self.greet(),
                    Err(Refusal::Late | Refusal::TooLarge(_)) => {}
                }
            }
            Down::Welcome(welcome) if welcome.session != self.id => self.greet(),
            Down::Reset {} => self.greet(),
            // Ignore a repeated welcome. Stream messages are handled elsewhere.
            _ => {}
        }
        Reaction::default()
    }

    /// Returns the message to send now, if any. `report` is the board's current report.
    pub fn poll(&mut self, report: &Set, now: Instant) -> Option<Up> {
        match &mut self.phase {
            Phase::Greeting { last_hello: Some(sent), .. } if now < *sent + HELLO_EVERY => None,
            Phase::Greeting { last_hello, report: described } => {
                if last_hello.replace(now).is_none() {
                    *described = report.clone();
                }
                Some(Up::Hello(Hello {
                    connection: self.connection,
                    session: self.id,
                    level: LEVEL,
                    assignment: self.assignment.digest(),
                    report: Some(described.digest()),
                    stamp: self.stamp,
                    lookups: lookups(described),
                }))
            }
            Phase::Welcomed { report: sender } => {
                sender.update(report.clone());
                sender.poll(now).map(Up::Report)
            }
        }
    }

    /// Returns when [`Self::poll`] must next be called, if nothing else happens first.
    pub fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Greeting { last_hello, .. } => last_hello.map(|sent| sent + HELLO_EVERY),
            Phase::Welcomed { report } => report.deadline(),
        }
    }
}

fn lookups(report: &Set) -> Vec<Lookup> {
    let found = report.items().find_map(|item| match drupe_wire::tree::decode(item) {
        Ok(Reported::Lookups(lookups)) => Some(lookups),
        _ => None,
    });
    found.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use drupe_wire::message::Welcome;

    use super::*;

    fn hello(session: &mut Session, now: Instant) -> u64 {
        match session.poll(&Set::default(), now) {
            Some(Up::Hello(hello)) => hello.session,
            other => panic!("{other:?} is not a hello"),
        }
    }

    fn welcome(session: &mut Session, id: u64) {
        let report = Some(Set::default().digest());
        session.receive(Down::Welcome(Welcome { session: id, report, ..Welcome::default() }));
    }

    #[test]
    fn hello_is_repeated_until_the_master_welcomes_the_board() {
        let (mut session, now) = (Session::new(None, fastrand::Rng::with_seed(1)), Instant::now());
        session.connect();
        let id = hello(&mut session, now);
        welcome(&mut session, id + 1);
        assert_eq!(session.poll(&Set::default(), now), None);
        assert_eq!(hello(&mut session, now + HELLO_EVERY), id);

        welcome(&mut session, id);
        assert_eq!((session.poll(&Set::default(), now), session.deadline()), (None, None));
    }

    #[test]
    fn a_message_from_another_session_starts_a_new_session() {
        let (mut session, now) = (Session::new(None, fastrand::Rng::with_seed(1)), Instant::now());
        session.connect();
        let mut id = hello(&mut session, now);
        for stray in [
            Down::Reset {},
            Down::Assignment(Default::default()),
            Down::Welcome(Default::default()),
        ] {
            welcome(&mut session, id);
            assert_eq!(session.receive(stray), Reaction::default());
            assert_ne!(std::mem::replace(&mut id, hello(&mut session, now)), id);
        }
    }
}
