//! Parses who makes a request and what it refers to, from its path, query and headers.

use std::str::FromStr;

use axum::http::Method;
use axum::http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use axum::http::request::Parts;
use drupe_core::authorization::{Permissions, unknown_token};
use drupe_model::api::failure::Failure;
use drupe_model::{Key, Kind};

use super::revocation::Revocation;

const MAX_MANAGER_BYTES: usize = 128;

#[derive(Clone)]
pub struct Target {
    pub permissions: Permissions,
    pub revocation: Revocation,
    /// The request's verb as RBAC names it. It is empty if the method does not suit the path.
    pub verb: &'static str,
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
    /// The media type, without parameters such as `charset`.
    pub content_type: String,
    /// Whether the client asked for a Table instead of objects.
    pub wants_table: bool,
    user_agent: String,
    query: Vec<(String, String)>,
}

impl Target {
    pub fn parse(head: &Parts) -> Result<Self, Failure> {
        let path = head.uri.path();
        let unknown = || Failure::new(404, format!("Drupe has nothing at {path}"));
        // The names of roles may have colons.
        let decoded = path.replace("%3A", ":").replace("%40", "@");
        let segments: Vec<_> = decoded.split('/').filter(|segment| !segment.is_empty()).collect();
        let (api_version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => (version.to_string(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Err(unknown()),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let kind = (Kind::ALL.iter().copied())
            .find(|kind| kind.api_version() == api_version && rest.first() == Some(&kind.plural()))
            .ok_or_else(unknown)?;
        // Only lists and watches may span namespaces.
        let spans = namespace.is_none() && rest.len() == 1 && head.method == Method::GET;
        if rest.len() > 3 || (namespace.is_some() != kind.is_namespaced() && !spans) {
            return Err(unknown());
        }

        let header =
            |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let mut target = Self {
            verb: "",
            user_agent: header(USER_AGENT).into(),
            permissions: head.extensions.get().cloned().ok_or_else(unknown_token)?,
            revocation: head.extensions.get().cloned().ok_or_else(unknown_token)?,
            kind,
            namespace: namespace.map(Into::into),
            name: rest.get(1).copied().map(Into::into),
            subresource: rest.get(2).copied().map(Into::into),
            content_type: header(CONTENT_TYPE).split(';').next().unwrap_or_default().trim().into(),
            wants_table: header(ACCEPT).contains("as=Table"),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect(),
        };
        target.verb = match (&head.method, target.name.is_some()) {
            (&Method::GET, _) if target.flag("watch")? => "watch",
            (&Method::GET, true) => "get",
            (&Method::GET, false) => "list",
            (&Method::POST, is_named) if is_named == target.subresource.is_some() => "create",
            (&Method::PUT, true) => "update",
            (&Method::PATCH, true) => "patch",
            (&Method::DELETE, true) => "delete",
            _ => "",
        };
        Ok(target)
    }

    /// Checks the request against the user's rules.
    pub fn authorize(&self) -> Result<(), Failure> {
        self.authorize_as(&self.permissions)
    }

    pub fn authorize_as(&self, permissions: &Permissions) -> Result<(), Failure> {
        let (verb, subresource) = match (self.verb, self.subresource.as_deref().unwrap_or_default())
        {
            // These only show more of the object itself.
            ("get", "status" | "placement" | "rollout" | "history") => ("get", ""),
            // A WebSocket starts with a GET, but these do more than read.
            (_, subresource @ ("exec" | "attach" | "portforward")) => ("create", subresource),
            (_, "reach") => ("create", "exec"),
            other => other,
        };
        // A rule for one name also allows a list that selects that name.
        let selected =
            self.text("fieldSelector").split(',').find_map(|it| it.strip_prefix("metadata.name="));
        let selected = selected.filter(|_| matches!(verb, "list" | "watch") && self.name.is_none());
        let key = Key { name: selected.map_or(self.key().name, Into::into), ..self.key() };
        permissions.check(verb, &key, subresource)
    }

    /// The name under which the client owns the fields that it writes.
    pub fn manager(&self) -> &str {
        let given = Some(self.text("fieldManager")).filter(|name| !name.is_empty());
        let name = given.unwrap_or(self.user_agent.split('/').next().unwrap_or_default());
        if name.is_empty() {
            "unknown"
        } else {
            &name[..name.floor_char_boundary(MAX_MANAGER_BYTES)]
        }
    }

    pub fn key(&self) -> Key {
        Key::new(
            self.kind,
            self.namespace.as_deref().unwrap_or_default(),
            self.name.as_deref().unwrap_or_default(),
        )
    }

    /// Returns a query parameter, or an empty string if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.query.iter().rfind(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    /// Returns every value of a repeated query parameter.
    pub fn texts(&self, name: &str) -> Vec<String> {
        self.query.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    pub fn value<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(|text| {
            text.parse().map_err(|_| Failure::new(400, format!("{name} cannot be {text:?}")))
        })
        .transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        match &*self.text(name).to_lowercase() {
            "true" | "1" => Ok(true),
            "false" | "0" | "" => Ok(false),
            other => {
                Err(Failure::new(400, format!("{name} is {other:?}, but must be true or false")))
            }
        }
    }

    /// Any value of `dryRun` counts, so that a typo in it cannot cause a write.
    pub fn is_dry_run(&self) -> bool {
        !self.text("dryRun").is_empty()
    }
}
