//! Checks a request against a user's rules.

use drupe_model::api::failure::Failure;
use drupe_model::identity::GrantRole;
use drupe_model::rbac::{Action, COLLECTIONS, PRIVILEGES, PolicyRule};
use drupe_model::resource::Access;
use drupe_model::{Event, Key, Kind, Object, Typed};

use super::built_in;
use super::identity::Permissions;

impl Permissions {
    /// Returns the rules that apply in the namespace. An empty namespace means the whole cluster.
    pub fn rules<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a PolicyRule> {
        let applying = self
            .bindings
            .iter()
            .filter(move |it| it.namespace.is_empty() || it.namespace == namespace);
        applying.flat_map(|binding| binding.rules.iter())
    }

    pub fn allows(&self, action: Action, namespace: &str) -> bool {
        self.rules(namespace).any(|rule| rule.allows(action))
    }

    /// Whether the user administers the whole cluster, and so needs no other grant.
    pub fn is_admin(&self) -> bool {
        self.allows(Action::Resource { verb: "*", group: "*", resource: "*", name: "" }, "")
    }

    /// Returns the collections on which the user may schedule pods in this namespace.
    pub fn collections<'a>(&'a self, namespace: &'a str) -> Vec<&'a str> {
        let named = self.rules(namespace).flat_map(|rule| &rule.resource_names).map(String::as_str);
        let mut paths = Vec::from_iter(named.chain(["/"]).filter(|path| {
            drupe_model::collection::check(path).is_ok()
                && self.allows(Action::using(COLLECTIONS, path), namespace)
        }));
        // A parent sorts before its children, so the children can be dropped as duplicates.
        paths.sort_by_key(|path| path.split_terminator('/').collect::<Vec<_>>());
        paths.dedup_by(|inner, outer| drupe_model::collection::contains(outer, inner));
        paths
    }

    /// Refuses the action unless it is allowed in the namespace. `key` is what the request is about.
    pub fn require(&self, key: &Key, action: Action, namespace: &str) -> Result<(), Failure> {
        if self.allows(action, namespace) {
            return Ok(());
        }
        let is_in = |rules: &[PolicyRule]| rules.iter().any(|rule| rule.allows(action));
        let least = built_in::roles().find(|(_, rules)| is_in(rules)).map(|(role, _)| *role);
        let (role, namespace) = match least {
            Some(role) => (role, namespace),
            None if is_in(&built_in::PUBLIC) => (GrantRole::Viewer, "default"),
            None => (GrantRole::Admin, ""),
        };
        let (scope, flag) = match namespace {
            "" => ("every namespace".into(), "-A".into()),
            _ => (format!("the namespace {namespace}"), format!("-n {namespace}")),
        };
        let name = &self.name;
        let remedy = format!(
            "an administrator can run `drupe grant {name} {role} {flag}`, or bind a role that allows `{action}`"
        );
        Err(Failure::forbidden(key, &format!("{name} lacks the role {role} in {scope}; {remedy}")))
    }

    pub fn require_admin(&self, key: &Key) -> Result<(), Failure> {
        self.require(key, Action::Resource { verb: "*", group: "*", resource: "*", name: "" }, "")
    }

    pub fn require_privileges(&self, key: &Key) -> Result<(), Failure> {
        self.require(key, Action::using(PRIVILEGES, ""), &key.namespace)
    }

    /// Checks a request before the store is accessed, so that a refusal does not reveal what exists.
    ///
    /// A list across namespaces is allowed to a user who may list in any, and then has only the
    /// objects that pass [`Self::can_read`].
    pub fn check(&self, verb: &str, key: &Key, subresource: &str) -> Result<(), Failure> {
        let resource = format!("{}/{subresource}", key.kind.plural());
        let resource = resource.trim_end_matches('/');
        let action = Action::Resource { verb, group: key.kind.group(), resource, name: &key.name };
        let is_read = matches!(verb, "get" | "list" | "watch") && subresource.is_empty();
        let is_filtered = match key.kind.api().access {
            // The object itself says which namespace it concerns.
            Access::Delegated => return Ok(()),
            Access::ClusterAdmins | Access::Public => false,
            _ => is_read && key.namespace.is_empty(),
        };
        let is_allowed_anywhere =
            || self.bindings.iter().any(|it| self.allows(action, &it.namespace));
        if is_filtered && (self.has_grants || is_allowed_anywhere()) {
            return Ok(());
        }
        self.require(key, action, &key.namespace)
    }

    /// Checks a write to an object, where [`Self::check`] could not.
    pub fn check_object(&self, verb: &str, object: &Object) -> Result<(), Failure> {
        let key = object.key();
        if key.kind.api().access != Access::Delegated {
            return Ok(());
        }
        self.require(&key, Action::on(verb, key.kind, &key.name), &object.home_namespace())
    }

    /// Whether the user may read any object of this kind in the namespace.
    pub fn can_read_some(&self, verb: &str, kind: Kind, namespace: &str) -> bool {
        let named = self.rules(namespace).flat_map(|rule| &rule.resource_names).map(String::as_str);
        !kind.is_namespaced()
            || named.chain([""]).any(|name| self.allows(Action::on(verb, kind, name), namespace))
    }

    /// `verb` is `get`, `list` or `watch`.
    pub fn can_read(&self, verb: &str, object: &Object) -> bool {
        // An event may quote what only administrators may see, such as a provisioner's output.
        let subject =
            Event::of(object).and_then(|event| Kind::from_name(&event.involved_object.kind));
        if subject.is_some_and(|kind| kind.api().access == Access::ClusterAdmins) {
            return self.is_admin();
        }
        let metadata = object.metadata();
        let action = Action::on(verb, object.kind(), &metadata.name);
        match object.kind().api().access {
            Access::OwnNamespace => self.allows(action, &metadata.name),
            Access::Delegated if object.field("spec.subject").as_ref() == Some(&self.name) => true,
            Access::Delegated | Access::NamespaceAdmins => {
                self.allows(action, &object.home_namespace())
            }
            _ => self.allows(action, &metadata.namespace),
        }
    }
}
