//! Overrides: who may write one. The DaemonSet's controller applies them.

use drupe_model::api::failure::Failure;
use drupe_model::{Node, Override, Problem, Time, Typed};

use crate::admission::{Admission, Deletion, Request, check_template};
use crate::controller::no_controller;
use crate::store::Store;

no_controller!(Override);

impl Admission for Override {
    fn admit(
        &mut self,
        old: Option<&Self>,
        Request { store, permissions, warnings, .. }: &mut Request,
    ) -> Result<(), Failure> {
        if old.is_some_and(|old| old.spec == self.spec) {
            return Ok(());
        }
        let (key, spec) = (self.metadata.key(Self::KIND), &self.spec);
        permissions.check("patch", &self.daemon_set(), "")?;
        let set = store.get(&self.daemon_set());
        set.map_or(Ok(()), |set| check_template(store, permissions, set))?;
        let template = set.and_then(|it| it.template()).map(|(_, spec)| spec);
        if template.is_some_and(|it| {
            !spec.container.is_empty() && it.all_containers().all(|it| it.name != spec.container)
        }) {
            return Err(Failure::invalid(
                &key,
                &[Problem::new(
                    "spec.container",
                    format!("is no container of {}", self.daemon_set()),
                )],
            ));
        }
        let missing = [
            ("spec.daemonSet", "DaemonSet", &spec.daemon_set, set.is_none()),
            (
                "spec.nodeName",
                "Node",
                &spec.node_name,
                spec.node_selector.is_none() && store.find::<Node>("", &spec.node_name).is_none(),
            ),
        ];
        for (path, kind, name, _) in missing.into_iter().filter(|(.., is_missing)| *is_missing) {
            warnings.push(Problem::new(
                path,
                format!("has no effect yet, because the {kind} {name} does not exist"),
            ));
        }
        self.status.trusted = permissions.is_admin()
            || template
                .is_some_and(|it| it.privilege().is_some() || !it.service_account_name.is_empty());
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}
