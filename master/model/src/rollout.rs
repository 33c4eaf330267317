//! Rollout safety: stages, image pre-pulling, image pinning and automatic rollback.

use std::sync::Arc;

use drupe_macros::schema;
use drupe_wire::Labels;
use drupe_wire::assignment::Pull;
use smol_str::SmolStr;

use crate::int_or_percent::IntOrPercent;
use crate::meta::Metadata;
use crate::pod_spec::environment::Reference;
use crate::pod_spec::{PodSpec, PodTemplate};
use crate::problem::quote;
use crate::selector::LabelSelector;
use crate::shared::Shared;
use crate::time::Time;

/// The label that identifies a Deployment's revision, on its ReplicaSets and their pods.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";
/// The label that identifies a DaemonSet's revision, on its ControllerRevisions and its pods.
pub const REVISION_LABEL: &str = "controller-revision-hash";
/// `kubectl rollout restart` changes this and nothing else.
pub const RESTARTED_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";

/// Lists a workload's rollout stages, as in `canary=true; 10%; 50%`. The remaining boards form the
/// last stage.
pub const STAGES_ANNOTATION: &str = "drupe.io/stages";
/// Sets how long a board waits for a workload's new revision to become ready.
pub const TRIAL_ANNOTATION: &str = "drupe.io/trial-seconds";
/// Records on a ReplicaSet or a ControllerRevision whether the revision worked. Its pods record
/// that too, but they can be deleted.
pub const OUTCOME_ANNOTATION: &str = "drupe.io/outcome";
/// Holds the [`Pin`]s of a ReplicaSet or a ControllerRevision, as JSON.
pub const IMAGES_ANNOTATION: &str = "drupe.io/images";
pub const WORKED: &str = "worked";
pub const FAILED: &str = "failed";
/// A revision that has been ready for this long is no longer rolled back.
pub const PROVEN_SECONDS: u32 = 600;
pub const DEFAULT_TRIAL_SECONDS: u32 = 90;
const MAX_STAGES: usize = 16;
const MAX_STAGES_BYTES: usize = 4096;

/// A pod's rollout state. The master writes `trial`, `next` and `pins`, and the board reports the
/// rest.
#[schema]
pub struct PodRollout {
    /// Set while the board may still roll back to an earlier revision.
    pub trial: Option<Trial>,
    /// The revision whose images the board should pre-pull.
    pub next: Option<Next>,
    /// The images that the pod's revision is pinned to.
    pub pins: Shared<Vec<Pin>>,
    /// The images that the pod runs, for the containers that have no pin yet.
    pub unpinned: Vec<Pin>,
    /// The revision that is running.
    pub revision: SmolStr,
    /// Whether the pod has ever been ready on its own revision.
    pub has_worked: bool,
    /// Why a revision failed to run or to be pulled.
    pub failure: String,
    /// The revision that `failure` is about.
    pub failed: String,
    /// Whether the board has rolled back to the trial's fallback.
    pub fell_back: bool,
    /// The hash of the next revision, once its images have been pulled.
    pub pulled: String,
    /// Whether the board is stopping the old revision.
    pub stopping: bool,
    /// Describes a ConfigMap or a Secret that the pod needs but that is missing.
    #[serde(rename = "lacks")]
    pub missing_references: String,
}

/// Pins a container to the image that its name resolved to on the first board that ran the
/// revision. All other boards run the same image.
#[schema]
pub struct Pin {
    /// The container's name.
    pub container: String,
    /// The image name from the spec.
    pub image: String,
    /// The image's ID on the first board.
    #[serde(rename = "imageID")]
    pub image_id: String,
    /// The digests under which a registry served the image.
    pub digests: Vec<String>,
    /// The first board's architecture.
    pub arch: String,
}

/// A new revision's trial period. If the revision does not become ready in time, the board rolls
/// back by itself.
#[schema]
pub struct Trial {
    /// The revision to roll back to.
    pub fallback: Arc<PodTemplate>,
    /// How long the new revision has to become ready.
    pub seconds: u32,
    /// When the pod was given the new revision.
    pub since: Option<Time>,
    /// The images that the fallback is pinned to.
    pub pins: Shared<Vec<Pin>>,
}

/// A revision whose images are pulled before it replaces the current one.
#[schema]
pub struct Next {
    /// The revision's hash.
    pub revision: String,
    /// Each image's name, with its pull policy.
    pub images: Vec<(String, Pull)>,
    /// The Secrets needed to pull those images.
    pub image_pull_secrets: Vec<Reference>,
    /// The images that the revision is pinned to.
    pub pins: Shared<Vec<Pin>>,
}

pub enum Stage {
    Boards(LabelSelector),
    /// A percentage of all boards, including the boards of earlier stages.
    Share(IntOrPercent),
    /// The rollout waits for this many seconds, or for a person.
    Wait(Option<u32>),
}

/// Parses a time such as `30m`.
fn seconds(text: &str) -> Option<u32> {
    let mut units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter();
    units.find_map(|(unit, seconds)| {
        text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(seconds)
    })
}

