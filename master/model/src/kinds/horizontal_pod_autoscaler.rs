//! HorizontalPodAutoscaler: sets a workload's replicas by the CPU and memory that its pods use.

use drupe_macros::schema;
use serde::Serialize;

use crate::kind::{Key, Kind};
use crate::meta::Conditions;
use crate::meta::Metadata;
use crate::problem::join;
use crate::problem::{Findings, Problem};
use crate::quantity::{CPU, MEMORY, Quantity};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::schema::string_enums;
use crate::time::Time;
use crate::validate::items;
use crate::workload::MAX_REPLICAS;
use serde::Deserialize;
use serde_json::Value;

pub const MAX_WINDOW_SECONDS: u32 = 3600;
pub const MAX_PERIOD_SECONDS: u32 = 1800;

/// Sets a workload's replicas by the CPU and memory that its pods use.
#[schema(kind, keep_empty)]
pub struct HorizontalPodAutoscaler {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: AutoscalerSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: AutoscalerStatus,
}

/// What an autoscaler scales, and by which measure.
#[schema]
pub struct AutoscalerSpec {
    /// A Deployment, StatefulSet or ReplicaSet in the same namespace.
    #[field(proto = 1)]
    pub scale_target_ref: ScaleTarget,
    /// The fewest replicas. The default is 1.
    #[field(proto = 2)]
    pub min_replicas: Option<u32>,
    /// The most replicas.
    #[field(proto = 3)]
    pub max_replicas: u32,
    /// The metric that asks for most replicas decides. The default is 80% of the requested CPU.
    #[field(proto = 4)]
    pub metrics: Vec<Metric>,
    /// How fast the replicas may change.
    #[field(proto = 5)]
    pub behavior: Option<ScalingBehavior>,
}

/// Names a workload.
#[schema]
pub struct ScaleTarget {
    /// The workload's kind.
    #[field(proto = 1)]
    pub kind: String,
    /// The workload's name.
    #[field(proto = 2)]
    pub name: String,
    /// The workload's API version.
    #[field(proto = 3)]
    pub api_version: String,
}

/// Something to measure.
#[schema]
pub struct Metric {
    /// Which of the other fields is set.
    #[field(proto = 1)]
    pub r#type: Option<MetricType>,
    /// A resource of whole pods.
    #[field(proto = 4)]
    pub resource: Option<ResourceMetric>,
    /// A resource of one container in each pod.
    #[field(proto = 7)]
    pub container_resource: Option<ResourceMetric>,

    #[field(proto = 2, unsupported = Refuse)]
    object: Value,
    #[field(proto = 3, unsupported = Refuse)]
    pods: Value,
    #[field(proto = 5, unsupported = Refuse)]
    external: Value,
}

/// A resource, with the usage to aim for. In a status, it has the current usage instead.
#[schema]
pub struct ResourceMetric {
    /// `cpu` or `memory`.
    #[field(proto = 1)]
    pub name: String,
    /// The container, in a `containerResource`.
    #[field(proto = 3)]
    pub container: String,
    /// The usage to aim for.
    #[field(proto = 2)]
    pub target: Option<MetricValue>,
    /// The measured usage. Only the master writes it.
    pub current: Option<MetricValue>,
}

/// The average usage of a workload's pods.
#[schema]
pub struct MetricValue {
    /// Which of the other fields is the target.
    #[field(proto = 1)]
    pub r#type: Option<TargetType>,
    /// The usage as an amount.
    #[field(proto = 3)]
    pub average_value: Option<Quantity>,
    /// The usage as a percentage of the requests.
    #[field(proto = 4)]
    pub average_utilization: Option<u32>,
}

/// How fast the replicas may change.
#[schema]
pub struct ScalingBehavior {
    /// By default, the replicas may double or gain 4 in 15 s.
    #[field(proto = 1)]
    pub scale_up: ScalingRules,
    /// By default, they fall to the highest recommendation of the last 5 minutes.
    #[field(proto = 2)]
    pub scale_down: ScalingRules,
}

