//! Applies a board's reports to the status of its node and pods.
//!
//! A board is not trusted. It can report only on itself and on the pods bound to it. Its text is
//! truncated and sanitized, and labels that would grant it privileges are dropped.

use crate::store::Term;
use drupe_model::kinds::node::NodeNetwork;
use drupe_wire::network::Lookup;
use std::collections::BTreeMap;

use drupe_model::kinds::node::{self, NodeAddress, NodeInfo};
use drupe_model::kinds::pod::{self};
use drupe_model::meta::ConditionStatus;
use drupe_model::quantity::{CPU, DISK, MEMORY, PODS, Quantities, Quantity};
use drupe_model::{Key, Kind, Labels, Node, Object, Pod, Time};
use drupe_wire::assignment::Restart;
use drupe_wire::message::Event;
use drupe_wire::report::{DEADLINE_EXCEEDED, EVICTED, Facts, RUNTIME_UNAVAILABLE, Reported, State};
use drupe_wire::sync::Set;
use drupe_wire::text::sanitize;
use drupe_wire::{devices, limits, names, report, upgrade};
use tracing::info;

use super::pod_status::apply_status;
use super::untrusted::{ip, word};
use super::{board_settings, crashes};
use crate::admission::finish_deletion;
use crate::network::NetworkState;
use crate::store::{NewEvent, Store};

const MAX_CONDITIONS: usize = 16;
const UNKNOWN: &str = "NodeStatusUnknown";

/// A report, and how to apply it.
pub struct ReportUpdate<'a> {
    pub report: &'a Set,
    /// The items that have already been applied.
    pub known: &'a Set,
    /// The protocol level of the board's agent.
    pub level: u32,
    pub is_ahead: bool,
    /// This is false while changes to the board's facts are rate-limited.
    pub accepts_facts: bool,
}

/// What applying a report has found.
#[derive(Default)]
pub struct Applied {
    pub changed_facts: bool,
    /// The board's lookups, if they are new in this report.
    pub lookups: Option<Vec<Lookup>>,
}

pub fn report(store: &mut Store, name: &str, update: &ReportUpdate, now: Time) -> Applied {
    let ReportUpdate { report, known, level, is_ahead, accepts_facts } = *update;
    let Some(old) = store.find::<Node>("", name) else { return Applied::default() };
    let (mut lookups, mut crashes, mut settings) = (None, Vec::new(), None);
    // Most reports change only pod statuses, so avoid cloning the node for them.
    if let Some(statuses) = only_pod_changes(report, known)
        && old.status.identity.replacement_keys.is_empty()
    {
        apply_statuses(store, name, statuses, now);
        return Applied::default();
    }
    let (mut node, before) =
        (old.clone(), (old.is_ready(), old.ip().map(str::to_owned), old.is_on_network()));
    let (mut conditions, mut statuses, mut upgrade_statuses) =
        (BTreeMap::new(), Vec::new(), Vec::new());
    for (item, is_new) in report.compared_with(known) {
        match drupe_wire::decode(item) {
            Ok(Reported::Facts(facts)) if accepts_facts && is_new => apply_facts(&mut node, &facts),
            Ok(Reported::Condition(condition)) => {
                _ = conditions.insert(condition.kind.clone(), condition)
            }
            Ok(Reported::Pod(status)) => statuses.push((status, is_new)),
            Ok(Reported::Crash(crash)) => crashes.extend(is_new.then_some(crash)),
            Ok(Reported::Upgrade(reported)) => upgrade_statuses.push(reported),
            Ok(Reported::Settings(outcome)) => settings = Some(outcome),
            Ok(Reported::Lookups(reported)) => lookups = is_new.then_some(reported),
            // A newer agent may report kinds of item that this master does not know.
            Ok(Reported::Facts(_) | Reported::Erased(_)) | Err(_) => {}
        }
    }
    if accepts_facts {
        node.status.protocol_level = level;
    }
    // A board must not claim another one's key, or that board's peers would take it for the claimant.
    let has_owner = |it: &mut NodeNetwork| {
        store
            .find_all(&Term::NetworkKey(it.public_key.clone()))
            .any(|it: &Node| it.metadata.name != name)
    };
    node.status.network.take_if(has_owner);
    let changed_facts = node != *old;
    upgrade_statuses.iter().for_each(|reported| apply_upgrade_status(&mut node, reported, now));
    apply_conditions(store, &mut node, conditions, is_ahead, now);
    // The board is alive, so drop any requests to replace it.
    node.status.identity.replacement_keys.clear();

    let is_node_unchanged =
        before == (node.is_ready(), node.ip().map(str::to_owned), node.is_on_network());
    store.put(node);
    let changed = statuses.into_iter().filter(|(_, is_new)| *is_new || !is_node_unchanged);
    apply_statuses(store, name, changed.map(|(status, _)| status).collect(), now);
    crashes::record(store, name, crashes, now);
    settings.iter().for_each(|outcome| board_settings::record(store, name, outcome, now));
    Applied { changed_facts, lookups }
}

