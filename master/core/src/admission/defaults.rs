//! Gives new pods and claims what the PriorityClasses, LimitRanges and StorageClasses say.

use drupe_model::kinds::limit_range::LimitType;
use drupe_model::pod_spec::PodSpec;
use drupe_model::{Kind, LimitRange, PersistentVolumeClaim, PriorityClass, StorageClass, Typed};

use crate::store::Store;

fn limit_ranges<'a>(store: &'a Store, namespace: &'a str) -> impl Iterator<Item = &'a LimitRange> {
    store.list(Kind::LimitRange, Some(namespace)).filter_map(LimitRange::of)
}

/// Sets the pod's priority and its default resources. The error says why it may not be created.
pub fn complete_pod(store: &Store, spec: &mut PodSpec, namespace: &str) -> Result<(), String> {
    let class = match &*spec.priority_class_name {
        "" => store.all::<PriorityClass>().find(|class| class.global_default),
        name => Some(
            store
                .find::<PriorityClass>("", name)
                .ok_or(format!("the PriorityClass {name} does not exist"))?,
        ),
    };
    if *spec.priority != 0 && class.is_none_or(|class| class.value != *spec.priority) {
        return Err(
            "its priority is not that of its class; remove it, and set priorityClassName".into()
        );
    }
    if let Some(class) = class {
        spec.priority_class_name = class.metadata.name.to_string();
        *spec.priority = class.value;
        if spec.preemption_policy.is_unset() || class.preemption_policy != Some(Default::default())
        {
            *spec.preemption_policy = class.preemption_policy.unwrap_or_default();
        }
    }
    limit_ranges(store, namespace).for_each(|range| range.set_pod_defaults(spec));
    limit_ranges(store, namespace)
        .try_for_each(|range| range.check_pod(spec).map_err(|cause| by_range(&cause, range)))
}

pub fn complete_claim(store: &Store, claim: &mut PersistentVolumeClaim) -> Result<(), String> {
    let defaults = store.all::<StorageClass>().filter(|class| class.is_default());
    if let Some(class) = defaults.max_by_key(|class| class.metadata.creation_timestamp)
        && claim.spec.storage_class_name.is_unset()
    {
        *claim.spec.storage_class_name = class.metadata.name.to_string();
    }
    check_claim_size(store, claim)
}

pub fn check_claim_size(store: &Store, claim: &PersistentVolumeClaim) -> Result<(), String> {
    limit_ranges(store, &claim.metadata.namespace).try_for_each(|range| {
        let outcome = range
            .rule(LimitType::PersistentVolumeClaim)
            .map_or(Ok(()), |rule| rule.check(&claim.spec.resources));
        outcome.map_err(|cause| by_range(&format!("the claim {cause}"), range))
    })
}

fn by_range(cause: &str, range: &LimitRange) -> String {
    format!("{cause}, by the LimitRange {}", range.metadata.name)
}
