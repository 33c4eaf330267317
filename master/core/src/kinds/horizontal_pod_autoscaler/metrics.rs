//! Works out how many replicas one metric asks for, as Kubernetes does.

use drupe_model::kinds::horizontal_pod_autoscaler::{
    AutoscalerSpec, Metric, MetricValue, ResourceMetric,
};
use drupe_model::kinds::pod::Phase;
use drupe_model::quantity::{CPU, Quantity};
use drupe_model::{Pod, Time};

use crate::store::Store;

/// Ratios are in thousandths.
const ONE: u128 = 1000;
const DEFAULT_TOLERANCE: u64 = 100;
/// A pod's use of the CPU counts once it has been ready for this long, because a start is busy.
const WARM_UP_SECONDS: u32 = 15;

/// The totals of some pods, in thousandths of the resource.
#[derive(Clone, Copy, Default)]
struct Sum {
    pods: u128,
    used: u128,
    requested: u128,
}

impl Sum {
    fn plus(self, other: Self) -> Self {
        Self {
            pods: self.pods + other.pods,
            used: self.used + other.used,
            requested: self.requested + other.requested,
        }
    }

    /// What these pods would use if they were on target.
    fn goal(self, target: &MetricValue) -> u128 {
        match (target.average_utilization, &target.average_value) {
            (Some(percent), _) => self.requested * u128::from(percent) / 100,
            (_, value) => self.pods * u128::from(value.as_ref().map_or(0, Quantity::millis)),
        }
    }

    fn ratio(self, target: &MetricValue) -> u128 {
        self.used * ONE / self.goal(target).max(1)
    }
}

/// Returns the pod's requests, and its usage if all its containers were measured.
fn measure(
    pod: &Pod,
    source: &ResourceMetric,
    needs_requests: bool,
    store: &Store,
) -> Result<(u128, Option<u128>), String> {
    let (mut requested, mut used, resource) = (0, Some(0), &source.name);
    let all =
        pod.spec.init_containers.iter().filter(|it| it.is_sidecar()).chain(&pod.spec.containers);
    let containers =
        Vec::from_iter(all.filter(|it| source.container.is_empty() || it.name == source.container));
    for container in &containers {
        let request = container.resources.requests.get(resource).map_or(0, Quantity::millis);
        if needs_requests && request == 0 {
            return Err(format!("the container {} has no request for {resource}", container.name));
        }
        let usage = store
            .measurements
            .get(&*pod.metadata.uid)
            .and_then(|all| all.iter().find(|it| it.name == container.name));
        let amount = usage.map(|it| {
            if resource == CPU { it.cpu_millis.into() } else { u128::from(it.memory_bytes) * ONE }
        });
        (requested, used) =
            (requested + u128::from(request), used.zip(amount).map(|(sum, amount)| sum + amount));
    }
    Ok((requested, used.filter(|_| !containers.is_empty())))
}

/// Returns the replicas that the metric asks for and the measured usage, or why there is none.
pub fn recommend(
    metric: &Metric,
    spec: &AutoscalerSpec,
    current: u32,
    pods: &[&Pod],
    store: &Store,
    now: Time,
) -> Result<(u32, MetricValue), String> {
    let Some(source @ ResourceMetric { target: Some(target), .. }) = metric.source() else {
        return Err("a metric has no target".into());
    };
    let [mut measured, mut starting, mut missing] = [Sum::default(); 3];
    for pod in pods {
        let (requested, used) = measure(pod, source, target.average_utilization.is_some(), store)?;
        let (group, used) = match used {
            _ if pod.status.phase == Some(Phase::Pending) => (&mut starting, 0),
            None => (&mut missing, 0),
            Some(_) if source.name == CPU && !pod.is_available(WARM_UP_SECONDS, now) => {
                (&mut starting, 0)
            }
            Some(used) => (&mut measured, used),
        };
        *group = group.plus(Sum { pods: 1, used, requested });
    }
    if measured.pods == 0 {
        return Err(format!("no ready pod's {} has been measured", source.name));
    }
    let usage = MetricValue {
        r#type: None,
        average_value: Some(Quantity::of(
            &source.name,
            (measured.used / measured.pods).try_into().unwrap_or(u64::MAX),
        )),
        average_utilization: target
            .average_utilization
            .map(|_| narrow(measured.used * 100 / measured.requested)),
    };
    // Assume whatever makes the change smallest for the pods that were not measured.
    let is_up = measured.ratio(target) > ONE;
    let busy =
        missing.goal(target).max(target.average_utilization.map_or(0, |_| missing.requested));
    let all =
        measured.plus(if is_up { starting.plus(missing) } else { Sum { used: busy, ..missing } });
    let rules = spec.behavior.as_ref().map(|it| if is_up { &it.scale_up } else { &it.scale_down });
    let tolerance =
        rules.and_then(|it| it.tolerance.as_ref()).map_or(DEFAULT_TOLERANCE, Quantity::millis);
    let (ratio, wanted) =
        (all.ratio(target), narrow((all.used * all.pods).div_ceil(all.goal(target).max(1))));
    let replicas = match is_up {
        _ if ratio.abs_diff(ONE) <= tolerance.into() || is_up != (ratio > ONE) => current,
        true => wanted.max(current),
        false => wanted.min(current),
    };
    Ok((replicas, usage))
}

fn narrow(number: u128) -> u32 {
    number.try_into().map_or(i32::MAX, |it: i32| it).unsigned_abs()
}
