//! A secondary index, which finds objects by what they refer to without scanning the store.

use drupe_model::kinds::endpoint_slice::NAME_LABEL;
use drupe_model::kinds::service::ServiceType;
use drupe_wire::assignment::Protocol;
use drupe_wire::network::Subnet;
use drupe_wire::upgrade::Phase;
use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;
use std::sync::Arc;

use drupe_model::config_versions::{self, snapshot_name};
use drupe_model::meta::Metadata;
use drupe_model::trouble::trouble;
use drupe_model::{Key, Kind, Node, Object, Pod, Typed};
use smol_str::SmolStr;

use super::objects::Id;
use super::postings::{PostingKey, Postings};

/// A value by which objects can be looked up.
#[derive(Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    /// The dependents of the object with this uid.
    Owner(SmolStr),
    /// The pods that are bound to this node or were made for it, the volumes on it, and the Overrides that name it.
    Node(SmolStr),
    /// The pods that use this ConfigMap, Secret, claim or service account; the volumes whose `claimRef` is this
    /// claim or stack; and the claims whose `volumeName` is this volume.
    /// Also the Ingresses and service accounts that name this Service or Secret, and the hand-written slices of this Service.
    /// Also the Overrides that use this Secret, and those that select boards of this DaemonSet.
    Uses(Key),
    /// The pods that have this label, and the Services whose selector has it as its first label.
    Label { namespace: SmolStr, key: SmolStr, value: SmolStr },
    /// The nodes that override the default keep-alive interval.
    OwnKeepAlive,
    /// The public nodes, and the Services of the type LoadBalancer.
    Public,
    /// The node that has this subnet.
    Subnet(Subnet),
    /// The node that has this WireGuard key.
    NetworkKey(String),
    /// The Service that has this cluster IP.
    ClusterIp(Ipv4Addr),
    /// The Service that has this node port.
    NodePort(Protocol, u16),
    /// The Ingresses that have routes for this host name.
    Host(String),
    /// The bindings that have this user or group, as in `User:ada`.
    Subject(String),
    /// The PersistentVolumes of this storage class that an administrator wrote.
    StaticVolumes(String),
    /// The pods, workloads and revisions that use the version of a ConfigMap or Secret that this snapshot has or would have.
    Snapshot(Key),
    /// The nodes that have an upgrade which is under way or has failed.
    Upgrading,
    /// The pods that have no controller.
    Bare,
    /// The pods and the nodes about which there is something to say.
    Unsettled,
    /// The pods that have a fault, are not bound, or are being deleted.
    Exceptional,
    /// The pods that have a [`trouble`].
    Troubled,
    /// The pods that are being deleted.
    Terminating,
}

impl Term {
    pub fn label(namespace: &str, (key, value): (&String, &String)) -> Self {
        Self::Label { namespace: namespace.into(), key: key.into(), value: value.into() }
    }
}

pub fn snapshots_used_by(object: &Object) -> Vec<Key> {
    let (own, fallback) = match object {
        Object::ControllerRevision(revision) => (Some(&revision.metadata), None),
        Object::Pod(pod) => {
            (Some(&pod.metadata), pod.status.rollout.trial.as_ref().map(|it| &it.fallback.metadata))
        }
        _ => (object.template().map(|(template, _)| template), None),
    };
    let versions = own.into_iter().chain(fallback).flat_map(config_versions::read);
    versions
        .map(|((kind, name), version)| {
            Key::new(kind, &object.metadata().namespace, &snapshot_name(&name, &version))
        })
        .collect()
}

/// Returns the terms that a status can change.
fn status_terms(object: &Object) -> impl Iterator<Item = Term> + use<> {
    let pod = Pod::of(object);
    let is_unsettled = pod.is_some_and(|it| !it.is_settled())
        || Node::of(object).is_some_and(|it| !it.is_settled());
    // A settled pod has none of the other terms.
    let has = |test: fn(&Pod) -> bool| is_unsettled && pod.is_some_and(test);
    let terms = [
        (is_unsettled, Term::Unsettled),
        (
            has(|it| it.has_fault() || it.node().is_none() || it.metadata.is_deleted()),
            Term::Exceptional,
        ),
        (has(|it| trouble(it).is_some()), Term::Troubled),
        (has(|it| it.metadata.is_deleted()), Term::Terminating),
    ];
    terms.into_iter().filter_map(|(has, term)| has.then_some(term))
}

