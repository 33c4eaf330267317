//! The word for what is wrong with a pod, on the web page and in the metrics.

use crate::kind::Kind;
use crate::kinds::pod::{Pod, UPDATE_HELD, pod_status};

/// Returns what is wrong with a pod, in a word. A pod that is starting has no trouble yet, and one
/// whose board is offline has only the board's.
pub fn trouble(pod: &Pod) -> Option<String> {
    let is_of_job = pod.metadata.is_controlled_by(Kind::Job);
    if pod.metadata.is_deleted() || pod.is_disconnected() || pod.is_finished() && is_of_job {
        return None;
    }
    let word = match pod.node() {
        None if pod.is_active() => "Unplaced",
        _ if !pod.status.rollout.missing_references.is_empty() => "ConfigMissing",
        _ if pod.works() && !pod.status.conditions.is_true(UPDATE_HELD) => return None,
        _ => &pod_status(pod),
    };
    match word {
        "Running" if pod.ready_since().is_none() => Some("NotReady".into()),
        "Running" | "Idle" if pod.status.conditions.is_true(UPDATE_HELD) => {
            Some(UPDATE_HELD.into())
        }
        "Running" => None,
        "Completed" | "Idle" | "Pending" | "Unknown" | "ContainerCreating" | "PodInitializing" => {
            None
        }
        _ if word.starts_with("Init:") && word.contains('/') => None,
        _ => Some(word.into()),
    }
}
