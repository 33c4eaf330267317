//! The rules of the roles that Grants give. Four of those are also built-in ClusterRoles.

use std::sync::LazyLock;

use drupe_model::identity::GrantRole;
use drupe_model::kinds::cluster_role::BUILT_IN_LABEL;
use drupe_model::kinds::grant::GrantSpec;
use drupe_model::meta::Metadata;
use drupe_model::rbac::{COLLECTIONS, PRIVILEGES, PolicyRule};
use drupe_model::resource::{Access, READ_ONLY};
use drupe_model::{ClusterRole, Kind, Shared};

pub type Rules = Shared<Vec<PolicyRule>>;

const WRITE: &[&str] = &["create", "delete", "deletecollection", "patch", "update"];

pub static EVERYTHING: LazyLock<Rules> = LazyLock::new(|| {
    let paths = PolicyRule {
        verbs: vec!["*".into()],
        non_resource_urls: vec!["*".into()],
        ..PolicyRule::default()
    };
    vec![PolicyRule::new(&["*"], "*", ["*"]), paths].into()
});

/// What anyone who has a grant may do, in the whole cluster.
pub static PUBLIC: LazyLock<Rules> = LazyLock::new(|| {
    let usage = PolicyRule::new(READ_ONLY, "metrics.k8s.io", ["nodes"]);
    on_kinds(READ_ONLY, |access| access == Access::Public).chain([usage]).collect::<Vec<_>>().into()
});

static ROLES: LazyLock<[(GrantRole, Rules); 4]> = LazyLock::new(|| {
    [GrantRole::Viewer, GrantRole::Deployer, GrantRole::Admin, GrantRole::Privileged]
        .map(|role| (role, rules_of(role).into()))
});

/// Returns one rule for each API group that has such kinds.
fn on_kinds(verbs: &[&str], wanted: impl Fn(Access) -> bool) -> impl Iterator<Item = PolicyRule> {
    let mut kinds = Vec::from_iter(Kind::ALL.iter().filter(|kind| wanted(kind.api().access)));
    kinds.sort_by_key(|kind| (kind.group(), kind.plural()));
    let resources = |kind: &&Kind| {
        let scale = kind.is_scalable().then(|| format!("{}/scale", kind.plural()));
        [kind.plural().to_owned()].into_iter().chain(scale)
    };
    let groups = kinds.chunk_by(|a, b| a.group() == b.group());
    let rules = groups
        .map(|kinds| PolicyRule::new(verbs, kinds[0].group(), kinds.iter().flat_map(resources)));
    Vec::from_iter(rules).into_iter()
}

fn rules_of(role: GrantRole) -> Vec<PolicyRule> {
    let reader = |access| match access {
        Access::Namespaced { read, .. } => Some(read),
        Access::Imposed | Access::OwnNamespace => Some(GrantRole::Viewer),
        Access::NamespaceAdmins | Access::Delegated => Some(GrantRole::Admin),
        Access::Public | Access::ClusterAdmins => None,
    };
    let writer = |access| match access {
        Access::Namespaced { write, .. } => Some(write),
        Access::Delegated => Some(GrantRole::Admin),
        _ => None,
    };
    let streams = [
        "pods/attach",
        "pods/ephemeralcontainers",
        "pods/eviction",
        "pods/exec",
        "pods/portforward",
    ];
    let metrics = PolicyRule {
        verbs: vec!["get".into()],
        non_resource_urls: vec!["/metrics".into()],
        ..PolicyRule::default()
    };
    let others = [
        (GrantRole::Viewer, PolicyRule::new(READ_ONLY, "", ["pods/log", "pods/status"])),
        (GrantRole::Viewer, PolicyRule::new(READ_ONLY, "metrics.k8s.io", ["pods"])),
        (GrantRole::Viewer, metrics),
        (GrantRole::Deployer, PolicyRule::new(&[READ_ONLY, WRITE].concat(), "", streams)),
        (
            GrantRole::Admin,
            PolicyRule::new(&["create"], "authorization.k8s.io", ["localsubjectaccessreviews"]),
        ),
        (GrantRole::Privileged, PolicyRule::new(&["use"], "drupe.io", [PRIVILEGES])),
    ];
    on_kinds(READ_ONLY, |access| reader(access).is_some_and(|it| role.includes(it)))
        .chain(on_kinds(WRITE, |access| writer(access).is_some_and(|it| role.includes(it))))
        .chain(others.into_iter().filter(|(least, _)| role.includes(*least)).map(|(_, rule)| rule))
        .collect()
}

/// The rules of each role but `scheduler`, the least role first.
pub fn roles() -> impl Iterator<Item = &'static (GrantRole, Rules)> {
    ROLES.iter()
}

pub fn scheduling(collections: impl IntoIterator<Item: Into<String>>) -> Rules {
    let resource_names = collections.into_iter().map(Into::into).collect();
    vec![PolicyRule { resource_names, ..PolicyRule::new(&["use"], "drupe.io", [COLLECTIONS]) }]
        .into()
}

pub fn of_grant(grant: &GrantSpec) -> Rules {
    match grant.role {
        Some(GrantRole::Admin) if grant.namespace.is_empty() => EVERYTHING.clone(),
        Some(GrantRole::Scheduler) => scheduling([&grant.collection]),
        role => roles()
            .find(|(it, _)| Some(*it) == role)
            .map(|(_, rules)| rules.clone())
            .unwrap_or_default(),
    }
}

pub fn cluster_roles() -> impl Iterator<Item = ClusterRole> {
    let all = ["view", "edit", "admin"].into_iter().zip(roles().map(|(_, rules)| rules));
    all.chain([("cluster-admin", &*EVERYTHING)]).map(|(name, rules)| {
        let labels = [(BUILT_IN_LABEL.to_owned(), "true".to_owned())].into_iter().collect();
        let metadata = Metadata { name: name.into(), labels, ..Metadata::default() };
        ClusterRole { metadata, rules: rules.clone(), aggregation_rule: None }
    })
}
