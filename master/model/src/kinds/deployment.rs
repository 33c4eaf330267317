//! Deployment: keeps a number of pods running, and rolls out changes to them.

use drupe_macros::schema;
use serde::Serialize;

use crate::int_or_percent::IntOrPercent;
use crate::kind::Kind;
use crate::meta::{Conditions, Metadata};
use crate::pod_spec::PodTemplate;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::rollout::{IMAGES_ANNOTATION, OUTCOME_ANNOTATION, TEMPLATE_HASH_LABEL};
use crate::selector::LabelSelector;
use crate::workload::{
    Strategy, StrategyType, forbid_in_selector, validate_rollout_annotations, validate_workload,
};

/// The annotation that holds the revision number of a Deployment and of its ReplicaSets.
pub const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

/// Keeps a number of pods running, and rolls out changes to them.
#[schema(kind, keep_empty)]
pub struct Deployment {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: DeploymentSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: DeploymentStatus,
}

/// How many pods a Deployment keeps, what they run, and how they are replaced.
#[schema]
pub struct DeploymentSpec {
    /// The number of pods. The default is 1.
    #[field(proto = 1)]
    pub replicas: Option<u32>,
    /// How long a pod must be ready before it counts as available.
    #[field(proto = 5)]
    pub min_ready_seconds: u32,
    /// Selects the Deployment's pods. It must match the template's labels, and cannot change.
    #[field(proto = 2)]
    pub selector: LabelSelector,
    /// The pod template. Changing it starts a rollout.
    #[field(proto = 3)]
    pub template: PodTemplate,
    /// How old pods are replaced by new ones.
    #[field(proto = 4)]
    pub strategy: Strategy,
    /// How many old ReplicaSets are kept. The default is 10.
    #[field(proto = 6)]
    pub revision_history_limit: Option<u32>,
    /// How long a rollout may make no progress before it counts as stalled. The default is 600.
    #[field(proto = 9)]
    pub progress_deadline_seconds: Option<u32>,
    /// If true, the rollout is paused at its current step.
    #[field(proto = 7)]
    pub paused: bool,
}

/// Counts of a Deployment's pods.
#[schema]
pub struct DeploymentStatus {
    /// The latest generation that the controller has processed.
    pub observed_generation: u64,
    /// The number of pods across all revisions.
    pub replicas: u32,
    /// The number of pods that have the current template.
    pub updated_replicas: u32,
    /// The number of ready pods.
    pub ready_replicas: u32,
    /// The number of pods that have been ready for `minReadySeconds`.
    pub available_replicas: u32,
    /// The number of desired pods that are not available.
    pub unavailable_replicas: u32,
    /// The `Available` and `Progressing` conditions.
    pub conditions: Conditions,
}

impl Resource for Deployment {
    const API: Api = Api { is_scalable: true, is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: Default::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = Some(Workload {
        template: |it| (&it.spec.template.metadata, &it.spec.template.spec),
        template_mut: |it| (&mut it.spec.template.metadata, &mut it.spec.template.spec),
        selector: |it| Some(&it.spec.selector),
        availability: |it| Some([it.spec.replicas?, it.status.available_replicas]),
    });
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Ready", |it, _| {
            format!("{}/{}", it.status.ready_replicas, it.spec.replicas.unwrap_or(0))
        }),
        Column::new("Up-to-date", |it, _| it.status.updated_replicas.to_string()),
        Column::new("Available", |it, _| it.status.available_replicas.to_string()),
        Column::AGE,
        Column::wide("Containers", |it, _| it.spec.template.container_names()),
        Column::wide("Images", |it, _| it.spec.template.images()),
        Column::wide("Selector", |it, _| it.spec.selector.to_string()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        let Self { metadata, spec, .. } = self;
        // These annotations belong on a ReplicaSet, but `kubectl rollout undo` copies them to the
        // Deployment.
        metadata
            .annotations
            .retain(|key, _| ![OUTCOME_ANNOTATION, IMAGES_ANNOTATION].contains(&&**key));
        spec.template.spec.set_defaults();
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.progress_deadline_seconds.get_or_insert(600);
        spec.strategy.set_defaults(IntOrPercent::Percent(25), IntOrPercent::Percent(25));
    }

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        validate_rollout_annotations(Kind::Deployment, &self.metadata.annotations, findings);
        validate_workload(spec.replicas, &spec.selector, &spec.template, findings);
        forbid_in_selector(TEMPLATE_HASH_LABEL, &spec.selector, findings);
        if spec.progress_deadline_seconds <= Some(spec.min_ready_seconds) {
            findings.refuse(Problem::new(
                "spec.progressDeadlineSeconds",
                "must be more than minReadySeconds",
            ));
        }
        spec.strategy.validate("spec.strategy", StrategyType::Recreate, findings);
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
