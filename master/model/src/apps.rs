//! Workloads: objects that keep pods running.

use std::fmt;

use drupe_wire::records;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use crate::meta::{Conditions, Metadata};
use crate::pod::PodSpec;
use crate::rollout::{Next, Trial};
use crate::selector::LabelSelector;
use crate::{Kind, Pod};

/// Tells the ReplicaSets of one Deployment apart, and their pods.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
/// The same, for the pods of a DaemonSet.
pub const REVISION_LABEL: &str = "controller-revision-hash";
pub const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

records! {
    pub struct PodTemplate {
        pub metadata: Metadata,
        pub spec: PodSpec,
    }

    pub struct ReplicaSetSpec {
        pub replicas: Option<u32>,
        pub min_ready_seconds: u32,
        pub selector: LabelSelector,
        pub template: PodTemplate,
    }

    pub struct ReplicaSetStatus {
        pub observed_generation: u64,
        /// Clients expect it even when it is zero.
        pub replicas: Option<u32>,
        pub ready_replicas: u32,
        pub available_replicas: u32,
        pub terminating_replicas: u32,
        /// Those whose boards have gone back to the last good version.
        pub failed_replicas: u32,
        /// Those whose boards are silent and not yet lost. They may well be working.
pub unknown_replicas: u32,
/// The ready ones whose boards have the next version's images.
        pub pulled_replicas: u32,
        /// The Deployment sets these two, for the pods.
        pub trial: Option<Trial>,
        pub next: Option<Next>,
    }

    pub struct DeploymentSpec {
        pub replicas: Option<u32>,
        pub min_ready_seconds: u32,
        pub selector: LabelSelector,
        pub template: PodTemplate,
        pub strategy: Strategy,
        pub revision_history_limit: Option<u32>,
        pub progress_deadline_seconds: Option<u32>,
        pub paused: bool,
    }

    pub struct Strategy {
        pub r#type: Option<StrategyType>,
        pub rolling_update: Option<RollingUpdate>,
    }

    pub struct RollingUpdate {
        pub max_surge: Option<IntOrPercent>,
        pub max_unavailable: Option<IntOrPercent>,
    }

    pub struct DeploymentStatus {
        pub observed_generation: u64,
        pub replicas: u32,
        pub updated_replicas: u32,
        pub ready_replicas: u32,
        pub available_replicas: u32,
        pub unavailable_replicas: u32,
        pub conditions: Conditions,
    }

    pub struct DaemonSetSpec {
        pub min_ready_seconds: u32,
        pub selector: LabelSelector,
        pub template: PodTemplate,
        pub update_strategy: Strategy,
pub revision_history_limit: Option<u32>,
/// It runs on no board, and keeps its history.
pub suspend: bool,
    }
}

/// Clients expect every one of these fields, even when it is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonSetStatus {
    pub observed_generation: u64,
    pub desired_number_scheduled: u32,
    pub current_number_scheduled: u32,
    pub updated_number_scheduled: u32,
    pub number_misscheduled: u32,
    pub number_ready: u32,
    pub number_available: u32,
    pub number_unavailable: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StrategyType {
    RollingUpdate,
    /// For Deployments.
    Recreate,
    /// For DaemonSets.
    OnDelete,
}

/// Of a pod or a template.
pub fn revision(metadata: &Metadata) -> &str {
    [TEMPLATE_HASH_LABEL, REVISION_LABEL]
        .iter()
        .find_map(|key| metadata.labels.get(*key))
        .map_or("", String::as_str)
}

impl PodTemplate {
    /// A pod made from it, for the workload that has this metadata.
    pub fn instance(&self, kind: Kind, owner: &Metadata) -> Pod {
        let metadata = Metadata {
            generate_name: format!("{}-", owner.name),
            namespace: owner.namespace.clone(),
            labels: self.metadata.labels.clone(),
            annotations: self.metadata.annotations.clone(),
            owner_references: vec![owner.as_controller(kind)].into(),
            ..Metadata::default()
        };
        Pod { metadata, spec: self.spec.clone(), ..Pod::default() }
    }
}

impl Strategy {
    /// How many pods there may be beyond the wanted number, and how many short of it.
    pub fn margins(&self, wanted: u32) -> (u32, u32) {
        let Some(rolling) = &self.rolling_update else { return (0, 0) };
        let surge = rolling.max_surge.map_or(0, |share| share.rounded_up(wanted));
        let unavailable = rolling.max_unavailable.map_or(0, |share| share.rounded_down(wanted));
        // Percentages can both round to nothing, and then nothing could move.
        (surge, if surge == 0 { unavailable.max(1) } else { unavailable }.min(wanted))
    }
}

/// A number of pods, or a percentage of the replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntOrPercent {
    Pods(u32),
    Percent(u32),
}

impl IntOrPercent {
    pub fn rounded_up(self, replicas: u32) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => replicas.saturating_mul(percent).div_ceil(100),
        }
    }

    pub fn rounded_down(self, replicas: u32) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => replicas.saturating_mul(percent) / 100,
        }
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Pods(0) | Self::Percent(0))
    }
}

impl fmt::Display for IntOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods(pods) => write!(f, "{pods}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl Serialize for IntOrPercent {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Pods(pods) => to.serialize_u32(*pods),
            Self::Percent(_) => to.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for IntOrPercent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let share = match &value {
            Value::String(text) => {
                text.strip_suffix('%').and_then(|n| n.parse().ok()).map(Self::Percent)
            }
            other => other.as_u64().and_then(|n| n.try_into().ok()).map(Self::Pods),
        };
        share.ok_or_else(|| {
            D::Error::custom("must be a number of pods such as 1, or a percentage such as 25%")
        })
    }
}
