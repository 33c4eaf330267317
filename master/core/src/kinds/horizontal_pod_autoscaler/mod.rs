//! HorizontalPodAutoscalers: sets a workload's replicas after each round of measurements.
//!
//! `metrics` works out how many replicas the usage asks for, and `pace` how far to go now.

mod metrics;
mod pace;

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::api::failure::Failure;
use drupe_model::ownership::{Writer, record_update};
use drupe_model::{HorizontalPodAutoscaler, Kind, Node, Object, Pod, ReplicaSet, Time, Typed};
use drupe_wire::report::{ContainerUsage, Usage};
use smol_str::SmolStr;

use self::pace::History;
use crate::action::Action;
use crate::admission::{Admission, Deletion, Request, check_scale};
use crate::controller::{Context, Controller, Members, Runs, Watch};
use crate::store::{NewEvent, Store};

/// The member that tells the controller that there are new measurements.
pub const MEASURED: &str = "measured";
const ABLE: &str = "AbleToScale";
const ACTIVE: &str = "ScalingActive";
const LIMITED: &str = "ScalingLimited";

impl Admission for HorizontalPodAutoscaler {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        self.target().map_or(Ok(()), |key| check_scale(request.store, request.permissions, &key))
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Controller for HorizontalPodAutoscaler {
    type State = History;
    const WATCHES: &[Watch] = &[Watch::itself::<Self>()];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        history: &mut History,
        changed: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        if !changed.contains(MEASURED) {
            return Vec::new();
        }
        let (store, now, mut updated) = (context.store, context.now.wall, self.clone());
        let scale = decide(&mut updated, history, store, now).map(|(target, replicas)| {
            let mut scaled = target.with_replicas(replicas);
            // An apply that leaves the replicas out must not reset them.
            record_update(
                Some(target),
                &mut scaled,
                &Writer { manager: "horizontal-pod-autoscaler", subresource: "scale", now },
            );
            let event = NewEvent::normal(
                "controller",
                "SuccessfulRescale",
                format!("New size: {replicas}"),
            );
            [Action::Update(scaled), Action::Record(self.metadata.key(Self::KIND), event)]
        });
        scale.into_iter().flatten().chain([Action::Update(updated.into())]).collect()
    }
}

/// Updates the autoscaler's status, and returns its workload's new replicas if they change.
fn decide<'a>(
    autoscaler: &mut HorizontalPodAutoscaler,
    history: &mut History,
    store: &'a Store,
    now: Time,
) -> Option<(&'a Object, u32)> {
    let key = autoscaler.target()?;
    let has_rival = store
        .list(Kind::HorizontalPodAutoscaler, Some(&key.namespace))
        .filter_map(HorizontalPodAutoscaler::of)
        .any(|it| {
            it.metadata.name != autoscaler.metadata.name && it.target().as_ref() == Some(&key)
        });
    let HorizontalPodAutoscaler { metadata, spec, status } = autoscaler;
    let Some((target, current)) = store.get(&key).and_then(|it| Some((it, it.replicas()?))) else {
        status.conditions.set(ABLE, false, "FailedGetScale", &format!("{key} does not exist"), now);
        return None;
    };
    status.conditions.set(ABLE, true, "ReadyForNewScale", "", now);
    (status.current_replicas, status.desired_replicas) = (current, current);
    let pods = pods_of(target, store);
    let outcomes = Vec::from_iter(
        spec.metrics.iter().map(|it| metrics::recommend(it, spec, current, &pods, store, now)),
    );
    let measured = spec.metrics.iter().zip(&outcomes);
    status.current_metrics = measured
        .map(|(metric, outcome)| metric.measured(outcome.clone().ok().map(|(_, usage)| usage)))
        .collect();

    let highest = outcomes.iter().flatten().map(|(replicas, _)| *replicas).max();
    let recommended = match outcomes.into_iter().find_map(Result::err) {
        _ if current == 0 => Err(("ScalingDisabled", "its workload has no replicas".into())),
        _ if has_rival => {
            Err(("AmbiguousSelector", "another autoscaler has the same workload".into()))
        }
        // The missing metric might ask for more.
        Some(cause) if highest < Some(current) => Err(("FailedGetResourceMetric", cause)),
        _ => Ok(highest.unwrap_or(current)),
    };
    let (least, most) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
    let wanted = match recommended {
        Ok(replicas) => {
            status.conditions.set(ACTIVE, true, "ValidMetricFound", "", now);
            history.pace(&metadata.uid, spec.behavior.as_ref(), current, replicas, now)
        }
        Err((reason, cause)) => {
            status.conditions.set(
                ACTIVE,
                false,
                reason,
                &format!("It cannot decide, because {cause}"),
                now,
            );
            (current > 0 && !has_rival).then_some(current)?
        }
    };
    let desired = wanted.clamp(least, most);
    let reason = match desired.cmp(&wanted) {
        std::cmp::Ordering::Less => "TooManyReplicas",
        std::cmp::Ordering::Equal => "DesiredWithinRange",
        std::cmp::Ordering::Greater => "TooFewReplicas",
    };
    status.conditions.set(LIMITED, desired != wanted, reason, "", now);
    (desired != current).then(|| {
        history.record_change(current, desired, now);
        (status.desired_replicas, status.last_scale_time) = (desired, Some(now));
        (target, desired)
    })
}

fn pods_of<'a>(workload: &'a Object, store: &'a Store) -> Vec<&'a Pod> {
    let sets = store.controlled::<ReplicaSet>(workload.metadata()).into_iter();
    let owners = sets.map(|set| &set.metadata).chain([workload.metadata()]);
    let pods = owners.flat_map(|owner| store.controlled::<Pod>(owner));
    pods.filter(|pod| pod.is_active()).collect()
}

pub fn boards_to_measure(store: &Store) -> BTreeSet<String> {
    let targets = store.all::<HorizontalPodAutoscaler>().filter_map(|it| store.get(&it.target()?));
    let nodes = targets.flat_map(|target| pods_of(target, store)).filter_map(Pod::node);
    nodes
        .filter(|name| store.find::<Node>("", name).is_some_and(Node::is_ready))
        .map(Into::into)
        .collect()
}

/// Groups the boards' answers by pod. A board may report only on its own pods' containers.
pub fn by_pod(
    store: &Store,
    answers: Vec<(String, Usage)>,
) -> BTreeMap<SmolStr, Vec<ContainerUsage>> {
    let of_board = |(node, usage): &(String, Usage)| {
        Vec::from_iter(store.pods_on(node).map(|pod| {
            let find = |name: &str| {
                usage.containers.iter().find(|it| it.pod == pod.metadata.uid && it.name == name)
            };
            (
                pod.metadata.uid.clone(),
                pod.spec.all_containers().filter_map(|it| find(&it.name).cloned()).collect(),
            )
        }))
    };
    answers.iter().flat_map(of_board).collect()
}
