//! ConfigMaps and Secrets: who may change or delete one that pods use.

use drupe_model::api::failure::Failure;
use drupe_model::identity::Role;
use drupe_model::pod_spec::PodSpec;
use drupe_model::{ConfigMap, Key, Kind, Pod, Secret, Time, Typed};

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

/// Requires the `privileged` role if a privileged workload uses the object. A script in a ConfigMap
/// runs with the privileges of the pods that mount it.
fn check_privileged_consumers(
    Request { store, permissions, .. }: &Request,
    key: &Key,
) -> Result<(), Failure> {
    let workloads = Kind::ALL
        .iter()
        .filter(|kind| kind.is_workload())
        .flat_map(|kind| store.list(*kind, Some(&key.namespace)));
    let is_privileged_consumer = |spec: &PodSpec| spec.uses(key) && spec.privilege().is_some();
    permissions.require(key, Role::Privileged, &key.namespace).or_else(|failure| {
        match workloads
            .into_iter()
            .find(|object| object.template().is_some_and(|(_, spec)| is_privileged_consumer(spec)))
        {
            Some(user) => Err(Failure {
                message: format!("{}; the privileged {} uses it", failure.message, user.key()),
                ..failure
            }),
            None => Ok(()),
        }
    })
}

/// Refuses to delete an object that a pod would need in order to roll back.
fn check_not_needed_for_rollback(store: &Store, key: &Key) -> Result<(), Failure> {
    let mut pods = store.find_all(&Term::Uses(key.clone())).filter(|pod: &&Pod| pod.is_active());
    let may_need = |pod: &&Pod| {
        pod.status.rollout.trial.as_ref().is_some_and(|trial| trial.fallback.spec.uses(key))
            && !pod.spec.uses(key)
    };
    pods.find(may_need).map_or(Ok(()), |pod| {
        let why = format!("pod/{} is on trial, and needs it to roll back; wait until it has been ready for ten minutes", pod.metadata.name);
        Err(Failure::forbidden(key, &why))
    })
}
