//! ServiceAccount: the identity of a program that uses the API.

use drupe_macros::schema;
use drupe_wire::names;
use serde::Serialize;
use serde_json::Value;

use crate::identity::GrantRole;
use crate::meta::Metadata;
use crate::pod_spec::environment::Reference;
use crate::problem::{Findings, Problem, join};
use crate::resource::{Access, Api, Column, Resource, SelectableField, Storage, Workload};
use crate::validate::items;

/// The identity of a program that uses the API.
#[schema(kind)]
pub struct ServiceAccount {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// Whether its pods get a token, unless they say otherwise. The default is true.
    #[field(proto = 4)]
    pub automount_service_account_token: Option<bool>,
    /// Secrets with registry logins, for its pods that name none.
    #[field(proto = 3)]
    pub image_pull_secrets: Vec<Reference>,

    #[field(proto = 2, unsupported = Ignore)]
    secrets: Value,
}

impl Resource for ServiceAccount {
    const API: Api = Api {
        access: Access::Namespaced { read: GrantRole::Viewer, write: GrantRole::Admin },
        ..Api::NAMESPACED
    };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[Column::NAME, Column::AGE];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        (self.automount_service_account_token, &self.image_pull_secrets)
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        for (path, secret) in items("imagePullSecrets", &self.image_pull_secrets, findings) {
            findings.name(&join(&path, "name"), &secret.name, names::dns_name);
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
