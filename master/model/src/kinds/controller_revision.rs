//! ControllerRevision: one revision of the pod template of a DaemonSet or a StatefulSet.

use drupe_macros::schema;
use serde::Serialize;
use serde_json::Value;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, READ_ONLY, Resource, SelectableField, Storage, Workload};

/// One revision of the pod template of a DaemonSet or a StatefulSet. The master creates it.
#[schema(kind)]
pub struct ControllerRevision {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The revision number, starting at 1.
    pub revision: u64,
    /// The patch that restores the template.
    pub data: Value,
}

impl Resource for ControllerRevision {
    const API: Api = Api { verbs: READ_ONLY, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] =
        &[Column::NAME, Column::new("Revision", |it, _| it.revision.to_string()), Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.data
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
