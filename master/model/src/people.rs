//! Who may use the API, what they may do there, and what they did.

use std::fmt;

use drupe_wire::records;
use serde::{Deserialize, Serialize};

use crate::event::ObjectReference;
use crate::meta::Metadata;
use crate::{Credential, Key, Kind, Time};

/// The holder of `admin.kubeconfig`, who is no object and has every right.
pub const ADMIN: &str = "admin";

records! {
    pub struct User {
        pub metadata: Metadata,
    }

    pub struct ServiceAccount {
        pub metadata: Metadata,
    }

    pub struct CredentialSpec {
        /// A user's name, or a service account's as `NAMESPACE/NAME`.
        pub subject: String,
        /// Its life from creation. Absent means for ever.
        pub ttl_seconds: Option<u32>,
    }

    pub struct CredentialStatus {
        pub secret_sha256: String,
        /// As in a token.
        pub has_expired: bool,
        /// The bearer token. It appears once, in the answer to its creation.
        pub token: String,
    }

    pub struct Grant {
        pub metadata: Metadata,
        pub spec: GrantSpec,
    }

    pub struct GrantSpec {
        /// As in a credential.
        pub subject: String,
        pub role: Option<Role>,
        /// Empty means every namespace.
        pub namespace: String,
        /// For the role `scheduler`.
        pub collection: String,
    }

    /// One write by a person. It names fields, and never holds their values.
    pub struct AuditRecord {
        pub metadata: Metadata,
        pub user: String,
        /// `create`, `update` or `delete`.
        pub verb: String,
        pub object: ObjectReference,
        pub fields: Vec<String>,
    }
}

/// Each of the first three includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Deployer,
    Admin,
    Scheduler,
    Privileged,
}

impl Role {
    pub fn includes(self, other: Self) -> bool {
        self == other || (other < self && self <= Self::Admin)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub fn subject_key(subject: &str) -> Key {
    match subject.split_once('/') {
        Some((namespace, name)) => Key::new(Kind::ServiceAccount, namespace, name),
        None => Key::new(Kind::User, "", subject),
    }
}

impl GrantSpec {
    /// Whether it gives all that `other` gives.
    pub fn covers(&self, other: &Self) -> bool {
        self.role.zip(other.role).is_some_and(|(ours, theirs)| ours.includes(theirs))
            && (self.namespace.is_empty() || self.namespace == other.namespace)
            && crate::collection::contains(&self.collection, &other.collection)
    }
}

impl Credential {
    pub fn expiry(&self) -> Option<Time> {
        Some(self.metadata.creation_timestamp?.plus(self.spec.ttl_seconds?))
    }
}
