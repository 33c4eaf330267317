//! Services: gives each its addresses and ports, and lists its pods in EndpointSlices.

mod cluster_ip;
mod node_ports;
mod slices;

use drupe_model::api::failure::Failure;
use drupe_model::kinds::service::{PublicAddress, ServiceType, TrafficPolicy};
use drupe_model::{Change, Kind, Node, Pod, Problem, Service, Time, Typed};
use drupe_wire::network::API_NAME;

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::network::load_balancer;
use crate::store::{NewEvent, Store, Term};

impl Admission for Service {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let key = self.metadata.key(Self::KIND);
        if old.is_none() && format!("{}.{}.svc", key.name, key.namespace) == API_NAME {
            return Err(Failure::forbidden(
                &key,
                "pods reach the API by this name; choose another",
            ));
        }
        cluster_ip::allocate(request.store, old, self)
            .map_err(|it| Failure::invalid(&key, &[it]))?;
        if self.is(ServiceType::LoadBalancer) && request.store.public_nodes().next().is_none() {
            let problem =
                Problem::new("spec.type", "is LoadBalancer, but the fleet has no public board");
            request.warnings.push(problem.hint("join one with `drupe token create --role public`"));
        }
        let taken = load_balancer::taken_port(self, old, request.store);
        if let Some(port) = taken.filter(|_| !request.permissions.is_admin()) {
            let cause = format!("another load balancer has the port {port}; choose another port");
            return Err(Failure::forbidden(&key, &cause));
        }
        let policies =
            (old.and_then(|it| it.spec.external_traffic_policy), self.spec.external_traffic_policy);
        if policies == (Some(TrafficPolicy::Local), Some(TrafficPolicy::Cluster))
            && request.store.public_nodes().next().is_some()
        {
            let cause = "becomes Cluster, which opens the node ports on the public boards too";
            let problem = Problem::new("spec.externalTrafficPolicy", cause);
            request.warnings.push(problem.hint("to keep them closed there, set it to Local"));
        }
        node_ports::allocate(request.store, old, self)
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

#[derive(Default)]
pub struct State {
    slices: slices::State,
    /// Why the load balancer is not served, as its last event said.
    refusal: Option<String>,
}

impl Controller for Service {
    type State = State;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Service, watch_load_balancers),
        Watch::of(Kind::Pod, |change, store, queue| {
            change.each().for_each(|pod| enqueue_services(pod, store, queue));
        }),
        Watch::of(Kind::Pod, watch_host_ports),
        Watch::of(Kind::Node, watch_nodes),
        Watch::of(Kind::Settings, |_, store, queue| queue.add_all(store, Kind::Service)),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, state: &mut State, pods: Members, context: &mut Context) -> Vec<Action> {
        let (store, mut service, mut actions) = (context.store, self.clone(), Vec::new());
        // A Service that was stored with no traffic policy had its node ports only on the boards
        // of its pods. Keep it so, or an upgrade would open them to the internet.
        if service.has_node_ports() {
            service.spec.external_traffic_policy.get_or_insert(TrafficPolicy::Local);
        }
        // The Service may have been stored with no address, or the range may have changed.
        if !cluster_ip::is_current(self, store) {
            service.spec.cluster_ip.clear();
            _ = cluster_ip::allocate(store, None, &mut service);
        }
        let verdict = self.is(ServiceType::LoadBalancer).then(|| load_balancer::check(self, store));
        let boards = store.public_nodes().filter(|_| verdict == Some(Ok(())));
        service.status.load_balancer.ingress = boards
            .filter_map(Node::public_address)
            .map(|ip| PublicAddress { ip: ip.to_string() })
            .collect();
        let refusal = verdict.and_then(Result::err);
        if std::mem::replace(&mut state.refusal, refusal) != state.refusal
            && let Some(cause) = &state.refusal
        {
            let event = NewEvent::warning(
                "controller",
                "NotServed",
                format!("No public board serves it, because {cause}"),
            );
            actions.push(Action::Record(self.metadata.key(Self::KIND), event));
        }
        actions.extend((service != *self).then(|| Action::Update(service.into())));
        actions.extend(slices::reconcile(self, &mut state.slices, pods, store));
        actions
    }
}

/// A load balancer may be waiting for another one's port.
fn watch_load_balancers(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let (old, new) = change.sides::<Service>();
    if change.each().any(|it: &Service| it.is(ServiceType::LoadBalancer))
        && old.map(|it| &it.spec) != new.map(|it| &it.spec)
    {
        store
            .find_all(&Term::Public)
            .for_each(|it: &Service| queue.add(it.metadata.key(Kind::Service)));
    }
}

/// A load balancer gives way to a pod's host port on a public board.
fn watch_host_ports(change: &Change, store: &Store, queue: &mut WorkQueue) {
    let is_public = |name: &str| store.find::<Node>("", name).is_some_and(Node::is_public);
    let holds_one =
        |pod: &Pod| pod.spec.host_ports().next().is_some() && is_public(&pod.spec.node_name);
    if change.each().any(holds_one) {
        store
            .find_all(&Term::Public)
            .for_each(|it: &Service| queue.add(it.metadata.key(Kind::Service)));
    }
}

fn watch_nodes(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if change.each().any(Node::is_public) {
        queue.add_all(store, Kind::Service);
    }
    let (old, new) = change.sides::<Node>();
    let [before, after] = [old, new]
        .map(|node| node.map(|it| (it.ip(), it.is_on_network(), &it.spec.pod_cidr, it.site())));
    if before != after {
        store
            .pods_on(&change.object().metadata().name)
            .for_each(|pod| enqueue_services(pod, store, queue));
    }
}

fn enqueue_services(pod: &Pod, store: &Store, queue: &mut WorkQueue) {
    for service in store.services_selecting(pod).filter(|_| pod.node().is_some()) {
        queue.add_member(service.metadata.key(Kind::Service), &pod.metadata.name);
    }
}
