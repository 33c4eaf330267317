//! ReplicaSet: keeps a number of identical pods running.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::pod_spec::PodTemplate;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::rollout::{Next, Trial};
use crate::selector::LabelSelector;
use crate::workload::validate_workload;

/// Keeps a number of identical pods running. A Deployment creates one for each of its templates.
#[schema(kind, keep_empty)]
pub struct ReplicaSet {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: ReplicaSetSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: ReplicaSetStatus,
}

/// How many pods a ReplicaSet keeps, and what they run.
#[schema]
pub struct ReplicaSetSpec {
    /// The number of pods. The default is 1.
    #[field(proto = 1)]
    pub replicas: Option<u32>,
    /// How long a pod must be ready before it counts as available.
    #[field(proto = 4)]
    pub min_ready_seconds: u32,
    /// Selects the ReplicaSet's pods. It must match the template's labels, and cannot change.
    #[field(proto = 2)]
    pub selector: LabelSelector,
    /// The pod template.
    #[field(proto = 3)]
    pub template: PodTemplate,
}

/// Counts of a ReplicaSet's pods.
#[schema]
pub struct ReplicaSetStatus {
    /// The latest generation that the controller has processed.
    pub observed_generation: u64,
    /// The number of pods that are neither finished nor deleted.
    pub replicas: Option<u32>,
    /// The number of ready pods.
    pub ready_replicas: u32,
    /// The number of pods that have been ready for `minReadySeconds`.
    pub available_replicas: u32,
    /// The number of deleted pods that are still stopping.
    pub terminating_replicas: u32,
    /// The number of pods whose boards have rolled back.
    pub failed_replicas: u32,
    /// The number of pods whose boards are not reporting but do not count as lost yet. These pods
    /// may still be running.
    pub unknown_replicas: u32,
    /// The number of ready pods whose boards have pulled the next revision's images.
    pub pulled_replicas: u32,
    /// The trial period and fallback revision for new pods. The Deployment sets it.
    pub trial: Option<Trial>,
    /// The revision whose images the pods' boards should pre-pull. The Deployment sets it.
    pub next: Option<Next>,
}

impl Resource for ReplicaSet {
    const API: Api = Api { is_scalable: true, is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: Default::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = Some(Workload {
        template: |it| (&it.spec.template.metadata, &it.spec.template.spec),
        template_mut: |it| (&mut it.spec.template.metadata, &mut it.spec.template.spec),
        selector: |it| Some(&it.spec.selector),
        availability: |_| None,
    });
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Desired", |it, _| it.spec.replicas.unwrap_or(0).to_string()),
        Column::new("Current", |it, _| it.status.replicas.unwrap_or(0).to_string()),
        Column::new("Ready", |it, _| it.status.ready_replicas.to_string()),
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
        self.spec.replicas.get_or_insert(1);
    }

    fn validate(&self, findings: &mut Findings) {
        validate_workload(self.spec.replicas, &self.spec.selector, &self.spec.template, findings);
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
