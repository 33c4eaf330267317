//! The request and the answer of `drupe plan`.

use serde::{Deserialize, Serialize};

use crate::kind::Kind;

pub const PLAN_PATH: &str = "/apis/drupe.io/v1/plan";

/// What to try.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    /// Each is created, or takes the place of the one of its name.
    pub objects: Vec<serde_json::Value>,
    pub drain: Vec<String>,
    pub lose: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Those that have no node yet, or do not exist yet.
    pub pods: Vec<Start>,
    pub stopped: Vec<Stop>,
    /// False if a rollout had more steps than are followed.
    pub is_complete: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub name: String,
    pub namespace: String,
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub feasible: Option<Vec<String>>,
    /// If it stays pending, kube-scheduler's count of the nodes by reason.
    pub message: Option<String>,
    pub advice: String,
    /// The stopped pod of the same workload whose place it takes.
    pub replaces: Option<Stop>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stop {
    pub name: String,
    pub namespace: String,
    pub node: String,
}

/// Whether objects of this kind bear on where pods go.
pub fn concerns(kind: Kind) -> bool {
    kind.is_workload()
        || matches!(
            kind,
            Kind::Node
                | Kind::Namespace
                | Kind::PersistentVolume
                | Kind::PersistentVolumeClaim
                | Kind::Settings
        )
}
