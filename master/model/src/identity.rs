//! Who may use the API, and the roles that they can be given.

use std::fmt;

use drupe_wire::names;
use serde::{Deserialize, Serialize};

use crate::kind::{Key, Kind};
use crate::meta::Metadata;
use crate::schema::string_enums;
use crate::time::Time;

/// The built-in user of `admin.kubeconfig`. It has no User object, and may do everything.
pub const ADMIN: &str = "admin";

/// The roles that a Grant can give. `Admin` includes `Deployer`, which includes `Viewer`. The other roles are independent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantRole {
    Viewer,
    Deployer,
    Admin,
    Scheduler,
    Privileged,
}

impl GrantRole {
    pub fn includes(self, other: Self) -> bool {
        self == other || (other < self && self <= Self::Admin)
    }
}

impl fmt::Display for GrantRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

string_enums!(GrantRole);

/// Returns the key of the User or ServiceAccount that is the subject of a grant or a credential.
pub fn subject_key(subject: &str) -> Key {
    match subject.split_once('/') {
        Some((namespace, name)) => Key::new(Kind::ServiceAccount, namespace, name),
        None => Key::new(Kind::User, "", subject),
    }
}

pub(crate) fn subject_name(text: &str) -> names::Verdict {
    let checked = match text.split_once('/') {
        Some((namespace, name)) => names::dns_label(namespace).and(names::dns_name(name)),
        None => names::dns_name(text),
    };
    checked.or(Err("must be a user's name, or a service account's as NAMESPACE/NAME"))
}

/// Whether a short-lived token was created in the future, according to the master's clock. That
/// happens when a master without a real-time clock has been off, so the token may have expired
/// meanwhile. Tokens for SD cards live longer and are exempt, because they must work on such a
/// master.
pub fn is_of_unknown_age(metadata: &Metadata, ttl_seconds: Option<u32>, now: Time) -> bool {
    const SHORT_TTL_SECONDS: u32 = 30 * 86_400;
    const CLOCK_SLACK: u32 = 600;
    ttl_seconds.is_some_and(|seconds| seconds < SHORT_TTL_SECONDS)
        && metadata.creation_timestamp > Some(now.plus(CLOCK_SLACK))
}
