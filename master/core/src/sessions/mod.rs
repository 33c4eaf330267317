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
mod reports;
mod untrusted;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use drupe_model::{Change, Kind, Node, Object, PersistentVolume, Time, Typed};
use drupe_wire::limits;
use drupe_wire::message::{Down, Hello, Up, Welcome};
use drupe_wire::sync::{Digest, Receiver, Sender};
use indexmap::IndexMap;
use smol_str::SmolStr;

use self::assignment::Rendered;
use self::delivery::Rebuild;
pub use self::delivery::Stale;
use self::erasures::Erasures;
use self::kept_report::{Bases, KeptReport};
use self::rate_limiter::RateLimiter;
use self::reports::{Deferred, PromptReports};
use crate::clock::Now;
use crate::enrol;
use crate::network::NetworkState;
use crate::store::Store;
use crate::timer_queue::TimerQueue;

const RENEW_EVERY: Duration = Duration::from_secs(86_400);

/// What the caller must do after the cluster has settled.
#[derive(Debug, Default)]
pub struct Outcome {
    pub changes: Vec<Change>,
    /// The messages to send, each with the name of its node.
    pub messages: Vec<(SmolStr, Down)>,
    /// The nodes to disconnect, after their messages.
    pub to_disconnect: Vec<SmolStr>,
}

#[derive(Default)]
pub struct Sessions {
    /// Unlike in a `HashMap`, their order is the same in each run of a test.
    boards: IndexMap<SmolStr, Box<Board>>,
    /// The boards whose assignments must be rebuilt.
    queue: VecDeque<SmolStr>,
    /// The boards that have just sent a receipt, and so may be due another offer.
    answered: Vec<SmolStr>,
    /// The old and new versions of changed objects that assignments depend on, other than pods.
    changed_inputs: Vec<Object>,
    retries: TimerQueue<SmolStr>,
    /// The boards whose reports are rate-limited, and when to apply each report.
    postponed: TimerQueue<SmolStr>,
    /// The boards whose reports are [`Deferred`].
    deferrals: TimerQueue<SmolStr>,
    prompt_reports: PromptReports,
    bases: Bases,
    /// How many sessions have had their first report in this round.
    first_reports: usize,
    replies: Vec<(SmolStr, Down)>,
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
    rendered: Rendered,
    rebuild: Rebuild,
    deferred: Option<Box<Deferred>>,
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
        let mut boards = Self { network: NetworkState::new(store, now.steady), ..Self::default() };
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
            rendered: Rendered::default(),
            rebuild: Rebuild::All,
            deferred: None,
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

    /// Removes the volumes that have been erased, and applies the waiting reports that are due.
    pub fn catch_up(&mut self, store: &mut Store, now: Now) {
        self.erasures.finish(store, now.wall);
        self.apply_due_reports(store, now);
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
        sessions
            .filter(|it| it.rebuild != Rebuild::Nothing && !it.is_ahead || is_unanswered(it))
            .count()
    }

    pub fn has_backlog(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        [
            self.retries.next(),
            self.postponed.next(),
            self.deferrals.next(),
            self.next_renewal,
            self.network.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
