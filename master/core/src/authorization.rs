//! Authenticates users, and checks what their grants allow them to read and change.

use drupe_model::api::failure::Failure;
use drupe_model::identity::{ADMIN, Role, is_of_unknown_age, subject_key};
use drupe_model::kinds::grant::GrantSpec;
use drupe_model::resource::Access;
use drupe_model::{Credential, Event, Grant, Key, Kind, Object, Time, Typed};
use drupe_wire::{random, sha256};

use crate::store::Store;

/// The 1 is the format's version.
const TOKEN_PREFIX: &str = "user1-";

#[derive(Clone, Debug)]
pub struct Permissions {
    /// A user's name, or a service account's as `NAMESPACE/NAME`.
    pub name: String,
    /// This is `None` for the built-in administrator.
    pub credential: Option<Credential>,
    grants: Vec<GrantSpec>,
    /// The resource version of the user's latest grant. A watch may not start before it.
    pub since: u64,
}

/// Gives the object its name and the hash of a new token, and returns that token.
pub fn issue_token(credential: &mut Credential) -> String {
    credential.metadata.name = hex::encode(random::<6>());
    let token =
        format!("{TOKEN_PREFIX}{}-{}", credential.metadata.name, hex::encode(random::<32>()));
    credential.status.secret_sha256 = hex::encode(sha256(token.as_bytes()));
    token
}

/// Returns the credential name that is embedded in a token, without verifying the token.
pub fn credential_name(token: &str) -> Option<&str> {
    token.strip_prefix(TOKEN_PREFIX)?.split('-').next()
}

pub fn unknown_token() -> Failure {
    Failure::new(
        401,
        "the token is wrong, expired or revoked; get a kubeconfig from `drupe user kubeconfig`, or use the admin.kubeconfig from the master's --data-dir",
    )
}

fn grants_of<'a>(store: &'a Store, subject: &'a str) -> impl Iterator<Item = &'a Grant> {
    let owned = store
        .get(&subject_key(subject))
        .into_iter()
        .flat_map(|owner| store.dependents(owner.metadata()));
    owned.filter_map(Grant::of).filter(move |grant| grant.spec.subject == subject)
}

impl Permissions {
    pub fn admin() -> Self {
        let everything = GrantSpec { role: Some(Role::Admin), ..GrantSpec::default() };
        Self { name: ADMIN.into(), credential: None, grants: vec![everything], since: 0 }
    }

    /// Authenticates a token and loads its user's grants. This compares hashes, so its timing
    /// reveals nothing about the token.
    pub fn of(store: &Store, name: &str, token_sha256: &str, now: Time) -> Result<Self, Failure> {
        let credential = (store.find::<Credential>("", name))
            .filter(|credential| credential.status.secret_sha256 == token_sha256)
            .filter(|credential| !credential.status.has_expired)
            .filter(|it| !is_of_unknown_age(&it.metadata, it.spec.ttl_seconds, now))
            .filter(|credential| credential.expiry().is_none_or(|expiry| now < expiry))
            .ok_or_else(unknown_token)?;
        let grants = || grants_of(store, &credential.spec.subject);
        Ok(Self {
            name: credential.spec.subject.clone(),
            credential: Some(credential.clone()),
            grants: grants().map(|grant| grant.spec.clone()).collect(),
            since: grants()
                .filter_map(|grant| grant.metadata.resource_version.parse().ok())
                .max()
                .unwrap_or(0),
        })
    }

    /// Reads the user's grants again. A request's body can take a minute to arrive, and they may
    /// have changed.
    pub fn refreshed(&self, store: &Store, now: Time) -> Result<Self, Failure> {
        match &self.credential {
            Some(held) => Self::of(store, &held.metadata.name, &held.status.secret_sha256, now),
            None => Ok(self.clone()),
        }
    }

    /// Whether the user administers the whole cluster, and so needs no other grant.
    pub fn is_admin(&self) -> bool {
        self.grants
            .iter()
            .any(|grant| grant.role == Some(Role::Admin) && grant.namespace.is_empty())
    }

    fn holds(&self, wanted: &GrantSpec) -> bool {
        self.is_admin() || self.grants.iter().any(|grant| grant.covers(wanted))
    }

    /// Returns whether the user has the role in the namespace. An empty namespace means all
    /// namespaces.
    pub fn has(&self, role: Role, namespace: &str) -> bool {
        self.holds(&GrantSpec {
            role: Some(role),
            namespace: namespace.into(),
            ..GrantSpec::default()
        })
    }

