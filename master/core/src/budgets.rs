//! Says whether the PodDisruptionBudgets allow a pod or a board to be stopped.
//!
//! A decision counts the pods afresh, because the status may not yet show an eviction in the same
//! batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::pod::Phase;
use drupe_model::kinds::pod_disruption_budget::{BudgetStatus, UnhealthyPolicy};
use drupe_model::{Kind, Node, Object, Pod, PodDisruptionBudget, Typed};

use crate::store::Store;

pub(crate) fn budgets_for<'a>(
    pod: &'a Pod,
    store: &'a Store,
) -> impl Iterator<Item = &'a PodDisruptionBudget> {
    let all = store.list(Kind::PodDisruptionBudget, Some(&pod.metadata.namespace));
    all.filter_map(PodDisruptionBudget::of).filter(|budget| budget.selects(pod))
}

pub(crate) fn is_healthy(pod: &Pod) -> bool {
    pod.is_active() && pod.ready_since().is_some()
}

pub(crate) fn replicas(workload: &Object) -> Option<u32> {
    workload.replicas().or(workload.availability().map(|[wanted, _]| wanted))
}

/// Returns the uid of the workload that decides how many such pods there are, and that number. Any
/// other pod stands for itself.
fn scale<'a>(pod: &'a Pod, store: &'a Store) -> (&'a str, u32) {
    let owner = pod.metadata.controller_key().and_then(|key| store.get(&key));
    let top = owner.and_then(|it| store.get(&it.metadata().controller_key()?)).or(owner);
    let scale = top.and_then(|it| Some((&*it.metadata().uid, replicas(it)?)));
    scale.unwrap_or((&pod.metadata.uid, 1))
}

pub(crate) fn status(
    budget: &PodDisruptionBudget,
    store: &Store,
    is_healthy: impl Fn(&Pod) -> bool,
) -> BudgetStatus {
    let (namespace, mut scales, mut healthy) =
        (&*budget.metadata.namespace, BTreeMap::new(), 0_u32);
    let mut add = |pod: Arc<Pod>| {
        if budget.selects(&pod) && !pod.is_finished() {
            let (uid, replicas) = scale(&pod, store);
            scales.insert(uid.to_owned(), replicas);
            healthy += u32::from(is_healthy(&pod));
        }
    };
    match store.rarest_label(namespace, budget.spec.selector.iter().flat_map(|it| &it.match_labels))
    {
        Some(term) => store.scan_with(&term).for_each(&mut add),
        None => store.scan(Some(namespace)).for_each(&mut add),
    }
    let expected = scales.into_values().fold(0, u32::saturating_add);
    let desired = match (budget.spec.min_available, budget.spec.max_unavailable) {
        (Some(least), _) => least.rounded_up(expected),
        (None, Some(most)) => expected.saturating_sub(most.rounded_up(expected)),
        (None, None) => 0,
    };
    BudgetStatus {
        observed_generation: budget.metadata.generation,
        disruptions_allowed: healthy.saturating_sub(desired),
        current_healthy: healthy,
        desired_healthy: desired,
        expected_pods: expected,
    }
}

/// Refuses an eviction that a budget does not allow now. Clients retry on the status 429.
pub fn check_eviction(pod: &Pod, store: &Store) -> Result<(), Failure> {
    if !pod.is_active() || pod.status.phase == Some(Phase::Pending) {
        return Ok(());
    }
    for budget in budgets_for(pod, store) {
        let BudgetStatus { disruptions_allowed, current_healthy, desired_healthy, .. } =
            status(budget, store, is_healthy);
        let allows_unhealthy = budget.spec.unhealthy_pod_eviction_policy
            == Some(UnhealthyPolicy::AlwaysAllow)
            || current_healthy >= desired_healthy;
        if disruptions_allowed == 0 && (is_healthy(pod) || !allows_unhealthy) {
            let (pod, budget) = (&pod.metadata.name, &budget.metadata.name);
            let message = format!(
                "pod/{pod} cannot be evicted yet: the disruption budget {budget} needs {desired_healthy} ready pods, and has {current_healthy}"
            );
            return Err(Failure::new(429, message));
        }
    }
    Ok(())
}

/// Returns a budget that a reboot of the board would break. `is_going_down` tells the boards that
/// have been told to reboot, but whose pods may still be ready.
pub(crate) fn broken_by_reboot<'a>(
    node: &'a str,
    store: &'a Store,
    is_going_down: impl Fn(&Node) -> bool,
) -> Option<&'a PodDisruptionBudget> {
    let stays = |pod: &Pod| {
        let board = store.peek::<Node>("", &pod.spec.node_name);
        is_healthy(pod) && board.is_some_and(|it| it.metadata.name != node && !is_going_down(&it))
    };
    let mut budgets =
        store.pods_on(node).filter(|pod| is_healthy(pod)).flat_map(|pod| budgets_for(pod, store));
    budgets.find(|budget| {
        let after = status(budget, store, stays);
        after.current_healthy < after.desired_healthy
    })
}
