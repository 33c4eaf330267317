//! What keeps a rollout safe: stages, pulling ahead, and a version to fall back to.

use std::sync::Arc;

use drupe_wire::assignment::Pull;
use drupe_wire::records;

use crate::apps::{IntOrPercent, PodTemplate};
use crate::environment::Reference;
use crate::lower::RESTARTED_ANNOTATION;
use crate::meta::Metadata;
use crate::pod::{Phase, PodSpec};
use crate::problem::quote;
use crate::selector::LabelSelector;
use crate::{Labels, Pod, Shared, Time};

/// On a workload, as in `canary=true; 10%; 50%`. The rest of the fleet comes last.
pub const STAGES_ANNOTATION: &str = "drupe.io/stages";
/// On a workload: how long a board gives a new version to become ready.
pub const TRIAL_ANNOTATION: &str = "drupe.io/trial-seconds";
/// On a ReplicaSet or a ControllerRevision. A pod could say the same, but it can be deleted.
pub const OUTCOME_ANNOTATION: &str = "drupe.io/outcome";
/// On a ReplicaSet or a ControllerRevision: its [`Pin`]s, in JSON.
pub const IMAGES_ANNOTATION: &str = "drupe.io/images";
pub const WORKED: &str = "worked";
pub const FAILED: &str = "failed";
/// A version that has been ready for this long is no longer given up.
pub const PROVEN_SECONDS: u32 = 600;
pub(crate) const USUAL_TRIAL_SECONDS: u32 = 90;
const MAX_STAGES: usize = 16;
const MAX_STAGES_BYTES: usize = 4096;

records! {
    /// A pod's part in a rollout. The master writes the first three, and its board the rest.
    pub struct PodRollout {
        pub trial: Option<Trial>,
        pub next: Option<Next>,
/// Those of its revision.
pub pins: Shared<Vec<Pin>>,
/// The images that it runs, while its revision has no pin for them.
pub unpinned: Vec<Pin>,
        /// The one that runs.
        pub revision: String,
        /// Its own revision has been ready.
        pub has_worked: bool,
        pub failure: String,
        /// The revision that `failure` is about.
        pub failed: String,
        pub fell_back: bool,
        /// The next revision, once its images are on the board.
        pub pulled: String,
        /// Its board is stopping the old version.
        pub stopping: bool,
        /// A ConfigMap or a Secret that it needs and cannot have.
        pub lacks: String,
    }

    /// What a container's image name meant on the first board that ran the revision. All others run the same.
    pub struct Pin {
        pub container: String,
        pub image: String,
        #[serde(rename = "imageID")]
        pub image_id: String,
        pub digests: Vec<String>,
        /// That board's.
        pub arch: String,
    }

    pub struct Trial {
        pub fallback: Arc<PodTemplate>,
        pub seconds: u32,
        pub since: Option<Time>,
/// Those of the fallback.
pub pins: Shared<Vec<Pin>>,
}

    pub struct Next {
        pub revision: String,
        pub images: Vec<(String, Pull)>,
        pub image_pull_secrets: Vec<Reference>,
pub pins: Shared<Vec<Pin>>,
    }

    /// One template that a DaemonSet has had.
    pub struct ControllerRevision {
        pub metadata: Metadata,
        pub revision: u64,
        /// The patch that brings it back.
        pub data: serde_json::Value,
    }
}

pub enum Stage {
    Boards(LabelSelector),
    /// Of all, together with the stages before it.
    Share(IntOrPercent),
}

pub fn stages(annotations: &Labels) -> Result<Vec<Stage>, String> {
    let text = annotations.get(STAGES_ANNOTATION);
    if text.is_some_and(|text| text.len() > MAX_STAGES_BYTES) {
        return Err(format!("is over {MAX_STAGES_BYTES} bytes"));
    }
    let parts = text.into_iter().flat_map(|text| text.split(';'));
    let stage = |text: &str| match text.strip_suffix('%').map(str::parse) {
        Some(Ok(percent @ 1..=100)) => Ok(Stage::Share(IntOrPercent::Percent(percent))),
        None if text.contains(['=', '(']) => text.parse().map(Stage::Boards),
        _ => Err(format!(
            "has {}, which is no selector such as canary=true and no share such as 10%",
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

/// Of a version. It is empty while that is not known.
pub fn outcome(version: &Metadata) -> &str {
    version.annotations.get(OUTCOME_ANNOTATION).map_or("", String::as_str)
}

/// Of a version.
pub fn pins(version: &Metadata) -> Shared<Vec<Pin>> {
    let json = version.annotations.get(IMAGES_ANNOTATION);
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Adds to a version the first of these pins for each container that has none.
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

/// Whether a new version keeps the old one's image for this container. Only a restart, or a changed
/// container that always pulls, asks for what the name means now.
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
    /// `workload` has the annotation, and `spec` is the new version's.
    pub fn new(
        fallback: Arc<PodTemplate>,
        pins: Shared<Vec<Pin>>,
        workload: &Metadata,
        spec: &PodSpec,
    ) -> Self {
        let patience = spec.all_containers().flat_map(|c| c.probes()).map(|(field, probe)| {
            let rounds = if field == "startupProbe" {
                probe.failure_threshold
            } else {
                probe.success_threshold
            };
            probe.period_seconds.saturating_mul(rounds).saturating_add(probe.initial_delay_seconds)
        });
        let usual = patience.max().unwrap_or(0).saturating_add(USUAL_TRIAL_SECONDS);
        let seconds = workload.annotations.get(TRIAL_ANNOTATION).and_then(|text| text.parse().ok());
        Self { fallback, seconds: seconds.unwrap_or(usual), since: None, pins }
    }
}

impl Pod {
    /// Empty for a pod of no workload.
    pub fn revision(&self) -> &str {
        crate::apps::revision(&self.metadata)
    }

    /// Whether it runs its own revision, and is ready.
    pub fn works(&self) -> bool {
        self.ready_since().is_some() && self.runs_own_revision()
    }

    pub fn runs_own_revision(&self) -> bool {
        let rollout = &self.status.rollout;
        self.metadata.controller().is_none()
            || (rollout.revision == self.revision() && !rollout.fell_back)
    }

    /// Its board has not said how it is, since the link was cut or the master started.
    pub fn is_unknown(&self) -> bool {
        self.status.phase == Some(Phase::Unknown) || self.is_cut_off()
    }

    /// Its own, unless its board runs the fallback.
    pub fn running_spec(&self) -> &PodSpec {
        let rollout = &self.status.rollout;
        let trial = rollout.trial.as_ref().filter(|trial| {
            rollout.fell_back || rollout.revision == crate::apps::revision(&trial.fallback.metadata)
        });
        trial.map_or(&self.spec, |trial| &trial.fallback.spec)
    }

    /// Its board was connected, and no longer is.
    pub fn is_cut_off(&self) -> bool {
        self.status
            .conditions
            .get(crate::pod::READY)
            .is_some_and(|condition| condition.reason == crate::pod::CUT_OFF)
    }
}
