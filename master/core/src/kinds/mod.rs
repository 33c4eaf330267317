//! The [`Admission`](crate::admission::Admission) rules and the controller of each kind. Both are
//! required: a kind in the model's registry that lacks either one causes a compile error.

mod config;
mod controller_revision;
mod credential;
mod cron_job;
pub(crate) mod daemon_set;
pub(crate) mod deployment;
mod endpoints;
mod ingress;
mod job;
mod namespace;
mod network_policy;
mod node;
pub mod node_group;
mod persistent_volume;
mod persistent_volume_claim;
mod pod;
pub mod pod_disruption_budget;
mod replica_set;
mod service;
mod settings;
pub(crate) mod stateful_set;
mod token;
pub(crate) mod upgrade;

use drupe_model::{AuditRecord, ControllerRevision, Event, ServiceAccount, User};

use crate::admission::no_admission_rules;
use crate::controller::no_controller;

// Drupe only stores these kinds.
no_admission_rules!(AuditRecord, ControllerRevision, Event, ServiceAccount, User);
no_controller!(AuditRecord, ControllerRevision, Event, ServiceAccount, User);
