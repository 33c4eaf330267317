//! Grant: gives a user or a service account a role.

use drupe_macros::schema;
use drupe_wire::names;
use serde::Serialize;

use crate::collection;
use crate::identity::{GrantRole, subject_name};
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, comma_list,
    require_unchanged,
};

/// Gives a user or a service account a role.
#[schema(kind)]
pub struct Grant {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// Who gets which role, and where. It cannot change.
    pub spec: GrantSpec,
}

/// Who gets which role, and where.
#[schema]
pub struct GrantSpec {
    /// A user's name, or a service account's as `NAMESPACE/NAME`.
    pub subject: String,
    /// What the subject may do.
    pub role: Option<GrantRole>,
    /// The namespace in which the role applies. Empty means every namespace.
    pub namespace: String,
    /// For the role `scheduler`: the collection of nodes on which the subject's pods may run.
    pub collection: String,
}

impl Resource for Grant {
    const API: Api = Api::cluster(Access::Delegated);
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Subject", |it, _| it.spec.subject.clone()),
        Column::new("Role", |it, _| comma_list(it.spec.role)),
        Column::new("Namespace", |it, _| {
            if it.spec.namespace.is_empty() { "<all>" } else { &it.spec.namespace }.into()
        }),
        Column::new("Collection", |it, _| it.spec.collection.clone()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] =
        &[("spec.subject", |it| it.spec.subject.clone())];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        let spec = &self.spec;
        findings.name("spec.subject", &spec.subject, subject_name);
        if !spec.namespace.is_empty() {
            findings.name("spec.namespace", &spec.namespace, names::dns_label);
        }
        match spec.role {
            None => findings.refuse(
                Problem::new("spec.role", "is required")
                    .hint("choose from viewer, deployer, admin, scheduler, privileged"),
            ),
            Some(GrantRole::Scheduler) => {
                findings.name("spec.collection", &spec.collection, collection::check);
            }
            Some(_) if spec.collection.is_empty() => {}
            Some(_) => {
                findings.refuse(Problem::new(
                    "spec.collection",
                    "is allowed only with the role scheduler",
                ));
            }
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        require_unchanged(self.spec == old.spec, "spec", "cannot change")
    }
}
