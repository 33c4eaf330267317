//! Namespaces: gives each its default service account. Deletes everything in a deleted one, and then
//! the namespace itself.

use drupe_model::api::failure::Failure;
use drupe_model::meta::Metadata;
use drupe_model::pod_spec::DEFAULT_ACCOUNT;
use drupe_model::{Change, Key, Kind, Namespace, ServiceAccount, Time, Typed};

use crate::action::Action;
use crate::admission::{Admission, BUILT_IN_NAMESPACES, BULK_KINDS, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::Store;

impl Admission for Namespace {
    fn admit(&mut self, _: Option<&Self>, _: &mut Request) -> Result<(), Failure> {
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        if BUILT_IN_NAMESPACES.contains(&&*self.metadata.name) {
            return Err(Failure::forbidden(
                &self.metadata.key(Self::KIND),
                "this namespace is built in",
            ));
        }
        Ok(())
    }

    fn deletion(&self, store: &Store, _: Option<u32>, now: Time) -> Deletion {
        if self.metadata.is_deleted() {
            return Deletion::mark(self, now);
        }
        let mut marked = self.clone();
        marked.metadata.deletion_timestamp = Some(now);
        marked.status.phase = "Terminating".into();
        Deletion::MarkAndDelete(marked.into(), contents(self, store).collect())
    }
}

impl Controller for Namespace {
    type State = ();
    const WATCHES: &[Watch] =
        &[Watch::itself::<Self>(), Watch { kind: None, enqueue: watch_removals }];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        // Pods record events while they stop, so events are removed last.
        let has_any = |kind: &Kind| {
            context.store.keys(*kind, Some(&self.metadata.name), None).next().is_some()
        };
        if !self.metadata.is_deleted() {
            return Vec::from_iter(default_account(self, context.store));
        } else if Kind::ALL.iter().filter(|kind| **kind != Kind::Event).any(has_any) {
            return Vec::new();
        }
        let keys = contents(self, context.store).chain([self.metadata.key(Self::KIND)]);
        keys.map(Action::Remove).collect()
    }
}

fn default_account(namespace: &Namespace, store: &Store) -> Option<Action> {
    let name = &namespace.metadata.name;
    store.find::<ServiceAccount>(name, DEFAULT_ACCOUNT).is_none().then(|| {
        let metadata = Metadata {
            name: DEFAULT_ACCOUNT.into(),
            namespace: name.clone(),
            ..Metadata::default()
        };
        let account = ServiceAccount { metadata, ..ServiceAccount::default() };
        Action::Create(namespace.metadata.key(Namespace::KIND), account.into())
    })
}

fn watch_removals(change: &Change, _: &Store, queue: &mut WorkQueue) {
    let namespace = &change.object().metadata().namespace;
    if change.new.is_none() && !namespace.is_empty() {
        queue.add(Key::new(Kind::Namespace, "", namespace));
    }
}

/// It leaves out the pods and Overrides, which any deletion finds by itself.
fn contents<'a>(namespace: &'a Namespace, store: &'a Store) -> impl Iterator<Item = Key> + 'a {
    let kinds = Kind::ALL.iter().filter(|kind| !BULK_KINDS.contains(kind));
    kinds.flat_map(|kind| store.keys(*kind, Some(&namespace.metadata.name), None))
}
