//! The rules that say what a user may do, and the parts that roles and bindings share.

use drupe_macros::schema;
use drupe_wire::names;
use serde::{Deserialize, Serialize};

use crate::collection;
use crate::kind::{Key, Kind};
use crate::problem::{Findings, Problem, join};
use crate::schema::string_enums;
use crate::validate::items;

pub const GROUP: &str = "rbac.authorization.k8s.io";
/// How Kubernetes names a service account as a user, before `NAMESPACE:NAME`.
pub const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";
/// The resource in `drupe.io` whose `use` allows running pods on a collection's nodes.
pub const COLLECTIONS: &str = "collections";
/// The resource in `drupe.io` whose `use` allows pods that can take over a board.
pub const PRIVILEGES: &str = "privileges";
/// Each action that a role allows is checked whenever someone gives that role out.
const MAX_ACTIONS: usize = 20_000;

/// Allows some verbs on some resources. `*` stands for all verbs, groups or resources.
#[schema]
pub struct PolicyRule {
    /// The verbs, such as `get` or `create`.
    #[field(proto = 1)]
    pub verbs: Vec<String>,
    /// The resources' API groups. The core group is `""`.
    #[field(proto = 2)]
    pub api_groups: Vec<String>,
    /// The resources, such as `pods` or `pods/log`.
    #[field(proto = 3)]
    pub resources: Vec<String>,
    /// If set, the rule covers only the objects with these names.
    #[field(proto = 4)]
    pub resource_names: Vec<String>,
    /// Paths that are not resources, such as `/metrics`. A final `*` matches any text.
    #[field(proto = 5)]
    #[serde(rename = "nonResourceURLs")]
    pub non_resource_urls: Vec<String>,
}

/// Someone to whom a binding gives its role.
#[schema]
pub struct Subject {
    /// Whether it is a user, a group or a service account.
    #[field(proto = 1)]
    pub kind: Option<SubjectKind>,
    /// Empty for a service account, and otherwise `rbac.authorization.k8s.io`.
    #[field(proto = 2)]
    pub api_group: String,
    /// The name. The groups are `system:authenticated`, `system:serviceaccounts` and
    /// `system:serviceaccounts:NAMESPACE`.
    #[field(proto = 3)]
    pub name: String,
    /// A service account's namespace. The default is that of the binding.
    #[field(proto = 4)]
    pub namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SubjectKind {
    User,
    Group,
    ServiceAccount,
}

/// Names the role that a binding gives out.
#[schema(atomic)]
pub struct RoleRef {
    /// Always `rbac.authorization.k8s.io`.
    #[field(proto = 1)]
    pub api_group: String,
    /// Whether it is a Role or a ClusterRole.
    #[field(proto = 2)]
    pub kind: Option<RoleKind>,
    /// The role's name.
    #[field(proto = 3)]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RoleKind {
    Role,
    ClusterRole,
}

string_enums!(SubjectKind, RoleKind);

/// One thing that a rule may allow.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// An empty name stands for all objects. The resource may have a subresource, as in `pods/log`.
    Resource {
        verb: &'a str,
        group: &'a str,
        resource: &'a str,
        name: &'a str,
    },
    Path {
        verb: &'a str,
        path: &'a str,
    },
}

impl<'a> Action<'a> {
    pub fn on(verb: &'a str, kind: Kind, name: &'a str) -> Self {
        Self::Resource { verb, group: kind.group(), resource: kind.plural(), name }
    }

    /// The use of [`COLLECTIONS`] or of [`PRIVILEGES`].
    pub fn using(resource: &'a str, name: &'a str) -> Self {
        Self::Resource { verb: "use", group: "drupe.io", resource, name }
    }
}

impl std::fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Path { verb, path } => write!(f, "{verb} {path}"),
            Self::Resource { verb, group, resource, name } => {
                let dot = if group.is_empty() { "" } else { "." };
                f.write_str(format!("{verb} {resource}{dot}{group} {name}").trim_end())
            }
        }
    }
}

impl PolicyRule {
    pub fn new(
        verbs: &[&str],
        group: &str,
        resources: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self {
            verbs: verbs.iter().copied().map(Into::into).collect(),
            api_groups: vec![group.into()],
            resources: resources.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// A `*` in the action is matched only by a `*` in the rule.
    pub fn allows(&self, action: Action) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|it| it == "*" || it == wanted);
        match action {
            Action::Path { verb, path } => {
                let matches = |own: &String| {
                    own.strip_suffix('*').map_or(own == path, |it| path.starts_with(it))
                };
                has(&self.verbs, verb) && self.non_resource_urls.iter().any(matches)
            }
            Action::Resource { verb, group, resource, name } => {
                let subresource = resource.split_once('/').map(|(_, it)| it);
                let has_subresource =
                    |own: &String| own.strip_prefix("*/").is_some_and(|it| Some(it) == subresource);
                let covers = |own: &String| match resource {
                    _ if name.is_empty() => false,
                    COLLECTIONS => own.starts_with('/') && collection::contains(own, name),
                    _ => own == name,
                };
                has(&self.verbs, verb)
                    && has(&self.api_groups, group)
                    && (has(&self.resources, resource)
                        || self.resources.iter().any(has_subresource))
                    && (self.resource_names.is_empty() || self.resource_names.iter().any(covers))
            }
        }
    }

