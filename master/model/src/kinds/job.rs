//! Job: runs pods until enough of them have succeeded.

use std::collections::BTreeMap;

use drupe_macros::schema;
use drupe_wire::assignment::Restart;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Defaulted;
use crate::meta::{Condition, Conditions, Metadata};
use crate::pod_spec::PodTemplate;
use crate::problem::{Findings, Problem, join};
use crate::resource::{
    Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::schema::string_enums;
use crate::selector::LabelSelector;
use crate::time::Time;
use crate::validate::label_selector;
use crate::workload::{MAX_REPLICAS, validate_template};

pub const COMPLETE: &str = "Complete";
pub const FAILED: &str = "Failed";
pub const SUSPENDED: &str = "Suspended";
/// The label and the annotation that hold the index of an indexed Job's pod.
pub const INDEX_KEY: &str = "batch.kubernetes.io/job-completion-index";
const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
const NAME_LABEL: &str = "batch.kubernetes.io/job-name";
pub const DEFAULT_BACKOFF_LIMIT: u32 = 6;
const MAX_INDEXES: u32 = 100_000;
/// The Job's name is the value of a label on its pods.
const MAX_NAME_BYTES: usize = 63;

/// Runs pods until enough of them have succeeded.
#[schema(kind, keep_empty)]
pub struct Job {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: JobSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: JobStatus,
}

/// What a Job runs, how often, and when it gives up.
#[schema]
pub struct JobSpec {
    /// The most pods that run at a time. The default is 1, or no limit with `EachBoard`.
    #[field(proto = 1)]
    pub parallelism: Option<u32>,
    /// How many pods must succeed. If only `parallelism` is set, one success starts no further pod.
    #[field(proto = 2)]
    pub completions: Option<u32>,
    /// The Job fails if it has not finished this long after its start.
    #[field(proto = 3)]
    pub active_deadline_seconds: Option<u32>,
    /// Selects the Job's pods. The master sets it, unless `manualSelector` is true.
    #[field(proto = 4)]
    pub selector: Option<LabelSelector>,
    /// Whether the manifest has its own selector.
    #[field(proto = 5)]
    pub manual_selector: Defaulted<bool>,
    /// The pod template. Its `restartPolicy` must be `Never` or `OnFailure`.
    #[field(proto = 6)]
    pub template: PodTemplate,
    /// How many times to retry before the Job fails. The default is 6.
    #[field(proto = 7)]
    pub backoff_limit: Option<u32>,
    /// Deletes the Job and its pods this long after it has finished.
    #[field(proto = 8)]
    pub ttl_seconds_after_finished: Option<u32>,
    /// With `Indexed`, one pod must succeed for each index below `completions`. With `EachBoard`, one
    /// must succeed on each board that the template selects.
    #[field(proto = 9)]
    pub completion_mode: Option<CompletionMode>,
    /// Stops the Job's pods, and starts none until this is false again.
    #[field(proto = 10)]
    pub suspend: Option<bool>,
    #[field(proto = 11, unsupported = Refuse)]
    pod_failure_policy: Value,
    #[field(proto = 12, unsupported = Refuse)]
    backoff_limit_per_index: i32,
    #[field(proto = 13, unsupported = Refuse)]
    max_failed_indexes: i32,
    #[field(proto = 14, unsupported = Refuse, default = "TerminatingOrFailed")]
    pod_replacement_policy: String,
    #[field(proto = 15, unsupported = Refuse, default = "kubernetes.io/job-controller")]
    managed_by: String,
    #[field(proto = 16, unsupported = Refuse)]
    success_policy: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CompletionMode {
    NonIndexed,
    Indexed,
    EachBoard,
}

string_enums!(CompletionMode);

/// A Job's progress.
#[schema]
pub struct JobStatus {
    /// Whether the Job is `Complete`, `Failed` or `Suspended`.
    pub conditions: Conditions,
    /// When the Job started, or last resumed.
    pub start_time: Option<Time>,
    /// When the Job succeeded.
    pub completion_time: Option<Time>,
    /// The number of pods that are neither finished nor deleted.
    pub active: u32,
    /// The number of ready pods.
    pub ready: u32,
    /// The number of pods that have succeeded, or of indexes for an indexed Job.
    pub succeeded: u32,
    /// The number of pods that have failed, or were deleted before they finished.
    pub failed: u32,
    /// The indexes that have succeeded, as in `0-3,7`.
    pub completed_indexes: String,
    /// For a Job on each board, how far the boards have come.
    pub boards: Option<BoardCounts>,
    /// For such a Job, what its deleted pods had done on each board, so that no board runs it twice.
    pub deleted_pods: BTreeMap<String, Attempts>,
}

/// Counts of the boards of a Job or a CronJob that runs on each.
#[schema(keep_empty)]
pub struct BoardCounts {
    /// The boards that the template selects.
    pub desired: u32,
    /// The boards on which it runs now.
    pub running: u32,
    /// The boards on which it has succeeded.
    pub succeeded: u32,
    /// The boards on which it has failed, after all retries.
    pub failed: u32,
    /// The names of the first 100 of those.
    pub failed_names: Vec<String>,
}

/// How a Job's pods have ended on one board.
#[schema]
#[derive(Copy)]
pub struct Attempts {
    /// Whether one has succeeded.
    pub succeeded: bool,
    /// How many have failed.
    pub failures: u32,
}

impl Resource for Job {
    const API: Api = Api { is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Part(|it| Self {
        status: JobStatus {
            active: 0,
            ready: 0,
            boards: it.outcome().and(it.status.boards.clone()),
            ..it.status.clone()
        },
        ..it.clone()
    });
    const WORKLOAD: Option<Workload<Self>> = Some(Workload {
        template: |it| (&it.spec.template.metadata, &it.spec.template.spec),
        template_mut: |it| (&mut it.spec.template.metadata, &mut it.spec.template.spec),
        selector: |it| it.spec.selector.as_ref(),
        availability: |_| None,
    });
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Status", |it, _| {
            let mut states = [COMPLETE, FAILED, SUSPENDED].into_iter();
            states.find(|state| it.status.conditions.is_true(state)).unwrap_or("Running").into()
        }),
        Column::new("Completions", |it, _| {
            let wanted = it.status.boards.as_ref().map(|it| it.desired).or(it.spec.completions);
            format!("{}/{}", it.status.succeeded, wanted.unwrap_or(1))
        }),
        Column::new("Duration", |it, now| {
            let end = it.outcome().and_then(|it| it.last_transition_time).unwrap_or(now);
            it.status.start_time.map(|start| start.age(end)).unwrap_or_default()
        }),
        Column::AGE,
        Column::wide("Containers", |it, _| it.spec.template.container_names()),
        Column::wide("Images", |it, _| it.spec.template.images()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] =
        &[("status.successful", |it| it.status.succeeded.to_string())];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.template.spec.set_defaults();
        if spec.parallelism.is_none() && !spec.is_on_each_board() {
            spec.parallelism = Some(1);
            spec.completions.get_or_insert(1);
        }
        spec.backoff_limit.get_or_insert(DEFAULT_BACKOFF_LIMIT);
        spec.completion_mode.get_or_insert(CompletionMode::NonIndexed);
        spec.suspend.get_or_insert(false);
    }

    fn validate(&self, findings: &mut Findings) {
        // An indexed pod's host name is the Job's name and its index.
        let last =
            self.spec.completions.filter(|_| self.spec.is_indexed()).map(|it| it.saturating_sub(1));
        let most = MAX_NAME_BYTES - last.map_or(0, |index| format!("-{index}").len());
        if self.metadata.name.len() > most {
            findings.refuse(Problem::new(
                "metadata.name",
                format!("may have at most {most} characters"),
            ));
        }
        self.spec.validate("spec", findings);
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let (new, old) = (&self.spec, &old.spec);
        require_unchanged(new.template == old.template, "spec.template", "cannot change")?;
        require_unchanged(new.completions == old.completions, "spec.completions", "cannot change")?;
        require_unchanged(
            new.completion_mode == old.completion_mode,
            "spec.completionMode",
            "cannot change",
        )
    }
}

