//! RoleBinding: gives a role to users, in one namespace.

use drupe_macros::schema;
use serde::Serialize;

use crate::identity::GrantRole;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::rbac::{RoleRef, Subject, set_binding_defaults, validate_binding};
use crate::resource::{
    Access, Api, Column, Names, Resource, SelectableField, Storage, Workload, require_unchanged,
};

/// Gives a role to users, in one namespace.
#[schema(kind)]
pub struct RoleBinding {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// Who gets the role.
    #[field(proto = 2)]
    pub subjects: Vec<Subject>,
    /// The role. It cannot change.
    #[field(proto = 3)]
    pub role_ref: RoleRef,
}

impl Resource for RoleBinding {
    const API: Api = Api {
        names: Names::Rbac,
        access: Access::Namespaced { read: GrantRole::Admin, write: GrantRole::Admin },
        ..Api::NAMESPACED
    };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] =
        &[Column::NAME, Column::new("Role", |it, _| it.role_ref.cell()), Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        (&self.subjects, &self.role_ref)
    }

    fn set_defaults(&mut self) {
        set_binding_defaults(&mut self.subjects, &mut self.role_ref);
    }

    fn validate(&self, findings: &mut Findings) {
        validate_binding(&self.subjects, &self.role_ref, true, findings);
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        require_unchanged(self.role_ref == old.role_ref, "roleRef", "cannot change")
    }
}
