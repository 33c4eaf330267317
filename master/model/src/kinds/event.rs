//! Event: something that happened to an object.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::{Metadata, ObjectReference};
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, READ_ONLY, Resource, SelectableField, Storage, Workload};
use crate::time::{Time, age};

/// Something that happened to an object. The master keeps events only in memory.
#[schema(kind)]
pub struct Event {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The object that the event is about.
    pub involved_object: ObjectReference,
    /// `Normal` or `Warning`.
    pub r#type: String,
    /// A one-word code for what happened, for use by programs.
    pub reason: String,
    /// A human-readable description of what happened.
    pub message: String,
    /// The component that reported the event.
    pub source: EventSource,
    /// How many times the event has occurred.
    pub count: u32,
    /// When it first happened.
    pub first_timestamp: Option<Time>,
    /// When it last happened.
    pub last_timestamp: Option<Time>,
}

/// The component that reported the event.
#[schema]
pub struct EventSource {
    /// The component's name, such as `scheduler` or `drupelet`.
    pub component: String,
}

impl Resource for Event {
    const API: Api = Api { verbs: READ_ONLY, ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Nothing;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::new("Last Seen", |it, now| age(it.last_timestamp, now)),
        Column::new("Type", |it, _| it.r#type.clone()),
        Column::new("Reason", |it, _| it.reason.clone()),
        Column::new("Object", |it, _| it.involved_object.short_name()),
        Column::new("Message", |it, _| it.message.clone()),
        Column::wide("Source", |it, _| it.source.component.clone()),
        Column::wide("Count", |it, _| it.count.to_string()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[
        ("involvedObject.kind", |it| it.involved_object.kind.to_string()),
        ("involvedObject.name", |it| it.involved_object.name.to_string()),
        ("involvedObject.namespace", |it| it.involved_object.namespace.to_string()),
        ("involvedObject.uid", |it| it.involved_object.uid.to_string()),
        ("involvedObject.apiVersion", |it| it.involved_object.api_version.to_string()),
        ("reason", |it| it.reason.clone()),
        ("type", |it| it.r#type.clone()),
    ];

    fn spec(&self) -> impl PartialEq + Serialize {}

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
