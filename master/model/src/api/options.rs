//! The bodies of the requests that delete, evict or scale an object.

use drupe_macros::schema;
use serde::{Deserialize, Serialize};

use crate::meta::Metadata;
use crate::schema::string_enums;

#[schema]
pub struct DeleteOptions {
    #[field(proto = 1)]
    pub grace_period_seconds: Option<u32>,
    #[field(proto = 2)]
    pub preconditions: Option<Preconditions>,
    #[field(proto = 3)]
    pub orphan_dependents: Option<bool>,
    #[field(proto = 4)]
    pub propagation_policy: Option<Propagation>,
    #[field(proto = 5)]
    pub dry_run: Option<Vec<String>>,
}

#[schema]
pub struct Preconditions {
    #[field(proto = 1)]
    pub uid: Option<String>,
    #[field(proto = 2)]
    pub resource_version: Option<String>,
}

/// What becomes of the dependents of a deleted object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Propagation {
    /// They are deleted, and the object does not wait for that.
    #[default]
    Background,
    /// The object stays until they are gone.
    Foreground,
    /// They stay.
    Orphan,
}

string_enums!(Propagation);

#[schema]
pub struct Eviction {
    #[field(proto = 1, unsupported = Ignore)]
    metadata: serde_json::Value,
    #[field(proto = 2)]
    pub delete_options: Option<DeleteOptions>,
}

#[schema]
pub struct Scale {
    #[field(proto = 1)]
    pub metadata: Metadata,
    #[field(proto = 2)]
    pub spec: ScaleSpec,
    #[field(proto = 3, unsupported = Ignore)]
    status: serde_json::Value,
}

#[schema]
pub struct ScaleSpec {
    #[field(proto = 1)]
    pub replicas: u32,
}
