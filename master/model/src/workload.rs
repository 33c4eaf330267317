//! The types and validation that all workload kinds share.

use drupe_macros::schema;
use drupe_wire::Labels;
use drupe_wire::assignment::Restart;
use serde::{Deserialize, Serialize};

use crate::int_or_percent::IntOrPercent;
use crate::kind::Kind;
use crate::pod_spec::PodTemplate;
use crate::pod_spec::validate::placement::POD_ANNOTATIONS;
use crate::pod_spec::validate::validate_pod;
use crate::problem::{Findings, Problem, closest, join};
use crate::rollout::{STAGES_ANNOTATION, Stage, TRIAL_ANNOTATION};
use crate::schema::string_enums;
use crate::selector::LabelSelector;
use crate::validate::{label_selector, labels_and_annotations};
use crate::{rollout, steering};

/// Records the selector in a Compose file when the command line overrides it.
pub const OVERRIDDEN_ANNOTATION: &str = "drupe.io/overridden-selector";
pub const MAX_REPLICAS: u32 = 10_000;

/// The limit on the total size of a workload's pods. Each pod has a copy of the template in the
/// master's memory.
const MAX_WORKLOAD_BYTES: usize = 64 * 1024 * 1024;

/// The number of pods that a DaemonSet is assumed to have, for [`MAX_WORKLOAD_BYTES`].
const DAEMON_COPIES: usize = 1000;

/// How a workload replaces its pods.
#[schema]
pub struct Strategy {
    /// The update strategy. The default is `RollingUpdate`.
    #[field(proto = 1)]
    pub r#type: Option<StrategyType>,
    /// The limits on how fast a rolling update proceeds.
    #[field(proto = 2)]
    pub rolling_update: Option<RollingUpdate>,
}

/// The limits on how fast a rolling update proceeds.
#[schema]
pub struct RollingUpdate {
    /// How many pods may exist above the desired number.
    #[field(proto = 2)]
    pub max_surge: Option<IntOrPercent>,
    /// How many of the desired pods may be unavailable.
    #[field(proto = 1)]
    pub max_unavailable: Option<IntOrPercent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StrategyType {
    RollingUpdate,
    /// Valid only for Deployments.
    Recreate,
    /// Valid only for DaemonSets.
    OnDelete,
}

string_enums!(StrategyType);

impl Strategy {
    pub(crate) fn set_defaults(&mut self, surge: IntOrPercent, unavailable: IntOrPercent) {
        if *self.r#type.get_or_insert(StrategyType::RollingUpdate) == StrategyType::RollingUpdate {
            let rolling = self.rolling_update.get_or_insert_default();
            rolling.max_surge.get_or_insert(surge);
            rolling.max_unavailable.get_or_insert(unavailable);
        }
    }

    /// Validates the strategy. `other` is the type that this kind supports besides `RollingUpdate`.
    pub(crate) fn validate(&self, path: &str, other: StrategyType, findings: &mut Findings) {
        if self.r#type.is_some_and(|kind| kind != other && kind != StrategyType::RollingUpdate) {
            findings.refuse(Problem::new(
                join(path, "type"),
                format!("must be RollingUpdate or {other:?}"),
            ));
        }
        let Some(rolling) = &self.rolling_update else { return };
        let unavailable = join(path, "rollingUpdate.maxUnavailable");
        if self.r#type == Some(other) {
            findings.refuse(Problem::new(
                join(path, "rollingUpdate"),
                format!("cannot be combined with the type {other:?}"),
            ));
        } else if [rolling.max_surge, rolling.max_unavailable]
            .into_iter()
            .flatten()
            .all(IntOrPercent::is_zero)
        {
            findings.refuse(
                Problem::new(
                    unavailable,
                    "is 0 and so is maxSurge, so no pod could ever be replaced",
                )
                .hint("raise one of them"),
            );
        } else if matches!(rolling.max_unavailable, Some(IntOrPercent::Percent(101..))) {
            findings.refuse(Problem::new(unavailable, "cannot be over 100%"));
        }
    }

    /// Returns `maxSurge` and `maxUnavailable` as numbers of pods.
    pub fn margins(&self, wanted: u32) -> (u32, u32) {
        let Some(rolling) = &self.rolling_update else { return (0, 0) };
        let surge = rolling.max_surge.map_or(0, |share| share.rounded_up(wanted));
        let unavailable = rolling.max_unavailable.map_or(0, |share| share.rounded_down(wanted));
        // Both percentages can round to zero. Allow one unavailable pod then, or the rollout could
        // not progress.
        (surge, if surge == 0 { unavailable.max(1) } else { unavailable }.min(wanted))
    }
}

