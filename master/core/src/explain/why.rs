//! Explains why a pod or a workload was scheduled where it is, or why it is pending.

use drupe_model::api::failure::Failure;
use drupe_model::api::why::Why;
use drupe_model::kinds::pod::{NODE_NAMED, SCHEDULED};
use drupe_model::pod_spec::PodTemplate;
use drupe_model::{Key, Object, Pod};

use crate::admission::complete_pod;
use crate::kinds::daemon_set::target::Targets;
use crate::scheduler::Scheduler;
use crate::store::Store;

pub(crate) fn pods_of<'a>(store: &'a Store, object: &'a Object, depth: usize) -> Vec<&'a Pod> {
    match object {
        Object::Pod(pod) => vec![pod],
        _ if depth == 0 => Vec::new(),
        _ => store
            .dependents(object.metadata())
            .flat_map(|each| pods_of(store, each, depth - 1))
            .filter(|pod| pod.is_active())
            .collect(),
    }
}

/// Explains the object's placement. For a workload, it explains a pending pod if there is one, and
/// otherwise the newest pod.
pub fn explain(store: &Store, scheduler: &mut Scheduler, key: &Key) -> Result<Why, Failure> {
    let object = store.get(key).ok_or_else(|| Failure::not_found(key))?;
    let pods = pods_of(store, object, 2);
    let pending = pods.iter().filter(|pod| pod.node().is_none()).count();
    let chosen = pods
        .iter()
        .copied()
        .max_by_key(|pod| (pod.node().is_none(), pod.metadata.creation_timestamp));
    let (chosen, mut subject, absent) = match (object, chosen) {
        // Use the template, because each of the set's pods is restricted to its own node.
        (Object::DaemonSet(set), _) => (None, Targets::new(set, store).current.pod, pods.clone()),
        (_, Some(pod)) => (chosen, pod.clone(), vec![pod]),
        (_, None) => {
            let (metadata, spec) = object
                .template()
                .ok_or_else(|| Failure::new(400, format!("{key} is not a pod or a workload")))?;
            let template = PodTemplate { metadata: metadata.clone(), spec: spec.clone() };
            (None, Pod::from_template(&template, key.kind, object.metadata()), Vec::new())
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
        subject.spec.node_name.clear();
    }
    let mut explanation = scheduler.explain(&subject, &absent);
    if object.availability().is_some_and(|[wanted, _]| pods.len() < wanted as usize)
        && let Err(cause) = store.check_quotas(None, &subject.into())
    {
        explanation.advice = format!("It cannot create another pod: {cause}");
    }
    Ok(Why {
        pod: chosen.map(|pod| pod.metadata.name.clone()),
        node: chosen.and_then(Pod::node).map(Into::into),
        reason: binding.map(|binding| binding.message.clone()),
        placed: pods.len() - pending,
        pending,
        explanation,
    })
}
