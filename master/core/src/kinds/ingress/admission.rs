//! All namespaces share one proxy. So none may take another's host name, or fill the proxy's file.

use std::collections::BTreeSet;

use drupe_model::api::failure::Failure;
use drupe_model::{Ingress, Kind, Time, Typed};

use super::routes::covers;
use crate::admission::{Admission, Deletion, Request};
use crate::store::Store;

/// This holds about 1,000 paths.
const MAX_BYTES_PER_NAMESPACE: usize = 128 * 1024;
const MAX_SECRETS_PER_NAMESPACE: usize = 64;

impl Admission for Ingress {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        if request.permissions.is_admin() {
            return Ok(());
        }
        check_hosts(self, old, request.store)
            .and_then(|()| check_size(self, request.store))
            .map_err(|cause| Failure::forbidden(&self.metadata.key(Self::KIND), &cause))
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

fn check_hosts(ingress: &Ingress, old: Option<&Ingress>, store: &Store) -> Result<(), String> {
    let others =
        store.all::<Ingress>().filter(|it| it.metadata.namespace != ingress.metadata.namespace);
    let taken = BTreeSet::from_iter(others.flat_map(Ingress::hosts));
    let mut added =
        ingress.hosts().filter(|host| !old.is_some_and(|old| old.hosts().any(|it| it == *host)));
    match added.find(|host| taken.iter().any(|it| covers(it, host) || covers(host, it))) {
        Some("") => Err("another namespace has the route for every host; name a host".into()),
        Some(host) => Err(format!("another namespace has {host}; choose another host name")),
        None => Ok(()),
    }
}

fn check_size(ingress: &Ingress, store: &Store) -> Result<(), String> {
    let stored =
        store.list(Kind::Ingress, Some(&ingress.metadata.namespace)).filter_map(Ingress::of);
    let all = Vec::from_iter(
        stored.filter(|it| it.metadata.name != ingress.metadata.name).chain([ingress]),
    );
    let bytes: usize = all.iter().map(|it| drupe_wire::encode(&it.spec).len()).sum();
    let secrets =
        BTreeSet::from_iter(all.iter().flat_map(|it| &it.spec.tls).map(|it| &it.secret_name));
    if bytes > MAX_BYTES_PER_NAMESPACE || secrets.len() > MAX_SECRETS_PER_NAMESPACE {
        return Err(format!(
            "the Ingresses of one namespace may have {} KiB of rules and {MAX_SECRETS_PER_NAMESPACE} certificates; remove some",
            MAX_BYTES_PER_NAMESPACE / 1024
        ));
    }
    Ok(())
}
