//! Explains why a pod or a workload was scheduled where it is, or why it is pending.

use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::api::why::Why;
use drupe_model::kinds::pod::{NODE_NAMED, SCHEDULED};
use drupe_model::pod_spec::PodTemplate;
use drupe_model::{Key, Kind, Object, Packed, Pod, Typed};
use smol_str::SmolStr;

use crate::admission::complete_pod;
use crate::kinds::daemon_set::target::Targets;
use crate::scheduler::Scheduler;
use crate::store::{Store, Term};

/// Of a DaemonSet with more pods than this, only those on the described nodes count as absent.
const MAX_ABSENT: usize = 2000;

/// Returns the object's pods, also through a ReplicaSet or a Job, in no useful order.
fn owned_pods<'a>(store: &'a Store, object: &Object) -> impl Iterator<Item = &'a Packed> + use<'a> {
    let term = |owner: &Object| Term::Owner(owner.metadata().uid.clone());
    let parts = [Kind::ReplicaSet, Kind::Job].map(|kind| store.packed_with(kind, &term(object)));
    let terms = parts.into_iter().flatten().map(move |it| term(&it.unpack())).chain([term(object)]);
    let namespace = object.metadata().namespace.clone();
    let pods = terms.flat_map(move |term| store.unsorted_with(Kind::Pod, &term));
    pods.filter(move |pod| pod.namespace() == namespace)
}

/// Returns the object if it is a pod, and otherwise the active ones of the pods that it owns.
fn active_pods<'a, Owned: Iterator<Item = &'a Packed>>(
    object: &Object,
    owned: Owned,
) -> impl Iterator<Item = Arc<Pod>> + use<'a, Owned> {
    let active = owned.filter_map(Packed::get::<Pod>).filter(|pod| pod.is_active());
    Pod::from_object(object.clone()).into_iter().chain(active)
}

pub(crate) fn pods_of<'a>(
    store: &'a Store,
    object: &Object,
) -> impl Iterator<Item = Arc<Pod>> + use<'a> {
    active_pods(object, owned_pods(store, object))
}

/// A pod or a workload, with its pods. Taking it is quick even for a whole fleet's pods.
pub struct Snapshot {
    object: Object,
    owned: Vec<Packed>,
}

/// What an explanation needs to know of a [`Snapshot`]'s active pods.
pub struct Counted {
    object: Object,
    total: usize,
    pending: usize,
    /// A pending pod if there is one, and otherwise the newest pod.
    chosen: Option<Arc<Pod>>,
}

impl Snapshot {
    pub fn take(store: &Store, key: &Key) -> Result<Self, Failure> {
        let object = store.get(key).cloned().ok_or_else(|| Failure::not_found(key))?;
        let owned = owned_pods(store, &object).cloned().collect();
        Ok(Self { object, owned })
    }

    /// Reads every pod, so the master does this on another thread than the engine's.
    pub fn count(self) -> Counted {
        let (mut total, mut pending) = (0, 0);
        let chosen = active_pods(&self.object, self.owned.iter())
            .inspect(|pod| {
                (total, pending) = (total + 1, pending + usize::from(pod.node().is_none()))
            })
            .max_by_key(|pod| {
                (pod.node().is_none(), pod.metadata.creation_timestamp, pod.metadata.name.clone())
            });
        Counted { object: self.object, total, pending, chosen }
    }
}

/// Explains the placement of the chosen pod or, if there is none, of a pod of the template.
pub fn explain(store: &Store, scheduler: &mut Scheduler, counted: Counted) -> Result<Why, Failure> {
    let Counted { ref object, total, pending, chosen } = counted;
    let key = &object.key();
    let chosen_pod = chosen.filter(|_| key.kind != Kind::DaemonSet);
    let chosen = chosen_pod.as_deref();
    let mut subject = match (object, chosen) {
        // Use the template, because each of the set's pods is restricted to its own node.
        (Object::DaemonSet(set), _) => Targets::new(set, store).current.pod,
        (_, Some(pod)) => pod.clone(),
        (_, None) => {
            let (metadata, spec) = object
                .template()
                .ok_or_else(|| Failure::new(400, format!("{key} is not a pod or a workload")))?;
            let template = PodTemplate { metadata: metadata.clone(), spec: spec.clone() };
            Pod::from_template(&template, key.kind, object.metadata())
        }
    };
    subject.spec.set_pod_defaults();
    if chosen.is_none() {
        let refusal = |cause| {
            Failure::forbidden(key, &format!("its pods cannot be created, because {cause}"))
        };
        complete_pod(store, &mut subject.spec, &key.namespace).map_err(refusal)?;
    }
    let binding = chosen
        .filter(|pod| pod.node().is_some())
        .and_then(|pod| pod.status.conditions.get(SCHEDULED));
    if binding.is_some_and(|binding| binding.reason != NODE_NAMED) {
        subject.spec.node_name = SmolStr::default();
    }
    let absent: Vec<_> = match object {
        Object::DaemonSet(set) if total > MAX_ABSENT => {
            let nodes = scheduler.examined_nodes(&subject);
            let pods = nodes.iter().flat_map(|node| store.pods_for(&set.metadata, node));
            pods.filter(|pod| pod.is_active()).map(|pod| Arc::new(pod.clone())).collect()
        }
        Object::DaemonSet(_) => pods_of(store, object).collect(),
        _ => chosen_pod.iter().cloned().collect(),
    };
    let mut explanation = scheduler.explain(&subject, absent.into_iter());
    if object.availability().is_some_and(|[wanted, _]| total < wanted as usize)
        && let Err(cause) = store.check_quotas(None, &subject.into())
    {
        explanation.advice = format!("It cannot create another pod: {cause}");
    }
    Ok(Why {
        pod: chosen.map(|pod| pod.metadata.name.to_string()),
        node: chosen.and_then(Pod::node).map(Into::into),
        reason: binding.map(|binding| binding.message.to_string()),
        placed: total - pending,
        pending,
        explanation,
    })
}
