//! Roles and bindings: guards the built-in ClusterRoles, and fills in those that aggregate others.

use drupe_model::api::failure::Failure;
use drupe_model::rbac::SERVICE_ACCOUNT_PREFIX;
use drupe_model::{ClusterRole, ClusterRoleBinding, Kind, Role, RoleBinding, Time, Typed};

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request, no_admission_rules};
use crate::controller::{Context, Controller, Members, Runs, Watch, no_controller};
use crate::store::Store;

no_admission_rules!(ClusterRoleBinding, Role);
no_controller!(ClusterRoleBinding, Role, RoleBinding);

fn refuse_built_in(role: &ClusterRole) -> Result<(), Failure> {
    if role.is_built_in() {
        let why = "built-in roles cannot change; write a ClusterRole of your own";
        return Err(Failure::forbidden(&role.metadata.key(ClusterRole::KIND), why));
    }
    Ok(())
}

impl Admission for RoleBinding {
    /// Only those who hold all of an account's rights may run pods as it. So a binding to another
    /// namespace's accounts would stop that namespace's users.
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let namespace = &self.metadata.namespace;
        let is_foreign = |id: String| {
            let account =
                id.strip_prefix("User:").and_then(|it| it.strip_prefix(SERVICE_ACCOUNT_PREFIX));
            account.is_some_and(|it| it.split(':').next() != Some(namespace))
                || id.starts_with("Group:")
                    && id != format!("Group:system:serviceaccounts:{namespace}")
        };
        if !request.permissions.is_admin()
            && self.subjects.iter().map(|it| it.id(namespace)).any(is_foreign)
        {
            let why = "only a cluster administrator may bind a role to the service accounts of another namespace, or to a wider group";
            return Err(Failure::forbidden(&self.metadata.key(Self::KIND), why));
        }
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Admission for ClusterRole {
    fn admit(&mut self, old: Option<&Self>, _: &mut Request) -> Result<(), Failure> {
        old.into_iter().chain([&*self]).try_for_each(refuse_built_in)
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        refuse_built_in(self)
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Controller for ClusterRole {
    type State = ();
    const WATCHES: &[Watch] = &[Watch::of(Kind::ClusterRole, |_, store, queue| {
        let aggregates = store.all().filter(|it: &&Self| it.aggregation_rule.is_some());
        aggregates.for_each(|it| queue.add(it.metadata.key(Self::KIND)));
    })];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        if self.aggregation_rule.is_none() {
            return Vec::new();
        }
        // Aggregates can select each other. Only the rules that someone wrote are collected, or a
        // removed rule would live on in such a cycle.
        let (mut found, mut next, mut rules) = (vec![self], 0, Vec::new());
        while let Some(&role) = found.get(next) {
            next += 1;
            let Some(rule) = &role.aggregation_rule else {
                rules.extend(Vec::from_iter(
                    role.rules.iter().filter(|it| !rules.contains(*it)).cloned(),
                ));
                continue;
            };
            for other in context.store.all::<Self>().filter(|it| !it.metadata.is_deleted()) {
                let is_selected =
                    rule.cluster_role_selectors.iter().any(|it| it.matches(&other.metadata.labels));
                if is_selected && !found.iter().any(|it| std::ptr::eq(*it, other)) {
                    found.push(other);
                }
            }
        }
        vec![Action::Update(Self { rules: rules.into(), ..self.clone() }.into())]
    }
}
