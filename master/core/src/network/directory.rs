//! Answers each board's lookups of Services, and finds the boards whose answers a change concerns.
//!
//! It keeps the backends only of names that some board has looked up.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use drupe_model::kinds::endpoint_slice::NAME_LABEL;
use drupe_model::kinds::service::{ServicePort, TrafficPolicy};
use drupe_model::{Change, DaemonSet, Ingress, Key, Kind, Node, Object, Pod, Service};
use drupe_wire::network::{self as wire, Endpoint, Ipv4Net, Lookup, Name};
use drupe_wire::{limits, names};
use smol_str::SmolStr;

use super::backends::{Backends, Clients, Source, hand_written};
use super::load_balancer;
use crate::fair_share::interleave_namespaces;
use crate::store::{Store, Term};

/// A namespace and a name.
type NameKey = (SmolStr, SmolStr);

#[derive(Default)]
pub struct Directory {
    entries: BTreeMap<NameKey, Entry>,
    boards: HashMap<SmolStr, Board>,
    /// The changes that [`Self::update`] has yet to look at.
    changes: Vec<Change>,
    /// Whether boards have had time to reconnect since the master started.
    has_started: bool,
}

#[derive(Default)]
struct Entry {
    clients: Clients,
    service: Backends,
    stack: Backends,
}

#[derive(Default)]
struct Board {
    lookups: Vec<Lookup>,
    /// The entries that have the board as a client, and the site under which they have it.
    names: Box<[NameKey]>,
    site: Option<String>,
}

fn key_of(service: &Service) -> NameKey {
    (service.metadata.namespace.clone(), service.metadata.name.clone())
}

/// The name of the pod's Compose stack.
fn stack_of(pod: &Pod) -> Option<NameKey> {
    let owner =
        pod.metadata.controller().filter(|_| pod.metadata.is_controlled_by(Kind::DaemonSet))?;
    pod.spec.is_stack().then(|| (pod.metadata.namespace.clone(), owner.name.clone()))
}

impl Directory {
    /// Returns whether the lookups differ from the board's earlier ones.
    pub fn set_lookups(&mut self, node: &str, mut lookups: Vec<Lookup>) -> bool {
        lookups.truncate(limits::LOOKUPS);
        if self.boards.get(node).map_or(&[][..], |board| &board.lookups) == lookups {
            return false;
        }
        lookups.shrink_to_fit();
        self.boards.entry(node.into()).or_default().lookups = lookups;
        true
    }

    pub fn is_backend(&self, pod: &Pod, store: &Store) -> bool {
        let mut names = store.services_selecting(pod).map(key_of).chain(stack_of(pod));
        names.any(|key| self.entries.contains_key(&key))
    }

    pub fn observe(&mut self, change: &Change) {
        use Kind::{EndpointSlice, Namespace, Node, Pod, Service};
        let is_relevant =
            matches!(change.object().kind(), Pod | Node | Service | EndpointSlice | Namespace);
        if is_relevant && !self.boards.is_empty() {
            self.changes.push(change.clone());
        }
    }

    /// Stops counting as ready the pods whose boards have not reported since the master started.
    pub fn finish_start(&mut self, store: &Store, outdated: &mut BTreeSet<SmolStr>) {
        self.has_started = true;
        Vec::from_iter(self.entries.keys().cloned())
            .iter()
            .for_each(|key| self.rebuild(key, store, outdated));
    }

