//! Credential: a bearer token for a user or a service account.

use drupe_macros::schema;
use serde::Serialize;

use crate::identity::subject_name;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Access, Api, Column, Names, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::time::{Time, expires};

/// A bearer token for a user or a service account.
#[schema(kind, keep_empty)]
pub struct Credential {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The desired state.
    pub spec: CredentialSpec,
    /// The observed state. Only the master writes it.
    pub status: CredentialStatus,
}

/// The owner and the lifetime of a credential.
#[schema]
pub struct CredentialSpec {
    /// A user's name, or a service account's as `NAMESPACE/NAME`.
    pub subject: String,
    /// The credential's lifetime, counted from its creation. If unset, it never expires.
    pub ttl_seconds: Option<u32>,
}

/// The state of a credential.
#[schema]
pub struct CredentialStatus {
    /// The hash of the bearer token. The master does not keep the token.
    pub secret_sha256: String,
    /// Whether the credential has expired. It stays true even if the clock is set back.
    pub has_expired: bool,
    /// The bearer token. It appears only in the response to the create request.
    pub token: String,
}

impl Resource for Credential {
    const API: Api = Api { names: Names::Generated, ..Api::cluster(Access::Delegated) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Subject", |it, _| it.spec.subject.clone()),
        Column::new("Expires", |it, _| expires(it.expiry())),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] =
        &[("spec.subject", |it| it.spec.subject.clone())];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        findings.name("spec.subject", &self.spec.subject, subject_name);
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        require_unchanged(self.spec == old.spec, "spec", "cannot change")
    }
}

impl Credential {
    pub fn expiry(&self) -> Option<Time> {
        Some(self.metadata.creation_timestamp?.plus(self.spec.ttl_seconds?))
    }
}
