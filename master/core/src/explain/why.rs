//! Explains why a pod or a workload was scheduled where it is, or why it is pending.

use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::api::why::Why;
use drupe_model::kinds::pod::{NODE_NAMED, SCHEDULED};
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::PodTemplate;
use drupe_model::{Key, Kind, Object, Packed, Pod, Typed};
use smol_str::SmolStr;

use crate::admission::complete_pod;
use crate::kinds::daemon_set::target::Targets;
use crate::scheduler::Scheduler;
use crate::store::{Store, Term};

/// Returns the object if it is a pod, and otherwise its active pods, also through a ReplicaSet or a Job.
pub(crate) fn pods_of<'a>(
    store: &'a Store,
    object: &Object,
) -> impl Iterator<Item = Arc<Pod>> + use<'a> {
    let term = |owner: &Metadata| Term::Owner(owner.uid.clone());
    let parts =
        [Kind::ReplicaSet, Kind::Job].map(|kind| store.packed_with(kind, &term(object.metadata())));
    let owners = parts.into_iter().flatten().map(Packed::unpack).chain([object.clone()]);
    let namespace = object.metadata().namespace.clone();
    let owned = owners.flat_map(move |owner| store.packed_with(Kind::Pod, &term(owner.metadata())));
    let owned =
        owned.filter(move |pod| pod.namespace() == namespace).filter_map(Packed::get::<Pod>);
    Pod::from_object(object.clone()).into_iter().chain(owned.filter(|pod| pod.is_active()))
}

/// Explains the object's placement. For a workload, it explains a pending pod if there is one, and
/// otherwise the newest pod.
pub fn explain(store: &Store, scheduler: &mut Scheduler, key: &Key) -> Result<Why, Failure> {
    let object = store.get(key).ok_or_else(|| Failure::not_found(key))?;
    let (mut total, mut pending) = (0, 0);
    let chosen = pods_of(store, object)
        .inspect(|pod| (total, pending) = (total + 1, pending + usize::from(pod.node().is_none())))
        .max_by_key(|pod| (pod.node().is_none(), pod.metadata.creation_timestamp));
    let is_daemon_set = key.kind == Kind::DaemonSet;
    let chosen = chosen.filter(|_| !is_daemon_set);
    let absent =
        is_daemon_set.then(|| pods_of(store, object)).into_iter().flatten().chain(chosen.clone());
    let chosen = chosen.as_deref();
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
    let mut explanation = scheduler.explain(&subject, absent);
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