    /// Applies the observed changes, and adds the boards that they concern to `outdated`.
    pub fn update(&mut self, store: &Store, outdated: &mut BTreeSet<SmolStr>) {
        let mut to_rebuild = BTreeSet::new();
        for change in std::mem::take(&mut self.changes) {
            let (namespace, name) =
                (&change.object().metadata().namespace, &change.object().metadata().name);
            match change.object() {
                Object::Pod(_) => change.each().for_each(|pod| self.refresh(pod, store, outdated)),
                Object::Node(_) => self.update_node(&change, store, outdated),
                Object::Service(service) => _ = to_rebuild.insert(key_of(service)),
                Object::EndpointSlice(slice) if !slice.metadata.is_controlled_by(Kind::Service) => {
                    let services =
                        change.objects().filter_map(|it| it.metadata().labels.get(NAME_LABEL));
                    to_rebuild.extend(services.map(|name| (namespace.clone(), name.into())));
                }
                Object::Namespace(_) if change.old.is_none() || change.new.is_none() => {
                    let keys = self
                        .entries
                        .range((name.clone(), SmolStr::default())..)
                        .map(|(key, _)| key);
                    to_rebuild.extend(keys.take_while(|(it, _)| it == name).cloned());
                }
                _ => {}
            }
        }
        to_rebuild.iter().for_each(|key| self.rebuild(key, store, outdated));
    }

    fn update_node(&mut self, change: &Change, store: &Store, outdated: &mut BTreeSet<SmolStr>) {
        let (name, (old, new)) = (&change.object().metadata().name, change.sides::<Node>());
        let [before, after] = [old, new].map(|node| {
            node.map(|it| (it.site(), it.is_on_network(), &it.spec.pod_cidr, it.status.is_lost))
        });
        if new.is_none() {
            self.subscribe(name, None, BTreeSet::new(), store);
            self.boards.remove(&**name);
        } else if before != after {
            outdated.insert(name.clone());
            store.pods_on(name).for_each(|pod| self.refresh(pod, store, outdated));
        }
    }

    /// Brings the entries that select this version of a pod up to date with the stored pod.
    fn refresh(&mut self, pod: &Pod, store: &Store, outdated: &mut BTreeSet<SmolStr>) {
        let name = &pod.metadata.name;
        let stored = || store.find::<Pod>(&pod.metadata.namespace, name);
        for service in store.services_selecting(pod) {
            let Some(entry) = self.entries.get_mut(&key_of(service)) else { continue };
            let source = Source::Service(service);
            let selected = stored().filter(|pod| service.selects(pod));
            let backend = selected.and_then(|pod| source.backend(pod, store, !self.has_started));
            entry.service.set(name, backend, source, &entry.clients, outdated);
        }
        if let Some(entry) = stack_of(pod).and_then(|key| self.entries.get_mut(&key)) {
            let own = stored().filter(|stored| stack_of(stored) == stack_of(pod));
            let backend = own.and_then(|pod| Source::Stack.backend(pod, store, !self.has_started));
            entry.stack.set(name, backend, Source::Stack, &entry.clients, outdated);
        }
    }

    fn rebuild(&mut self, key: &NameKey, store: &Store, outdated: &mut BTreeSet<SmolStr>) {
        if let Some(entry) = self.entries.get_mut(key) {
            outdated
                .extend(entry.clients.get(&None).into_iter().flat_map(|all| all.names()).cloned());
            let clients = std::mem::take(&mut entry.clients);
            *entry = Entry { clients, ..Entry::new(key, store, !self.has_started) };
        }
    }

    /// Makes the board a client of exactly these names.
    fn subscribe(
        &mut self,
        node: &str,
        site: Option<&String>,
        names: BTreeSet<NameKey>,
        store: &Store,
    ) {
        if names.is_empty() && !self.boards.contains_key(node) {
            return;
        }
        let board = self.boards.entry(node.into()).or_default();
        if board.names.iter().eq(&names) && board.site.as_ref() == site {
            return;
        }
        for key in &board.names {
            let Some(entry) = self.entries.get_mut(key) else { continue };
            entry.set_client(node, board.site.as_ref(), false);
            if entry.clients.is_empty() && !names.contains(key) {
                self.entries.remove(key);
            }
        }
        for key in &names {
            let new = || Entry::new(key, store, !self.has_started);
            self.entries.entry(key.clone()).or_insert_with(new).set_client(node, site, true);
        }
        (board.names, board.site) = (names.into_iter().collect(), site.cloned());
    }

