//! Role: a list of things that may be done in one namespace.

use drupe_macros::schema;
use serde::Serialize;

use crate::Shared;
use crate::identity::GrantRole;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::rbac::{PolicyRule, validate_rules};
use crate::resource::{Access, Api, Column, Names, Resource, SelectableField, Storage, Workload};

/// A list of things that may be done in one namespace.
#[schema(kind)]
pub struct Role {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// What the role allows.
    #[field(proto = 2)]
    pub rules: Shared<Vec<PolicyRule>>,
}

impl Resource for Role {
    const API: Api = Api {
        names: Names::Rbac,
        access: Access::Namespaced { read: GrantRole::Admin, write: GrantRole::Admin },
        ..Api::NAMESPACED
    };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[Column::NAME, Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.rules
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        validate_rules(&self.rules, true, findings);
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
