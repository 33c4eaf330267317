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
        check_privileged_users(request, &self.metadata.key(Self::KIND))
    }

    fn admit_deletion(&self, store: &Store) -> Result<(), Failure> {
        keep_for_fallback(store, &self.metadata.key(Self::KIND))
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Admission for Secret {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        check_privileged_users(request, &self.metadata.key(Self::KIND))
    }

    fn admit_deletion(&self, store: &Store) -> Result<(), Failure> {
        keep_for_fallback(store, &self.metadata.key(Self::KIND))
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

/// A script in a ConfigMap runs with the privileges of the pods that mount it, so its author needs those too.
fn check_privileged_users(
    Request { store, permissions, .. }: &Request,
    key: &Key,
) -> Result<(), Failure> {
    let work = Kind::ALL
        .iter()
        .filter(|kind| kind.is_workload())
        .flat_map(|kind| store.list(*kind, Some(&key.namespace)));
    let is_powerful_user = |spec: &PodSpec| spec.uses(key) && spec.privilege().is_some();
    permissions.require(key, Role::Privileged, &key.namespace).or_else(|failure| {
        match work
            .into_iter()
            .find(|object| object.template().is_some_and(|(_, spec)| is_powerful_user(spec)))
        {
            Some(user) => Err(Failure {
                message: format!("{}; the privileged {} uses it", failure.message, user.key()),
                ..failure
            }),
            None => Ok(()),
        }
    })
}

/// Refuses to delete what a pod would need if it rolled back.
fn keep_for_fallback(store: &Store, key: &Key) -> Result<(), Failure> {
    let mut pods = store.find_all(&Term::Uses(key.clone())).filter(|pod: &&Pod| pod.is_active());
    let may_need = |pod: &&Pod| {
        pod.status.rollout.trial.as_ref().is_some_and(|trial| trial.fallback.spec.uses(key))
            && !pod.spec.uses(key)
    };
    pods.find(may_need).map_or(Ok(()), |pod| {
        let why = format!("pod/{} is on trial, and needs it to go back; wait until it has been ready for ten minutes", pod.metadata.name);
        Err(Failure::forbidden(key, &why))
    })
}