    /// Returns the names for a board's assignment, with the partial ones last. `pods` are the board's
    /// unfinished pods.
    ///
    /// Besides what it has looked up, a board gets the Services that clients outside the fleet may
    /// reach through it. It also gets its own part of each name that its pods are behind, so that
    /// those work even if they are first used with no link.
    pub fn names_for(&mut self, node: &Node, pods: &[&Pod], store: &Store) -> Vec<Name> {
        let board = &node.metadata.name;
        let lookups = self.boards.get(&**board).map_or(&[][..], |board| &board.lookups);
        let looked_up = BTreeSet::from_iter(lookups.iter().filter_map(|it| resolve(it, store)));
        let mut whole = looked_up.clone();
        let backed = Vec::from_iter(pods.iter().flat_map(|pod| store.services_selecting(pod)));
        let exposed = backed.iter().copied().filter(|service| service.has_node_ports()).map(key_of);
        let public = node.is_public().then(|| public_names(store)).into_iter().flatten();
        whole.extend(public.chain(exposed).take(limits::LOOKUPS));

        let own = backed.into_iter().map(key_of).chain(pods.iter().filter_map(|pod| stack_of(pod)));
        let partial = BTreeSet::from_iter(own.filter(|key| !whole.contains(key)));
        self.subscribe(board, node.site(), whole.clone(), store);
        let whole = whole.iter().map(|key| Name {
            is_looked_up: looked_up.contains(key),
            ..name(key, self.entries.get(key), node, pods, store)
        });
        whole.chain(partial.iter().map(|key| name(key, None, node, pods, store))).collect()
    }

    /// Returns the endpoints that the board is given for the Service once it has looked that up.
    pub fn endpoints(&self, service: &Service, node: &Node, store: &Store) -> Vec<Endpoint> {
        let (key, pods) = (key_of(service), store.pods_on(&node.metadata.name));
        let pods = Vec::from_iter(pods.filter(|pod| !pod.is_finished()));
        let entry = Entry::new(&key, store, !self.has_started);
        name(&key, Some(&entry), node, &pods, store).service.unwrap_or_default().endpoints
    }
}

impl Entry {
    fn new((namespace, name): &NameKey, store: &Store, is_starting: bool) -> Self {
        let (mut entry, nobody) = (Self::default(), &mut BTreeSet::new());
        if let Some(service) = store.find::<Service>(namespace, name) {
            let source = Source::Service(service);
            let selected = store.pods_selected_by(service).filter_map(|pod| {
                Some((pod.metadata.name.clone(), source.backend(&pod, store, is_starting)?))
            });
            let written = service.spec.selector.is_empty().then(|| hand_written(service, store));
            for (name, backend) in selected.chain(written.into_iter().flatten()) {
                entry.service.set(&name, Some(backend), source, &entry.clients, nobody);
            }
        }
        let set = store.find::<DaemonSet>(namespace, name);
        let owners = set
            .into_iter()
            .filter(|set| set.spec.template.spec.is_stack())
            .map(|set| &set.metadata);
        let pods = owners.flat_map(|it| store.scan_controlled(it, &Term::Owner(it.uid.clone())));
        for pod in pods.filter(|pod| pod.spec.is_stack()) {
            let backend = Source::Stack.backend(&pod, store, is_starting);
            entry.stack.set(&pod.metadata.name, backend, Source::Stack, &entry.clients, nobody);
        }
        entry
    }

    fn set_client(&mut self, node: &str, site: Option<&String>, is_client: bool) {
        for scope in [None].into_iter().chain(site.cloned().map(Some)) {
            let ring = self.clients.entry(scope.clone()).or_default();
            ring.set(node, is_client);
            if ring.is_empty() {
                self.clients.remove(&scope);
            }
        }
    }
}

