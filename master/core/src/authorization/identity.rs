//! Authenticates a token, and collects what its holder has been granted.

use drupe_model::api::failure::Failure;
use drupe_model::identity::{ADMIN, is_of_unknown_age, subject_key};
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::enforced::COLLECTIONS_ANNOTATION;
use drupe_model::rbac::{RoleRef, SERVICE_ACCOUNT_PREFIX};
use drupe_model::{
    ClusterRoleBinding, Credential, Grant, Object, Pod, RoleBinding, Time, Typed, collection,
};

use super::built_in::{self, Rules};
use super::tokens::{Claim, TokenDigest, pod_token, unknown_token};
use crate::store::{Store, Term};

/// How long a deleted pod keeps its token after its grace period.
const DELETED_POD_SECONDS: u32 = 60;

/// A user or a service account, and all that it may do.
#[derive(Clone, Debug, Default)]
pub struct Permissions {
    /// A user's name, or a service account's as `NAMESPACE/NAME`.
    pub name: String,
    /// The pod whose token it is, if any.
    pub pod: Option<String>,
    /// The uids of the objects that the permissions rest on.
    pub sources: Vec<String>,
    /// The resource version of the latest grant, binding or role. A watch may not start before it.
    pub since: u64,
    pub expiry: Option<Time>,
    /// This is `None` for the built-in administrator.
    token: Option<TokenDigest>,
    pub(super) bindings: Vec<Binding>,
    pub(super) has_grants: bool,
}

/// Rules, and the namespace in which they apply. An empty one stands for the whole cluster.
#[derive(Clone, Debug)]
pub(super) struct Binding {
    pub namespace: String,
    pub rules: Rules,
}

impl Binding {
    /// Returns `None` if the role does not exist.
    pub fn of_role<'a>(
        role: &RoleRef,
        namespace: &str,
        store: &'a Store,
    ) -> Option<(Self, &'a Metadata)> {
        let role = store.get(&role.key(namespace)).filter(|it| !it.metadata().is_deleted())?;
        let rules = match role {
            Object::Role(role) => &role.rules,
            Object::ClusterRole(role) => &role.rules,
            _ => return None,
        };
        Some((Self { namespace: namespace.into(), rules: rules.clone() }, role.metadata()))
    }
}

/// Turns Kubernetes' name of a user into Drupe's.
pub fn from_user_name(name: &str) -> String {
    name.strip_prefix(SERVICE_ACCOUNT_PREFIX).map_or(name.into(), |it| it.replacen(':', "/", 1))
}

impl Permissions {
    pub fn admin() -> Self {
        let everything = Binding { namespace: String::new(), rules: built_in::EVERYTHING.clone() };
        Self { name: ADMIN.into(), bindings: vec![everything], ..Self::default() }
    }

    /// Authenticates a token. This compares hashes, so its timing reveals nothing about the token.
    pub fn of(store: &Store, token: &TokenDigest, now: Time) -> Result<Self, Failure> {
        let found = match &token.claim {
            Claim::Credential(name) => {
                store.find("", name).and_then(|it| Self::of_credential(store, it, token, now))
            }
            Claim::Pod { namespace, account, pod } => store
                .find(namespace, pod)
                .and_then(|it| Self::of_pod(store, it, account, token, now)),
            Claim::Nobody => None,
        };
        let mut permissions = found.ok_or_else(unknown_token)?;
        let subject = store.get(&subject_key(&permissions.name)).map(Object::metadata);
        permissions
            .sources
            .push(subject.filter(|it| !it.is_deleted()).ok_or_else(unknown_token)?.uid.to_string());
        Ok(Self { token: Some(token.clone()), ..permissions })
    }

    fn of_credential(
        store: &Store,
        credential: &Credential,
        token: &TokenDigest,
        now: Time,
    ) -> Option<Self> {
        let is_valid = credential.status.secret_sha256 == token.sha256
            && !credential.status.has_expired
            && !is_of_unknown_age(&credential.metadata, credential.spec.ttl_seconds, now)
            && credential.expiry().is_none_or(|expiry| now < expiry);
        let mut permissions =
            is_valid.then(|| Self::of_subject(store, &credential.spec.subject))?;
        permissions.sources.push(credential.metadata.uid.to_string());
        Some(Self { expiry: credential.expiry(), ..permissions })
    }

