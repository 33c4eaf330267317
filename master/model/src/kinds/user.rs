//! User: a person who may use the API.

use drupe_macros::schema;
use serde::Serialize;

use crate::identity::ADMIN;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};

/// A person who may use the API.
#[schema(kind)]
pub struct User {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
}

impl Resource for User {
    const API: Api = Api::cluster(Access::ClusterAdmins);
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[Column::NAME, Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {}

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        if self.metadata.name == ADMIN {
            findings.refuse(Problem::new(
                "metadata.name",
                "is reserved for the built-in administrator",
            ));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