fn terms(object: &Object) -> Vec<Term> {
    let Metadata { namespace, labels, owner_references, .. } = object.metadata();
    let mut terms =
        Vec::from_iter(owner_references.iter().map(|owner| Term::Owner(owner.uid.clone())));
    let uses = |(kind, name): (Kind, &str)| Term::Uses(Key::new(kind, namespace, name));
    terms.extend(snapshots_used_by(object).into_iter().map(Term::Snapshot));
    match object {
        Object::Override(it) => {
            terms.extend(it.secret().map(Term::Uses));
            terms.push(match it.spec.node_selector {
                Some(_) => Term::Uses(it.daemon_set()),
                None => Term::Node(it.spec.node_name.as_str().into()),
            });
        }
        Object::Pod(pod) => {
            let rollout = &pod.status.rollout;
            let fallback = rollout.trial.iter().flat_map(|trial| trial.fallback.spec.references());
            let logins = rollout.next.iter().flat_map(|next| &next.image_pull_secrets);
            terms.extend(pod.spec.references().chain(fallback).map(uses));
            terms.extend(logins.map(|login| uses((Kind::Secret, &login.name))));
            terms.extend(pod.metadata.controller().is_none().then_some(Term::Bare));
            terms.extend(pod.target_node().map(|node| Term::Node(node.into())));
            terms.extend(labels.iter().map(|label| Term::label(namespace, label)));
        }
        Object::Service(service) => {
            let first = service.spec.selector.first_key_value();
            terms.extend(first.map(|label| Term::label(namespace, label)));
            terms.extend(service.address().map(Term::ClusterIp));
            terms.extend(
                service.node_ports().map(|(protocol, port)| Term::NodePort(protocol, port)),
            );
            terms.extend(service.is(ServiceType::LoadBalancer).then_some(Term::Public));
        }
        Object::EndpointSlice(slice) if !slice.metadata.is_controlled_by(Kind::Service) => {
            terms.extend(labels.get(NAME_LABEL).map(|name| uses((Kind::Service, name))));
        }
        Object::Ingress(ingress) => {
            terms.extend(ingress.backends().map(|it| uses((Kind::Service, &it.name))));
            terms.extend(ingress.spec.tls.iter().map(|it| uses((Kind::Secret, &it.secret_name))));
            terms.extend(ingress.hosts().map(|host| Term::Host(host.into())));
        }
        Object::PersistentVolume(volume) => {
            terms.extend(volume.node().map(|node| Term::Node(node.into())));
            terms.push(Term::Uses(volume.spec.claim_ref.key()));
            terms.extend(
                volume
                    .is_static()
                    .then(|| Term::StaticVolumes(volume.spec.storage_class_name.clone())),
            );
        }
        Object::PersistentVolumeClaim(claim) if !claim.spec.volume_name.is_empty() => {
            terms.push(uses((Kind::PersistentVolume, &claim.spec.volume_name)));
        }
        Object::RoleBinding(binding) => {
            terms.extend(binding.subjects.iter().map(|it| Term::Subject(it.id(namespace))))
        }
        Object::ClusterRoleBinding(binding) => {
            terms.extend(binding.subjects.iter().map(|it| Term::Subject(it.id(""))))
        }
        Object::ServiceAccount(account) => {
            terms
                .extend(account.image_pull_secrets.iter().map(|it| uses((Kind::Secret, &it.name))));
        }
        Object::Node(node) => {
            terms.extend(node.keep_alive().map(|_| Term::OwnKeepAlive));
            let mut phases = node.status.upgrades.iter().map(|it| it.phase);
            terms.extend(phases.any(|it| it != Phase::Done).then_some(Term::Upgrading));
            terms.extend(node.is_public().then_some(Term::Public));
            terms.extend(node.subnet().map(Term::Subnet));
            terms.extend(
                node.status.network.iter().map(|it| Term::NetworkKey(it.public_key.clone())),
            );
        }
        _ => {}
    }
    terms
}

/// Returns whether the change is to a pod and can affect only its [`status_terms`]. Most changes are
/// status updates, so this avoids computing the terms for them.
fn is_status_change(old: &Object, new: &Object) -> bool {
    let (Object::Pod(old), Object::Pod(new)) = (old, new) else { return false };
    let [before, after] = [old, new].map(|pod| {
        let (Metadata { generation, labels, annotations, owner_references, .. }, rollout) =
            (&pod.metadata, &pod.status.rollout);
        let fallback = rollout.trial.as_ref().map(|trial| Arc::as_ptr(&trial.fallback));
        (generation, labels, annotations, owner_references, pod.node(), fallback, &rollout.next)
    });
    before == after
}

#[derive(Default)]
pub(super) struct Index {
    postings: Postings,
    hashers: [RandomState; 2],
}

impl Index {
    /// Returns the function that gives the term's key for each kind.
    fn keys(&self, term: &Term) -> impl Fn(Kind) -> PostingKey + use<> {
        let [first, second] = self.hashers.each_ref().map(|hasher| hasher.hash_one(term));
        let [a, b, c, ..] = second.to_le_bytes();
        move |kind| (first, u32::from_le_bytes([a, b, c, kind as u8]))
    }

    pub fn update(&mut self, id: Id, old: Option<&Object>, new: Option<&Object>) {
        let Some(kind) = old.or(new).map(Object::kind) else { return };
        let is_status_change = old.zip(new).is_some_and(|(old, new)| is_status_change(old, new));
        let [before, after] = [old, new].map(|object| {
            let mut all = object.filter(|_| !is_status_change).map(terms).unwrap_or_default();
            all.extend(object.into_iter().flat_map(status_terms));
            all.sort_unstable();
            all
        });
        for term in before.iter().filter(|it| after.binary_search(it).is_err()) {
            self.postings.remove(self.keys(term)(kind), id);
        }
        for term in after.iter().filter(|it| before.binary_search(it).is_err()) {
            self.postings.insert(self.keys(term)(kind), id);
        }
    }

    pub fn has(&self, kind: Kind, term: &Term, id: Id) -> bool {
        self.postings.contains(self.keys(term)(kind), id)
    }

    pub fn count(&self, kind: Kind, term: &Term) -> usize {
        self.postings.count(self.keys(term)(kind))
    }

    pub fn ids(&self, kind: Kind, term: &Term) -> impl Iterator<Item = Id> + use<'_> {
        self.postings.ids(self.keys(term)(kind))
    }

    /// `rare` should be the term that fewer objects have.
    pub fn ids_with_both(
        &self,
        kind: Kind,
        rare: &Term,
        other: &Term,
    ) -> impl Iterator<Item = Id> + use<'_> {
        let other = self.keys(other)(kind);
        self.postings.intersection(self.keys(rare)(kind), other)
    }

    pub fn ids_of_any_kind(&self, term: &Term) -> impl Iterator<Item = Id> + use<'_> {
        let key = self.keys(term);
        Kind::ALL.iter().flat_map(move |kind| self.postings.ids(key(*kind)))
    }
}
