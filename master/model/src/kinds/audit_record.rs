//! AuditRecord: one write by a user.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::{Metadata, ObjectReference};
use crate::problem::{Findings, Problem};
use crate::resource::{
    Access, Api, Column, READ_ONLY, Resource, SelectableField, Storage, Workload, comma_list,
};

/// A record of one write by a user. It lists the fields that changed, but never their values.
#[schema(kind)]
pub struct AuditRecord {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The user who made the request.
    pub user: String,
    /// `create`, `update` or `delete`.
    pub verb: String,
    /// The object that was written.
    pub object: ObjectReference,
    /// The paths of the fields that an update changed. A long list is truncated.
    pub fields: Vec<String>,
}

impl Resource for AuditRecord {
    const API: Api = Api { verbs: READ_ONLY, ..Api::cluster(Access::NamespaceAdmins) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::new("Time", |it, _| comma_list(it.metadata.creation_timestamp)),
        Column::new("User", |it, _| it.user.clone()),
        Column::new("Verb", |it, _| it.verb.clone()),
        Column::new("Namespace", |it, _| it.object.namespace.to_string()),
        Column::new("Object", |it, _| it.object.short_name()),
        Column::new("Fields", |it, _| it.fields.join(",")),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {}

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
