//! ConfigMaps and Secrets: who may change or delete one that pods use.

use std::collections::BTreeSet;
use std::sync::Arc;

use drupe_model::api::failure::Failure;
use drupe_model::{ConfigMap, Key, Kind, Packed, Pod, Secret, Time, Typed, config_versions};

use crate::admission::{Admission, Deletion, Request};
use crate::controller::no_controller;
use crate::store::{Store, Term};

no_controller!(ConfigMap, Secret);

impl Admission for ConfigMap {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        check_privileged_consumers(request, &self.metadata.key(Self::KIND))
    }

    fn admit_deletion(&self, store: &Store) -> Result<(), Failure> {
        check_not_needed_for_rollback(store, &self.metadata.key(Self::KIND))
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Admission for Secret {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        check_privileged_consumers(request, &self.metadata.key(Self::KIND))
    }

    fn admit_deletion(&self, store: &Store) -> Result<(), Failure> {
        check_not_needed_for_rollback(store, &self.metadata.key(Self::KIND))
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

/// Requires the permissions of each workload that uses the object. A script in a ConfigMap runs with
/// the privileges and the token of the pods that mount it.
fn check_privileged_consumers(
    Request { store, permissions, .. }: &Request,
    key: &Key,
) -> Result<(), Failure> {
    refuse_snapshot(store, key)?;
    let kinds = Kind::ALL.iter().filter(|kind| kind.is_workload() && !permissions.is_admin());
    // A workload's pods all have the same account, which is checked once.
    let mut accounts = BTreeSet::new();
    for workload in kinds.flat_map(|kind| match kind {
        Kind::Pod => {
            Box::new(store.packed_with(*kind, &Term::Uses(key.clone())).map(Packed::unpack))
        }
        _ => Box::new(store.scan_kind(*kind, Some(&key.namespace))) as Box<dyn Iterator<Item = _>>,
    }) {
        let Some((_, spec)) = workload.template().filter(|(_, spec)| spec.uses(key)) else {
            continue;
        };
        let because = |what: &str, failure: Failure| Failure {
            message: format!("{}; the {what}{} uses it", failure.message, workload.key()),
            ..failure
        };
        if spec.privilege().is_some() {
            permissions.require_privileges(key).map_err(|it| because("privileged ", it))?;
        }
        if accounts.insert((
            spec.account().to_owned(),
            spec.automount_service_account_token,
            spec.is_stack(),
            spec.projects_token(),
        )) {
            permissions.require_token(store, key, spec).map_err(|it| because("", it))?;
        }
    }
    Ok(())
}

fn refuse_snapshot(store: &Store, key: &Key) -> Result<(), Failure> {
    let why = "it is a version that a workload still uses or can roll back to; edit the original";
    if store.is_snapshot_in_use(key) { Err(Failure::forbidden(key, why)) } else { Ok(()) }
}

/// Refuses to delete an object that a pod would need in order to roll back.
fn check_not_needed_for_rollback(store: &Store, key: &Key) -> Result<(), Failure> {
    refuse_snapshot(store, key)?;
    let mut pods = store.scan_with::<Pod>(&Term::Uses(key.clone())).filter(|pod| pod.is_active());
    let may_need = |pod: &Arc<Pod>| {
        pod.status.rollout.trial.as_ref().is_some_and(|trial| {
            trial.fallback.spec.uses(key)
                && !config_versions::read(&trial.fallback.metadata)
                    .contains_key(&(key.kind, key.name.to_string()))
        }) && !pod.spec.uses(key)
    };
    pods.find(may_need).map_or(Ok(()), |pod| {
        let why = format!("pod/{} is on trial, and needs it to roll back; wait until it has been ready for ten minutes", pod.metadata.name);
        Err(Failure::forbidden(key, &why))
    })
}
