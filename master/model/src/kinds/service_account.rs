//! ServiceAccount: the identity of a program that uses the API.

use drupe_macros::schema;
use serde::Serialize;
use serde_json::Value;

use crate::identity::Role;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};

/// The identity of a program that uses the API.
#[schema(kind)]
pub struct ServiceAccount {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,

    #[field(proto = 2, unsupported = Warn)]
    secrets: Value,
    #[field(proto = 4, unsupported = Warn, default = "false")]
    automount_service_account_token: bool,
    #[field(proto = 3, unsupported = Refuse)]
    image_pull_secrets: Value,
}

impl Resource for ServiceAccount {
    const API: Api = Api {
        access: Access::Namespaced { read: Role::Viewer, write: Role::Admin },
        ..Api::NAMESPACED
    };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[Column::NAME, Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {}

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
