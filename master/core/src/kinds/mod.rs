//! The [`Admission`](crate::admission::Admission) rules and the controller of each kind. Both are
//! required: a kind in the model's registry that lacks either one causes a compile error.

mod config;
pub(crate) mod controller_revision;
mod credential;
mod cron_job;
pub(crate) mod daemon_set;
pub(crate) mod deployment;
pub(crate) mod each_board;
mod endpoints;
pub(crate) mod horizontal_pod_autoscaler;
pub mod image;
mod ingress;
mod job;
mod namespace;
mod network_policy;
mod node;
pub mod node_group;
mod overrides;
mod persistent_volume;
mod persistent_volume_claim;
mod pod;
mod pod_disruption_budget;
mod priority_class;
mod replica_set;
mod resource_quota;
mod roles;
mod service;
pub(crate) mod service_account;
mod settings;
pub(crate) mod stateful_set;
mod static_volumes;
mod token;
pub(crate) mod upgrade;

use drupe_model::{
    AuditRecord, BoardSettings, ControllerRevision, Crash, Event, Lease, LimitRange, StorageClass,
    User,
};

pub use self::daemon_set::target::overrides_for;
use crate::admission::no_admission_rules;
use crate::controller::no_controller;

// Drupe only stores these kinds.
no_admission_rules!(
    AuditRecord,
    BoardSettings,
    ControllerRevision,
    Crash,
    Event,
    Lease,
    LimitRange,
    StorageClass,
    User
);
no_controller!(
    AuditRecord,
    BoardSettings,
    ControllerRevision,
    Crash,
    Event,
    Lease,
    LimitRange,
    StorageClass,
    User
);
