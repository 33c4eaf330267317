//! The response for `drupe rollout status`.

use serde::{Deserialize, Serialize};

/// The progress of a rollout. The numbers count boards or, for a Deployment, replicas.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub updated: usize,
    pub pending: usize,
    pub failed: usize,
    pub offline: usize,
    /// Whether the new revision has worked and every board that is online has it.
    pub is_done: bool,
    /// Whether the rollout has stopped and needs a user to intervene.
    pub is_halted: bool,
    pub is_paused: bool,
    /// The name of the stage at which the rollout waits for a person or a time, if it does.
    #[serde(default)]
    pub gate: String,
    /// Messages that say what has failed, or what the rollout is waiting for.
    pub notes: Vec<String>,
}