/// Returns the name that answers a lookup. A board's text is untrusted, so it must be a valid name.
fn resolve(lookup: &Lookup, store: &Store) -> Option<NameKey> {
    let term = match lookup {
        Lookup::Name { namespace, name } => {
            let is_valid = names::dns_label(namespace).and(names::dns_label(name)).is_ok();
            return is_valid.then(|| (namespace.into(), name.into()));
        }
        Lookup::Address(address) => Term::ClusterIp(*address),
        Lookup::NodePort(protocol, port) => Term::NodePort(*protocol, *port),
    };
    store.find_all(&term).next().map(key_of)
}

/// The Services that public boards serve: the load balancers, and then the backends of Ingresses.
/// The namespaces take turns, in case there are more than a board can have.
fn public_names(store: &Store) -> Vec<NameKey> {
    let backends = store.all::<Ingress>().flat_map(|ingress| {
        ingress.backends().filter_map(|it| store.find(&ingress.metadata.namespace, &it.name))
    });
    let mut lists = [Vec::from_iter(store.find_all::<Service>(&Term::Public)), backends.collect()];
    for services in &mut lists {
        services.sort_by_key(|it| (&it.metadata.namespace, &it.metadata.name));
        services.dedup_by_key(|it| &it.metadata.uid);
        interleave_namespaces(services, |it| &it.metadata.namespace);
    }
    lists.into_iter().flatten().map(key_of).collect()
}

/// Renders a name for one board. Without an entry, it has only the board's own pods.
fn name(key: &NameKey, entry: Option<&Entry>, node: &Node, pods: &[&Pod], store: &Store) -> Name {
    let (namespace, name) = key.clone();
    let service = store.find::<Service>(&namespace, &name).map(|service| {
        let source = Source::Service(service);
        let local = pods.iter().filter(|pod| service.selects(pod));
        let local = local.flat_map(|pod| source.local_endpoints(pod, node));
        let remote = entry.into_iter().flat_map(|entry| entry.service.for_client(node, source));
        let is_public = node.is_public() && load_balancer::check(service, store).is_ok();
        wire::Service { endpoints: local.chain(remote).collect(), ..render(service, is_public) }
    });
    let local = pods.iter().filter(|pod| stack_of(pod).as_ref() == Some(key));
    let mut stack = Vec::from_iter(local.flat_map(|pod| Source::Stack.local_endpoints(pod, node)));
    // A board that runs the stack itself has no use for the stack's other pods.
    if stack.is_empty() {
        stack.extend(
            entry.into_iter().flat_map(|entry| entry.stack.for_client(node, Source::Stack)),
        );
    }
    let lacks_namespace = store.get(&Key::new(Kind::Namespace, "", &namespace)).is_none();
    let is_partial = entry.is_none() && service.is_some();
    Name {
        namespace: namespace.into(),
        name: name.into(),
        lacks_namespace,
        is_partial,
        is_looked_up: false,
        service,
        stack,
    }
}

fn render(service: &Service, is_public: bool) -> wire::Service {
    let spec = &service.spec;
    let port = |port: &ServicePort| wire::ServicePort {
        name: port.name.clone(),
        protocol: port.protocol.unwrap_or_default(),
        port: port.port,
        node_port: port.node_port,
    };
    wire::Service {
        uid: service.metadata.uid.to_string(),
        address: service.address(),
        external_name: spec.external_name.clone(),
        ports: spec.ports.iter().map(port).collect(),
        endpoints: Vec::new(),
        affinity_seconds: service.affinity_seconds().unwrap_or_default(),
        is_internal_local: spec.internal_traffic_policy == Some(TrafficPolicy::Local),
        is_external_local: spec.external_traffic_policy == Some(TrafficPolicy::Local),
        ignores_readiness: spec.publish_not_ready_addresses,
        public_to: match &spec.load_balancer_source_ranges[..] {
            _ if !is_public => Vec::new(),
            [] => vec![Ipv4Net::default()],
            ranges => ranges.into(),
        },
    }
}
