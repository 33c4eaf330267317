//! Every object, in memory, with a journal of what has changed.

mod audit;
mod events;
mod index;
mod objects;
mod postings;
mod quotas;
mod scan;
pub mod usage;

use drupe_model::Node;
use drupe_wire::network::Subnet;
use drupe_wire::report::ContainerUsage;
use std::collections::{BTreeMap, VecDeque};

use drupe_model::hash::NAME_ALPHABET;
use drupe_model::kinds::settings::{self, SettingsSpec};
use drupe_model::meta::Metadata;
use drupe_model::{Change, Key, Kind, Object, Packer, Pod, Service, Settings, Time, Typed};
use smol_str::SmolStr;

pub use self::events::NewEvent;
use self::index::Index;
pub use self::index::{Term, snapshots_used_by};
pub(crate) use self::objects::Id;
use self::objects::Objects;

/// A long run of writes frees the unpacked objects whenever there are this many.
const MAX_UNPACKED: usize = 1024;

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
    objects: Objects,
    packer: Packer,
    index: Index,
    /// The keys of the events, oldest first.
    events: VecDeque<Key>,
    keeps_events: bool,
    recent_events: events::Recent,
    counts: BTreeMap<Kind, usize>,
    accounts: usage::Accounts,
    quota_totals: quotas::Totals,
    /// What the boards last measured, by the uid of the pod. Only autoscalers ask for it.
    pub measurements: BTreeMap<SmolStr, Vec<ContainerUsage>>,
    version: u64,
    journal: Vec<Change>,
    rng: fastrand::Rng,
}

