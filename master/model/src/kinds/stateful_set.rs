//! StatefulSet: pods that each keep their own name and their own volumes.

use std::ops::Range;

use drupe_macros::schema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::persistent_volume_claim::{ClaimSpec, MOVE_ANNOTATION, PersistentVolumeClaim};
use crate::meta::Metadata;
use crate::pod_spec::PodTemplate;
use crate::pod_spec::volume::{ClaimSource, Volume};
use crate::problem::{Findings, Problem, join};
use crate::resource::{
    Api, Column, Names, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::rollout::REVISION_LABEL;
use crate::schema::string_enums;
use crate::selector::LabelSelector;
use crate::validate::{items, labels_and_annotations};
use crate::workload::{StrategyType, forbid_in_selector, validate_workload};

pub const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
pub const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";
/// The controller looks at every pod of the set whenever one changes.
const MAX_REPLICAS: u32 = 1000;
/// A revision's name adds eleven characters, and is the value of a label.
const MAX_NAME_BYTES: usize = 52;

/// Runs pods that each keep their own name and their own volumes.
#[schema(kind, keep_empty)]
pub struct StatefulSet {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: StatefulSetSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: StatefulSetStatus,
}

/// How many pods a StatefulSet has, what they run, and in which order they change.
#[schema]
pub struct StatefulSetSpec {
    /// The number of pods. The default is 1.
    #[field(proto = 1)]
    pub replicas: Option<u32>,
    /// Selects the set's pods. It must match the template's labels, and cannot change.
    #[field(proto = 2)]
    pub selector: LabelSelector,
    /// The pod template.
    #[field(proto = 3)]
    pub template: PodTemplate,
    /// Each pod gets a claim from each of these, as a volume with the template's name.
    #[field(proto = 4)]
    pub volume_claim_templates: Vec<ClaimTemplate>,
    /// The headless Service under which each pod has its DNS name.
    #[field(proto = 5)]
    pub service_name: String,
    /// Whether pods start and stop one at a time. The default is `OrderedReady`.
    #[field(proto = 6)]
    pub pod_management_policy: Option<PodManagementPolicy>,
    /// How the set replaces its pods.
    #[field(proto = 7)]
    pub update_strategy: UpdateStrategy,
    /// How many earlier revisions to keep. The default is 10.
    #[field(proto = 8)]
    pub revision_history_limit: Option<u32>,
    /// How long a pod must be ready before it counts as available.
    #[field(proto = 9)]
    pub min_ready_seconds: u32,
    /// What happens to the claims. They are always kept.
    #[field(proto = 10)]
    pub persistent_volume_claim_retention_policy: Option<RetentionPolicy>,
    /// How the pods are numbered.
    #[field(proto = 11)]
    pub ordinals: Ordinals,
}

/// The claim that each pod of a StatefulSet gets.
#[schema]
pub struct ClaimTemplate {
    /// The volume's name, and the claims' labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// What each claim asks for.
    #[field(proto = 2)]
    pub spec: ClaimSpec,
    #[field(proto = 3, unsupported = Ignore)]
    status: Value,
    #[field(unsupported = Ignore)]
    api_version: String,
    #[field(unsupported = Ignore)]
    kind: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PodManagementPolicy {
    OrderedReady,
    Parallel,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Retention {
    Retain,
}

string_enums!(PodManagementPolicy, Retention);

/// What happens to a StatefulSet's claims.
#[schema]
pub struct RetentionPolicy {
    /// What happens when the set is deleted. Only `Retain` is supported.
    #[field(proto = 1)]
    pub when_deleted: Option<Retention>,
    /// What happens when the set shrinks. Only `Retain` is supported.
    #[field(proto = 2)]
    pub when_scaled: Option<Retention>,
}

/// How a StatefulSet replaces its pods.
#[schema]
pub struct UpdateStrategy {
    /// `RollingUpdate`, which is the default, or `OnDelete`.
    #[field(proto = 1)]
    pub r#type: Option<StrategyType>,
    /// Which pods a rolling update replaces.
    #[field(proto = 2)]
    pub rolling_update: Option<Partition>,
}

/// Which pods a StatefulSet's rolling update replaces.
#[schema]
pub struct Partition {
    /// This many pods, counted from the first, keep the current revision.
    #[field(proto = 1)]
    pub partition: Option<u32>,
    #[field(proto = 2, unsupported = Warn)]
    max_unavailable: Value,
}

/// How a StatefulSet's pods are numbered.
#[schema]
pub struct Ordinals {
    /// The number of the first pod.
    #[field(proto = 1)]
    pub start: u32,
}

/// Counts of a StatefulSet's pods, and its revisions.
#[schema]
pub struct StatefulSetStatus {
    /// The latest generation that the controller has processed.
    pub observed_generation: u64,
    /// The number of pods.
    pub replicas: Option<u32>,
    /// The number of ready pods.
    pub ready_replicas: u32,
    /// The number of pods that have been ready for `minReadySeconds`.
    pub available_replicas: u32,
    /// The number of pods that have the current revision.
    pub current_replicas: u32,
    /// The number of pods that have the template's revision.
    pub updated_replicas: u32,
    /// The revision that the latest complete rollout brought.
    pub current_revision: String,
    /// The template's revision.
    pub update_revision: String,
}

impl Resource for StatefulSet {
    const API: Api =
        Api { names: Names::DnsLabel, is_scalable: true, is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Part(|it| {
        let current_revision = it.status.current_revision.clone();
        Self { status: StatefulSetStatus { current_revision, ..Default::default() }, ..it.clone() }
    });
    const WORKLOAD: Option<Workload<Self>> = Some(Workload {
        template: |it| (&it.spec.template.metadata, &it.spec.template.spec),
        template_mut: |it| (&mut it.spec.template.metadata, &mut it.spec.template.spec),
        selector: |it| Some(&it.spec.selector),
        availability: |it| Some([it.spec.replicas.unwrap_or(0), it.status.available_replicas]),
    });
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Ready", |it, _| {
            format!("{}/{}", it.status.ready_replicas, it.spec.replicas.unwrap_or(0))
        }),
        Column::AGE,
        Column::wide("Containers", |it, _| it.spec.template.container_names()),
        Column::wide("Images", |it, _| it.spec.template.images()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.template.spec.set_defaults();
        spec.replicas.get_or_insert(1);
        spec.revision_history_limit.get_or_insert(10);
        spec.pod_management_policy.get_or_insert(PodManagementPolicy::OrderedReady);
        let retention = spec.persistent_volume_claim_retention_policy.get_or_insert_default();
        (retention.when_deleted, retention.when_scaled) =
            (Some(Retention::Retain), Some(Retention::Retain));
        let strategy = &mut spec.update_strategy;
        if *strategy.r#type.get_or_insert(StrategyType::RollingUpdate)
            == StrategyType::RollingUpdate
        {
            strategy.rolling_update.get_or_insert_default().partition.get_or_insert(0);
        }
    }

    fn validate(&self, findings: &mut Findings) {
        let (spec, strategy) = (&self.spec, &self.spec.update_strategy);
        if self.metadata.name.len() > MAX_NAME_BYTES {
            findings.refuse(Problem::new(
                "metadata.name",
                format!("may have at most {MAX_NAME_BYTES} characters"),
            ));
        }
        if spec.replicas > Some(MAX_REPLICAS) {
            findings
                .refuse(Problem::new("spec.replicas", format!("may be at most {MAX_REPLICAS}")));
        }
        if !spec.service_name.is_empty() {
            findings.name("spec.serviceName", &spec.service_name, drupe_wire::names::dns_label);
        }
        if strategy.r#type == Some(StrategyType::Recreate) {
            findings.refuse(Problem::new(
                "spec.updateStrategy.type",
                "must be RollingUpdate or OnDelete",
            ));
        } else if strategy.r#type == Some(StrategyType::OnDelete)
            && strategy.rolling_update.is_some()
        {
            let cause = "cannot be combined with the type OnDelete";
            findings.refuse(Problem::new("spec.updateStrategy.rollingUpdate", cause));
        }
        for (path, template) in
            items("spec.volumeClaimTemplates", &spec.volume_claim_templates, findings)
        {
            template.validate(&path, findings);
        }
        for label in [REVISION_LABEL, POD_NAME_LABEL, POD_INDEX_LABEL] {
            forbid_in_selector(label, &spec.selector, findings);
        }
        if findings.errors.is_empty() {
            let template = self.with_claims(&spec.template, "pod");
            validate_workload(spec.replicas, &spec.selector, &template, findings);
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let (new, old) = (&self.spec, &old.spec);
        let fields = [
            (new.service_name == old.service_name, "spec.serviceName"),
            (new.pod_management_policy == old.pod_management_policy, "spec.podManagementPolicy"),
            (new.volume_claim_templates == old.volume_claim_templates, "spec.volumeClaimTemplates"),
        ];
        fields
            .into_iter()
            .try_for_each(|(is_same, path)| require_unchanged(is_same, path, "cannot change"))
    }
}

impl ClaimTemplate {
    fn validate(&self, path: &str, findings: &mut Findings) {
        findings.name(
            &join(path, "metadata.name"),
            &self.metadata.name,
            drupe_wire::names::dns_label,
        );
        labels_and_annotations(&join(path, "metadata"), &self.metadata, findings);
        if self.metadata.annotations.contains_key(MOVE_ANNOTATION) {
            let problem = Problem::new(
                join(path, "metadata.annotations"),
                format!("cannot have {MOVE_ANNOTATION}"),
            );
            findings.refuse(problem.hint("move each claim with `drupe volume move`"));
        }
        if !self.spec.volume_name.is_empty() {
            let problem =
                Problem::new(join(path, "spec.volumeName"), "cannot be the same for every pod");
            findings.refuse(problem.hint("create that pod's claim yourself, before the set"));
        }
    }

    fn claim_name(&self, pod: &str) -> String {
        format!("{}-{pod}", self.metadata.name)
    }
}

impl StatefulSet {
    /// The numbers of the pods that the set should have.
    pub fn ordinals(&self) -> Range<u32> {
        let start = self.spec.ordinals.start;
        start..start.saturating_add(self.spec.replicas.unwrap_or(0))
    }

    /// The number of pods, counted from the first, that a rolling update leaves alone.
    pub fn partition(&self) -> u32 {
        self.spec.update_strategy.rolling_update.as_ref().and_then(|it| it.partition).unwrap_or(0)
    }

    /// Returns the claims of the pod that has this name.
    pub fn claims(&self, pod: &str) -> impl Iterator<Item = PersistentVolumeClaim> {
        self.spec.volume_claim_templates.iter().map(move |template| {
            let mut metadata = Metadata {
                name: template.claim_name(pod).into(),
                namespace: self.metadata.namespace.clone(),
                labels: template.metadata.labels.clone(),
                annotations: template.metadata.annotations.clone(),
                ..Metadata::default()
            };
            metadata.labels.extend(self.spec.selector.match_labels.clone());
            PersistentVolumeClaim { metadata, spec: template.spec.clone(), ..Default::default() }
        })
    }

    /// Returns the template with that pod's claims as volumes. They replace any of the same name.
    pub fn with_claims(&self, template: &PodTemplate, pod: &str) -> PodTemplate {
        let mut template = template.clone();
        for claim in &self.spec.volume_claim_templates {
            let name = claim.metadata.name.clone();
            let source = ClaimSource { claim_name: claim.claim_name(pod), read_only: false };
            template.spec.volumes.retain(|volume| volume.name != name);
            template.spec.volumes.push(Volume {
                name: name.into(),
                persistent_volume_claim: Some(source),
                ..Volume::default()
            });
        }
        template
    }
}
