//! The master's side of the protocol with every board, as a state machine without I/O.

mod assignment;
mod board_settings;
mod crashes;
mod erasures;
mod observe;
mod pod_status;
mod proxied_services;
mod rate_limiter;
mod rendering;
mod untrusted;

use crate::network::{NetworkState, Outdated};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use drupe_model::{Change, Key, Kind, Node, Object, PersistentVolume, Pod, ServiceAccount, Time};
use drupe_wire::limits;
use drupe_wire::message::{Down, Hello, Up, Welcome};
use drupe_wire::sync::{Offer, Receiver, Refusal, Sender, Set};

use self::assignment::Recipient;
use self::erasures::Erasures;
use self::observe::ReportUpdate;
use self::rate_limiter::RateLimiter;
use crate::clock::Now;
use crate::enrol;
use crate::store::{NewEvent, Store, Term};
use crate::timer_queue::TimerQueue;

/// Limits how often a board's facts may change, since each change is written to disk.
const FACTS: RateLimiter = RateLimiter::new(10, Duration::from_secs(30));
/// Limits reconnects. Each builds a whole assignment, and a node that becomes Ready wakes every
/// DaemonSet.
const RECONNECTS: RateLimiter = RateLimiter::new(40, Duration::from_secs(1));
/// Limits a board's events, because each one evicts an older event from memory.
const EVENTS: RateLimiter = RateLimiter::new(200, Duration::from_secs(1));
/// Limits a board's requests about other boards, since each may wake a board on a metered link.
const PEER_REQUESTS: RateLimiter = RateLimiter::new(200, Duration::from_millis(50));
/// Limits how often a board may change its lookups, since each change builds an assignment.
const LOOKUPS: RateLimiter = RateLimiter::new(100, Duration::from_millis(500));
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
    boards: BTreeMap<String, Board>,
    /// The boards whose assignments must be rebuilt.
    outdated: BTreeSet<String>,

    /// The old and new versions of changed objects that assignments depend on, other than pods.
    changed_inputs: Vec<Object>,
    /// The boards that may have an assignment offer to send.
    due: BTreeSet<String>,
    retries: TimerQueue<String>,
    /// The boards whose reports are rate-limited, and when to apply each report.
    postponed: TimerQueue<String>,
    replies: Vec<(String, Down)>,
    /// The last commit of each run of the master that the store remembers.
    pub runs: BTreeMap<u64, u64>,
    pub wanted: enrol::Wanted,
    next_renewal: Option<Instant>,
    erasures: Erasures,
    pub network: NetworkState,
}

struct Board {
    /// The last report. It is kept across sessions, so that the board need not resend it after a
    /// reconnect.
    report: Receiver,
    session: Option<Session>,
    facts: RateLimiter,
    reconnects: RateLimiter,
    events: RateLimiter,
    peer_requests: RateLimiter,
    lookups: RateLimiter,
}

struct Session {
    connection: u64,
    id: u64,
    level: u32,
    assignment: Sender,
    /// Whether the stored report is known to be the board's current one.
    is_confirmed: bool,
    /// Whether the board's assignment comes from a commit that the store has lost. Such a board is
    /// sent nothing until an operator accepts it.
    is_ahead: bool,
}

impl Sessions {
    pub fn new(store: &mut Store, now: Now) -> Self {
        let names: Vec<_> =
            store.list(Kind::Node, None).map(|node| node.metadata().name.clone()).collect();
        for name in names {
            observe::mark_unreachable(
                store,
                &name,
                "The board has not connected since the master started",
                now.wall,
            );
        }
        let mut boards = Self { network: NetworkState::new(now.steady), ..Self::default() };
        let deleted = store.all::<PersistentVolume>().filter(|it| it.metadata.is_deleted());
        deleted.for_each(|volume| boards.erasures.add(volume));
        boards
    }