    /// Lists all that the rule allows.
    pub fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        let names = || {
            let all = self.resource_names.is_empty().then_some("");
            self.resource_names.iter().map(String::as_str).chain(all)
        };
        self.verbs.iter().flat_map(move |verb| {
            let on_resources = self.api_groups.iter().flat_map(move |group| {
                self.resources.iter().flat_map(move |resource| {
                    names().map(move |name| Action::Resource { verb, group, resource, name })
                })
            });
            on_resources
                .chain(self.non_resource_urls.iter().map(move |path| Action::Path { verb, path }))
        })
    }
}

impl Subject {
    /// Returns the subject as `User:NAME` or `Group:NAME`. `home` is the binding's namespace.
    pub fn id(&self, home: &str) -> String {
        let (name, namespace) =
            (&self.name, if self.namespace.is_empty() { home } else { &self.namespace });
        match self.kind {
            Some(SubjectKind::ServiceAccount) => {
                format!("User:{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}")
            }
            Some(SubjectKind::Group) => format!("Group:{name}"),
            _ => format!("User:{name}"),
        }
    }
}

impl RoleRef {
    /// `home` is the binding's namespace.
    pub fn key(&self, home: &str) -> Key {
        let kind = if self.kind == Some(RoleKind::Role) { Kind::Role } else { Kind::ClusterRole };
        Key::new(kind, home, &self.name)
    }

    pub(crate) fn cell(&self) -> String {
        format!("{}/{}", self.key("").kind.name(), self.name)
    }
}

pub(crate) fn name(text: &str) -> names::Verdict {
    let is_name = (1..=253).contains(&text.len())
        && !text.starts_with('.')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:@".contains(c));
    is_name.then_some(()).ok_or("must be up to 253 letters, digits, '-', '_', '.', ':' or '@'")
}

pub(crate) fn validate_rules(rules: &[PolicyRule], is_namespaced: bool, findings: &mut Findings) {
    for (path, rule) in items("rules", rules, findings) {
        let is_for_paths = !rule.non_resource_urls.is_empty();
        let (field, cause) = match () {
            () if rule.verbs.is_empty() => ("verbs", "is required"),
            () if is_for_paths && is_namespaced => {
                ("nonResourceURLs", "can be only in a ClusterRole")
            }
            () if is_for_paths && !(rule.api_groups.is_empty() && rule.resources.is_empty()) => {
                ("nonResourceURLs", "cannot be combined with resources")
            }
            () if is_for_paths => continue,
            () if rule.api_groups.is_empty() => {
                ("apiGroups", "is required; write [\"\"] for the core group")
            }
            () if rule.resources.is_empty() => ("resources", "is required"),
            () => continue,
        };
        findings.refuse(Problem::new(join(&path, field), cause));
    }
    if findings.errors.is_empty()
        && rules.iter().flat_map(PolicyRule::actions).nth(MAX_ACTIONS).is_some()
    {
        let cause = format!("lists over {MAX_ACTIONS} combinations of a verb and a resource");
        findings.refuse(Problem::new("rules", cause).hint("split the role, or use *"));
    }
}

pub(crate) fn set_binding_defaults(subjects: &mut [Subject], role: &mut RoleRef) {
    let others = subjects.iter_mut().filter(|it| it.kind != Some(SubjectKind::ServiceAccount));
    let groups = others.map(|it| &mut it.api_group).chain([&mut role.api_group]);
    groups.filter(|group| group.is_empty()).for_each(|group| *group = GROUP.into());
}

pub(crate) fn validate_binding(
    subjects: &[Subject],
    role: &RoleRef,
    is_namespaced: bool,
    findings: &mut Findings,
) {
    findings.name("roleRef.name", &role.name, name);
    match role.kind {
        None => findings.refuse(Problem::new("roleRef.kind", "is required")),
        Some(RoleKind::Role) if !is_namespaced => {
            findings.refuse(Problem::new("roleRef.kind", "must be ClusterRole"));
        }
        Some(_) if role.api_group != GROUP => {
            findings.refuse(Problem::new("roleRef.apiGroup", format!("must be {GROUP}")));
        }
        Some(_) => {}
    }
    for (path, subject) in items("subjects", subjects, findings) {
        let is_account = subject.kind == Some(SubjectKind::ServiceAccount);
        findings.name(
            &join(&path, "name"),
            &subject.name,
            if is_account { names::dns_name } else { name },
        );
        if subject.kind.is_none() {
            findings.refuse(Problem::new(join(&path, "kind"), "is required"));
        } else if is_account && !(is_namespaced && subject.namespace.is_empty()) {
            findings.name(&join(&path, "namespace"), &subject.namespace, names::dns_label);
        }
    }
}
