//! Keeps one pod on each node that a DaemonSet's rules admit.

use std::collections::HashMap;

use drupe_model::affinity::NodeTerm;
use drupe_model::apps::{DaemonSetStatus, REVISION_LABEL};
use drupe_model::node::{CORDON_TAINT, Effect};
use drupe_model::pod::Toleration;
use drupe_model::{DaemonSet, Kind, Node, Pod, Time, defaults};
use drupe_scheduler::NodeConstraints;

use super::history::History;
use super::rollout::with_pins;
use super::{Action, daemon_update, replica_set, template_hash};

/// One node's part of the set.
pub struct Post<'a> {
    pub node: &'a Node,
    pub current: Option<&'a Pod>,
    pub outdated: Option<&'a Pod>,
    /// A pod there is still stopping.
    pub is_clearing: bool,
}

/// The set's pods, by what is to become of them.
#[derive(Default)]
pub struct Layout<'a> {
    /// The nodes that should have the pod.
    pub posts: Vec<Post<'a>>,
    /// Pods on nodes that only an earlier version selects, with those that are stopping there already.
    pub leaving: Vec<(&'a Node, &'a Pod)>,
    /// Pods that have no place by any version's rules.
    surplus: Vec<&'a Pod>,
}

/// What is known of the fleet besides the set's own pods.
pub struct Surroundings<'a, 'f> {
    pub nodes: Vec<&'a Node>,
    pub has_planes: bool,
    pub history: &'f History<'a>,
    /// It is there while the master has only just started.
    pub reconnect_deadline: Option<Time>,
    /// Whether the first pod would fit its node in the second's place.
    pub fits: &'f mut dyn FnMut(&Pod, &Pod) -> bool,
}

/// Its pod, before it is tied to a node. A cordon is no reason to go without a daemon.
pub fn model(set: &DaemonSet) -> Pod {
    let mut pod = set.spec.template.instance(Kind::DaemonSet, &set.metadata);
    pod.metadata.labels.insert(REVISION_LABEL.into(), template_hash(&set.spec.template, 0));
    pod.spec
        .tolerations
        .push(Toleration { effect: Some(Effect::NoSchedule), ..Toleration::of(CORDON_TAINT) });
    defaults::pod_only(&mut pod.spec);
    pod
}

/// The node that the pod was made for.
pub fn target(pod: &Pod) -> &str {
    let term = pod.spec.affinity.node_affinity.required_terms().first();
    let named = term.and_then(|term| term.match_fields.first()?.values.first());
    pod.node().or(named.map(String::as_str)).unwrap_or_default()
}

pub fn for_node(model: &Pod, node: &str) -> Pod {
    let mut pod = model.clone();
    pod.spec.affinity.node_affinity.require(NodeTerm::named(node));
    pod
}

pub fn is_available(pod: &Pod, set: &DaemonSet, now: Time) -> bool {
    pod.ready_since().is_some_and(|since| since.is_older_than(set.spec.min_ready_seconds, now))
}

pub fn decide<'a>(
    set: &DaemonSet,
    pods: Vec<&'a Pod>,
    around: Surroundings<'a, '_>,
    now: Time,
) -> Vec<Action> {
    let (mut model, key) = (model(set), set.metadata.key(Kind::DaemonSet));
    model.status.rollout.pins = around.history.pins();
    let (pods, strays): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|pod| set.spec.selector.matches(&pod.metadata.labels));
    let layout = lay_out(set, &model, &pods, &around);
    let Layout { posts, leaving, surplus } = &layout;
    let mut actions: Vec<_> = strays.into_iter().map(replica_set::release).collect();
    actions.extend(surplus.iter().map(|pod| Action::Delete(pod.metadata.key(Kind::Pod))));

    let (status, next_available) = tally(
        set,
        posts,
        surplus.len() + leaving.iter().filter(|(_, pod)| pod.is_active()).count(),
        now,
    );
    actions.extend(next_available.map(Action::WakeAt));
    actions.push(Action::Update(DaemonSet { status, ..set.clone() }.into()));

    let pins = &model.status.rollout.pins;
    let unpinned =
        posts.iter().filter_map(|post| post.current).filter(|pod| pod.status.rollout.pins != *pins);
    actions.extend(unpinned.map(|pod| Action::Update(with_pins(pod, pins).into())));

    let trial = around.history.trial();
    for post in posts.iter().filter(|post| {
        post.node.is_ready() && !post.is_clearing && post.current.or(post.outdated).is_none()
    }) {
        let mut pod = for_node(&model, &post.node.metadata.name);
        pod.status.rollout.trial.clone_from(&trial);
        actions.push(Action::Create(key.clone(), pod.into()));
    }
    actions.extend(daemon_update::decide(set, &model, &layout, around, now));
    actions
}