    pub fn receive(&mut self, store: &mut Store, node: &str, message: Up, now: Now) {
        if store.find::<Node>("", node).is_none() {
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
                session.assignment.acknowledge(&receipt);
                self.due.insert(node.into());
            }
            (Up::Event(event), Some(_)) => {
                if self.boards.get_mut(node).is_some_and(|board| board.events.take(now.steady)) {
                    observe::event(store, node, &event, now.wall);
                }
            }
            (Up::Peer(request), Some(_)) => {
                if self
                    .boards
                    .get_mut(node)
                    .is_some_and(|board| board.peer_requests.take(now.steady))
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
        let board = (self.boards.entry(node.into())).or_insert_with(|| Board {
            report: Receiver::new(None, limits::REPORT_BYTES),
            session: None,
            facts: FACTS,
            reconnects: RECONNECTS,
            events: EVENTS,
            peer_requests: PEER_REQUESTS,
            lookups: LOOKUPS,
        });
        // Rate-limited: drop this Hello. The agent retries.
        if !board.reconnects.take(now.steady) {
            return;
        }
        let report = board.report.digest();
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
        let (level, previous) = (
            hello.level.clamp(1, drupe_wire::LEVEL),
            board.session.as_ref().map(|it| it.assignment.set()),
        );
        let erasures = self.erasures.orders(store, node);
        self.network.set_lookups(node, hello.lookups.clone());
        let set = assignment::of(
            store,
            &mut self.network,
            Recipient { node, level, previous, erasures },
            now.wall,
        );
        let is_stamp_unknown = hello
            .stamp
            .is_some_and(|stamp| self.runs.get(&stamp.run).is_none_or(|last| *last < stamp.commit));
        let is_ahead = is_stamp_unknown && hello.assignment != Some(set.digest());
        // If the stamp is unknown, resend even a correct assignment, so that the board gets a known
        // stamp.
        let held = hello.assignment.filter(|_| !is_stamp_unknown);
        board.report.begin(hello.session);
        let unchanged = board.report.held().filter(|_| report == hello.report);
        board.session = Some(Session {
            connection: hello.connection,
            id: hello.session,
            level,
            assignment: Sender::new(hello.session, set, held),
            is_ahead,
            is_confirmed: unchanged.is_some(),
        });
        self.apply_report(store, node, &Set::default(), now);
        self.due.insert(node.into());
    }

    fn receive_report(&mut self, store: &mut Store, node: &str, offer: Offer, now: Now) {
        let Some(Board { report, session: Some(session), .. }) = self.boards.get_mut(node) else {
            return self.replies.push((node.into(), Down::Reset {}));
        };
        let is_applied = session.is_confirmed && self.postponed.get(node).is_none();
        let known = report.held().filter(|_| is_applied).cloned().unwrap_or_default();
        match report.accept(offer).map(|(receipt, new)| (receipt, new.is_some())) {
            Ok((receipt, changed)) => {
                let is_new = receipt.missing.is_empty() && (changed || !session.is_confirmed);
                session.is_confirmed |= is_new;
                if is_new {
                    self.apply_report(store, node, &known, now);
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

    /// Applies the board's report to the store, if the report is known to be current. The items in
    /// `known` have already been applied.
    fn apply_report(&mut self, store: &mut Store, node: &str, known: &Set, now: Now) {
        let Some(Board { report, session: Some(session), facts, reconnects, lookups, .. }) =
            self.boards.get_mut(node)
        else {
            return;
        };
        let Some(report) = report.held().filter(|_| session.is_confirmed) else { return };
        if !self.erasures.is_empty() && self.erasures.confirm(node, report) {
            self.outdated.insert(node.into());
        }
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
        if applied
            .lookups
            .filter(|_| lookups_due.is_none())
            .is_some_and(|new| self.network.set_lookups(node, new))
        {
            lookups.take(now.steady);
            self.outdated.insert(node.into());
        }
        if !was_ready && is_ready(store) {
            reconnects.take(now.steady);
        }
        self.postponed.set(&node.into(), due.into_iter().chain(lookups_due).min());
    }

    /// Removes the volumes that have been erased, and applies the postponed reports that are due.
    pub fn catch_up(&mut self, store: &mut Store, now: Now) {
        self.erasures.finish(store, now.wall);
        while let Some(node) = self.postponed.pop_due(now.steady) {
            self.apply_report(store, &node, &Set::default(), now);
        }
    }

    /// Lets a board that is ahead of the store receive the master's assignment. Returns whether it
    /// was ahead.
    pub fn accept_ahead(&mut self, store: &mut Store, node: &str, now: Now) -> bool {
        let Some(Board { session: Some(session), .. }) = self.boards.get_mut(node) else {
            return false;
        };
        let was_ahead = std::mem::take(&mut session.is_ahead);
        self.apply_report(store, node, &Set::default(), now);
        self.outdated.insert(node.into());
        was_ahead
    }

    /// Sends `Renew` to each connected board whose certificate, CAs or master addresses are out of
    /// date.
    pub fn renew(&mut self, store: &Store, now: Now) {
        self.next_renewal = Some(now.steady + RENEW_EVERY);
        let due = store
            .all::<Node>()
            .filter(|node| node.is_connected() && enrol::is_due(node, &self.wanted, now.wall));
        self.replies.extend(due.map(|node| (node.metadata.name.clone(), Down::Renew {})));
    }

    pub fn disconnect(&mut self, store: &mut Store, node: &str, now: Time) {
        if self.boards.get_mut(node).and_then(|board| board.session.take()).is_some() {
            observe::mark_unreachable(store, node, "The board's connection was lost", now);
        }
    }

    /// Records which boards are affected by a change.
    pub fn observe(&mut self, change: &Change, outcome: &mut Outcome) {
        self.network.observe(change);
        if let (Some(node), None) = change.sides::<Node>() {
            let name = &node.metadata.name;
            // The node's pods were deleted with it, so send an empty assignment. A board that is
            // offline keeps running them.
            if let Some(session) = self.boards.remove(name).and_then(|board| board.session) {
                outcome.messages.push((name.clone(), Down::Assignment(session.assignment.clear())));
            }
            outcome.to_disconnect.push(name.clone());
        }
        if let (Some(old), Some(new)) = change.sides::<Node>()
            && (old.ip() != new.ip()
                || old.metadata.labels != new.metadata.labels
                || old.orders().ne(new.orders())
                || old.pending_reboot() != new.pending_reboot()
                || old.log_level() != new.log_level()
                || old.status.protocol_level != new.status.protocol_level
                || old.is_public() != new.is_public()
                || (old.network_key(), &old.spec.pod_cidr)
                    != (new.network_key(), &new.spec.pod_cidr))
        {
            self.outdated.insert(new.metadata.name.clone());
        }
        if let (Some(old), Some(new)) = change.sides::<Node>() {
            let name = &new.metadata.name;
            if old.keep_alive() != new.keep_alive() && new.is_connected() {
                self.replies.push((name.clone(), Down::Reset {}));
            }
            if old.status.identity.public_key != new.status.identity.public_key {
                self.boards.remove(name);
                outcome.to_disconnect.push(name.clone());
            }
        }
        if let (Some(old), Some(new)) = change.sides::<drupe_model::Settings>()
            && old.spec.image_pulls.unwrap_or_default() != new.spec.image_pulls.unwrap_or_default()
        {
            self.outdated.extend(self.boards.keys().cloned());
        }
        if change.object().kind() == Kind::BoardSettings {
            self.outdated.insert(change.object().metadata().name.clone());
        }
        if let (_, Some(volume)) = change.sides::<PersistentVolume>()
            && volume.metadata.is_deleted()
        {
            self.erasures.add(volume);
            match volume.node() {
                Some(node) => _ = self.outdated.insert(node.into()),
                None => self.outdated.extend(self.boards.keys().cloned()),
            }
        }
        if matches!(
            change.object().kind(),
            Kind::ConfigMap
                | Kind::Secret
                | Kind::Service
                | Kind::PersistentVolumeClaim
                | Kind::ServiceAccount
        ) {
            self.changed_inputs.extend(change.objects().cloned());
        }
        // Most pod changes are status updates, which came from the board and need not be sent back
        // to it.
        let (old, new) = change.sides::<Pod>();
        let [before, after] = [old, new].map(|pod| {
            let (metadata, node) = (&pod?.metadata, pod?.node()?);
            Some((
                node,
                metadata.generation,
                metadata.deletion_grace_period_seconds,
                metadata.controller(),
                (
                    &metadata.labels,
                    &metadata.annotations,
                    &pod?.status.rollout.trial,
                    &pod?.status.rollout.next,
                    &pod?.status.rollout.pins,
                    &pod?.status.addresses,
                    &pod?.status.schedule,
                    pod?.running_spec(),
                ),
                pod?.is_finished(),
            ))
        });
        if before != after {
            self.outdated.extend(after.or(before).map(|(node, ..)| node.into()));
        }
    }

    pub fn flush(&mut self, store: &mut Store, now: Now, outcome: &mut Outcome) {
        if self.next_renewal.is_none_or(|due| due <= now.steady) {
            self.renew(store, now);
        }
        let Now { steady: now, wall } = now;
        outcome.messages.append(&mut self.replies);
        self.due.extend(std::iter::from_fn(|| self.retries.pop_due(now)));

        for object in std::mem::take(&mut self.changed_inputs) {
            let pods: Vec<&Pod> = match &object {
                Object::Service(service) => store.pods_selected_by(service).collect(),
                _ => {
                    let accounts = store.find_all(&Term::Uses(object.key()));
                    let accounts =
                        accounts.map(|it: &ServiceAccount| it.metadata.key(Kind::ServiceAccount));
                    accounts
                        .chain([object.key()])
                        .flat_map(|key| store.find_all(&Term::Uses(key)))
                        .collect()
                }
            };
            self.outdated.extend(pods.into_iter().filter_map(Pod::node).map(Into::into));
        }
        match self.network.update(store, now, &mut outcome.messages) {
            Outdated::All => self.outdated.extend(self.boards.keys().cloned()),
            Outdated::Some(nodes) => self.outdated.extend(nodes),
        }
        let outdated = std::mem::take(&mut self.outdated);
        for node in outdated.union(&std::mem::take(&mut self.due)) {
            let Some(Board { session: Some(session), .. }) = self.boards.get_mut(node) else {
                continue;
            };
            if session.is_ahead {
                continue;
            }
            if outdated.contains(node) {
                let (level, previous) = (session.level, Some(session.assignment.set()));
                let erasures = self.erasures.orders(store, node);
                let set = assignment::of(
                    store,
                    &mut self.network,
                    Recipient { node, level, previous, erasures },
                    wall,
                );
                session.assignment.update(set);
            }
            outcome.messages.extend(
                session.assignment.poll(now).map(|offer| (node.clone(), Down::Assignment(offer))),
            );
            self.retries.set(node, session.assignment.deadline());
        }
    }

    /// Returns how many connected boards have not confirmed their assignment yet.
    pub fn unconfirmed(&self) -> usize {
        let sessions = self.boards.values().filter_map(|board| board.session.as_ref());
        sessions.filter(|session| session.assignment.deadline().is_some()).count()
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.retries.next(), self.postponed.next(), self.next_renewal, self.network.deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}
