//! Running totals of what each ResourceQuota counts, so that a write is checked without a scan.

use std::collections::BTreeMap;

use drupe_model::kinds::resource_quota::{Counted, QuotaScope};
use drupe_model::kinds::service::ServiceType;
use drupe_model::pod_spec::container::Container;
use drupe_model::quantity::{CPU, MEMORY, Quantities, Quantity, STORAGE};
use drupe_model::{Key, Kind, Object, Pod, ResourceQuota, Typed};

use super::Store;

/// All amounts are in thousandths.
const ONE: u64 = 1000;

/// For each quota, the total of each name in its `hard`, in that order.
pub(super) type Totals = BTreeMap<Key, Vec<u128>>;

/// Whether the pod holds its resources. A deleted pod on a lost board must not block its own
/// replacement.
fn is_charged(pod: &Pod) -> bool {
    !(pod.is_finished() || pod.metadata.is_deleted() && pod.is_unknown())
}

fn is_in_scope(quota: &ResourceQuota, pod: &Pod) -> bool {
    let is_best_effort = || {
        [CPU, MEMORY].iter().all(|it| pod.spec.requests().get(it).is_none_or(|amount| *amount == 0))
    };
    quota.spec.scope_requirements().all(|test| match test.scope_name {
        Some(QuotaScope::Terminating) => pod.spec.active_deadline_seconds.is_some(),
        Some(QuotaScope::NotTerminating) => pod.spec.active_deadline_seconds.is_none(),
        Some(QuotaScope::BestEffort) => is_best_effort(),
        Some(QuotaScope::NotBestEffort) => !is_best_effort(),
        Some(QuotaScope::PriorityClass) | None => test.admits_class(&pod.spec.priority_class_name),
    })
}

fn amount(counted: Counted, object: &Object) -> Option<u64> {
    match (counted, object) {
        (Counted::Objects(resource), _) => {
            let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
            ((object.kind().plural(), object.kind().group()) == (plural, group)).then_some(ONE)
        }
        (_, Object::Pod(pod)) if !is_charged(pod) => None,
        (Counted::Pods, Object::Pod(_)) => Some(ONE),
        (Counted::Requests(resource), Object::Pod(pod)) => {
            pod.spec.requests().get(resource).copied()
        }
        (Counted::Limits(resource), Object::Pod(pod)) => pod.spec.limits().get(resource).copied(),
        (Counted::LoadBalancers, Object::Service(service)) => {
            service.is(ServiceType::LoadBalancer).then_some(ONE)
        }
        (Counted::NodePorts, Object::Service(service)) => {
            Some(service.node_ports().count() as u64 * ONE)
        }
        (Counted::Claims(class), Object::PersistentVolumeClaim(claim)) => {
            (*claim.spec.storage_class_name == class).then_some(ONE)
        }
        (Counted::Storage(class), Object::PersistentVolumeClaim(claim))
            if class.is_none_or(|it| *claim.spec.storage_class_name == it) =>
        {
            claim.spec.resources.requests.get(STORAGE).map(Quantity::millis)
        }
        _ => None,
    }
}

/// Returns what the object adds to each of the quota's totals.
fn charges<'a>(quota: &'a ResourceQuota, object: Option<&'a Object>) -> impl Iterator<Item = u128> {
    let object = object.filter(|it| Pod::of(it).is_none_or(|pod| is_in_scope(quota, pod)));
    quota.spec.hard.keys().map(move |name| {
        object.and_then(|it| amount(Counted::parse(name)?, it)).unwrap_or(0).into()
    })
}

/// Returns a container that could use any amount of something that the quota limits.
fn unbounded<'a>(name: &str, pod: &'a Pod) -> Option<&'a Container> {
    let mut containers = pod.spec.init_containers.iter().chain(&pod.spec.containers);
    containers.find(|it| match Counted::parse(name) {
        Some(Counted::Requests(resource @ (CPU | MEMORY))) => {
            !it.resources.requests.contains_key(resource)
        }
        Some(Counted::Limits(resource @ (CPU | MEMORY))) => {
            !it.resources.limits.contains_key(resource)
        }
        _ => false,
    })
}

fn quantity(name: &str, millis: u128) -> Quantity {
    Quantity::of(name, millis.try_into().unwrap_or(u64::MAX))
}

impl Store {
    pub fn quotas_of<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a ResourceQuota> {
        let applies = self.count(Kind::ResourceQuota) > 0 && object.kind() != Kind::Event;
        let quotas =
            applies.then(|| self.list(Kind::ResourceQuota, Some(&object.metadata().namespace)));
        quotas.into_iter().flatten().filter_map(ResourceQuota::of)
    }

    fn totals(&self, quota: &ResourceQuota) -> &[u128] {
        self.quota_totals.get(&quota.metadata.key(Kind::ResourceQuota)).map_or(&[], Vec::as_slice)
    }

    pub fn quota_usage(&self, quota: &ResourceQuota) -> Quantities {
        quota
            .spec
            .hard
            .keys()
            .zip(self.totals(quota))
            .map(|(name, used)| (name.clone(), quantity(name, *used)))
            .collect()
    }

    /// Says which quota a write would exceed. A write that adds nothing is always allowed.
    pub fn check_quotas(&self, old: Option<&Object>, new: &Object) -> Result<(), String> {
        for quota in self.quotas_of(new) {
            let own = &quota.metadata.name;
            let has_new_spec = |pod: &&Pod| {
                old.and_then(Pod::of).is_none_or(|old| old.revision() != pod.revision())
            };
            let pod = Pod::of(new).filter(has_new_spec).filter(|pod| is_in_scope(quota, pod));
            let amounts =
                self.totals(quota).iter().zip(charges(quota, old).zip(charges(quota, Some(new))));
            for ((name, hard), (used, (before, after))) in quota.spec.hard.iter().zip(amounts) {
                if let Some(container) = pod.and_then(|pod| unbounded(name, pod)) {
                    return Err(format!(
                        "failed quota: {own}: must specify {name} for: {}",
                        container.name
                    ));
                }
                if after > before && used + after - before > hard.millis().into() {
                    let (wanted, used) = (quantity(name, after - before), quantity(name, *used));
                    return Err(format!(
                        "exceeded quota: {own}, requested: {name}={wanted}, used: {name}={used}, limited: {name}={hard}"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Updates the totals for a change that has just been made.
    pub(super) fn count_for_quotas(&mut self, old: Option<&Object>, new: Option<&Object>) {
        let Some(object) = new.or(old) else { return };
        let mut all = std::mem::take(&mut self.quota_totals);
        if object.kind() == Kind::ResourceQuota
            && old.zip(new).is_none_or(|(old, new)| !old.has_spec_of(new))
        {
            all.remove(&object.key());
        }
        for quota in self.quotas_of(object) {
            let add = |totals: &mut Vec<u128>, old: Option<&Object>, new: Option<&Object>| {
                for (total, (before, after)) in
                    totals.iter_mut().zip(charges(quota, old).zip(charges(quota, new)))
                {
                    *total = *total + after - before;
                }
            };
            all.entry(quota.metadata.key(Kind::ResourceQuota))
                .and_modify(|totals| add(totals, old, new))
                .or_insert_with(|| {
                    let mut totals = vec![0; quota.spec.hard.len()];
                    let objects = Kind::ALL
                        .iter()
                        .flat_map(|kind| self.scan_kind(*kind, Some(&quota.metadata.namespace)));
                    objects.for_each(|object| add(&mut totals, None, Some(&object)));
                    totals
                });
        }
        self.quota_totals = all;
    }
}