/// Validates the fields that all workloads have. `replicas` is `None` for a DaemonSet.
pub(crate) fn validate_workload(
    replicas: Option<u32>,
    selector: &LabelSelector,
    template: &PodTemplate,
    findings: &mut Findings,
) {
    if let Some(replicas) = replicas.filter(|&replicas| replicas > MAX_REPLICAS) {
        findings.refuse(Problem::new(
            "spec.replicas",
            format!("is {replicas}, but the most is {MAX_REPLICAS}"),
        ));
    }
    let copies = replicas.map_or(DAEMON_COPIES, |replicas| replicas.min(MAX_REPLICAS) as usize);
    label_selector("spec.selector", selector, findings);
    if *selector == LabelSelector::default() {
        findings.refuse(
            Problem::new("spec.selector", "is required")
                .hint("repeat the template's labels under spec.selector.matchLabels"),
        );
    } else if !selector.matches(&template.metadata.labels) {
        findings.refuse(
            Problem::new(
                "spec.template.metadata.labels",
                format!("does not match the selector {selector}"),
            )
            .hint("give the template the labels that spec.selector asks for"),
        );
    }
    if template.spec.restart_policy != Some(Restart::Always) {
        findings.refuse(
            Problem::new("spec.template.spec.restartPolicy", "must be Always in a workload")
                .hint("use a Job for work that runs to completion"),
        );
    }
    if template.spec.active_deadline_seconds.is_some() {
        findings.refuse(Problem::new(
            "spec.template.spec.activeDeadlineSeconds",
            "can be only in a Job or a Pod",
        ));
    }
    validate_template("spec.template", template, copies, findings);
}

/// `copies` is how many pods will be made from the template.
pub(crate) fn validate_template(
    path: &str,
    template: &PodTemplate,
    copies: usize,
    findings: &mut Findings,
) {
    if drupe_wire::encode(template).len().saturating_mul(copies) > MAX_WORKLOAD_BYTES {
        let cause = format!("is over {} MiB in its {copies} copies", MAX_WORKLOAD_BYTES >> 20);
        findings.refuse(Problem::new(path, cause).hint("shorten its annotations and variables"));
    }
    if !template.spec.ephemeral_containers.is_empty() {
        findings.refuse(Problem::new(
            join(path, "spec.ephemeralContainers"),
            "cannot be in a template",
        ));
    }
    for key in
        steering::OF_PODS.into_iter().filter(|key| template.metadata.annotations.contains_key(*key))
    {
        let problem =
            Problem::new(join(&join(path, "metadata.annotations"), key), "has no effect here");
        findings.refuse(problem.hint("move it to the annotations of the DaemonSet itself"));
    }
    labels_and_annotations(&join(path, "metadata"), &template.metadata, findings);
    validate_pod(path, &template.metadata, &template.spec.with_pod_defaults(), findings);
}

/// Refuses a selector on a label that the controller adds to its pods. Such a workload could orphan
/// each pod that it creates and create another, in an endless loop.
pub(crate) fn forbid_in_selector(key: &str, selector: &LabelSelector, findings: &mut Findings) {
    if selector.requirements().any(|requirement| requirement.key == key) {
        findings.refuse(Problem::new(
            "spec.selector",
            format!("cannot use {key}, which the workload sets itself"),
        ));
    }
}

/// Validates the rollout annotations. Unknown ones are refused, because a typo would make a rollout
/// faster than intended.
pub(crate) fn validate_rollout_annotations(
    kind: Kind,
    annotations: &Labels,
    findings: &mut Findings,
) {
    let mut refuse = |key: &str, cause: &str| {
        findings.refuse(Problem::new(join("metadata.annotations", key), cause))
    };
    steering::faults(annotations).for_each(|(key, cause)| refuse(key, &cause));
    let stages = if kind == Kind::DaemonSet { rollout::stages_with_waits } else { rollout::stages };
    match stages(annotations) {
        Err(cause) => refuse(STAGES_ANNOTATION, &cause),
        Ok(stages)
            if kind == Kind::Deployment
                && stages.iter().any(|it| matches!(it, Stage::Boards(_))) =>
        {
            refuse(
                STAGES_ANNOTATION,
                "has a selector, but a Deployment's stages must be percentages such as 10%",
            );
        }
        Ok(_) => {}
    }
    if annotations
        .get(TRIAL_ANNOTATION)
        .is_some_and(|text| !matches!(text.parse(), Ok(5..=86_400_u32)))
    {
        refuse(TRIAL_ANNOTATION, "must be from 5 to 86400");
    }
    let own = steering::OF_DAEMON_SETS.into_iter().filter(|_| kind == Kind::DaemonSet);
    let known = Vec::from_iter(
        [STAGES_ANNOTATION, TRIAL_ANNOTATION].into_iter().chain(steering::OF_WORKLOADS).chain(own),
    );
    for key in annotations.keys().filter(|key| !known.contains(&key.as_str())) {
        if steering::OF_DAEMON_SETS.contains(&&**key) {
            refuse(key, "works only on a DaemonSet");
        } else if let Some(near) = closest(key, known.iter().copied()) {
            refuse(key, &format!("is unknown; did you mean {near}?"));
        } else if key.starts_with("drupe.io/")
            && key != OVERRIDDEN_ANNOTATION
            && !POD_ANNOTATIONS.contains(&&**key)
        {
            refuse(key, &format!("is unknown; choose from {}", known.join(", ")));
        }
    }
}