/// Reads the stages of a rollout that cannot wait between them.
pub fn stages(annotations: &Labels) -> Result<Vec<Stage>, String> {
    let stages = stages_with_waits(annotations)?;
    if stages.iter().any(|stage| matches!(stage, Stage::Wait(_))) {
        return Err("has a stage that waits, which only a DaemonSet can have".into());
    }
    Ok(stages)
}

pub fn stages_with_waits(annotations: &Labels) -> Result<Vec<Stage>, String> {
    let text = annotations.get(STAGES_ANNOTATION);
    if text.is_some_and(|text| text.len() > MAX_STAGES_BYTES) {
        return Err(format!("is over {MAX_STAGES_BYTES} bytes"));
    }
    let parts = text.into_iter().flat_map(|text| text.split(';'));
    let stage = |text: &str| match text.strip_suffix('%').map(str::parse) {
        Some(Ok(percent @ 1..=100)) => Ok(Stage::Share(IntOrPercent::Percent(percent))),
        None if text == "wait" => Ok(Stage::Wait(None)),
        None if let Some(seconds) =
            text.strip_prefix("wait ").and_then(|it| seconds(it.trim())) =>
        {
            Ok(Stage::Wait(Some(seconds)))
        }
        None if text.contains(['=', '(']) => text.parse().map(Stage::Boards),
        _ => Err(format!(
            "has {}, which is neither a selector such as canary=true nor a percentage such as 10%, nor `wait` or a wait such as `wait 30m`",
            quote(text)
        )),
    };
    let stages: Vec<_> = parts.map(str::trim).map(stage).collect::<Result<_, _>>()?;
    if stages.len() > MAX_STAGES {
        Err(format!("has over {MAX_STAGES} stages"))
    } else {
        Ok(stages)
    }
}

/// The revision of a pod, a template, a ReplicaSet or a ControllerRevision. It is empty if there is
/// none.
pub fn revision(metadata: &Metadata) -> &str {
    [TEMPLATE_HASH_LABEL, REVISION_LABEL]
        .iter()
        .find_map(|key| metadata.labels.get(*key))
        .map_or("", String::as_str)
}

/// Returns the part of a pod's revision that names its template. The rest, if there is any, stands for
/// its board's own values.
pub fn template_hash(revision: &str) -> &str {
    revision.split_once('.').map_or(revision, |(hash, _)| hash)
}

/// Returns [`WORKED`] or [`FAILED`] for a revision, or an empty string while the outcome is
/// unknown.
pub fn outcome(version: &Metadata) -> &str {
    version.annotations.get(OUTCOME_ANNOTATION).map_or("", String::as_str)
}

/// The images that a ReplicaSet or a ControllerRevision is pinned to.
pub fn pins(version: &Metadata) -> Shared<Vec<Pin>> {
    let json = version.annotations.get(IMAGES_ANNOTATION);
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Pins each container of the revision that has no pin yet, using the first match in `found`.
pub fn add_pins<'a>(version: &mut Metadata, found: impl Iterator<Item = &'a Pin>) {
    let mut known = pins(version);
    let before = known.len();
    for pin in found {
        if known.iter().all(|other| other.container != pin.container) {
            known.push(pin.clone());
        }
    }
    if known.len() > before {
        version.annotations.insert(IMAGES_ANNOTATION.into(), serde_json::json!(known).to_string());
    }
}

/// Whether a new revision keeps the old revision's pin. The image name is resolved again only after
/// `rollout restart`, or when a container with the pull policy `Always` is replaced.
pub fn inherits(pin: &Pin, old: &PodTemplate, new: &PodTemplate, is_in_place: bool) -> bool {
    let [was, is] = [old, new].map(|it| it.spec.all_containers().find(|c| c.name == pin.container));
    let [before, after] = [old, new].map(|it| it.metadata.annotations.get(RESTARTED_ANNOTATION));
    is.is_some_and(|container| {
        let keeps_running = is_in_place && was == is;
        before == after
            && container.image == pin.image
            && (keeps_running || container.image_pull_policy != Some(Pull::Always))
    })
}

impl Trial {
    /// Creates a trial. Unless the `workload` sets the duration, it is the default plus the time
    /// that the slowest probe in the new `spec` needs.
    pub fn new(
        fallback: Arc<PodTemplate>,
        pins: Shared<Vec<Pin>>,
        workload: &Metadata,
        spec: &PodSpec,
    ) -> Self {
        let probe_seconds = spec.all_containers().flat_map(|c| c.probes()).map(|(field, probe)| {
            let rounds = if field == "startupProbe" {
                probe.failure_threshold
            } else {
                probe.success_threshold
            };
            probe.period_seconds.saturating_mul(rounds).saturating_add(probe.initial_delay_seconds)
        });
        let default = probe_seconds.max().unwrap_or(0).saturating_add(DEFAULT_TRIAL_SECONDS);
        let seconds = workload.annotations.get(TRIAL_ANNOTATION).and_then(|text| text.parse().ok());
        Self { fallback, seconds: seconds.unwrap_or(default), since: None, pins }
    }
}