/// How fast the replicas may change in one direction.
#[schema]
pub struct ScalingRules {
    /// All recommendations of this many seconds must ask for the change.
    #[field(proto = 3)]
    pub stabilization_window_seconds: Option<u32>,
    /// Which policy applies. The default, `Max`, is the one that allows the largest change.
    #[field(proto = 1)]
    pub select_policy: Option<SelectPolicy>,
    /// Limits on the change in a period.
    #[field(proto = 2)]
    pub policies: Vec<ScalingPolicy>,
    /// How far the usage may be from the target without a change. The default is 0.1.
    #[field(proto = 4)]
    pub tolerance: Option<Quantity>,
}

/// A limit on the change of replicas in a period.
#[schema]
pub struct ScalingPolicy {
    /// The unit of `value`.
    #[field(proto = 1)]
    pub r#type: Option<PolicyUnit>,
    /// The largest change.
    #[field(proto = 2)]
    pub value: u32,
    /// The period.
    #[field(proto = 3)]
    pub period_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MetricType {
    Resource,
    ContainerResource,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TargetType {
    Utilization,
    AverageValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SelectPolicy {
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PolicyUnit {
    Pods,
    Percent,
}

string_enums!(MetricType, TargetType, SelectPolicy, PolicyUnit);

/// What an autoscaler has measured and decided.
#[schema(keep_empty)]
pub struct AutoscalerStatus {
    /// When it last changed the replicas.
    pub last_scale_time: Option<Time>,
    /// The workload's replicas before the last decision.
    pub current_replicas: u32,
    /// The replicas that it decided on.
    pub desired_replicas: u32,
    /// The usage for each metric of the spec.
    pub current_metrics: Vec<Metric>,
    /// `AbleToScale`, `ScalingActive` and `ScalingLimited`.
    pub conditions: Conditions,
}

impl Metric {
    pub fn source(&self) -> Option<&ResourceMetric> {
        self.resource.as_ref().or(self.container_resource.as_ref())
    }

    /// Returns the metric as a status has it.
    pub fn measured(&self, current: Option<MetricValue>) -> Self {
        let with_current = |source: &Option<ResourceMetric>| {
            Some(ResourceMetric {
                target: None,
                current: Some(current.clone().unwrap_or_default()),
                ..source.clone()?
            })
        };
        Self {
            r#type: self.r#type,
            resource: with_current(&self.resource),
            container_resource: with_current(&self.container_resource),
        }
    }

    fn validate(&self, path: &str, findings: &mut Findings) {
        let (field, source) = match (self.r#type, &self.resource, &self.container_resource) {
            (Some(MetricType::Resource), Some(source), None) if source.container.is_empty() => ("resource", source),
            (Some(MetricType::ContainerResource), None, Some(source)) if !source.container.is_empty() => ("containerResource", source),
            _ => return findings.refuse(Problem::new(path, "needs the type Resource with a resource, or ContainerResource with a containerResource that names its container")),
        };
        let mut refuse =
            |name, cause| findings.refuse(Problem::new(join(&join(path, field), name), cause));
        if ![CPU, MEMORY].contains(&&*source.name) {
            refuse("name", "must be cpu or memory");
        }
        if source.current.is_some() {
            refuse("current", "belongs in the status");
        }
        let target = source.target.clone().unwrap_or_default();
        match (
            target.r#type,
            target.average_utilization,
            target.average_value.map(|it| it.millis()),
        ) {
            (Some(TargetType::Utilization), Some(1..), None)
            | (Some(TargetType::AverageValue), None, Some(1..)) => {}
            _ => refuse(
                "target",
                "needs the type Utilization with an averageUtilization, or AverageValue with an averageValue, above 0",
            ),
        }
    }
}

impl ScalingRules {
    fn set_defaults(&mut self, policies: &[(PolicyUnit, u32)]) {
        self.select_policy.get_or_insert(SelectPolicy::Max);
        if self.policies.is_empty() {
            self.policies.extend(policies.iter().map(|&(unit, value)| ScalingPolicy {
                r#type: Some(unit),
                value,
                period_seconds: 15,
            }));
        }
    }

    fn validate(&self, path: &str, findings: &mut Findings) {
        if self.stabilization_window_seconds > Some(MAX_WINDOW_SECONDS) {
            findings.refuse(Problem::new(
                join(path, "stabilizationWindowSeconds"),
                format!("may be at most {MAX_WINDOW_SECONDS}"),
            ));
        }
        for (path, policy) in items(&join(path, "policies"), &self.policies, findings) {
            if policy.r#type.is_none()
                || policy.value == 0
                || !(1..=MAX_PERIOD_SECONDS).contains(&policy.period_seconds)
            {
                findings.refuse(Problem::new(path, format!("needs a type, a value above 0, and periodSeconds from 1 to {MAX_PERIOD_SECONDS}")));
            }
        }
    }
}

impl ScalingBehavior {
    pub fn with_defaults(mut self) -> Self {
        self.scale_up.stabilization_window_seconds.get_or_insert(0);
        self.scale_up.set_defaults(&[(PolicyUnit::Pods, 4), (PolicyUnit::Percent, 100)]);
        self.scale_down.set_defaults(&[(PolicyUnit::Percent, 100)]);
        self
    }
}

fn targets(autoscaler: &HorizontalPodAutoscaler) -> String {
    let cells = autoscaler.spec.metrics.iter().enumerate().filter_map(|(i, metric)| {
        let (source, status) =
            (metric.source()?, autoscaler.status.current_metrics.get(i).and_then(Metric::source));
        let target = source.target.as_ref()?;
        let text = |value: &MetricValue| match target.average_utilization {
            Some(_) => Some(format!("{}%", value.average_utilization?)),
            None => Some(value.average_value.as_ref()?.to_string()),
        };
        let current =
            status.and_then(|it| text(it.current.as_ref()?)).unwrap_or("<unknown>".into());
        Some(format!("{}: {current}/{}", source.name, text(target)?))
    });
    Vec::from_iter(cells).join(", ")
}

impl Resource for HorizontalPodAutoscaler {
    const API: Api = Api { is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: Default::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Reference", |it, _| {
            format!("{}/{}", it.spec.scale_target_ref.kind, it.spec.scale_target_ref.name)
        }),
        Column::new("Targets", |it, _| targets(it)),
        Column::new("MinPods", |it, _| it.spec.min_replicas.unwrap_or(1).to_string()),
        Column::new("MaxPods", |it, _| it.spec.max_replicas.to_string()),
        Column::new("Replicas", |it, _| it.status.current_replicas.to_string()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.min_replicas.get_or_insert(1);
        spec.behavior = spec.behavior.take().map(ScalingBehavior::with_defaults);
        if spec.metrics.is_empty() {
            let target = MetricValue {
                r#type: Some(TargetType::Utilization),
                average_utilization: Some(80),
                average_value: None,
            };
            let resource = Some(ResourceMetric {
                name: CPU.into(),
                target: Some(target),
                ..ResourceMetric::default()
            });
            spec.metrics.push(Metric {
                r#type: Some(MetricType::Resource),
                resource,
                container_resource: None,
            });
        }
    }

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        if self.target().is_none() {
            findings.refuse(Problem::new(
                "spec.scaleTargetRef.kind",
                "must be Deployment, StatefulSet or ReplicaSet",
            ));
        }
        findings.name(
            "spec.scaleTargetRef.name",
            &spec.scale_target_ref.name,
            drupe_wire::names::dns_name,
        );
        if spec.min_replicas == Some(0) {
            findings.refuse(Problem::new("spec.minReplicas", "must be at least 1"));
        }
        if !(spec.min_replicas.unwrap_or(1)..=MAX_REPLICAS).contains(&spec.max_replicas) {
            findings.refuse(Problem::new(
                "spec.maxReplicas",
                format!("must be from minReplicas to {MAX_REPLICAS}"),
            ));
        }
        for (path, metric) in items("spec.metrics", &spec.metrics, findings) {
            metric.validate(&path, findings);
        }
        if let Some(behavior) = &spec.behavior {
            behavior.scale_up.validate("spec.behavior.scaleUp", findings);
            behavior.scale_down.validate("spec.behavior.scaleDown", findings);
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl HorizontalPodAutoscaler {
    /// Returns the key of the workload, unless its kind cannot be scaled.
    pub fn target(&self) -> Option<Key> {
        let ScaleTarget { kind, name, .. } = &self.spec.scale_target_ref;
        let kind = Kind::from_name(kind).filter(|kind| kind.is_scalable() && kind.is_workload())?;
        Some(Key::new(kind, &self.metadata.namespace, name))
    }
}
