//! Reads that may cover the whole fleet. Unlike the store's other reads, they keep nothing unpacked.

use std::sync::Arc;

use drupe_model::meta::Metadata;
use drupe_model::{Key, Kind, Object, Packed, Pod, Service, Typed};
use smol_str::SmolStr;

use super::{Store, Term, controls, may_own};

/// Reading this many pods takes a few milliseconds.
const FEW_PODS: usize = 2000;

impl Store {
    pub fn peek<T: Typed>(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        T::from_object(self.objects.entry(self.objects.id(T::KIND, namespace, name)?).read())
    }

    /// Returns the objects of a kind in one namespace or in all, as they are kept. `after` is the
    /// namespace and name of the last one to skip.
    pub fn packed<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a str>,
        after: Option<(&'a str, &'a str)>,
    ) -> impl Iterator<Item = &'a Packed> {
        self.objects.range(kind, namespace, after).map(|id| &self.objects.entry(id).packed)
    }

    /// Like [`Self::packed`], for the objects that have an index term.
    pub fn packed_with(&self, kind: Kind, term: &Term) -> impl Iterator<Item = &Packed> + use<'_> {
        self.sorted_ids(kind, term).map(|id| &self.objects.entry(id).packed)
    }

    /// Like [`Self::packed_with`], but quicker, and in no useful order.
    pub fn unsorted_with(
        &self,
        kind: Kind,
        term: &Term,
    ) -> impl Iterator<Item = &Packed> + use<'_> {
        self.index.ids(kind, term).map(|id| &self.objects.entry(id).packed)
    }

    /// Like [`Self::packed`], but returns only the keys.
    pub fn keys<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a str>,
        after: Option<(&'a str, &'a str)>,
    ) -> impl Iterator<Item = Key> + 'a {
        self.objects.range(kind, namespace, after).map(|id| self.objects.entry(id).key())
    }

    pub fn keys_with(&self, kind: Kind, term: &Term) -> impl Iterator<Item = Key> + use<'_> {
        self.index.ids(kind, term).map(|id| self.objects.entry(id).key())
    }

    pub fn counts_by_namespace(&self, kind: Kind) -> impl Iterator<Item = (&str, usize)> {
        self.objects.counts_by_namespace(kind)
    }

    /// Like [`Self::packed_with`], with the `after` of [`Self::packed`].
    pub fn packed_with_after<'a>(
        &'a self,
        kind: Kind,
        term: &Term,
        after: Option<(&'a str, &'a str)>,
    ) -> impl Iterator<Item = &'a Packed> + use<'a> {
        let entries = self.sorted_ids(kind, term).map(|id| self.objects.entry(id));
        entries
            .filter(move |it| Some((it.packed.namespace(), &*it.name)) > after)
            .map(|it| &it.packed)
    }

    pub fn count_with(&self, kind: Kind, term: &Term) -> usize {
        self.index.count(kind, term)
    }

    pub fn scan_kind<'a>(
        &'a self,
        kind: Kind,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = Object> + 'a {
        self.objects.range(kind, namespace, None).map(|id| self.objects.entry(id).read())
    }

    pub fn scan<'a, T: Typed>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = Arc<T>> + 'a {
        self.scan_kind(T::KIND, namespace).filter_map(T::from_object)
    }

    /// Returns the objects that have an index term, in no useful order.
    pub fn scan_with<T: Typed>(&self, term: &Term) -> impl Iterator<Item = Arc<T>> + use<'_, T> {
        self.index.ids(T::KIND, term).filter_map(|id| T::from_object(self.objects.entry(id).read()))
    }

    /// Returns the pods that have the term, of those whose controller is `owner`.
    pub fn scan_controlled<'a>(
        &'a self,
        owner: &'a Metadata,
        term: &Term,
    ) -> impl Iterator<Item = Arc<Pod>> + use<'a> {
        let ids = self.index.ids_with_both(Kind::Pod, term, &Term::Owner(owner.uid.clone()));
        let pods = ids.filter_map(|id| Pod::from_object(self.objects.entry(id).read()));
        pods.filter(|pod| controls(owner, &pod.metadata))
    }

    pub fn dependents<'a>(&'a self, owner: &'a Metadata) -> impl Iterator<Item = Object> + 'a {
        let ids = self.index.ids_of_any_kind(&Term::Owner(owner.uid.clone()));
        ids.map(|id| self.objects.entry(id).read())
            .filter(|it| may_own(owner, &it.metadata().namespace))
    }

    /// Like [`Self::dependents`], for one kind, and without unpacking any.
    pub fn dependent_keys<'a>(
        &'a self,
        kind: Kind,
        owner: &'a Metadata,
    ) -> impl Iterator<Item = Key> + 'a {
        let keys = self.keys_with(kind, &Term::Owner(owner.uid.clone()));
        keys.filter(|key| may_own(owner, &key.namespace))
    }

    pub fn has_term(&self, key: &Key, term: &Term) -> bool {
        self.id(key).is_some_and(|id| self.index.has(key.kind, term, id))
    }

    /// Returns the workloads, and the pods that no workload controls.
    pub fn workloads<'a>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = Object> + 'a {
        let kinds = Kind::ALL.iter().filter(|kind| kind.is_workload() && **kind != Kind::Pod);
        let bare = self.packed_with(Kind::Pod, &Term::Bare);
        let bare = bare.filter(move |pod| namespace.is_none_or(|it| it == pod.namespace()));
        kinds.flat_map(move |kind| self.scan_kind(*kind, namespace)).chain(bare.map(Packed::unpack))
    }

    /// Returns the term that the fewest pods have, of those that each pod with all these labels has.
    pub fn rarest_label<'a>(
        &self,
        namespace: &str,
        labels: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Option<Term> {
        let terms = labels.into_iter().map(|label| Term::label(namespace, label));
        terms.min_by_key(|term| self.count_with(Kind::Pod, term))
    }

    pub fn pods_selected_by<'a>(
        &'a self,
        service: &'a Service,
    ) -> impl Iterator<Item = Arc<Pod>> + 'a {
        let rarest = self.rarest_label(&service.metadata.namespace, &service.spec.selector);
        let pods = rarest.into_iter().flat_map(|term| self.packed_with(Kind::Pod, &term));
        pods.filter_map(Packed::get).filter(|pod| service.selects(pod))
    }

    /// Returns a superset of the nodes of these pods. If there are more pods than nodes, it is
    /// quicker to return every node.
    pub fn nodes_of<'a>(&self, pods: impl Iterator<Item = &'a Packed>) -> Vec<SmolStr> {
        let most = self.count(Kind::Node).max(FEW_PODS);
        let pods = Vec::from_iter(pods.take(most + 1));
        if pods.len() > most {
            return self.keys(Kind::Node, None, None).map(|key| key.name).collect();
        }
        pods.into_iter().filter_map(|it| Some(it.get::<Pod>()?.node()?.into())).collect()
    }

    pub fn nodes_with_pods_in(&self, namespace: &str) -> Vec<SmolStr> {
        self.nodes_of(self.packed(Kind::Pod, Some(namespace), None))
    }
}