/// The set's status, and when the next of its ready pods will count as available.
fn tally(
    set: &DaemonSet,
    posts: &[Post],
    surplus: usize,
    now: Time,
) -> (DaemonSetStatus, Option<Time>) {
    let mut status = DaemonSetStatus {
        observed_generation: set.metadata.generation,
        desired_number_scheduled: replica_set::count(posts.len()),
        number_misscheduled: replica_set::count(surplus),
        ..DaemonSetStatus::default()
    };
    let mut next = None;
    // In one pass, since a large fleet's pods do not stay in the processor's cache.
    for post in posts {
        let pods = || post.current.into_iter().chain(post.outdated);
        let is_up = pods().any(|pod| is_available(pod, set, now));
        status.current_number_scheduled += u32::from(pods().next().is_some());
        status.updated_number_scheduled +=
            u32::from(post.current.is_some_and(Pod::runs_own_revision));
        status.number_ready += u32::from(pods().any(|pod| pod.ready_since().is_some()));
        status.number_available += u32::from(is_up);
        status.number_unavailable += u32::from(!is_up);
        let soon = pods().filter(|pod| !is_available(pod, set, now)).filter_map(Pod::ready_since);
        next = soon.chain(next).min();
    }
    (status, next.map(|since| since.plus(set.spec.min_ready_seconds)))
}

fn lay_out<'a>(
    set: &DaemonSet,
    model: &Pod,
    pods: &[&'a Pod],
    around: &Surroundings<'a, '_>,
) -> Layout<'a> {
    if set.spec.suspend {
        return Layout {
            surplus: pods.iter().copied().filter(|pod| pod.is_active()).collect(),
            ..Layout::default()
        };
    }
    let (constraints, requests) = (
        NodeConstraints::new(&model.metadata, &model.spec, around.has_planes),
        model.spec.requests(),
    );
    let devices: Vec<_> = requests
        .into_keys()
        .filter(|name| name.starts_with(drupe_wire::devices::RESOURCE_PREFIX))
        .collect();
    let mut by_node = HashMap::<_, Vec<&Pod>>::with_capacity(pods.len());
    pods.iter().for_each(|pod| by_node.entry(target(pod)).or_default().push(pod));
    let (Layout { mut posts, mut leaving, mut surplus }, revision) =
        (Layout::default(), model.revision());
    for &node in &around.nodes {
        // A NoSchedule taint or an unplugged device keeps a new pod away, and lets one that is there stay.
        let is_open = constraints.admits(node)
            && devices.iter().all(|device| node.status.allocatable.contains_key(*device));
        let theirs = by_node.get(&*node.metadata.name).into_iter().flatten();
        if !(is_open
            || (constraints.selects(node)
                && theirs.into_iter().any(|pod| pod.is_active() && pod.node().is_some())))
        {
            // If the pod's own rules still select the node, it is the template that has changed, perhaps by a typo.
            let is_leaving = |pod: &mut &Pod| {
                pod.node().is_some()
                    && pod.revision() != revision
                    && NodeConstraints::new(&pod.metadata, &pod.spec, around.has_planes)
                        .selects(node)
            };
            if let Some(theirs) = by_node.get_mut(&*node.metadata.name) {
                leaving.extend(theirs.extract_if(.., is_leaving).map(|pod| (node, pod)));
            }
            continue;
        }
        let mut post = Post { node, current: None, outdated: None, is_clearing: false };
        for pod in by_node.remove(&*node.metadata.name).unwrap_or_default() {
            match if pod.revision() == revision { &mut post.current } else { &mut post.outdated } {
                _ if !pod.is_active() => post.is_clearing |= pod.metadata.is_deleted(),
                slot @ None => *slot = Some(pod),
                Some(_) => surplus.push(pod),
            }
        }
        posts.push(post);
    }
    let mut unposted: Vec<_> = by_node.into_values().flatten().collect();
    unposted.sort_by_key(|pod| &pod.metadata.name);
    surplus.extend(unposted.into_iter().filter(|pod| pod.is_active()));
    Layout { posts, leaving, surplus }
}
