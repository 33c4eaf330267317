//! The outbox: everything that the board reports to the master. It is kept up to date even while
//! the link is down.

use drupe_wire::network::{Identity, Lookup};
use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use drupe_wire::board_settings::Outcome;
use drupe_wire::limits::{ITEM_BYTES, REPORT_BYTES};
use drupe_wire::message::Event;
use drupe_wire::report::{
    CRASHES_OF_POD, Condition, Crash, Facts, History, MAX_CRASHES, NETWORK_UNAVAILABLE, PodStatus,
    RUNTIME_UNAVAILABLE, Reported, State,
};
use drupe_wire::sync::Set;
use drupe_wire::upgrade::{Part, UpgradeStatus};
use tokio::sync::watch;

/// While the board is offline, only this many of the newest events are kept.
const MAX_EVENTS: usize = 32;
/// The space in a report for pods. The rest is for the facts, the conditions, the crashes and the lookups.
const POD_BYTES: usize = REPORT_BYTES - 112 * 1024;

#[derive(Default)]
struct Contents {
    facts: Facts,
    conditions: BTreeMap<String, Condition>,
    pods: BTreeMap<String, PodStatus>,
    /// The oldest comes first.
    crashes: Vec<Crash>,
    /// The ids of the erasures that have been carried out.
    erased: Vec<String>,
    lookups: Option<Vec<Lookup>>,
    upgrades: [Option<UpgradeStatus>; Part::ALL.len()],
    settings: Option<Outcome>,
    is_connected: bool,
    must_reconnect: bool,
    history: History,
    events: heapless::Deque<Event, MAX_EVENTS>,
}

/// A shared handle to the board's status. Setting a value that has not changed does not wake the
/// link.
#[derive(Clone, Default)]
pub struct Outbox(watch::Sender<Contents>);

/// Waits for changes to the outbox.
pub struct OutboxWatch(watch::Receiver<Contents>);

fn replace<T: PartialEq + Clone>(map: &mut BTreeMap<String, T>, key: &str, value: &T) -> bool {
    map.insert(key.into(), value.clone()).as_ref() != Some(value)
}

/// Encodes the pods' statuses within the limit of a report.
///
/// The master refuses a report that is too large, so the largest pods lose their container statuses
/// until the rest fit. Otherwise one user's pods could block the reports of all the others.
fn pod_items(pods: &BTreeMap<String, PodStatus>) -> Vec<Bytes> {
    let item = |pod: PodStatus| drupe_wire::encode(&Reported::Pod(pod));
    let mut items = Vec::from_iter(pods.values().map(|pod| (item(pod.clone()), pod)));
    items.sort_by_key(|(item, _)| Reverse(item.len()));
    let mut total: usize = items.iter().map(|(item, _)| item.len()).sum();
    let fit = |(whole, pod): (Bytes, &PodStatus)| {
        if total <= POD_BYTES && whole.len() <= ITEM_BYTES {
            return whole;
        }
        let brief = item(PodStatus { containers: Vec::new(), ..pod.clone() });
        total -= whole.len() - brief.len();
        brief
    };
    items.into_iter().map(fit).collect()
}

impl Outbox {
    /// Sets the facts, except those that come from [`Self::set_runtime`] and [`Self::set_network`].
    pub fn set_facts(&self, facts: Facts) {
        self.0.send_if_modified(|contents| {
            let Facts { runtime, network, .. } = &contents.facts;
            let facts = Facts { runtime: runtime.clone(), network: *network, ..facts };
            std::mem::replace(&mut contents.facts, facts) != contents.facts
        });
    }

    pub fn set_runtime(&self, runtime: String) {
        self.0.send_modify(|contents| contents.facts.runtime = runtime);
    }

    pub fn set_network(&self, identity: Identity) {
        self.0.send_if_modified(|contents| {
            contents.facts.network.replace(identity) != Some(identity)
        });
    }

    pub fn set_lookups(&self, lookups: Vec<Lookup>) {
        self.0.send_if_modified(|contents| contents.lookups.replace(lookups) != contents.lookups);
    }

    pub fn set_condition(&self, condition: &Condition) {
        let Condition { kind, present, message } = condition;
        if self.0.send_if_modified(|contents| replace(&mut contents.conditions, kind, condition)) {
            tracing::debug!(kind, present, detail = message, "a node condition changed");
        }
    }

    pub fn has_runtime(&self) -> bool {
        self.0
            .borrow()
            .conditions
            .get(RUNTIME_UNAVAILABLE)
            .is_some_and(|it| it.present == Some(false))
    }

    pub fn lacks_network(&self) -> bool {
        let report = self.0.borrow();
        report.conditions.get(NETWORK_UNAVAILABLE).is_some_and(|it| it.present == Some(true))
    }

    pub fn set_pod(&self, status: &PodStatus) {
        self.0.send_if_modified(|contents| replace(&mut contents.pods, &status.uid, status));
    }

    pub fn remove_pod(&self, uid: &str) {
        self.0.send_if_modified(|contents| {
            contents.crashes.retain(|crash| crash.pod != uid);
            contents.pods.remove(uid).is_some()
        });
    }