impl Job {
    /// Gives a new Job a selector that matches only its own pods. The Job must have its uid.
    pub fn generate_selector(&mut self) {
        if *self.spec.manual_selector {
            return;
        }
        let (name, uid) = (&self.metadata.name, &self.metadata.uid);
        let own =
            [(UID_LABEL, uid), (NAME_LABEL, name), ("controller-uid", uid), ("job-name", name)];
        let labels = &mut self.spec.template.metadata.labels;
        labels.extend(own.map(|(key, value)| (key.into(), value.to_string())));
        if self.metadata.labels.is_empty() {
            self.metadata.labels.clone_from(labels);
        }
        let match_labels = [(UID_LABEL.into(), uid.to_string())].into();
        self.spec.selector = Some(LabelSelector { match_labels, ..LabelSelector::default() });
    }

    /// Returns the condition `Complete` or `Failed`, once the Job has finished.
    pub fn outcome(&self) -> Option<&Condition> {
        let conditions = &self.status.conditions;
        conditions.get([COMPLETE, FAILED].into_iter().find(|it| conditions.is_true(it))?)
    }
}

impl JobSpec {
    pub fn is_indexed(&self) -> bool {
        self.completion_mode == Some(CompletionMode::Indexed)
    }

    pub fn is_on_each_board(&self) -> bool {
        self.completion_mode == Some(CompletionMode::EachBoard)
    }

    /// `root` is the path of the spec.
    pub(crate) fn validate(&self, root: &str, findings: &mut Findings) {
        let mut refuse =
            |field, cause: String| findings.refuse(Problem::new(join(root, field), cause));
        if self.parallelism > Some(MAX_REPLICAS) {
            refuse("parallelism", format!("may be at most {MAX_REPLICAS}"));
        }
        if self.is_indexed() && self.completions.is_none_or(|count| count > MAX_INDEXES) {
            refuse(
                "completions",
                format!("is required for an indexed Job, and may be at most {MAX_INDEXES}"),
            );
        }
        if self.is_on_each_board() && self.completions.is_some() {
            refuse(
                "completions",
                "cannot be combined with EachBoard, which needs one on each board".into(),
            );
        }
        let matches = |it: &LabelSelector| {
            *it != LabelSelector::default() && it.matches(&self.template.metadata.labels)
        };
        if *self.manual_selector && !self.selector.as_ref().is_some_and(matches) {
            refuse(
                "selector",
                "must match the template's labels, if manualSelector is true".into(),
            );
        }
        self.selector.iter().for_each(|it| label_selector(&join(root, "selector"), it, findings));
        let path = join(root, "template");
        if self.template.spec.restart_policy == Some(Restart::Always) {
            let problem = Problem::new(
                format!("{path}.spec.restartPolicy"),
                "is required in a Job, and cannot be Always",
            );
            findings.refuse(
                problem.hint(
                    "write Never to retry in a new pod, or OnFailure to retry in the same one",
                ),
            );
        }
        // Finished pods stay until the Job is deleted.
        let copies = self.completions.max(self.parallelism).unwrap_or(1);
        validate_template(&path, &self.template, copies.min(MAX_REPLICAS) as usize, findings);
    }
}
