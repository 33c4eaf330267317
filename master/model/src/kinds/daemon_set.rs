//! DaemonSet: keeps one pod running on each board that matches its rules.

use drupe_macros::schema;
use serde::Serialize;

use crate::int_or_percent::IntOrPercent;
use crate::kind::Kind;
use crate::meta::Metadata;
use crate::pod_spec::PodTemplate;
use crate::problem::{Findings, Problem, join};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::rollout::{REVISION_LABEL, TEMPLATE_HASH_LABEL};
use crate::selector::LabelSelector;
use crate::workload::{
    Strategy, StrategyType, forbid_in_selector, validate_rollout_annotations, validate_workload,
};

/// Keeps one pod running on each board that matches its rules.
#[schema(kind, keep_empty)]
pub struct DaemonSet {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: DaemonSetSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: DaemonSetStatus,
}

/// What a DaemonSet runs on each board, and how it is updated.
#[schema]
pub struct DaemonSetSpec {
    /// How long a pod must be ready before it counts as available.
    #[field(proto = 4)]
    pub min_ready_seconds: u32,
    /// Selects the DaemonSet's pods. It must match the template's labels, and cannot change.
    #[field(proto = 1)]
    pub selector: LabelSelector,
    /// The pod template. Its placement rules decide which boards run a pod.
    #[field(proto = 2)]
    pub template: PodTemplate,
    /// How a new template is rolled out to the boards.
    #[field(proto = 3)]
    pub update_strategy: Strategy,
    /// How many old revisions are kept. The default is 10.
    #[field(proto = 6)]
    pub revision_history_limit: Option<u32>,
    /// If true, no board runs the pod, but the revision history is kept.
    pub suspend: bool,
}

/// Counts of a DaemonSet's boards.
#[schema(keep_empty)]
pub struct DaemonSetStatus {
    /// The latest generation that the controller has processed.
    pub observed_generation: u64,
    /// The number of boards that should run the pod.
    pub desired_number_scheduled: u32,
    /// The number of boards that should run the pod and have one.
    pub current_number_scheduled: u32,
    /// The number of boards that run the current template.
    pub updated_number_scheduled: u32,
    /// The number of pods on boards that should not have one.
    pub number_misscheduled: u32,
    /// The name of the stage at which the rollout waits, which `drupe rollout promote` passes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gate: String,
    /// When that stage ends by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate_ends: Option<crate::Time>,
    /// The number of boards whose pod is ready.
    pub number_ready: u32,
    /// The number of boards whose pod has been ready for `minReadySeconds`.
    pub number_available: u32,
    /// The number of boards that should have an available pod but do not.
    pub number_unavailable: u32,
    /// The number of boards on which the pod is available in the version that they should run.
    #[serde(skip_serializing_if = "drupe_wire::is_default")]
    pub updated_number_available: u32,
    /// The number of boards that should run the pod, but are not Ready.
    #[serde(skip_serializing_if = "drupe_wire::is_default")]
    pub number_offline: u32,
    /// The number of boards that keep an old version, because the new one does not fit.
    #[serde(skip_serializing_if = "drupe_wire::is_default")]
    pub number_without_room: u32,
}

impl Resource for DaemonSet {
    const API: Api = Api { is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: Default::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = Some(Workload {
        template: |it| (&it.spec.template.metadata, &it.spec.template.spec),
        template_mut: |it| (&mut it.spec.template.metadata, &mut it.spec.template.spec),
        selector: |it| Some(&it.spec.selector),
        availability: |it| Some([it.status.desired_number_scheduled, it.status.number_available]),
    });
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Desired", |it, _| it.status.desired_number_scheduled.to_string()),
        Column::new("Current", |it, _| it.status.current_number_scheduled.to_string()),
        Column::new("Ready", |it, _| it.status.number_ready.to_string()),
        Column::new("Up-to-date", |it, _| it.status.updated_number_scheduled.to_string()),
        Column::new("Available", |it, _| it.status.number_available.to_string()),
        Column::new("Node Selector", |it, _| it.spec.template.spec.describe_selector()),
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
        self.spec.template.spec.set_defaults();
        self.spec.update_strategy.set_defaults(IntOrPercent::Pods(0), IntOrPercent::Pods(1));
    }

    fn validate(&self, findings: &mut Findings) {
        let DaemonSetSpec { selector, template, update_strategy, .. } = &self.spec;
        validate_rollout_annotations(Kind::DaemonSet, &self.metadata.annotations, findings);
        forbid_in_selector(REVISION_LABEL, selector, findings);
        validate_workload(None, selector, template, findings);
        update_strategy.validate("spec.updateStrategy", StrategyType::OnDelete, findings);
        // This label would be mistaken for the pods' revision, which would then never change.
        if template.metadata.labels.contains_key(TEMPLATE_HASH_LABEL) {
            let path = join("spec.template.metadata.labels", TEMPLATE_HASH_LABEL);
            findings.refuse(Problem::new(path, "belongs to a Deployment's pod").hint("remove it"));
        }
        if !template.spec.node_name.is_empty() {
            let problem = Problem::new("spec.template.spec.nodeName", "cannot be in a DaemonSet");
            findings.refuse(problem.hint("use nodeSelector"));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
