//! The answer to `drupe rollout status`.

use serde::{Deserialize, Serialize};

/// It counts boards, or a Deployment's replicas.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub updated: usize,
    pub pending: usize,
    pub failed: usize,
    pub offline: usize,
    /// The version has been seen to work, and only boards that are offline are left.
    pub is_done: bool,
    /// It goes no further as it is.
    pub is_halted: bool,
    pub is_paused: bool,
    /// What has failed, or what is waited for.
    pub notes: Vec<String>,
}
