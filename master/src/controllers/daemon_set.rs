//! Keeps one pod on each node that a DaemonSet's rules admit.

use std::collections::BTreeMap;

use drupe_model::affinity::NodeTerm;
use drupe_model::apps::{DaemonSetStatus, REVISION_LABEL};
use drupe_model::node::{CORDON_TAINT, Effect};
use drupe_model::pod::Toleration;
use drupe_model::{DaemonSet, Kind, Node, Pod, Time};
use drupe_placement::Wishes;

use super::{Action, replica_set, template_hash};

/// One node's part of the set.
struct Post<'a> {
    node: &'a Node,
    current: Option<&'a Pod>,
    outdated: Option<&'a Pod>,
    /// A pod there is still stopping.
    is_clearing: bool,
}

/// Its pod, before it is tied to a node. A cordon is no reason to go without a daemon.
pub fn model(set: &DaemonSet) -> Pod {
    let mut pod = set.spec.template.instance(Kind::DaemonSet, &set.metadata);
    pod.metadata.labels.insert(REVISION_LABEL.into(), template_hash(&set.spec.template, 0));
    pod.spec
        .tolerations
        .push(Toleration { effect: Some(Effect::NoSchedule), ..Toleration::of(CORDON_TAINT) });
    pod
}

/// The node that the pod was made for.
fn target(pod: &Pod) -> &str {
    let term = pod.spec.affinity.node_affinity.required_terms().first();
    let named = term.and_then(|term| term.match_fields.first()?.values.first());
    pod.node().or(named.map(String::as_str)).unwrap_or_default()
}

pub fn decide<'a>(
    set: &DaemonSet,
    pods: Vec<&'a Pod>,
    nodes: impl Iterator<Item = &'a Node>,
    has_planes: bool,
    now: Time,
) -> Vec<Action> {
    let (model, mut actions) = (model(set), Vec::new());
    let (pods, strays): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|pod| set.spec.selector.matches(&pod.metadata.labels));
    actions.extend(strays.into_iter().map(replica_set::release));
    let (posts, surplus) = posts(&model, &pods, nodes, has_planes);
    let delete = |pod: &Pod| Action::Delete(pod.metadata.key(Kind::Pod));
    actions.extend(surplus.iter().copied().map(delete));

    let available_from =
        |pod: &Pod| pod.ready_since().map(|since| since.plus(set.spec.min_ready_seconds));
    let is_available = |pod: Option<&Pod>| {
        pod.and_then(available_from)
            .is_some_and(|time| set.spec.min_ready_seconds == 0 || time <= now)
    };
    actions.extend(
        pods.iter()
            .filter(|pod| !is_available(Some(pod)))
            .filter_map(|pod| available_from(pod))
            .min()
            .map(Action::WakeAt),
    );
    let serves = |post: &Post| is_available(post.current) || is_available(post.outdated);
    let count = |test: &dyn Fn(&Post) -> bool| {
        replica_set::count(posts.iter().filter(|post| test(post)).count())
    };
    let (wanted, available) = (count(&|_| true), count(&serves));
    let status = DaemonSetStatus {
        observed_generation: set.metadata.generation,
        desired_number_scheduled: wanted,
        current_number_scheduled: count(&|post| post.current.or(post.outdated).is_some()),
        updated_number_scheduled: count(&|post| post.current.is_some()),
        number_misscheduled: replica_set::count(surplus.len()),
        number_ready: count(&|post| {
            post.current.iter().chain(&post.outdated).any(|pod| pod.ready_since().is_some())
        }),
        number_available: available,
        number_unavailable: wanted - available,
    };
    actions.push(Action::Update(DaemonSet { status, ..set.clone() }.into()));

    // A board that is offline holds nobody up, and is brought along when it is back.
    let (surge, unavailable) = set.spec.update_strategy.margins(wanted);
    let mut may_add = surge.saturating_sub(count(&|post| {
        post.node.is_ready() && post.current.and(post.outdated).is_some()
    }));
    let mut may_stop =
        unavailable.saturating_sub(count(&|post| post.node.is_ready() && !serves(post)));
    let spend = |budget: &mut u32| budget.checked_sub(1).map(|left| *budget = left).is_some();
    let rolls = set.spec.update_strategy.rolling_update.is_some();
    for post in posts.iter().filter(|post| post.node.is_ready()) {
        let create = || {
            let mut pod = model.clone();
            pod.spec.affinity.node_affinity.require(NodeTerm::named(&post.node.metadata.name));
            Action::Create(set.metadata.key(Kind::DaemonSet), pod.into())
        };
        actions.extend(match (post.current, post.outdated) {
            (None, None) => (!post.is_clearing).then(create),
            (_, Some(old)) if rolls && (is_available(post.current) || !serves(post)) => {
                Some(delete(old))
            }
            (None, Some(_)) if spend(&mut may_add) => Some(create()),
            (None, Some(old)) if spend(&mut may_stop) => Some(delete(old)),
            _ => None,
        });
    }
    actions
}

/// The nodes that should have the pod, and the pods that have no place on any of them.
fn posts<'a>(
    model: &Pod,
    pods: &[&'a Pod],
    nodes: impl Iterator<Item = &'a Node>,
    has_planes: bool,
) -> (Vec<Post<'a>>, Vec<&'a Pod>) {
    let wishes = Wishes::new(&model.metadata, &model.spec, has_planes);
    let mut by_node = BTreeMap::<_, Vec<&Pod>>::new();
    pods.iter().for_each(|pod| by_node.entry(target(pod)).or_default().push(pod));
    let (mut posts, mut surplus) = (Vec::new(), Vec::new());
    for node in nodes {
        // A NoSchedule taint keeps a new pod away, and lets one that is there stay.
        let is_settled = || {
            by_node
                .get(&*node.metadata.name)
                .into_iter()
                .flatten()
                .any(|pod| pod.is_active() && pod.node().is_some())
        };
        if !(wishes.admits(node) || (wishes.selects(node) && is_settled())) {
            continue;
        }
        let mut post = Post { node, current: None, outdated: None, is_clearing: false };
        for pod in by_node.remove(&*node.metadata.name).unwrap_or_default() {
            let is_current = pod.metadata.labels.get(REVISION_LABEL)
                == model.metadata.labels.get(REVISION_LABEL);
            match if is_current { &mut post.current } else { &mut post.outdated } {
                _ if !pod.is_active() => post.is_clearing |= pod.metadata.is_deleted(),
                slot @ None => *slot = Some(pod),
                Some(_) => surplus.push(pod),
            }
        }
        // It cannot be replaced there, so it is left alone.
        if !wishes.admits(node) && post.current.is_none() {
            post.current = post.outdated.take();
        }
        posts.push(post);
    }
    surplus.extend(by_node.into_values().flatten().filter(|pod| pod.is_active()));
    (posts, surplus)
}
