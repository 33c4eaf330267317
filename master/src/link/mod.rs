//! The master's half of the protocol, for every board, with no socket, disk or clock.

mod assignment;
mod observe;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use drupe_model::{Key, Kind, Node, Pod, Time, Typed};
use drupe_wire::limits;
use drupe_wire::message::{Down, Hello, Up, Welcome};
use drupe_wire::sync::{Offer, Receiver, Refusal, Sender};

use crate::alarms::Alarms;
use crate::cluster::Outcome;
use crate::store::{Change, Notice, Store};

#[derive(Default)]
pub struct Boards {
    boards: BTreeMap<String, Board>,
    /// Boards whose pods have changed in a way that their assignment must follow.
    outdated: BTreeSet<String>,
    /// Objects that have changed, and that some assignments may hold.
    touched: BTreeSet<Key>,
    /// Boards that may have an offer to be sent.
    due: BTreeSet<String>,
    retries: Alarms<String>,
    replies: Vec<(String, Down)>,
}

struct Board {
    /// Kept across sessions, so that a reconnect need not repeat it.
    report: Receiver,
    session: Option<Session>,
}

struct Session {
    connection: u64,
    id: u64,
    assignment: Sender,
    /// Whether the report that is held is known to be the board's current one.
    is_confirmed: bool,
}

impl Boards {
    pub fn new(store: &mut Store, now: Time) -> Self {
        let names: Vec<_> =
            store.list(Kind::Node, None).map(|node| node.metadata().name.clone()).collect();
        for name in names {
            observe::silence(
                store,
                &name,
                "The board has not connected since the master started",
                now,
            );
        }
        Self::default()
    }

    pub fn receive(&mut self, store: &mut Store, node: &str, message: Up, now: Time) {
        if store.find::<Node>("", node).is_none() {
            return;
        }
        let session = self.boards.get_mut(node).and_then(|board| board.session.as_mut());
        match (message, session) {
            (Up::Hello(hello), _) => self.welcome(store, node, &hello, now),
            (Up::Gone { connection }, Some(session)) if connection == session.connection => {
                self.lose(store, node, now);
            }
            (Up::Report(offer), _) => self.take_report(store, node, offer, now),
            (Up::Receipt(receipt), Some(session)) => {
                session.assignment.acknowledge(&receipt);
                self.due.insert(node.into());
            }
            (Up::Event(event), Some(_)) => observe::event(store, node, &event, now),
            (
                Up::Gone { .. } | Up::Receipt(_) | Up::Event(_) | Up::Chunk(_) | Up::Taken { .. },
                _,
            ) => {}
        }
    }

    fn welcome(&mut self, store: &mut Store, node: &str, hello: &Hello, now: Time) {
        let board = (self.boards.entry(node.into())).or_insert_with(|| Board {
            report: Receiver::new(None, limits::REPORT_BYTES),
            session: None,
        });
        let report = board.report.digest();
        self.replies.push((node.into(), Down::Welcome(Welcome { session: hello.session, report })));
        if board.session.as_ref().is_some_and(|session| session.id == hello.session) {
            return;
        }
        board.report.begin(hello.session);
        let unchanged = board.report.held().filter(|_| report == hello.report);
        board.session = Some(Session {
            connection: hello.connection,
            id: hello.session,
            assignment: Sender::new(hello.session, assignment::of(store, node), hello.assignment),
            is_confirmed: unchanged.is_some(),
        });
        if let Some(report) = unchanged {
            observe::report(store, node, report, now);
        }
        self.due.insert(node.into());
    }

    fn take_report(&mut self, store: &mut Store, node: &str, offer: Offer, now: Time) {
        let Some(Board { report, session: Some(session) }) = self.boards.get_mut(node) else {
            return self.replies.push((node.into(), Down::Reset {}));
        };
        match report.accept(offer).map(|(receipt, new)| (receipt, new.is_some())) {
            Ok((receipt, changed)) => {
                let is_news = receipt.missing.is_empty() && (changed || !session.is_confirmed);
                if let Some(report) = report.held().filter(|_| is_news) {
                    session.is_confirmed = true;
                    observe::report(store, node, report, now);
                }
                self.replies.push((node.into(), Down::Receipt(receipt)));
            }
            Err(Refusal::OtherSession) => self.replies.push((node.into(), Down::Reset {})),
            Err(Refusal::Late) => {}
            Err(refusal @ Refusal::TooLarge(_)) => {
                let notice = Notice::warning("master", "ReportRefused", refusal.to_string());
                store.record(&Key::new(Kind::Node, "", node), notice, now);
            }
        }
    }

    pub fn lose(&mut self, store: &mut Store, node: &str, now: Time) {
        if self.boards.get_mut(node).and_then(|board| board.session.take()).is_some() {
            observe::silence(store, node, "The board's connection was lost", now);
        }
    }

    pub fn observe(&mut self, change: &Change, outcome: &mut Outcome) {
        if let (Some(node), None) = change.sides::<Node>() {
            let name = &node.metadata.name;
            // Its pods were deleted with it. A board that is not listening keeps running them.
            if let Some(session) = self.boards.remove(name).and_then(|board| board.session) {
                outcome.messages.push((name.clone(), Down::Assignment(session.assignment.clear())));
            }
            outcome.expelled.push(name.clone());
        }
        if let (Some(old), Some(new)) = change.sides::<Node>()
            && old.ip() != new.ip()
        {
            self.outdated.insert(new.metadata.name.clone());
        }
        if matches!(change.object().kind(), Kind::ConfigMap | Kind::Secret | Kind::Service) {
            self.touched.insert(change.object().key());
        }
        // Most changes are of status, which came from the board and need not go back to it.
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
                    &pod?.status.rollout.trial,
                    &pod?.status.rollout.next,
                    pod?.running_spec(),
                ),
                pod?.is_finished(),
            ))
        });
        if before != after {
            self.outdated.extend(after.or(before).map(|(node, ..)| node.into()));
        }
    }

    pub fn flush(&mut self, store: &Store, now: Instant, outcome: &mut Outcome) {
        outcome.messages.append(&mut self.replies);
        self.due.extend(std::iter::from_fn(|| self.retries.pop_due(now)));
        for key in std::mem::take(&mut self.touched) {
            let uses_it = |pod: &&Pod| {
                let rollout = &pod.status.rollout;
                key.kind == Kind::Service
                    || rollout.next.is_some()
                    || pod.spec.uses(&key)
                    || rollout.trial.as_ref().is_some_and(|trial| trial.fallback.spec.uses(&key))
            };
            let pods =
                store.list(Kind::Pod, Some(&key.namespace)).filter_map(Pod::of).filter(uses_it);
            self.outdated.extend(pods.filter_map(Pod::node).map(Into::into));
        }
        let outdated = std::mem::take(&mut self.outdated);
        for node in outdated.union(&std::mem::take(&mut self.due)) {
            let Some(Board { session: Some(session), .. }) = self.boards.get_mut(node) else {
                continue;
            };
            if outdated.contains(node) {
                session.assignment.update(assignment::of(store, node));
            }
            outcome.messages.extend(
                session.assignment.poll(now).map(|offer| (node.clone(), Down::Assignment(offer))),
            );
            self.retries.set(node, session.assignment.deadline());
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retries.next()
    }
}
