//! The trial of a DaemonSet's pod.

use std::sync::Arc;

use drupe_model::meta::Metadata;
use drupe_model::pod_spec::PodTemplate;
use drupe_model::rollout::{Trial, template_hash};
use drupe_model::{DaemonSet, Pod, Time};

use crate::kinds::daemon_set::history::History;

/// Returns the trial for the pod that replaces `old`. Its fallback is the revision that last worked
/// on that board. Returns `None` if no revision has.
pub fn trial(old: &Pod, set: &DaemonSet, history: &History, now: Time) -> Option<Trial> {
    let own = || {
        let metadata = Metadata {
            labels: old.metadata.labels.clone(),
            annotations: old.metadata.annotations.clone(),
            ..Metadata::default()
        };
        (
            Arc::new(PodTemplate { metadata, spec: old.spec.clone() }),
            old.status.rollout.pins.clone(),
        )
    };
    let earlier =
        old.status.rollout.trial.as_ref().map(|it| (it.fallback.clone(), it.pins.clone()));
    // After a restart the master no longer knows that a pod has worked, but it knows that its
    // revision has.
    let has_worked =
        old.status.rollout.has_worked || history.has_worked(template_hash(old.revision()));
    let (fallback, pins) =
        if old.works() { own() } else { earlier.or_else(|| has_worked.then(own))? };
    Some(Trial {
        since: Some(now),
        ..Trial::new(fallback, pins, &set.metadata, &set.spec.template.spec)
    })
}
