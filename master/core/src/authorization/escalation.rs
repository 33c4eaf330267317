//! Keeps users from giving out, or from using, permissions that they do not have.

use drupe_model::api::failure::Failure;
use drupe_model::pod_spec::PodSpec;
use drupe_model::rbac::{PolicyRule, RoleRef};
use drupe_model::{Key, Object, ServiceAccount};

use super::built_in;
use super::identity::{Binding, Permissions};
use crate::store::Store;

impl Permissions {
    /// Describes the first thing that the bindings allow and the user may not do.
    fn lacks(&self, bindings: &[Binding]) -> Option<String> {
        bindings.iter().filter(|_| !self.is_admin()).find_map(|Binding { namespace, rules }| {
            let action = rules
                .iter()
                .flat_map(PolicyRule::actions)
                .find(|it| !self.allows(*it, namespace))?;
            let scope = if namespace.is_empty() { "every namespace" } else { namespace };
            Some(format!("`{action}` in {scope}"))
        })
    }

    /// Refuses an object that would give out a permission that the user does not have.
    pub fn check_conferred(&self, store: &Store, object: &Object) -> Result<(), Failure> {
        let (key, name) = (object.key(), &self.name);
        let own = |rules: &built_in::Rules| {
            vec![Binding { namespace: key.namespace.to_string(), rules: rules.clone() }]
        };
        let bound = |role: &RoleRef| match Binding::of_role(role, &key.namespace, store) {
            Some((binding, _)) => Ok(vec![binding]),
            // Nobody can tell what the role will allow.
            None if self.is_admin() => Ok(Vec::new()),
            None => Err(Failure::not_found(&role.key(&key.namespace))),
        };
        let conferred = match object {
            Object::Grant(grant) => {
                let (namespace, rules) =
                    (grant.spec.namespace.clone(), built_in::of_grant(&grant.spec));
                let public = Binding { namespace: String::new(), rules: built_in::PUBLIC.clone() };
                let role = grant
                    .spec
                    .role
                    .filter(|_| self.lacks(&[Binding { namespace, rules }, public]).is_some());
                let why = role.map(|role| {
                    format!("it would give out the role {role}, which {name} does not hold")
                });
                return why.map_or(Ok(()), |why| Err(Failure::forbidden(&key, &why)));
            }
            Object::Credential(credential) => {
                Self::of_subject(store, &credential.spec.subject).bindings
            }
            Object::Role(role) => own(&role.rules),
            Object::ClusterRole(role) if role.aggregation_rule.is_some() => {
                own(&built_in::EVERYTHING)
            }
            Object::ClusterRole(role) => own(&role.rules),
            Object::RoleBinding(binding) => bound(&binding.role_ref)?,
            Object::ClusterRoleBinding(binding) => bound(&binding.role_ref)?,
            _ => return Ok(()),
        };
        let why = self
            .lacks(&conferred)
            .map(|it| format!("it would give out {it}, which {name} does not hold"));
        why.map_or(Ok(()), |why| Err(Failure::forbidden(&key, &why)))
    }

    /// Refuses unless the user may do all that the service account may. It is in `key`'s namespace.
    pub fn require_account(&self, store: &Store, key: &Key, account: &str) -> Result<(), Failure> {
        let Some(lacking) =
            self.lacks(&Self::of_subject(store, &format!("{}/{account}", key.namespace)).bindings)
        else {
            return Ok(());
        };
        let why = format!(
            "the service account {account} allows {lacking}, which {} does not hold",
            self.name
        );
        Err(Failure::forbidden(
            key,
            &format!("{why}; use another account, or set automountServiceAccountToken to false"),
        ))
    }

    /// Whoever writes or enters a pod can read its token.
    pub fn require_token(&self, store: &Store, key: &Key, spec: &PodSpec) -> Result<(), Failure> {
        let account = store.find::<ServiceAccount>(&key.namespace, spec.account());
        if spec.mounts_token(account.and_then(|it| it.automount_service_account_token))
            || spec.projects_token()
        {
            self.require_account(store, key, spec.account())?;
        }
        Ok(())
    }
}
