//! Drupe's objects, in Kubernetes' shapes, and the way from a user's file to a valid one:
//!
//! [`file`] (text to JSON, with line numbers) → [`decode`] (JSON to types) → [`defaults`] →
//! [`validate`]. [`read`] runs the last three. Other systems' files go through [`foreign`] first.
//! Nothing here does I/O.

pub mod affinity;
pub mod api;
pub mod apps;
mod change;
pub mod collection;
pub mod decode;
pub mod defaults;
pub mod environment;
pub mod event;
pub mod fence;
pub mod file;
pub mod foreign;
pub mod group;
mod lines;
pub mod lower;
pub mod meta;
pub mod node;
pub mod object;
pub mod patch;
pub mod people;
pub mod pod;
pub mod probe;
pub mod problem;
pub mod protobuf;
pub mod quantity;
pub mod rollout;
pub mod secret;
pub mod security;
pub mod selector;
pub mod service;
pub mod settings;
mod shared;
pub mod stored;
pub mod summary;
pub mod time;
pub mod token;
mod unsupported;
pub mod upgrade;
pub mod validate;
pub mod volume;

pub use change::Change;
pub use drupe_wire::Labels;
pub use object::{
    AuditRecord, ConfigMap, ControllerRevision, Credential, DaemonSet, Deployment, EndpointSlice,
    Event, Grant, Ingress, IngressClass, Key, Kind, Namespace, Node, NodeGroup, Object,
    PersistentVolume, PersistentVolumeClaim, Pod, ReplicaSet, Secret, Service, ServiceAccount,
    Settings, Token, Typed, Upgrade, User,
};
pub use problem::{Findings, Problem};
pub use shared::Shared;
pub use time::Time;

/// Turns what a user sent into a valid object, and the warnings about it.
pub fn read(value: &serde_json::Value) -> Result<(Object, Vec<Problem>), Vec<Problem>> {
    let mut findings = Findings::default();
    let mut object = decode::object(value, &mut findings);
    // After a misspelt field, the complaints about what is missing would only be noise.
    if let Some(object) = object.as_mut().filter(|_| findings.errors.is_empty()) {
        defaults::fill(object);
        validate::object(object, &mut findings);
    }
    match object {
        Some(object) if findings.errors.is_empty() => Ok((object, findings.warnings)),
        _ => Err(findings.errors),
    }
}

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
