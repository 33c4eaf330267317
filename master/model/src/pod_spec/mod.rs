//! The pod spec, which pods and workload templates share.

pub mod affinity;
pub mod container;
pub mod dns;
pub mod enforced;
pub mod environment;
pub mod network;
pub mod probe;
pub mod security;
mod spec;
pub(crate) mod validate;
pub mod volume;

pub use self::spec::{HOST_GATEWAY, HostAlias, PodSpec, PodTemplate};
