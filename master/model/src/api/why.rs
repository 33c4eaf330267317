//! The response for `drupe why`: which nodes can run a pod, and why the others cannot.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Why {
    /// The pod's name, or `None` if the explanation is for a pod that the workload has not created
    /// yet.
    pub pod: Option<String>,
    pub node: Option<String>,
    /// Why the node was chosen, as recorded when the pod was scheduled.
    pub reason: Option<String>,
    /// The number of the workload's pods that are scheduled. `pending` counts those that are not.
    pub placed: usize,
    pub pending: usize,
    /// How the pod would be scheduled now.
    #[serde(flatten)]
    pub explanation: Explanation,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Explanation {
    /// How many nodes fit, and how many fail for each reason.
    pub summary: String,
    /// The nodes that fit come first, in order from best to worst.
    pub groups: Vec<Group>,
    /// Names the best node or, if none fits, the smallest change that would make the pod fit.
    pub advice: String,
}

/// Nodes that have the same score and the same reasons.
#[derive(Debug, Serialize, Deserialize)]
pub struct Group {
    pub nodes: Vec<String>,
    /// The score, or `None` if the pod does not fit on these nodes.
    pub score: Option<i64>,
    /// Phrases that complete a sentence starting with a node's name, such as "is cordoned".
    pub reasons: Vec<String>,
}