    fn of_pod(
        store: &Store,
        pod: &Pod,
        account: &str,
        token: &TokenDigest,
        now: Time,
    ) -> Option<Self> {
        // A stolen board never reports that a deleted pod has stopped.
        let expiry = pod.metadata.deletion_timestamp.map(|end| end.plus(DELETED_POD_SECONDS));
        let fallback = pod.status.rollout.trial.iter().map(|trial| &trial.fallback.spec);
        let is_valid = TokenDigest::of(&pod_token(&store.keys.secret, pod, account)) == *token
            && fallback.chain([&pod.spec]).any(|spec| spec.account() == account)
            && !pod.is_finished()
            && expiry.is_none_or(|expiry| now < expiry);
        let namespace = &pod.metadata.namespace;
        let mut permissions =
            is_valid.then(|| Self::of_subject(store, &format!("{namespace}/{account}")))?;
        permissions.sources.push(pod.metadata.uid.to_string());
        // Kubernetes' roles say nothing of collections. So the pods that this pod may create can run
        // where it could run itself.
        let own = pod
            .metadata
            .annotations
            .get(COLLECTIONS_ANNOTATION)
            .map_or(collection::DEFAULT, |it| it);
        permissions.bindings.push(Binding {
            namespace: namespace.to_string(),
            rules: built_in::scheduling(own.split(',')),
        });
        Some(Self { pod: Some(pod.metadata.name.to_string()), expiry, ..permissions })
    }

    /// Collects the grants and bindings of a user or a service account, which need not exist.
    pub fn of_subject(store: &Store, name: &str) -> Self {
        let mut permissions = Self { name: name.into(), ..Self::default() };
        let owned = store
            .get(&subject_key(name))
            .into_iter()
            .flat_map(|it| store.dependents(it.metadata()));
        for grant in owned.filter_map(Grant::from_object).filter(|grant| grant.spec.subject == name)
        {
            let (namespace, rules) =
                (grant.spec.namespace.clone(), built_in::of_grant(&grant.spec));
            permissions.add(Binding { namespace, rules }, [&grant.metadata]);
            permissions.has_grants = true;
        }
        if permissions.has_grants {
            permissions
                .add(Binding { namespace: String::new(), rules: built_in::PUBLIC.clone() }, []);
        }
        permissions.add_bindings(store, format!("User:{}", permissions.user_name()));
        permissions.add_groups(store, &permissions.groups());
        permissions
    }

    pub fn add_groups(&mut self, store: &Store, groups: &[String]) {
        groups.iter().for_each(|group| self.add_bindings(store, format!("Group:{group}")));
    }

    fn add_bindings(&mut self, store: &Store, subject: String) {
        let term = Term::Subject(subject);
        let local = store.find_all(&term).map(|it: &RoleBinding| (&it.metadata, &it.role_ref));
        let global =
            store.find_all(&term).map(|it: &ClusterRoleBinding| (&it.metadata, &it.role_ref));
        for (metadata, role) in local.chain(global).filter(|(metadata, _)| !metadata.is_deleted()) {
            if let Some((binding, role)) = Binding::of_role(role, &metadata.namespace, store) {
                self.add(binding, [metadata, role]);
            }
        }
    }

    fn add<const N: usize>(&mut self, binding: Binding, sources: [&Metadata; N]) {
        self.bindings.push(binding);
        for source in sources {
            self.since = self.since.max(source.resource_version.parse().unwrap_or_default());
            self.sources.push(source.uid.to_string());
        }
    }

    /// Reads the user's grants again. A request's body can take a minute to arrive, and they may
    /// have changed.
    pub fn refreshed(&self, store: &Store, now: Time) -> Result<Self, Failure> {
        self.token.as_ref().map_or_else(|| Ok(self.clone()), |token| Self::of(store, token, now))
    }

    /// The name as Kubernetes writes it.
    pub fn user_name(&self) -> String {
        let account = |(namespace, name)| format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}");
        self.name.split_once('/').map_or(self.name.clone(), account)
    }

    pub fn groups(&self) -> Vec<String> {
        let of_account = |(namespace, _)| {
            ["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]
        };
        self.name
            .split_once('/')
            .into_iter()
            .flat_map(of_account)
            .chain(["system:authenticated".into()])
            .collect()
    }
}
