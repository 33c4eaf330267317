//! Every object, in memory, with a journal of what has changed.

mod audit;
mod events;
mod index;
mod quotas;
pub mod usage;

use drupe_model::Node;
use drupe_wire::network::Subnet;
use drupe_wire::report::ContainerUsage;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use drupe_model::hash::NAME_ALPHABET;
use drupe_model::kinds::settings::{self, SettingsSpec};
use drupe_model::meta::Metadata;
use drupe_model::{Change, Key, Kind, Object, Pod, Service, Settings, Time, Typed};

pub use self::events::NewEvent;
use self::index::Index;
pub use self::index::{Term, snapshots_used_by};

/// What the master needs to give pods access to the API.
#[derive(Default)]
pub struct Keys {
    /// The secret from which the pods' tokens are derived.
    pub secret: drupe_wire::network::Key,
    /// The CAs, in the ConfigMap in which Kubernetes has them. Pods can mount it in any namespace.
    pub authorities: Option<Object>,
}

pub struct Store {
    pub keys: Keys,
    objects: BTreeMap<Arc<Key>, Object>,
    index: Index,
    /// The keys of the events, oldest first.
    events: VecDeque<Key>,
    keeps_events: bool,
    counts: BTreeMap<Kind, usize>,
    accounts: usage::Accounts,
    quota_totals: quotas::Totals,
    /// What the boards last measured, by the uid of the pod. Only autoscalers ask for it.
    pub measurements: BTreeMap<String, Vec<ContainerUsage>>,
    version: u64,
    journal: Vec<Change>,
    rng: fastrand::Rng,
}

