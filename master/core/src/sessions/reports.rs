//! Receives boards' reports, and decides when to apply them.
//!
//! A pod that starts is reported several times within seconds. When a large fleet does that at
//! once, the master *defers* such a report: it answers late, and does not apply it yet. The board
//! sends nothing until it has the answer, so it skips the steps in between, as on a slow link.

use std::time::Duration;

use drupe_model::{Key, Kind, Node};
use drupe_wire::message::Down;
use drupe_wire::sync::{Digest, Offer, Receipt, Refusal, Set};

use super::kept_report::KeptReport;
use super::observe::{self, ReportUpdate};
use super::rate_limiter::RateLimiter;
use super::{Board, Limits, Sessions, Stale};
use crate::clock::Now;
use crate::store::{NewEvent, Store};

/// The reports of the whole fleet that are never deferred.
pub type PromptReports = RateLimiter<1000, 5>;
/// How long a deferred report waits for its receipt, and then for a newer report. An agent repeats
/// its offer after twice this time.
const DEFERRAL: Duration = Duration::from_secs(5);
/// The most waiting reports that one round takes up.
const BATCH: usize = 256;

pub struct Deferred {
    /// The items of the board's last report that have not been applied.
    unapplied: Vec<Digest>,
    /// It is `None` once it has been sent.
    receipt: Option<Receipt>,
}

impl Sessions {
    pub(super) fn receive_report(&mut self, store: &mut Store, node: &str, offer: Offer, now: Now) {
        let Some(Board { receiver, report: kept, session: Some(session), .. }) =
            self.boards.get_mut(node).map(Box::as_mut)
        else {
            return self.replies.push((node.into(), Down::Reset {}));
        };
        let previous = kept.as_ref().map(KeptReport::unpack);
        receiver.replace_held(previous.clone());
        let accepted = receiver.accept(offer).map(|(receipt, new)| (receipt, new.is_some()));
        let report = receiver.replace_held(None).unwrap_or_default();
        let receipt = match accepted {
            Ok((receipt, changed))
                if receipt.missing.is_empty() && (changed || !session.is_confirmed) =>
            {
                receipt
            }
            Ok((receipt, _)) => return self.replies.push((node.into(), Down::Receipt(receipt))),
            Err(Refusal::OtherSession) => return self.replies.push((node.into(), Down::Reset {})),
            Err(Refusal::Late) => return,
            Err(refusal @ Refusal::TooLarge(_)) => {
                let event = NewEvent::warning("master", "ReportRefused", refusal.to_string());
                return store.record(&Key::new(Kind::Node, "", node), event, now.wall);
            }
        };
        let previous = previous.unwrap_or_default();
        *kept = Some(KeptReport::new(
            &report,
            kept.as_ref().map(|it| (it, &previous)),
            &mut self.bases,
        ));
        let was_confirmed = std::mem::replace(&mut session.is_confirmed, true);
        self.first_reports += usize::from(!was_confirmed);
        let is_applied = was_confirmed && self.postponed.get(node).is_none();
        let mut known = if is_applied { previous } else { Set::default() };

        // Two reports in a row are never deferred, so a status cannot stay stale for long.
        if let Some(deferred) = session.deferred.take() {
            self.deferrals.set(&node.into(), None);
            known = without(&known, &deferred.unapplied);
        } else if is_applied
            && !self.prompt_reports.take(now.steady)
            && observe::can_wait(store, &self.network, node, &report, &known)
        {
            let digests = report.entries().iter().zip(report.compared_with(&known));
            let unapplied =
                digests.filter_map(|((digest, _), (_, is_new))| is_new.then_some(*digest));
            let deferred = Deferred { unapplied: unapplied.collect(), receipt: Some(receipt) };
            session.deferred = Some(deferred.into());
            return self.deferrals.set(&node.into(), Some(now.steady + DEFERRAL));
        }
        self.apply_report(store, node, &report, &known, now);
        self.replies.push((node.into(), Down::Receipt(receipt)));
    }

    /// Takes up the rate-limited and the deferred reports that are due.
    pub(super) fn apply_due_reports(&mut self, store: &mut Store, now: Now) {
        for _ in 0..BATCH {
            if let Some(node) = self.postponed.pop_due(now.steady) {
                self.reapply_report(store, &node, now);
            } else if let Some(node) = self.deferrals.pop_due(now.steady) {
                self.continue_deferred(store, &node, now);
            } else {
                break;
            }
        }
    }

    /// Sends the receipt or, if no newer report has followed that, applies the report.
    fn continue_deferred(&mut self, store: &mut Store, node: &str, now: Now) {
        let Some(Board { report: Some(kept), session: Some(session), .. }) =
            self.boards.get_mut(node).map(Box::as_mut)
        else {
            return;
        };
        if let Some(receipt) = session.deferred.as_mut().and_then(|it| it.receipt.take()) {
            self.replies.push((node.into(), Down::Receipt(receipt)));
            self.deferrals.set(&node.into(), Some(now.steady + DEFERRAL));
        } else if let Some(deferred) = session.deferred.take() {
            let report = kept.unpack();
            self.apply_report(store, node, &report, &without(&report, &deferred.unapplied), now);
        }
    }

    /// Applies the whole of the board's last report, if that is known to be current.
    pub(super) fn reapply_report(&mut self, store: &mut Store, node: &str, now: Now) {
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
}

fn without(set: &Set, digests: &[Digest]) -> Set {
    Set::new(set.entries().iter().filter(|(it, _)| !digests.contains(it)).cloned().collect())
}
