//! Finds the boards whose assignments a change concerns, and sends them their new ones.

use drupe_model::rollout::PodRollout;
use drupe_model::{Change, Kind, Node, Object, PersistentVolume, Pod, ServiceAccount};
use drupe_wire::message::Down;
use drupe_wire::sync::{Sender, Set};
use smol_str::SmolStr;

use super::assignment::{self, Assignment, Recipient};
use super::{Outcome, Session, Sessions};
use crate::clock::Now;
use crate::store::{Store, Term};

/// The most assignments that one round builds. The others wait, so that requests are answered in
/// between.
const BATCH: usize = 64;
/// The same, while many boards connect. That they become Ready is more urgent than the check of the
/// assignments that they have.
const BATCH_WHILE_CONNECTING: usize = 2;
const MANY_CONNECTING: usize = 4;

/// Which pods of an outdated assignment must be rendered again.
#[derive(Clone, Copy)]
pub enum Stale<'a> {
    /// None, and nothing but the answers to the board's lookups has changed.
    OnlyNames,
    NoPod,
    /// The pod with this uid.
    Pod(&'a str),
    /// The same, where the rest of the assignment is known to be as it was.
    OnlyPod(&'a SmolStr),
    AllPods,
}

/// How much of a board's assignment must be built again.
#[derive(Default, PartialEq)]
pub enum Rebuild {
    #[default]
    Nothing,
    /// The answers to the board's lookups.
    Names,
    /// The items of the pod with this uid.
    Pod(SmolStr),
    All,
}

impl Session {
    /// Returns whether the board must join the queue.
    fn outdate(&mut self, stale: Stale) -> bool {
        match (stale, &self.rebuild) {
            (Stale::OnlyPod(uid), Rebuild::Nothing) => self.rebuild = Rebuild::Pod(uid.clone()),
            (Stale::OnlyPod(uid), Rebuild::Pod(same)) if uid == same => {}
            (Stale::OnlyNames, Rebuild::Nothing | Rebuild::Names) => self.rebuild = Rebuild::Names,
            _ => self.rebuild_all(stale),
        }
        !std::mem::replace(&mut self.is_queued, true)
    }

    fn rebuild_all(&mut self, stale: Stale) {
        if let Rebuild::Pod(uid) = std::mem::replace(&mut self.rebuild, Rebuild::All) {
            self.rendered.forget(&uid);
        }
        match stale {
            Stale::OnlyNames | Stale::NoPod => {}
            Stale::Pod(uid) => self.rendered.forget(uid),
            Stale::OnlyPod(uid) => self.rendered.forget(uid),
            Stale::AllPods => self.rendered = Default::default(),
        }
    }
}

impl Sessions {
    pub(super) fn session(&mut self, node: &str) -> Option<&mut Session> {
        self.boards.get_mut(node)?.session.as_mut()
    }

    pub(super) fn outdate(&mut self, node: &str, stale: Stale) {
        if self.session(node).is_some_and(|session| session.outdate(stale)) {
            // A change of one board goes before those that wait for a change of the whole fleet.
            self.queue.push_front(node.into());
        }
    }

    pub fn outdate_all(&mut self, stale: Stale) {
        for (node, board) in &mut self.boards {
            if board.session.as_mut().is_some_and(|session| session.outdate(stale)) {
                self.queue.push_back(node.clone());
            }
        }
    }

    /// Records which boards are affected by a change.
    pub fn observe(&mut self, change: &Change, outcome: &mut Outcome) {
        self.network.observe(change);
        if let (Some(node), None) = change.sides::<Node>() {
            let name = &node.metadata.name;
            // The node's pods were deleted with it, so send an empty assignment. A board that is
            // offline keeps running them.
            if let Some(session) = self.boards.swap_remove(&**name).and_then(|board| board.session)
            {
                let first = || Sender::new(session.id, Set::default(), None);
                let offer = session.assignment.unwrap_or_else(first).clear();
                outcome.messages.push((name.clone(), Down::Assignment(offer)));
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
            self.outdate(&new.metadata.name, Stale::AllPods);
        }
        if let (Some(old), Some(new)) = change.sides::<Node>() {
            let name = &new.metadata.name;
            if old.keep_alive() != new.keep_alive() && new.is_connected() {
                self.replies.push((name.clone(), Down::Reset {}));
            }
            if old.status.identity.public_key != new.status.identity.public_key {
                self.boards.swap_remove(&**name);
                outcome.to_disconnect.push(name.clone());
            }
        }
        if let (Some(old), Some(new)) = change.sides::<drupe_model::Settings>()
            && old.spec.image_pulls.unwrap_or_default() != new.spec.image_pulls.unwrap_or_default()
        {
            self.outdate_all(Stale::AllPods);
        }
        if change.object().kind() == Kind::BoardSettings {
            self.outdate(&change.object().metadata().name, Stale::NoPod);
        }
        if let (_, Some(volume)) = change.sides::<PersistentVolume>()
            && volume.metadata.is_deleted()
        {
            self.erasures.add(volume);
            match volume.node() {
                Some(node) => self.outdate(node, Stale::NoPod),
                None => self.outdate_all(Stale::NoPod),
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
        self.observe_pod(change);
    }

    fn observe_pod(&mut self, change: &Change) {
        let (old, new) = change.sides::<Pod>();
        let Some(node) = new.and_then(Pod::node).or_else(|| old?.node()) else { return };
        let uid = &change.object().metadata().uid;
        let is_like =
            |(old, new): &(&Pod, &Pod)| old.node() == new.node() && self.network.is_alike(old, new);
        let Some((old, new)) = old.zip(new).filter(is_like) else {
            return self.outdate(node, Stale::Pod(uid));
        };
        // Most pod changes are status updates, which came from the board and need not be sent back
        // to it.
        let [before, after] = [old, new].map(|Pod { metadata, status, .. }| {
            let PodRollout { trial, next, pins, .. } = &status.rollout;
            let grace = metadata.deletion_grace_period_seconds;
            (
                metadata.generation,
                grace,
                &metadata.labels,
                &metadata.annotations,
                trial,
                next,
                pins,
                &status.schedule,
            )
        });
        if before != after {
            self.outdate(node, Stale::OnlyPod(uid));
        }
    }

    pub fn are_many_connecting(&self) -> bool {
        self.first_reports >= MANY_CONNECTING
    }

    pub fn flush(&mut self, store: &mut Store, now: Now, outcome: &mut Outcome) {
        if self.next_renewal.is_none_or(|due| due <= now.steady) {
            self.renew(store, now);
        }
        outcome.messages.append(&mut self.replies);
        for object in std::mem::take(&mut self.changed_inputs) {
            let accounts = store.find_all(&Term::Uses(object.key()));
            let accounts =
                accounts.map(|it: &ServiceAccount| it.metadata.key(Kind::ServiceAccount));
            let terms = match &object {
                Object::Service(it) => {
                    Vec::from_iter(store.rarest_label(&it.metadata.namespace, &it.spec.selector))
                }
                _ => accounts.chain([object.key()]).map(Term::Uses).collect(),
            };
            let pods = terms.iter().flat_map(|term| store.unsorted_with(Kind::Pod, term));
            store.nodes_of(pods).iter().for_each(|node| self.outdate(node, Stale::AllPods));
        }
        let outdated = self.network.update(store, now.steady, &mut outcome.messages);
        if outdated.is_everything {
            self.outdate_all(Stale::NoPod);
        }
        outdated.boards.iter().for_each(|node| self.outdate(node, Stale::NoPod));
        outdated.names.iter().for_each(|node| self.outdate(node, Stale::OnlyNames));

        let mut answered = std::mem::take(&mut self.answered).into_iter();
        let mut room = if self.are_many_connecting() { BATCH_WHILE_CONNECTING } else { BATCH };
        self.first_reports = 0;
        while let Some(node) = answered.next().or_else(|| self.next_to_deliver(room, now)) {
            room = room.saturating_sub(self.deliver(store, &node, now, outcome).into());
            store.trim_unpacked();
        }
    }

    fn next_to_deliver(&mut self, room: usize, now: Now) -> Option<SmolStr> {
        if room == 0 {
            return None;
        }
        self.retries.pop_due(now.steady).or_else(|| {
            let node = self.queue.pop_front()?;
            self.session(&node).into_iter().for_each(|session| session.is_queued = false);
            Some(node)
        })
    }

    /// Sends the board the offer that is due, if any. Returns whether it has built an assignment.
    fn deliver(
        &mut self,
        store: &mut Store,
        node: &SmolStr,
        now: Now,
        outcome: &mut Outcome,
    ) -> bool {
        let Some(session) = self.session(node).filter(|it| !it.is_ahead) else { return false };
        // The receipt brings the board back here, so a slow one skips the states in between.
        if session
            .assignment
            .as_ref()
            .and_then(Sender::deadline)
            .is_some_and(|due| now.steady < due)
        {
            return false;
        }
        let is_needed = |it: &Session| it.assignment.as_ref().is_none_or(Sender::lacks_items);
        let is_built = session.rebuild != Rebuild::Nothing || is_needed(session);
        if is_built {
            self.update_assignment(store, node, now);
        }
        if let Some(session) = self.session(node).filter(|it| is_needed(it)) {
            session.rendered = Default::default();
            self.update_assignment(store, node, now);
        }
        let Some(sender) = self.session(node).and_then(|it| it.assignment.as_mut()) else {
            return is_built;
        };
        let offer = sender.poll(now.steady);
        sender.forget_items(offer.as_ref());
        let deadline = sender.deadline();
        outcome.messages.extend(offer.map(|offer| (node.clone(), Down::Assignment(offer))));
        self.retries.set(node, deadline);
        is_built
    }

    fn update_assignment(&mut self, store: &mut Store, node: &str, now: Now) {
        let Some(session) = self.boards.get_mut(node).and_then(|it| it.session.as_mut()) else {
            return;
        };
        let replaced = match (&session.rebuild, &session.assignment) {
            (Rebuild::Names, Some(previous)) => store.find("", node).and_then(|node| {
                session.rendered.replace_names(store, &mut self.network, node, previous)
            }),
            (Rebuild::Pod(uid), Some(previous)) => store
                .pod_on(node, uid)
                .and_then(|pod| session.rendered.replace_pod(store, pod, session.level, previous)),
            _ => None,
        };
        if replaced.is_none() {
            session.rebuild_all(Stale::NoPod);
        }
        session.rebuild = Rebuild::Nothing;
        let built = replaced.or_else(|| self.build(store, node, now));
        let Some(Assignment { digests, items }) = built else { return };
        match self.session(node) {
            Some(Session { assignment: Some(sender), .. }) => sender.update_some(digests, items),
            Some(session) => {
                session.assignment = Some(Sender::new(session.id, items, session.held))
            }
            None => {}
        }
    }

    pub(super) fn build(&mut self, store: &mut Store, node: &str, now: Now) -> Option<Assignment> {
        let session = self.boards.get_mut(node)?.session.as_mut()?;
        // The first assignment of a session must have all its items.
        if session.assignment.is_none() {
            session.rendered = Default::default();
        }
        let (level, previous) = (session.level, session.assignment.as_ref());
        let to = Recipient { node, level, previous, erasures: self.erasures.orders(store, node) };
        Some(assignment::of(store, &mut self.network, to, &mut session.rendered, now.wall))
    }
}