/// Returns the changed pod statuses, or `None` if the two reports differ in anything else.
fn only_pod_changes(report: &Set, known: &Set) -> Option<Vec<report::PodStatus>> {
    let only_in = |set: &Set, other: &Set| -> Option<Vec<_>> {
        let items = set.compared_with(other).filter(|(_, is_lacking)| *is_lacking);
        items
            .map(|(item, _)| match drupe_wire::decode(item) {
                Ok(Reported::Pod(status)) => Some(status),
                _ => None,
            })
            .collect()
    };
    known.items().next()?;
    only_in(known, report).and(only_in(report, known))
}

/// Returns whether the report only tells how far some pods have come in starting a version, and no
/// other board has to learn of that.
pub fn can_wait(
    store: &Store,
    network: &NetworkState,
    name: &str,
    report: &Set,
    known: &Set,
) -> bool {
    let is_starting = |status: &report::PodStatus| {
        let is_faultless = |it: &report::ContainerStatus| match &it.state {
            State::Waiting { message, .. } => message.is_empty() && it.restarts == 0,
            State::Running { .. } | State::Exited(_) => true,
        };
        (status.stopping || status.containers.iter().any(|it| !it.ready))
            && status.containers.iter().all(is_faultless)
            && (status.failure.is_empty() && status.missing_references.is_empty())
            && (!status.fell_back && !status.removed && status.stopped.is_none())
    };
    let can_wait = |status: &report::PodStatus| {
        let pod = is_starting(status).then(|| store.pod_on(name, &status.uid)).flatten();
        pod.is_some_and(|pod| {
            pod.spec.restart_policy == Some(Restart::Always)
                && !pod.works()
                && !(pod.ready_since().is_some() && network.is_backend(pod, store))
        })
    };
    only_pod_changes(report, known).is_some_and(|it| !it.is_empty() && it.iter().all(can_wait))
}

fn apply_statuses(store: &mut Store, name: &str, statuses: Vec<report::PodStatus>, now: Time) {
    let Some(Object::Node(node)) = store.get(&Key::new(Kind::Node, "", name)).cloned() else {
        return;
    };
    // If a board repeats a pod, only one of its statuses counts.
    for status in BTreeMap::from_iter(statuses.iter().map(|it| (&it.uid, it))).into_values() {
        let Some(mut pod) = store.pod_on(name, &status.uid).cloned() else { continue };
        if status.removed && pod.metadata.is_deleted() {
            finish_deletion(store, &pod.metadata.key(Kind::Pod), now);
        } else if !pod.is_finished() && !status.removed && !is_stale(&pod, status) {
            apply_status(&mut pod, status, &node, now);
            let stopped = status
                .stopped
                .as_ref()
                .filter(|it| [EVICTED, DEADLINE_EXCEEDED].contains(&&*it.reason));
            store.put(match stopped.filter(|_| pod.is_active()) {
                Some(stopped) => pod.failed(&stopped.reason, &sanitize(&stopped.message), now),
                None => pod,
            });
        }
    }
}

