//! The master's side of the protocol with every board, as a state machine without I/O.

mod assignment;
mod board_settings;
mod crashes;
mod delivery;
mod erasures;
mod kept_report;
mod observe;
mod pod_status;
mod proxied_services;
mod rate_limiter;
mod rendering;
mod untrusted;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use drupe_model::{Change, Key, Kind, Node, Object, PersistentVolume, Time, Typed};
use drupe_wire::limits;
use drupe_wire::message::{Down, Hello, Up, Welcome};
use drupe_wire::sync::{Digest, Offer, Receiver, Refusal, Sender, Set};
use smol_str::SmolStr;

use self::assignment::RenderedPods;
pub use self::delivery::Stale;
use self::erasures::Erasures;
use self::kept_report::{Bases, KeptReport};
use self::observe::ReportUpdate;
use self::rate_limiter::RateLimiter;
use crate::clock::Now;
use crate::enrol;
use crate::network::NetworkState;
use crate::store::{NewEvent, Store};
use crate::timer_queue::TimerQueue;

const RENEW_EVERY: Duration = Duration::from_secs(86_400);

/// What the caller must do after the cluster has settled.
#[derive(Debug, Default)]
pub struct Outcome {
    pub changes: Vec<Change>,
    /// The messages to send, each with the name of its node.
    pub messages: Vec<(String, Down)>,
    /// The nodes to disconnect, after their messages.
    pub to_disconnect: Vec<String>,
}

#[derive(Default)]
pub struct Sessions {
    boards: BTreeMap<SmolStr, Box<Board>>,
    /// The boards whose assignments must be rebuilt.
    queue: VecDeque<SmolStr>,
    /// The boards that have just sent a receipt, and so may be due another offer.
    answered: Vec<SmolStr>,
    /// The old and new versions of changed objects that assignments depend on, other than pods.
    changed_inputs: Vec<Object>,
    retries: TimerQueue<SmolStr>,
    /// The boards whose reports are rate-limited, and when to apply each report.
    postponed: TimerQueue<SmolStr>,
    bases: Bases,
    /// How many sessions have had their first report since the last commit.
    first_reports: usize,
    replies: Vec<(String, Down)>,
    /// The last commit of each run of the master that the store remembers.
    pub runs: BTreeMap<u64, u64>,
    pub wanted: enrol::Wanted,
    next_renewal: Option<Instant>,
    erasures: Erasures,
    pub network: NetworkState,
}

struct Board {
    receiver: Receiver,
    /// The last report. It is kept across sessions, so that the board need not resend it after a
    /// reconnect.
    report: Option<KeptReport>,
    session: Option<Session>,
    limits: Limits,
}

#[derive(Default)]
struct Limits {
    /// Each change of a board's facts is written to disk.
    facts: RateLimiter<10, 30_000>,
    /// Each reconnect builds a whole assignment, and a node that becomes Ready wakes every DaemonSet.
    reconnects: RateLimiter<40, 1000>,
    /// Each event evicts an older one from memory.
    events: RateLimiter<200, 1000>,
    /// Each request about another board may wake that one, on a metered link.
    peer_requests: RateLimiter<200, 50>,
    /// Each change of a board's lookups builds an assignment.
    lookups: RateLimiter<100, 500>,
}

struct Session {
    connection: u64,
    id: u64,
    level: u32,
    /// The digest of the assignment that the board had when the session began.
    held: Option<Digest>,
    /// It is `None` until the first assignment has been built. After a restart of the master, that
    /// can wait until the boards are Ready.
    assignment: Option<Sender>,
    rendered: RenderedPods,
    is_outdated: bool,
    /// Whether the board is in [`Sessions::queue`].
    is_queued: bool,
    /// Whether the stored report is known to be the board's current one.
    is_confirmed: bool,
    /// Whether the board's assignment comes from a commit that the store has lost. Such a board is
    /// sent nothing until an operator accepts it.
    is_ahead: bool,
}

impl Sessions {
    /// Marks a node that was read from disk as unreachable.
    pub fn loaded(mut object: Object, now: Time) -> Object {
        let why = "The board has not connected since the master started";
        Node::of_mut(&mut object).into_iter().for_each(|node| observe::set_unknown(node, why, now));
        object
    }

    pub fn new(store: &Store, now: Now) -> Self {
        let mut boards = Self { network: NetworkState::new(now.steady), ..Self::default() };
        let deleted = store.all::<PersistentVolume>().filter(|it| it.metadata.is_deleted());
        deleted.for_each(|volume| boards.erasures.add(volume));
        boards
    }

