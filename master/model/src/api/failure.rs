//! An API error, in the form of Kubernetes' `Status`.

use drupe_macros::record;
use serde::{Deserialize, Serialize};

use crate::kind::Key;
use crate::problem::Problem;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{message}")]
pub struct Failure {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Box<Details>,
}

#[record]
pub struct Details {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub causes: Vec<Cause>,
}

#[record]
pub struct Cause {
    pub reason: String,
    pub field: String,
    pub message: String,
}

impl Failure {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            408 | 504 => "Timeout",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            416 => "RangeNotSatisfiable",
            422 => "Invalid",
            423 => "Locked",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            _ => "InternalError",
        };
        Self { code, reason: reason.into(), message: message.into(), details: Box::default() }
    }

    fn about(code: u16, key: &Key, what: &str) -> Self {
        let (group, plural) = (key.kind.group(), key.kind.plural());
        let dot = if group.is_empty() { "" } else { "." };
        let details = Details {
            group: group.into(),
            kind: plural.into(),
            name: key.name.to_string(),
            causes: vec![],
        };
        let name = if key.name.is_empty() { String::new() } else { format!(" {:?}", key.name) };
        Self {
            details: details.into(),
            ..Self::new(code, format!("{plural}{dot}{group}{name} {what}"))
        }
    }

    pub fn not_found(key: &Key) -> Self {
        Self::about(404, key, "not found")
    }

    pub fn already_exists(key: &Key) -> Self {
        Self { reason: "AlreadyExists".into(), ..Self::about(409, key, "already exists") }
    }

    pub fn conflict(key: &Key) -> Self {
        Self::about(
            409,
            key,
            "has been modified; apply your changes to the latest version and try again",
        )
    }

    pub fn forbidden(key: &Key, why: &str) -> Self {
        Self::about(403, key, &format!("is forbidden: {why}"))
    }

    pub fn invalid(key: &Key, problems: &[Problem]) -> Self {
        let (kind, name) = (key.kind.name(), &key.name);
        let all: Vec<_> = problems.iter().map(Problem::to_string).collect();
        let causes = problems.iter().map(|problem| Cause {
            reason: "FieldValueInvalid".into(),
            field: problem.path.clone(),
            message: problem.detail(),
        });
        let group = key.kind.group().into();
        let details =
            Details { group, kind: kind.into(), name: name.to_string(), causes: causes.collect() };
        Self {
            details: details.into(),
            ..Self::new(422, format!("{kind} {name:?} is invalid: {}", all.join(". ")))
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        let Self { code, reason, message, details } = self;
        serde_json::json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": message, "details": details,
        })
    }
}
