//! The cluster's settings: one object, which always exists.

use serde::{Deserialize, Serialize};

use crate::meta::Metadata;

pub const NAME: &str = "cluster";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub metadata: Metadata,
    pub spec: SettingsSpec,
}

/// All are off at first, and all are always shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SettingsSpec {
    /// Binds each workload to its plane.
    pub enable_placement_options: bool,
    pub allow_admins_on_managers: bool,
    pub allow_users_on_managers: bool,
}
