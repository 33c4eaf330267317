//! Hand-written endpoints: EndpointSlices, and the Endpoints objects that are copied into them.

use drupe_model::api::failure::Failure;
use drupe_model::kinds::endpoint_slice::{Endpoint, EndpointConditions, EndpointPort, NAME_LABEL};
use drupe_model::kinds::endpoints::{EndpointAddress, EndpointSubset};
use drupe_model::meta::Metadata;
use drupe_model::{EndpointSlice, Endpoints, Kind, Problem, Service, Shared, Time, Typed};

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, no_controller};
use crate::store::Store;

/// This is Kubernetes' default. A change of one pod then rewrites only a small object.
pub const MAX_ENDPOINTS_PER_SLICE: usize = 100;

no_controller!(EndpointSlice);

impl Admission for EndpointSlice {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        old.into_iter()
            .chain([&*self])
            .try_for_each(|slice| slice.admit_deletion(request.store))?;
        if let Some(name) = self.metadata.labels.get(NAME_LABEL) {
            warn_of_selector(&self.metadata.namespace, name, request);
        }
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        if self.is_generated() {
            let cause = "only the master writes a slice that has a controller";
            return Err(Failure::forbidden(&self.metadata.key(Self::KIND), cause));
        }
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Admission for Endpoints {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        warn_of_selector(&self.metadata.namespace, &self.metadata.name, request);
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

fn warn_of_selector(namespace: &str, name: &str, request: &mut Request) {
    if request.store.find(namespace, name).is_some_and(Service::has_selector) {
        let cause = format!("has no effect, because the Service {name} has a selector");
        request.warnings.push(Problem::new("", cause));
    }
}

impl Controller for Endpoints {
    type State = ();
    const WATCHES: &[Watch] = &[Watch::itself::<Self>()];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let mut missing = Vec::from_iter(self.subsets.iter().map(|subset| slice_of(self, subset)));
        let mut actions = Vec::new();
        for slice in context.store.controlled::<EndpointSlice>(&self.metadata) {
            match missing
                .iter()
                .position(|it| (&it.ports, &it.endpoints) == (&slice.ports, &slice.endpoints))
            {
                Some(index) => _ = missing.swap_remove(index),
                None => actions.push(Action::Remove(slice.metadata.key(Kind::EndpointSlice))),
            }
        }
        actions.extend(
            missing.into_iter().map(|it| Action::Create(self.metadata.key(Self::KIND), it.into())),
        );
        actions
    }
}

fn slice_of(owner: &Endpoints, subset: &EndpointSubset) -> EndpointSlice {
    let endpoint = |address: &EndpointAddress, is_ready| Endpoint {
        addresses: Vec::from_iter(address.ip),
        conditions: EndpointConditions { ready: Some(is_ready), ..EndpointConditions::default() },
        hostname: address.hostname.clone(),
        ..Endpoint::default()
    };
    let ready = subset.addresses.iter().map(|it| endpoint(it, true));
    let endpoints = ready.chain(subset.not_ready_addresses.iter().map(|it| endpoint(it, false)));
    let ports = subset.ports.iter().map(|it| EndpointPort {
        name: it.name.clone(),
        port: it.port,
        protocol: it.protocol.unwrap_or_default(),
    });
    new_slice(Kind::Endpoints, &owner.metadata, ports.collect(), endpoints.collect())
}

/// Returns a slice that belongs to `owner`, for the Service of the same name.
pub fn new_slice(
    kind: Kind,
    owner: &Metadata,
    ports: Vec<EndpointPort>,
    endpoints: Vec<Endpoint>,
) -> EndpointSlice {
    let metadata = Metadata {
        generate_name: format!("{}-", owner.name).into(),
        namespace: owner.namespace.clone(),
        labels: Shared::from_iter([(NAME_LABEL.into(), owner.name.to_string())]),
        owner_references: vec![owner.as_controller(kind)].into(),
        ..Metadata::default()
    };
    EndpointSlice { metadata, address_type: "IPv4".into(), ports, endpoints }
}