    /// Returns the collections on which the user may schedule pods in this namespace.
    pub fn collections(&self, namespace: &str) -> Vec<&str> {
        let applies = |grant: &&GrantSpec| {
            grant.role == Some(Role::Scheduler)
                && (grant.namespace.is_empty() || grant.namespace == namespace)
        };
        let mut paths: Vec<_> =
            self.grants.iter().filter(applies).map(|grant| &*grant.collection).collect();
        // A parent sorts before its children, so the children can be dropped as duplicates.
        paths.sort_by_key(|path| path.split_terminator('/').collect::<Vec<_>>());
        paths.dedup_by(|inner, outer| drupe_model::collection::contains(outer, inner));
        paths
    }

    pub fn missing_role(&self, key: &Key, role: Role, namespace: &str) -> Failure {
        let (scope, flag) = match namespace {
            "" => ("every namespace".into(), "-A".into()),
            _ => (format!("the namespace {namespace}"), format!("-n {namespace}")),
        };
        let name = &self.name;
        Failure::forbidden(
            key,
            &format!(
                "{name} lacks the role {role} in {scope}; an administrator can run `drupe grant {name} {role} {flag}`"
            ),
        )
    }

    pub fn require(&self, key: &Key, role: Role, namespace: &str) -> Result<(), Failure> {
        if self.has(role, namespace) {
            Ok(())
        } else {
            Err(self.missing_role(key, role, namespace))
        }
    }

    /// Checks a read before the store is accessed, so that a refusal does not reveal what exists. A
    /// list across namespaces is allowed, and then contains only the objects that pass
    /// [`Self::can_read`].
    pub fn check_read(&self, key: &Key) -> Result<(), Failure> {
        match key.kind.api().access {
            Access::ClusterAdmins => self.require(key, Role::Admin, ""),
            Access::Delegated => Ok(()),
            _ if self.grants.is_empty() => Err(self.missing_role(key, Role::Viewer, "default")),
            Access::Namespaced { read, .. } if !key.namespace.is_empty() => {
                self.require(key, read, &key.namespace)
            }
            Access::Namespaced { .. }
            | Access::Public
            | Access::OwnNamespace
            | Access::NamespaceAdmins => Ok(()),
        }
    }

    pub fn can_read(&self, object: &Object) -> bool {
        // An event may quote what only administrators may see, such as a provisioner's output.
        let subject =
            Event::of(object).and_then(|event| Kind::from_name(&event.involved_object.kind));
        if subject.is_some_and(|kind| kind.api().access == Access::ClusterAdmins) {
            return self.is_admin();
        }
        let metadata = object.metadata();
        match object.kind().api().access {
            Access::Namespaced { read, .. } => self.has(read, &metadata.namespace),
            Access::Public => !self.grants.is_empty(),
            Access::OwnNamespace => self.has(Role::Viewer, &metadata.name),
            Access::Delegated if object.field("spec.subject").as_ref() == Some(&self.name) => true,
            Access::Delegated | Access::NamespaceAdmins => {
                self.has(Role::Admin, &object.home_namespace())
            }
            Access::ClusterAdmins => self.is_admin(),
        }
    }

    /// Like [`Self::check_read`], for a write. [`Self::check_change`] follows, once the object is
    /// known.
    pub fn check_write(&self, key: &Key) -> Result<(), Failure> {
        match key.kind.api().access {
            Access::Namespaced { write, .. } => self.require(key, write, &key.namespace),
            Access::Delegated => Ok(()),
            Access::Public
            | Access::OwnNamespace
            | Access::NamespaceAdmins
            | Access::ClusterAdmins => self.require(key, Role::Admin, ""),
        }
    }

    /// Checks a write to this object. Users cannot give out permissions that they do not have,
    /// either as a grant or as a credential for someone else.
    pub fn check_change(&self, store: &Store, object: &Object) -> Result<(), Failure> {
        let key = object.key();
        if key.kind.api().access != Access::Delegated {
            return self.check_write(&key);
        }
        let conferred = match object {
            Object::Grant(grant) => vec![&grant.spec],
            Object::Credential(credential) => {
                grants_of(store, &credential.spec.subject).map(|grant| &grant.spec).collect()
            }
            _ => Vec::new(),
        };
        self.require(&key, Role::Admin, &object.home_namespace())?;
        match conferred.iter().find(|grant| !self.holds(grant)).and_then(|grant| grant.role) {
            Some(role) => Err(Failure::forbidden(
                &key,
                &format!("it would give out the role {role}, which {} does not hold", self.name),
            )),
            None => Ok(()),
        }
    }
}