/// Returns whether the status reports the rollback of an earlier generation. A board keeps
/// reporting that until it receives the next in-place update.
fn is_stale(pod: &Pod, status: &report::PodStatus) -> bool {
    status.fell_back && status.trial != pod.metadata.generation
}

pub fn set_unknown(node: &mut Node, why: &str, now: Time) {
    node.status.conditions.set(node::READY, ConditionStatus::Unknown, UNKNOWN, why, now);
}

/// Marks the node as unreachable and its pods as not ready. The pods may still be running, but the
/// master cannot confirm that.
pub fn mark_unreachable(store: &mut Store, name: &str, why: &str, now: Time) {
    let Some(mut node) = store.find::<Node>("", name).cloned() else { return };
    set_ready(store, &mut node, ConditionStatus::Unknown, UNKNOWN, why, now);
    store.put(node);
    let pods: Vec<_> =
        store.pods_on(name).filter(|pod| pod.ready_since().is_some()).cloned().collect();
    for mut pod in pods {
        pod.status.conditions.set(pod::READY, false, pod::DISCONNECTED, why, now);
        pod.status.container_statuses.iter_mut().for_each(|container| container.ready = false);
        store.put(pod);
    }
}

pub fn event(store: &mut Store, node: &str, event: &Event, now: Time) {
    // In a large rollout most events are over the limit, so the pod is unpacked only after this.
    if !store.admits_event_on(node, &event.pod, event.warning, now) {
        return;
    }
    let Some(pod) = store.pod_on(node, &event.pod) else { return };
    let new = if event.warning { NewEvent::warning } else { NewEvent::normal };
    store.record(
        &pod.metadata.key(Kind::Pod),
        new("drupelet", word(&event.reason), sanitize(&event.message)),
        now,
    );
}

