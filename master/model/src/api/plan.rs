//! The request and the response of `drupe plan`.

use serde::{Deserialize, Serialize};

use crate::kind::Kind;

pub const PLAN_PATH: &str = "/apis/drupe.io/v1/plan";

/// The changes to simulate.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// The objects to create. Each replaces any existing object with the same name.
    pub objects: Vec<serde_json::Value>,
    pub drain: Vec<String>,
    pub lose: Vec<String>,
    /// Whether to work out what boards would download. The master may pull images to do that.
    pub downloads: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The pods that are not scheduled yet, or that would be created.
    pub pods: Vec<Start>,
    pub stopped: Vec<Stop>,
    /// False if the simulation reached its step limit before a rollout finished.
    pub is_complete: bool,
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub downloads: Vec<Download>,
}

/// An image that some boards would download, all starting from the same version of it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Download {
    pub image: String,
    pub platform: String,
    pub boards: u32,
    /// The most that each board would download.
    pub bytes: Option<u64>,
    /// The size of all the image's layers.
    pub whole_bytes: Option<u64>,
    /// Why the size is unknown, or may be too high.
    pub note: String,
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub name: String,
    pub namespace: String,
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub feasible: Option<Vec<String>>,
    /// For a pod that stays pending, the number of nodes rejected for each reason, in
    /// kube-scheduler's format.
    pub message: Option<String>,
    pub advice: String,
    /// The stopped pod of the same workload that this pod replaces.
    pub replaces: Option<Stop>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    pub name: String,
    pub namespace: String,
    pub node: String,
    /// Whether the pod makes room for one of a higher priority.
    #[serde(skip_serializing_if = "drupe_wire::is_default", default)]
    pub preempted: bool,
}

/// Whether a plan needs the cluster's objects of this kind. It takes a board's revision from its
/// pins, and from the versions of its Secrets.
pub fn reads(kind: Kind) -> bool {
    let for_pulls = matches!(kind, Kind::Image | Kind::ServiceAccount);
    concerns(kind)
        || for_pulls
        || matches!(kind, Kind::ConfigMap | Kind::ControllerRevision | Kind::Secret)
}

/// Whether a change to an object of this kind can be planned.
pub fn concerns(kind: Kind) -> bool {
    kind.is_workload()
        || matches!(
            kind,
            Kind::Node
                | Kind::Namespace
                | Kind::NetworkPolicy
                | Kind::Override
                | Kind::PersistentVolume
                | Kind::PersistentVolumeClaim
                | Kind::LimitRange
                | Kind::PodDisruptionBudget
                | Kind::PriorityClass
                | Kind::ResourceQuota
                | Kind::StorageClass
                | Kind::Settings
        )
}
