//! CronJob: creates Jobs on a schedule.

use drupe_macros::schema;
use serde::{Deserialize, Serialize};

use super::job::{BoardCounts, JobSpec};
use crate::cron::Schedule;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::schema::string_enums;
use crate::time::Time;
use crate::validate::labels_and_annotations;

/// A Job's name adds eleven characters at most, and may have 63.
const MAX_NAME_BYTES: usize = 52;

/// Creates Jobs on a schedule.
#[schema(kind, keep_empty)]
pub struct CronJob {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: CronJobSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: CronJobStatus,
}

/// When a CronJob runs, and what.
#[schema]
pub struct CronJobSpec {
    /// Five fields as in a crontab, or a word such as `@daily`.
    #[field(proto = 1)]
    pub schedule: String,
    /// The schedule's time zone, such as `Europe/Oslo`. The default is UTC.
    #[field(proto = 8)]
    pub time_zone: String,
    /// A start that is later than this is skipped. By default, the latest missed start is made up for.
    #[field(proto = 2)]
    pub starting_deadline_seconds: Option<u32>,
    /// What to do if the previous Job still runs. The default is `Allow`, or `Forbid` on each board.
    #[field(proto = 3)]
    pub concurrency_policy: Option<ConcurrencyPolicy>,
    /// Starts no further Job until this is false again.
    #[field(proto = 4)]
    pub suspend: Option<bool>,
    /// The template of the Jobs.
    #[field(proto = 5)]
    pub job_template: JobTemplate,
    /// How many successful Jobs to keep. The default is 3.
    #[field(proto = 6)]
    pub successful_jobs_history_limit: Option<u32>,
    /// How many failed Jobs to keep. The default is 1.
    #[field(proto = 7)]
    pub failed_jobs_history_limit: Option<u32>,
}

/// The Job that a CronJob creates.
#[schema]
pub struct JobTemplate {
    /// The Jobs' labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The Jobs' spec.
    #[field(proto = 2)]
    pub spec: JobSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConcurrencyPolicy {
    Allow,
    Forbid,
    Replace,
}

string_enums!(ConcurrencyPolicy);

/// A CronJob's latest runs.
#[schema]
pub struct CronJobStatus {
    /// The Jobs that have not finished.
    pub active: Vec<JobReference>,
    /// The scheduled time of the latest Job.
    pub last_schedule_time: Option<Time>,
    /// When a Job last succeeded.
    pub last_successful_time: Option<Time>,
    /// For a CronJob on each board, how the boards' latest runs have ended.
    pub boards: Option<BoardCounts>,
}

/// Names a Job.
#[schema]
pub struct JobReference {
    /// The Job's namespace.
    pub namespace: String,
    /// The Job's name.
    pub name: String,
    /// The Job's uid.
    pub uid: String,
}

impl CronJobSpec {
    pub fn schedule(&self) -> Result<Schedule, Problem> {
        Schedule::parse(&self.schedule, &self.time_zone)
    }

    pub fn is_on_each_board(&self) -> bool {
        self.job_template.spec.is_on_each_board()
    }

    fn validate_for_boards(&self, findings: &mut Findings) {
        let job = &self.job_template.spec;
        if self.concurrency_policy == Some(ConcurrencyPolicy::Allow) {
            let problem = Problem::new(
                "spec.concurrencyPolicy",
                "cannot be Allow, because a board makes one run at a time",
            );
            findings.refuse(problem.hint("write Forbid or Replace"));
        }
        if self.schedule().is_ok_and(|it| !it.is_plain()) {
            findings.refuse(Problem::new(
                "spec.schedule",
                "has L, W or #, which a board cannot follow",
            ));
        }
        let unusable = [
            ("parallelism", job.parallelism.is_some()),
            ("suspend", job.suspend == Some(true)),
            ("ttlSecondsAfterFinished", job.ttl_seconds_after_finished.is_some()),
        ];
        for (field, _) in unusable.into_iter().filter(|(_, is_set)| *is_set) {
            let problem = Problem::new(
                format!("spec.jobTemplate.spec.{field}"),
                "does not apply, because each board starts its own runs",
            );
            findings.refuse(problem.hint("remove it"));
        }
    }
}

impl Resource for CronJob {
    const API: Api = Api { is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Part(|it| match it.status.boards {
        // The boards report their runs again.
        Some(_) => Self { status: Default::default(), ..it.clone() },
        None => it.clone(),
    });
    const WORKLOAD: Option<Workload<Self>> = Some(Workload {
        template: |it| {
            let template = &it.spec.job_template.spec.template;
            (&template.metadata, &template.spec)
        },
        template_mut: |it| {
            let template = &mut it.spec.job_template.spec.template;
            (&mut template.metadata, &mut template.spec)
        },
        selector: |_| None,
        availability: |_| None,
    });
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Schedule", |it, _| it.spec.schedule.clone()),
        Column::new("Timezone", |it, _| it.spec.time_zone.clone()),
        Column::new("Suspend", |it, _| it.spec.suspend.unwrap_or_default().to_string()),
        Column::new("Active", |it, _| {
            it.status
                .boards
                .as_ref()
                .map_or(it.status.active.len().to_string(), |it| it.running.to_string())
        }),
        Column::new("Last Schedule", |it, now| {
            it.status.last_schedule_time.map(|time| time.age(now)).unwrap_or_default()
        }),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.job_template.spec.template.spec.set_defaults();
        let policy = if spec.is_on_each_board() {
            ConcurrencyPolicy::Forbid
        } else {
            ConcurrencyPolicy::Allow
        };
        spec.concurrency_policy.get_or_insert(policy);
        spec.suspend.get_or_insert(false);
        spec.successful_jobs_history_limit.get_or_insert(3);
        spec.failed_jobs_history_limit.get_or_insert(1);
    }

    fn validate(&self, findings: &mut Findings) {
        if self.metadata.name.len() > MAX_NAME_BYTES {
            let cause = format!("may have at most {MAX_NAME_BYTES} characters");
            findings.refuse(Problem::new("metadata.name", cause));
        }
        match self.spec.schedule() {
            Err(problem) => findings.refuse(problem),
            Ok(schedule) if schedule.next(Time(0)).is_none() => {
                findings.refuse(Problem::new("spec.schedule", "names a day that does not exist"));
            }
            Ok(_) => {}
        }
        let JobTemplate { metadata, spec } = &self.spec.job_template;
        if spec.selector.is_some() {
            let problem =
                Problem::new("spec.jobTemplate.spec.selector", "is set for each Job by the master");
            findings.refuse(problem.hint("remove it"));
        }
        labels_and_annotations("spec.jobTemplate.metadata", metadata, findings);
        spec.validate("spec.jobTemplate.spec", findings);
        if self.spec.is_on_each_board() {
            self.spec.validate_for_boards(findings);
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let is_same = self.spec.is_on_each_board() == old.spec.is_on_each_board();
        require_unchanged(
            is_same,
            "spec.jobTemplate.spec.completionMode",
            "cannot change to or from EachBoard",
        )
    }
}
