//! The answer to `drupe why`: which nodes can take a pod, and why the others cannot.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Why {
    /// The pod that is explained. Absent if it is one that the workload would make.
    pub pod: Option<String>,
    pub node: Option<String>,
    /// Why that node was chosen, as things were then.
    pub reason: Option<String>,
    /// How many of the workload's pods are on a node, and how many wait.
    pub placed: usize,
    pub pending: usize,
    /// As things are now.
    #[serde(flatten)]
    pub explanation: Explanation,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// How many nodes fit, and how many fail for each reason.
    pub summary: String,
    /// Those that fit come first, from the best.
    pub groups: Vec<Group>,
    /// Which node is best, or else the smallest change that would make the pod fit.
    pub advice: String,
}

/// Nodes of which the same is said.
#[derive(Debug, Serialize, Deserialize)]
pub struct Group {
    pub nodes: Vec<String>,
    /// Absent if they do not fit.
    pub score: Option<i64>,
    /// Each follows a node's name.
    pub reasons: Vec<String>,
}