impl Store {
    /// Creates an empty store. `version` must be higher than any resource version from an earlier
    /// run of the master.
    pub fn new(version: u64, seed: u64) -> Self {
        let (packer, index, events, journal) = Default::default();
        Self {
            keys: Keys::default(),
            objects: Objects::new(),
            packer,
            index,
            events,
            keeps_events: true,
            recent_events: events::Recent::default(),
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
        self.id(key).map(|id| self.objects.get(id))
    }

    pub fn find<T: Typed>(&self, namespace: &str, name: &str) -> Option<&T> {
        T::of(self.objects.get(self.objects.id(T::KIND, namespace, name)?))
    }

    pub(crate) fn id(&self, key: &Key) -> Option<Id> {
        self.objects.id(key.kind, &key.namespace, &key.name)
    }

    pub(crate) fn key(&self, id: Id) -> Option<Key> {
        self.objects.key(id)
    }

    pub fn has(&self, kind: Kind, namespace: &str, name: &str) -> bool {
        self.objects.id(kind, namespace, name).is_some()
    }

    /// Returns the objects of a kind in one namespace, or in all namespaces. For pods, nodes and
    /// Overrides, [`Self::scan`] takes far less memory.
    pub fn list<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Object> {
        self.objects.range(kind, namespace, None).map(|id| self.objects.get(id))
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
        self.sorted_ids(T::KIND, term).filter_map(|id| T::of(self.objects.get(id)))
    }

    fn sorted_ids(&self, kind: Kind, term: &Term) -> std::vec::IntoIter<Id> {
        let mut ids = Vec::from_iter(self.index.ids(kind, term));
        ids.sort_unstable_by_key(|id| self.objects.entry(*id).full_name());
        ids.into_iter()
    }

    pub fn is_snapshot_in_use(&self, key: &Key) -> bool {
        self.index.ids_of_any_kind(&Term::Snapshot(key.clone())).next().is_some()
    }

    pub fn node_with(&self, subnet: Subnet) -> Option<&Node> {
        self.find_all(&Term::Subnet(subnet)).next()
    }

    /// The public boards that are on the network, unless they have been down for long.
    pub fn public_nodes(&self) -> impl Iterator<Item = &Node> {
        self.find_all(&Term::Public)
            .filter(|node: &&Node| node.is_on_network() && !node.status.is_lost)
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

    /// Returns the pod with this uid, if it is bound to the node.
    pub fn pod_on(&self, node: &str, uid: &str) -> Option<&Pod> {
        let mut pods = self.candidates_on(node, uid).filter_map(|id| Pod::of(self.objects.get(id)));
        pods.find(|pod| pod.metadata.uid == uid && pod.node().is_some())
    }

    /// Returns those of the node's pods that may have this uid, without unpacking any.
    fn candidates_on(&self, node: &str, uid: &str) -> impl Iterator<Item = Id> + use<'_> {
        let (ids, hash) =
            (self.index.ids(Kind::Pod, &Term::Node(node.into())), objects::uid_hash(uid));
        ids.filter(move |id| self.objects.entry(*id).uid_hash == hash)
    }

    /// Returns the workload's pods that are bound to the node or were created for it.
    pub fn pods_for<'a>(&'a self, workload: &Metadata, node: &str) -> Vec<&'a Pod> {
        let (on_node, own) = (Term::Node(node.into()), Term::Owner(workload.uid.clone()));
        let ids = self.index.ids_with_both(Kind::Pod, &on_node, &own);
        let pods = ids.filter_map(|id| Pod::of(self.objects.get(id)));
        let mut pods = Vec::from_iter(pods.filter(|pod| controls(workload, &pod.metadata)));
        pods.sort_by_key(|pod| &pod.metadata.name);
        pods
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
            if !self.has(kind, &metadata.namespace, &name) {
                metadata.name = name.into();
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
        )
        .into();
        metadata.creation_timestamp = Some(now);
        metadata.generation = 1;
    }

    /// Stores the object and returns it with its new resource version. Storing an unchanged object
    /// does nothing.
    pub fn put(&mut self, object: impl Into<Object>) -> Object {
        let mut object = object.into();
        let Metadata { namespace, name, .. } = object.metadata();
        let id = self.objects.id(object.kind(), namespace, name);
        let old = id.map(|id| self.objects.entry(id).read());
        if let Some(old) = &old {
            let generation = old.metadata().generation + u64::from(!object.has_spec_of(old));
            let metadata = object.metadata_mut();
            metadata.generation = generation;
            metadata.resource_version.clone_from(&old.metadata().resource_version);
            if object == *old {
                return object;
            }
        }
        self.version += 1;
        object.metadata_mut().resource_version = self.version.to_string().into();
        self.trim_unpacked();
        let packed = self.packer.pack(&object);
        let counted = old.as_ref().zip(id.map(|id| self.objects.entry(id).bytes));
        let bytes = self.accounts.replace(counted, &object);
        let (id, replaced) = self.objects.set(id, &object, packed.clone(), bytes);
        self.index.update(id, old.as_ref(), Some(&object));
        *self.counts.entry(object.kind()).or_default() += usize::from(old.is_none());
        self.count_for_quotas(old.as_ref(), Some(&object));
        let (new, packed) = (Some(object.clone()), [replaced, Some(packed)]);
        self.journal.push(Change { version: self.version, old, new, packed });
        object
    }

    pub fn remove(&mut self, key: &Key) {
        let Some(id) = self.id(key) else { return };
        let entry = self.objects.remove(id);
        let (old, packed) = (entry.read(), [Some(entry.packed), None]);
        self.index.update(id, Some(&old), None);
        *self.counts.entry(key.kind).or_default() -= 1;
        self.accounts.subtract(&old, entry.bytes);
        self.count_for_quotas(Some(&old), None);
        self.version += 1;
        self.journal.push(Change { version: self.version, old: Some(old), new: None, packed });
    }

    /// Frees the objects that were unpacked to be read.
    pub fn release_unpacked(&mut self) {
        self.objects.release(0);
    }

    /// Like [`Self::release_unpacked`], but only if there are many.
    pub fn trim_unpacked(&mut self) {
        self.objects.release(MAX_UNPACKED);
    }

    /// Returns the changes since the last call.
    pub fn take_journal(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.journal)
    }
}

/// Returns whether the namespaces allow this ownership, which cannot cross from one namespace to
/// another.
fn may_own(owner: &Metadata, namespace: &str) -> bool {
    owner.namespace.is_empty() || namespace.is_empty() || namespace == owner.namespace
}

/// Whether `owner` is the controller of `dependent`.
pub fn controls(owner: &Metadata, dependent: &Metadata) -> bool {
    dependent.controller().is_some_and(|it| it.uid == owner.uid)
        && may_own(owner, &dependent.namespace)
}

/// Converts a length to the `u32` that a status uses, saturating on overflow.
pub fn count(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}
