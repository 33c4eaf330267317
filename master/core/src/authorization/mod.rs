//! Decides what a user may read and change.
//!
//! Every permission is an RBAC rule that applies in a namespace, or in the whole cluster. A Grant
//! binds the rules of a built-in role, as a RoleBinding binds those of a Role.

pub(crate) mod built_in;
mod checks;
mod escalation;
mod identity;
mod tokens;

pub use self::identity::{Permissions, from_user_name};
pub use self::tokens::{TokenDigest, issue_token, pod_token, unknown_token};