    pub fn add_crash(&self, crash: Crash) {
        self.0.send_modify(|Contents { crashes, .. }| {
            let mut own = crashes
                .iter()
                .enumerate()
                .filter(|(_, it)| it.pod == crash.pod)
                .map(|(index, _)| index);
            let dropped =
                own.nth_back(CRASHES_OF_POD - 1).or((crashes.len() >= MAX_CRASHES).then_some(0));
            dropped.into_iter().for_each(|index| _ = crashes.remove(index));
            crashes.push(crash);
        });
    }

    pub fn set_erased(&self, ids: &[String]) {
        self.0.send_if_modified(|contents| {
            std::mem::replace(&mut contents.erased, ids.into()) != ids
        });
    }

    /// Returns the uids of the pods whose containers are all ready or have terminated.
    pub fn healthy_pods(&self) -> Vec<String> {
        let is_healthy = |pod: &&PodStatus| {
            let mut containers = pod.containers.iter();
            containers.len() > 0
                && containers.all(|it| it.ready || matches!(it.state, State::Exited(_)))
        };
        self.0.borrow().pods.values().filter(is_healthy).map(|pod| pod.uid.clone()).collect()
    }

    pub fn set_upgrade(&self, status: UpgradeStatus) {
        self.0.send_if_modified(|contents| {
            let slot = &mut contents.upgrades[status.part as usize];
            slot.replace(status) != *slot
        });
    }

    pub fn set_settings(&self, outcome: Outcome) {
        self.0.send_if_modified(|contents| contents.settings.replace(outcome) != contents.settings);
    }

    pub fn upgrade(&self, part: Part) -> Option<UpgradeStatus> {
        self.0.borrow().upgrades[part as usize].clone()
    }

    /// Changes the contents without waking the link.
    fn update_silently(&self, change: impl FnOnce(&mut Contents)) {
        self.0.send_if_modified(|contents| {
            change(contents);
            false
        });
    }

    pub fn record(&self, add: impl FnOnce(&mut History)) {
        self.update_silently(|contents| add(&mut contents.history));
    }

    pub fn history(&self) -> History {
        self.0.borrow().history.clone()
    }

    /// Records whether the master has welcomed the current connection.
    pub fn set_connected(&self, is_connected: bool) {
        self.update_silently(|contents| contents.is_connected = is_connected);
    }

    pub fn is_connected(&self) -> bool {
        let contents = self.0.borrow();
        contents.is_connected && !contents.must_reconnect
    }

    /// Makes the link start a new connection. After a change of the network, the old one can look
    /// alive for a long time.
    pub fn request_reconnect(&self) {
        self.0.send_modify(|contents| contents.must_reconnect = true);
    }

    pub fn take_reconnect_request(&self) -> bool {
        let mut is_requested = false;
        self.update_silently(|contents| {
            is_requested = std::mem::take(&mut contents.must_reconnect);
            contents.is_connected &= !is_requested;
        });
        is_requested
    }

    pub fn push_event(&self, event: Event) {
        self.0.send_modify(|contents| {
            if contents.events.is_full() {
                contents.events.pop_front();
            }
            _ = contents.events.push_back(event);
        });
    }

    pub fn pop_event(&self) -> Option<Event> {
        let mut event = None;
        self.update_silently(|contents| event = contents.events.pop_front());
        event
    }

    pub fn report(&self) -> Set {
        let contents = self.0.borrow();
        let facts = Reported::Facts(Box::new(contents.facts.clone()));
        let conditions = contents.conditions.values().cloned().map(Reported::Condition);

        [facts]
            .into_iter()
            .chain(conditions)
            .chain(contents.crashes.iter().cloned().map(Reported::Crash))
            .chain(contents.erased.iter().cloned().map(Reported::Erased))
            .chain(contents.lookups.clone().map(Reported::Lookups))
            .chain(contents.settings.clone().map(Reported::Settings))
            .chain(contents.upgrades.iter().flatten().cloned().map(Reported::Upgrade))
            .map(|item| drupe_wire::encode(&item))
            .chain(pod_items(&contents.pods))
            .collect()
    }

    pub fn watch(&self) -> OutboxWatch {
        OutboxWatch(self.0.subscribe())
    }
}

impl OutboxWatch {
    pub async fn changed(&mut self) {
        _ = self.0.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use drupe_wire::report::ContainerStatus;

    use super::*;

    #[test]
    fn large_pods_leave_room_in_the_report_for_the_others() {
        let (outbox, container) =
            (Outbox::default(), ContainerStatus { name: "c".repeat(200), ..Default::default() });
        for (uid, count) in (0..20).map(|n| (n.to_string(), 256)).chain([("small".into(), 1)]) {
            outbox.set_pod(&PodStatus {
                uid,
                containers: vec![container.clone(); count],
                ..PodStatus::default()
            });
        }
        let report = outbox.report();
        assert!(report.items().map(Bytes::len).sum::<usize>() <= REPORT_BYTES);
        let small =
            PodStatus { uid: "small".into(), containers: vec![container], ..PodStatus::default() };
        assert!(report.items().any(|it| *it == drupe_wire::encode(&Reported::Pod(small.clone()))));
    }

    #[test]
    fn a_long_time_offline_keeps_the_newest_events() {
        let outbox = Outbox::default();
        (0..100)
            .for_each(|n| outbox.push_event(Event { message: n.to_string(), ..Event::default() }));
        let kept: Vec<_> = std::iter::from_fn(|| outbox.pop_event()).map(|e| e.message).collect();
        assert_eq!(kept, (68..100).map(|n| n.to_string()).collect::<Vec<_>>());
    }
}
