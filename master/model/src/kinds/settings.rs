//! Settings: the cluster's settings.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};

pub const NAME: &str = "cluster";

/// The cluster's settings. There is always exactly one, named `cluster`.
#[schema(kind, keep_empty)]
pub struct Settings {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The settings.
    pub spec: SettingsSpec,
}

/// The cluster's settings. All are off by default.
#[schema(keep_empty)]
#[derive(Copy)]
pub struct SettingsSpec {
    /// If true, each workload runs only on the boards of its plane.
    pub enable_placement_options: bool,
    /// Let administrators' new workloads run on manager nodes.
    pub allow_admins_on_managers: bool,
    /// Let every user's new workloads run on manager nodes.
    pub allow_users_on_managers: bool,
}

impl Resource for Settings {
    const API: Api =
        Api { verbs: &["get", "list", "patch", "update", "watch"], ..Api::cluster(Access::Public) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Planes", |it, _| it.spec.enable_placement_options.to_string()),
        Column::new("Admins-On-Managers", |it, _| it.spec.allow_admins_on_managers.to_string()),
        Column::new("Users-On-Managers", |it, _| it.spec.allow_users_on_managers.to_string()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        if self.metadata.name != NAME {
            findings.refuse(Problem::new("metadata.name", format!("must be {NAME}")));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