fn apply_facts(node: &mut Node, facts: &Facts) {
    let valid_labels = |labels: &Labels| -> Labels {
        let allowed = |(key, value): &(&String, &String)| {
            names::label(key, value).and(names::attribute(key, value)).is_ok()
                && !names::is_reserved_label(key)
        };
        let mut bytes = 0;
        let fits = |(key, value): &(&String, &String)| {
            bytes += key.len() + value.len();
            bytes <= limits::LABEL_BYTES
        };
        let kept = labels.iter().filter(allowed).take(limits::LABELS).take_while(fits);
        kept.map(|(key, value)| (key.clone(), value.clone())).collect()
    };
    let status = &mut node.status;
    status.attributes.declared = valid_labels(&facts.declared).into();
    status.attributes.detected = valid_labels(&facts.detected).into();
    status.capacity = quantities(&facts.capacity).into();
    status.allocatable = quantities(&facts.allocatable).into();
    for path in facts.devices.iter().take(limits::DEVICES) {
        let Some(users) = devices::max_pods(path) else { continue };
        for amounts in [&mut status.capacity, &mut status.allocatable] {
            amounts.insert(devices::resource(path), Quantity::from_millis(u64::from(users) * 1000));
        }
    }
    status.addresses = (facts.addresses.iter().take(limits::ADDRESSES))
        .filter_map(|address| {
            Some((if address.public { "ExternalIP" } else { "InternalIP" }, ip(&address.ip)?))
        })
        .chain([("Hostname", node.metadata.name.to_string())])
        .map(|(kind, address)| NodeAddress { r#type: kind.into(), address: address.into() })
        .collect();
    status.network =
        facts.network.map(|it| NodeNetwork { public_key: hex::encode(it.key.0), port: it.port });
    status.node_info = NodeInfo {
        architecture: status
            .attributes
            .detected
            .get("kubernetes.io/arch")
            .cloned()
            .unwrap_or_default()
            .into(),
        operating_system: "linux".into(),
        os_image: sanitize(&facts.os).into(),
        kernel_version: sanitize(&facts.kernel).into(),
        container_runtime_version: sanitize(&facts.runtime).into(),
        kubelet_version: sanitize(&format!("v{}", facts.agent)).into(),
        boot_id: sanitize(&facts.boot_id).into(),
        image: sanitize(&facts.image).into(),
        image_version: sanitize(&facts.image_version).into(),
        ..NodeInfo::default()
    };
    node.relabel();
}

/// Applies the board's upgrade progress. The phase can only advance, because each change is written
/// to disk. It cannot advance to installing before the master has allowed that.
fn apply_upgrade_status(node: &mut Node, reported: &upgrade::UpgradeStatus, now: Time) {
    let mut upgrades = node.status.upgrades.iter_mut();
    let Some(upgrade) = upgrades.find(|it| it.order.id == reported.id) else { return };
    let is_allowed = upgrade.order.may_install
        || matches!(reported.phase, upgrade::Phase::Fetched | upgrade::Phase::Failed);
    upgrade.percent = upgrade.percent.max(reported.percent.min(100));
    if reported.phase > upgrade.phase && is_allowed {
        (upgrade.phase, upgrade.since) = (reported.phase, Some(now));
        upgrade.message = sanitize(&reported.message);
    } else if upgrade.phase == upgrade::Phase::Fetching {
        upgrade.message = sanitize(&reported.message);
    }
}

fn quantities(resources: &report::Resources) -> Quantities {
    Quantities::from([
        (CPU.into(), Quantity::from_millis(resources.cpu_millis)),
        (MEMORY.into(), Quantity::from_bytes(resources.memory_bytes)),
        (DISK.into(), Quantity::from_bytes(resources.disk_bytes)),
        (PODS.into(), Quantity::from_millis(u64::from(resources.pods.min(limits::PODS)) * 1000)),
    ])
}

fn apply_conditions(
    store: &mut Store,
    node: &mut Node,
    mut reported: BTreeMap<String, report::Condition>,
    is_ahead: bool,
    now: Time,
) {
    let runtime = reported.remove(RUNTIME_UNAVAILABLE);
    let reported: Vec<_> = reported
        .into_values()
        .filter(|c| word(&c.kind) == c.kind && c.kind != node::READY)
        .take(MAX_CONDITIONS)
        .collect();
    node.status
        .conditions
        .0
        .retain(|c| c.r#type == node::READY || reported.iter().any(|r| r.kind == c.r#type));
    for condition in reported {
        let message = sanitize(&condition.message);
        if condition.present == Some(true) && !node.status.conditions.is_true(&condition.kind) {
            let event = NewEvent::warning("drupelet", &condition.kind, &message);
            store.record(&node.metadata.key(Kind::Node), event, now);
        }
        let status = condition.present.map_or(ConditionStatus::Unknown, ConditionStatus::from);
        node.status.conditions.set(&condition.kind, status, "", &message, now);
    }
    match runtime {
        _ if is_ahead => {
            let message = "The board runs workloads that the master has no record of, and keeps them running. Apply what is missing, then run `drupe node accept`";
            set_ready(store, node, ConditionStatus::False, node::AHEAD, message, now);
        }
        Some(fault) if fault.present == Some(false) => {
            set_ready(
                store,
                node,
                ConditionStatus::True,
                "BoardReady",
                "The board is connected, and its runtime answers",
                now,
            );
        }
        Some(fault) => set_ready(
            store,
            node,
            ConditionStatus::False,
            RUNTIME_UNAVAILABLE,
            &sanitize(&fault.message),
            now,
        ),
        None => set_ready(
            store,
            node,
            ConditionStatus::False,
            RUNTIME_UNAVAILABLE,
            "The runtime has not answered yet",
            now,
        ),
    }
}

fn set_ready(
    store: &mut Store,
    node: &mut Node,
    status: ConditionStatus,
    reason: &str,
    message: &str,
    now: Time,
) {
    let was_ready = node.is_ready();
    node.status.conditions.set(node::READY, status, reason, message, now);
    let event = match (was_ready, node.is_ready()) {
        (false, true) => NewEvent::normal("master", "NodeReady", message),
        (true, false) => NewEvent::warning("master", "NodeNotReady", message),
        _ => return,
    };
    info!("{}: {message}", node.metadata.name);
    store.record(&Key::new(Kind::Node, "", &node.metadata.name), event, now);
}