    pub fn receive(&mut self, store: &mut Store, node: &str, message: Up, now: Now) {
        if !store.has(Kind::Node, "", node) {
            return;
        }
        let session = self.boards.get_mut(node).and_then(|board| board.session.as_mut());
        match (message, session) {
            (Up::Hello(hello), _) => self.welcome(store, node, &hello, now),
            (Up::Gone { connection }, Some(session)) if connection == session.connection => {
                self.disconnect(store, node, now.wall);
            }
            (Up::Report(offer), _) => self.receive_report(store, node, offer, now),
            (Up::Receipt(receipt), Some(session)) => {
                session.assignment.iter_mut().for_each(|sender| sender.acknowledge(&receipt));
                self.answered.push(node.into());
            }
            (Up::Event(event), Some(_)) => {
                if self
                    .boards
                    .get_mut(node)
                    .is_some_and(|board| board.limits.events.take(now.steady))
                {
                    observe::event(store, node, &event, now.wall);
                }
            }
            (Up::Peer(request), Some(_)) => {
                if self
                    .boards
                    .get_mut(node)
                    .is_some_and(|board| board.limits.peer_requests.take(now.steady))
                {
                    self.replies.extend(self.network.introduce(node, request, store, now.steady));
                }
            }
            (
                Up::Gone { .. }
                | Up::Receipt(_)
                | Up::Peer(_)
                | Up::Traffic(_)
                | Up::Event(_)
                | Up::Chunk(_)
                | Up::InputAck { .. },
                _,
            ) => {}
        }
    }

    fn welcome(&mut self, store: &mut Store, node: &str, hello: &Hello, now: Now) {
        let board = self.boards.entry(node.into()).or_insert_with(|| {
            let receiver = Receiver::new(None, limits::REPORT_BYTES);
            Board { receiver, report: None, session: None, limits: Limits::default() }.into()
        });
        // Rate-limited: drop this Hello. The agent retries.
        if !board.limits.reconnects.take(now.steady) {
            return;
        }
        let report = board.report.as_ref().map(|kept| kept.unpack().digest());
        let known = store.find::<Node>("", node);
        let keep_alive = known.and_then(Node::keep_alive).unwrap_or_default();
        let welcome = Welcome { session: hello.session, report, keep_alive, time: now.wall.0 };
        self.replies.push((node.into(), Down::Welcome(welcome)));
        if board.session.as_ref().is_some_and(|session| session.id == hello.session) {
            return;
        }
        if known.is_some_and(|node| enrol::is_due(node, &self.wanted, now.wall)) {
            self.replies.push((node.into(), Down::Renew {}));
        }
        self.network.set_lookups(node, hello.lookups.clone());
        let is_stamp_unknown = hello
            .stamp
            .is_some_and(|stamp| self.runs.get(&stamp.run).is_none_or(|last| *last < stamp.commit));
        board.receiver.begin(hello.session);
        board.session = Some(Session {
            connection: hello.connection,
            id: hello.session,
            level: hello.level.clamp(1, drupe_wire::LEVEL),
            // If the stamp is unknown, resend even a correct assignment, so that the board gets a
            // known stamp.
            held: hello.assignment.filter(|_| !is_stamp_unknown),
            assignment: None,
            rendered: RenderedPods::default(),
            is_outdated: true,
            is_queued: true,
            is_ahead: false,
            is_confirmed: report.is_some() && report == hello.report,
        });
        self.queue.push_back(node.into());
        if is_stamp_unknown {
            let own = self.build(store, node, now).map(|it| it.items.digest());
            self.session(node).into_iter().for_each(|it| it.is_ahead = hello.assignment != own);
        }
        self.reapply_report(store, node, now);
    }

    fn receive_report(&mut self, store: &mut Store, node: &str, offer: Offer, now: Now) {
        let Some(Board { receiver, report: kept, session: Some(session), .. }) =
            self.boards.get_mut(node).map(Box::as_mut)
        else {
            return self.replies.push((node.into(), Down::Reset {}));
        };
        let is_applied = session.is_confirmed && self.postponed.get(node).is_none();
        let previous = kept.as_ref().map(KeptReport::unpack);
        let known = previous.clone().filter(|_| is_applied).unwrap_or_default();
        receiver.replace_held(previous);
        let accepted = receiver.accept(offer).map(|(receipt, new)| (receipt, new.is_some()));
        let report = receiver.replace_held(None).unwrap_or_default();
        match accepted {
            Ok((receipt, changed)) => {
                let is_new = receipt.missing.is_empty() && (changed || !session.is_confirmed);
                self.first_reports += usize::from(is_new && !session.is_confirmed);
                session.is_confirmed |= is_new;
                if is_new {
                    kept.get_or_insert_default().update(&report, &mut self.bases);
                    self.apply_report(store, node, &report, &known, now);
                }
                self.replies.push((node.into(), Down::Receipt(receipt)));
            }
            Err(Refusal::OtherSession) => self.replies.push((node.into(), Down::Reset {})),
            Err(Refusal::Late) => {}
            Err(refusal @ Refusal::TooLarge(_)) => {
                let event = NewEvent::warning("master", "ReportRefused", refusal.to_string());
                store.record(&Key::new(Kind::Node, "", node), event, now.wall);
            }
        }
    }

