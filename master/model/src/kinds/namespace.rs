//! Namespace: a group of objects with its own names and grants.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Names, Resource, SelectableField, Storage, Workload};

/// A group of objects with its own names and grants.
#[schema(kind, keep_empty)]
pub struct Namespace {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: NamespaceSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: NamespaceStatus,
}

/// A namespace has no settings.
#[schema]
pub struct NamespaceSpec {
    #[field(proto = 1, unsupported = Ignore)]
    finalizers: Vec<String>,
}

/// The state of a namespace.
#[schema]
pub struct NamespaceStatus {
    /// `Active` or `Terminating`.
    pub phase: String,
}

impl Resource for Namespace {
    const API: Api = Api { names: Names::DnsLabel, ..Api::cluster(Access::OwnNamespace) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] =
        &[Column::NAME, Column::new("Status", |it, _| it.status.phase.clone()), Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] =
        &[("status.phase", |it| it.status.phase.clone())];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {
        self.status.phase = "Active".into();
    }

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