impl Store {
    /// Creates an empty store. `version` must be higher than any resource version from an earlier
    /// run of the master.
    pub fn new(version: u64, seed: u64) -> Self {
        let (objects, index, events, journal) = Default::default();
        Self {
            keys: Keys::default(),
            objects,
            index,
            events,
            keeps_events: true,
            counts: BTreeMap::new(),
            accounts: usage::Accounts::default(),
            quota_totals: BTreeMap::new(),
            measurements: BTreeMap::new(),
            version,
            journal,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn object_count(&self) -> usize {
        self.objects.len()
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.counts.get(&kind).copied().unwrap_or_default()
    }

    pub fn usage(&self, namespace: &str) -> usage::Usage {
        self.accounts.get(namespace)
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key)
    }

    pub fn find<T: Typed>(&self, namespace: &str, name: &str) -> Option<&T> {
        self.get(&Key::new(T::KIND, namespace, name)).and_then(T::of)
    }

    /// Returns the objects of a kind in one namespace, or in all namespaces.
    pub fn list<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Object> {
        let start =
            Key { kind, namespace: namespace.unwrap_or_default().into(), name: String::new() };
        (self.objects.range::<Key, _>(start..))
            .take_while(move |(key, _)| {
                key.kind == kind && namespace.is_none_or(|n| n == key.namespace)
            })
            .map(|(_, object)| object)
    }

    pub fn all<'a, T: Typed + 'a>(&'a self) -> impl Iterator<Item = &'a T> {
        self.list(T::KIND, None).filter_map(T::of)
    }

    pub fn settings(&self) -> SettingsSpec {
        self.find::<Settings>("", settings::NAME).map(|settings| settings.spec).unwrap_or_default()
    }

    /// Returns the objects of one kind that have this index term, sorted by key.
    pub fn find_all<'a, T: Typed>(
        &'a self,
        term: &Term,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.index.keys_of_kind(term, T::KIND).filter_map(|key| self.get(key).and_then(T::of))
    }

    pub fn is_snapshot_in_use(&self, key: &Key) -> bool {
        self.index.count(&Term::Snapshot(key.clone())) > 0
    }

    pub fn node_with(&self, subnet: Subnet) -> Option<&Node> {
        self.find_all(&Term::Subnet(subnet)).next()
    }

    /// The public boards that are on the network, unless they have been down for long.
    pub fn public_nodes(&self) -> impl Iterator<Item = &Node> {
        self.find_all(&Term::Public)
            .filter(|node: &&Node| node.is_on_network() && !node.status.is_lost)
    }

    pub fn dependents<'a>(&'a self, owner: &'a Metadata) -> impl Iterator<Item = &'a Object> {
        let all = self.index.keys(&Term::Owner(owner.uid.clone())).filter_map(|key| self.get(key));
        all.filter(|object| may_own(owner, object.metadata()))
    }

    /// Returns the objects of one kind whose controller is `owner`.
    pub fn controlled<'a, T: Typed>(&'a self, owner: &Metadata) -> Vec<&'a T> {
        let all = self.find_all(&Term::Owner(owner.uid.clone()));
        all.filter(|object: &&T| controls(owner, object.metadata())).collect()
    }

    /// Returns the pods that are bound to the node.
    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.find_all(&Term::Node(node.into())).filter(|pod: &&Pod| pod.node().is_some())
    }

    /// The node of each bound pod in the namespace.
    pub fn nodes_with_pods_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a str> {
        self.list(Kind::Pod, Some(namespace)).filter_map(|pod| Pod::of(pod)?.node())
    }

    pub fn pods_selected_by<'a>(&'a self, service: &'a Service) -> impl Iterator<Item = &'a Pod> {
        let terms = service
            .spec
            .selector
            .iter()
            .map(|label| Term::label(&service.metadata.namespace, label));
        let rarest = terms.min_by_key(|term| self.index.count(term));
        rarest.into_iter().flat_map(|term| self.find_all(&term)).filter(|pod| service.selects(pod))
    }

    pub fn services_selecting<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Service> {
        let labels = pod.metadata.labels.iter().filter(|_| self.count(Kind::Service) > 0);
        let services =
            labels.flat_map(|label| self.find_all(&Term::label(&pod.metadata.namespace, label)));
        services.filter(|service: &&Service| service.selects(pod))
    }

    /// Gives a new object its uid and creation time, and a name if it has only `generateName`.
    pub fn init_metadata(&mut self, object: &mut Object, now: Time) {
        let kind = object.kind();
        let metadata = object.metadata_mut();
        while metadata.name.is_empty() {
            let prefix = &metadata.generate_name[..metadata.generate_name.floor_char_boundary(58)];
            let suffix =
                (0..5).map(|_| char::from(NAME_ALPHABET[self.rng.usize(..NAME_ALPHABET.len())]));
            let name: String = prefix.chars().chain(suffix).collect();
            if self.get(&Key::new(kind, &metadata.namespace, &name)).is_none() {
                metadata.name = name;
            }
        }
        let hex = format!("{:032x}", self.rng.u128(..));
        metadata.uid = format!(
            "{}-{}-4{}-8{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[13..16],
            &hex[17..20],
            &hex[20..]
        );
        metadata.creation_timestamp = Some(now);
        metadata.generation = 1;
    }

    /// Stores the object and returns it with its new resource version. Storing an unchanged object
    /// does nothing.
    pub fn put(&mut self, object: impl Into<Object>) -> Object {
        let mut object = object.into();
        let key = object.key();
        let (key, old) = match self.objects.get_key_value(&key) {
            Some((key, old)) => (key.clone(), Some(old.clone())),
            None => (Arc::new(key), None),
        };
        if let Some(old) = &old {
            let generation = old.metadata().generation + u64::from(!object.has_spec_of(old));
            let metadata = object.metadata_mut();
            metadata.generation = generation;
            metadata.resource_version.clone_from(&old.metadata().resource_version);
            if object == *old {
                return object;
            }
        } else if let Object::Pod(pod) = &mut object
            // A workload's pods share a name prefix, so the previous pod in key order is probably a
            // sibling. Share their equal parts to save memory.
            && let Some((_, Object::Pod(sibling))) = self.objects.range::<Key, _>(..&*key).next_back()
        {
            Arc::make_mut(pod).share_with(sibling);
        }
        self.version += 1;
        object.metadata_mut().resource_version = self.version.to_string();
        self.index.update(&key, old.as_ref(), Some(&object));
        *self.counts.entry(key.kind).or_default() += usize::from(old.is_none());
        self.accounts.count(old.as_ref(), Some(&object));
        self.objects.insert(key, object.clone());
        self.count_for_quotas(old.as_ref(), Some(&object));
        self.journal.push(Change { version: self.version, old, new: Some(object.clone()) });
        object
    }

    pub fn remove(&mut self, key: &Key) {
        let Some((key, old)) = self.objects.remove_entry(key) else { return };
        self.index.update(&key, Some(&old), None);
        *self.counts.entry(key.kind).or_default() -= 1;
        self.accounts.count(Some(&old), None);
        self.count_for_quotas(Some(&old), None);
        self.version += 1;
        self.journal.push(Change { version: self.version, old: Some(old), new: None });
    }

    /// Returns the changes since the last call.
    pub fn take_journal(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.journal)
    }
}

/// Returns whether the namespaces allow this ownership, which cannot cross from one namespace to
/// another.
fn may_own(owner: &Metadata, dependent: &Metadata) -> bool {
    owner.namespace.is_empty()
        || dependent.namespace.is_empty()
        || dependent.namespace == owner.namespace
}

/// Whether `owner` is the controller of `dependent`.
pub fn controls(owner: &Metadata, dependent: &Metadata) -> bool {
    dependent.controller().is_some_and(|it| it.uid == owner.uid) && may_own(owner, dependent)
}

/// Converts a length to the `u32` that a status uses, saturating on overflow.
pub fn count(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}