    /// Applies the whole of the board's last report, if that is known to be current.
    fn reapply_report(&mut self, store: &mut Store, node: &str, now: Now) {
        let is_current = |board: &&Board| board.session.as_ref().is_some_and(|it| it.is_confirmed);
        let board = self.boards.get(node).map(Box::as_ref).filter(is_current);
        if let Some(report) = board.and_then(|it| it.report.as_ref()).map(KeptReport::unpack) {
            self.apply_report(store, node, &report, &Set::default(), now);
        }
    }

    /// Applies the report to the store. The items in `known` have already been applied.
    fn apply_report(&mut self, store: &mut Store, node: &str, report: &Set, known: &Set, now: Now) {
        if !self.erasures.is_empty() && self.erasures.confirm(node, report) {
            self.outdate(node, Stale::NoPod);
        }
        let Some(Board { session: Some(session), limits, .. }) =
            self.boards.get_mut(node).map(Box::as_mut)
        else {
            return;
        };
        let Limits { facts, reconnects, lookups, .. } = limits;
        let is_ready = |store: &Store| store.find("", node).is_some_and(Node::is_ready);
        let was_ready = is_ready(store);
        if let Some(due) = reconnects.empty_until(now.steady).filter(|_| !was_ready) {
            return self.postponed.set(&node.into(), Some(due));
        }
        let due = facts.empty_until(now.steady);
        let update = ReportUpdate {
            report,
            known,
            level: session.level,
            is_ahead: session.is_ahead,
            accepts_facts: due.is_none(),
        };
        let applied = observe::report(store, node, &update, now.wall);
        if applied.changed_facts {
            facts.take(now.steady);
        }
        let lookups_due = applied.lookups.as_ref().and(lookups.empty_until(now.steady));
        let has_new_lookups = applied
            .lookups
            .filter(|_| lookups_due.is_none())
            .is_some_and(|new| self.network.set_lookups(node, new));
        if !was_ready && is_ready(store) {
            reconnects.take(now.steady);
        }
        if has_new_lookups {
            lookups.take(now.steady);
            self.outdate(node, Stale::NoPod);
        }
        self.postponed.set(&node.into(), due.into_iter().chain(lookups_due).min());
    }

    /// Removes the volumes that have been erased, and applies the postponed reports that are due.
    pub fn catch_up(&mut self, store: &mut Store, now: Now) {
        self.erasures.finish(store, now.wall);
        while let Some(node) = self.postponed.pop_due(now.steady) {
            self.reapply_report(store, &node, now);
        }
    }

    /// Lets a board that is ahead of the store receive the master's assignment. Returns whether it
    /// was ahead.
    pub fn accept_ahead(&mut self, store: &mut Store, node: &str, now: Now) -> bool {
        let Some(session) = self.session(node) else { return false };
        let was_ahead = std::mem::take(&mut session.is_ahead);
        self.reapply_report(store, node, now);
        self.outdate(node, Stale::AllPods);
        was_ahead
    }

    /// Sends `Renew` to each connected board whose certificate, CAs or master addresses are out of
    /// date.
    pub fn renew(&mut self, store: &Store, now: Now) {
        self.next_renewal = Some(now.steady + RENEW_EVERY);
        let due = (self.boards.keys().filter_map(|name| store.peek::<Node>("", name)))
            .filter(|node| node.is_connected() && enrol::is_due(node, &self.wanted, now.wall));
        self.replies.extend(due.map(|node| (node.metadata.name.clone(), Down::Renew {})));
    }

    pub fn disconnect(&mut self, store: &mut Store, node: &str, now: Time) {
        if self.boards.get_mut(node).and_then(|board| board.session.take()).is_some() {
            observe::mark_unreachable(store, node, "The board's connection was lost", now);
        }
    }

    /// Returns how many connected boards have not confirmed their assignment yet.
    pub fn unconfirmed(&self) -> usize {
        let sessions = self.boards.values().filter_map(|board| board.session.as_ref());
        let is_unanswered =
            |it: &Session| it.assignment.as_ref().and_then(Sender::deadline).is_some();
        sessions.filter(|it| it.is_outdated && !it.is_ahead || is_unanswered(it)).count()
    }

    pub fn has_backlog(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.retries.next(), self.postponed.next(), self.next_renewal, self.network.deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}
