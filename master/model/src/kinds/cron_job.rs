//! CronJob: creates Jobs on a schedule.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use drupe_macros::schema;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::job::JobSpec;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::schema::string_enums;
use crate::time::Time;
use crate::validate::labels_and_annotations;

/// A Job's name adds eleven characters at most, and may have 63.
const MAX_NAME_BYTES: usize = 52;
const MAX_SCHEDULE_BYTES: usize = 1024;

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
    /// What to do if the previous Job still runs. The default is `Allow`.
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

/// The times at which a CronJob starts.
pub struct Schedule(Cron, TimeZone);

impl Schedule {
    /// Returns the latest start that is not after `now`.
    pub fn latest(&self, now: Time) -> Option<Time> {
        let now = Timestamp::from_second(now.0).ok()?.to_zoned_datetime(self.1.clone());
        Some(Time(self.0.find_previous_occurrence(&now, true).ok()?.timestamp().as_second()))
    }

    pub fn next(&self, now: Time) -> Option<Time> {
        let now = Timestamp::from_second(now.0).ok()?.to_zoned_datetime(self.1.clone());
        Some(Time(self.0.find_next_occurrence(&now, false).ok()?.timestamp().as_second()))
    }
}

impl CronJobSpec {
    pub fn schedule(&self) -> Result<Schedule, Problem> {
        let zone = if self.time_zone.is_empty() { "UTC" } else { &self.time_zone };
        let zone = TimeZone::get(zone).map_err(|_| {
            Problem::new("spec.timeZone", "is not a time zone").hint("write it as in Europe/Oslo")
        })?;
        let invalid = |cause: String| {
            let hint = "write the minute, hour, day, month and weekday, as in \"30 2 * * *\"";
            Problem::new("spec.schedule", cause).hint(hint)
        };
        if self.schedule.len() > MAX_SCHEDULE_BYTES {
            return Err(invalid(format!("is over {MAX_SCHEDULE_BYTES} bytes")));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let cron = parser.sloppy_ranges(true).build().parse(&self.schedule);
        Ok(Schedule(cron.map_err(|error| invalid(format!("is not a schedule: {error}")))?, zone))
    }
}

impl Resource for CronJob {
    const API: Api = Api { is_in_all: true, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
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
        Column::new("Active", |it, _| it.status.active.len().to_string()),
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
        spec.concurrency_policy.get_or_insert(ConcurrencyPolicy::Allow);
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
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
