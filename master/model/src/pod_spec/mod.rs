//! The pod spec, which pods and workload templates share.

pub mod affinity;
pub mod compose;
pub mod container;
pub mod dns;
pub mod enforced;
pub mod environment;
pub mod lifecycle;
pub mod network;
pub mod probe;
pub mod projection;
pub mod security;
mod spec;
pub(crate) mod validate;

pub use self::validate::image_name;
pub mod volume;

pub use self::spec::{
    DEFAULT_ACCOUNT, HOST_GATEWAY, HostAlias, PodSpec, PodTemplate, PreemptionPolicy,
};
