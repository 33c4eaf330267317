//! The requests that ask who a token belongs to, or what someone may do. None of them is stored.

use drupe_macros::schema;
use serde_json::Value;

use crate::schema::{Schema, Type};

pub const AUTHORIZATION: &str = "authorization.k8s.io/v1";
pub const AUTHENTICATION: &str = "authentication.k8s.io/v1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Review {
    SelfSubjectAccessReview,
    SelfSubjectRulesReview,
    SubjectAccessReview,
    LocalSubjectAccessReview,
    SelfSubjectReview,
    TokenReview,
}

impl Review {
    pub const ALL: [Self; 6] = [
        Self::SelfSubjectAccessReview,
        Self::SelfSubjectRulesReview,
        Self::SubjectAccessReview,
        Self::LocalSubjectAccessReview,
        Self::SelfSubjectReview,
        Self::TokenReview,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn plural(self) -> String {
        self.name().to_lowercase() + "s"
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::SelfSubjectReview | Self::TokenReview => AUTHENTICATION,
            _ => AUTHORIZATION,
        }
    }

    pub fn is_namespaced(self) -> bool {
        self == Self::LocalSubjectAccessReview
    }

    pub fn schema(self) -> Type {
        match self {
            Self::SelfSubjectAccessReview
            | Self::SubjectAccessReview
            | Self::LocalSubjectAccessReview => AccessReview::TYPE,
            Self::SelfSubjectRulesReview => RulesReview::TYPE,
            Self::SelfSubjectReview | Self::TokenReview => TokenReview::TYPE,
        }
    }
}

/// Asks whether a user may do something.
#[schema]
pub struct AccessReview {
    #[field(proto = 1, unsupported = Ignore)]
    metadata: Value,
    #[field(proto = 2)]
    pub spec: AccessQuestion,
}

#[schema]
pub struct AccessQuestion {
    #[field(proto = 1)]
    pub resource_attributes: Option<ResourceAttributes>,
    #[field(proto = 2)]
    pub non_resource_attributes: Option<PathAttributes>,
    #[field(proto = 3)]
    pub user: String,
    #[field(proto = 4)]
    pub groups: Vec<String>,
    #[field(proto = 5, unsupported = Ignore)]
    extra: Value,
    #[field(proto = 6, unsupported = Ignore)]
    uid: String,
}

#[schema]
pub struct ResourceAttributes {
    #[field(proto = 1)]
    pub namespace: String,
    #[field(proto = 2)]
    pub verb: String,
    #[field(proto = 3)]
    pub group: String,
    #[field(proto = 5)]
    pub resource: String,
    #[field(proto = 6)]
    pub subresource: String,
    #[field(proto = 7)]
    pub name: String,
    #[field(proto = 4, unsupported = Ignore)]
    version: String,
}

#[schema]
pub struct PathAttributes {
    #[field(proto = 1)]
    pub path: String,
    #[field(proto = 2)]
    pub verb: String,
}

/// Asks for all that the client may do in a namespace.
#[schema]
pub struct RulesReview {
    #[field(proto = 1, unsupported = Ignore)]
    metadata: Value,
    #[field(proto = 2)]
    pub spec: RulesQuestion,
}

#[schema]
pub struct RulesQuestion {
    #[field(proto = 1)]
    pub namespace: String,
}

/// Asks whose a token is.
#[schema]
pub struct TokenReview {
    #[field(proto = 1, unsupported = Ignore)]
    metadata: Value,
    #[field(proto = 2)]
    pub spec: TokenQuestion,
}

#[schema]
pub struct TokenQuestion {
    #[field(proto = 1)]
    pub token: String,
    #[field(proto = 2)]
    pub audiences: Vec<String>,
}
