//! Credentials and grants: ties them to their subject, and records when a credential has expired.

use drupe_model::api::failure::Failure;
use drupe_model::identity::subject_key;
use drupe_model::meta::OwnerReference;
use drupe_model::{Credential, Grant, Key, Kind, Shared, Time};

use crate::action::Action;
use crate::admission::{Admission, Deletion, Request};
use crate::controller::{Context, Controller, Members, Runs, Watch, no_controller};
use crate::store::Store;

impl Admission for Credential {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        self.metadata.owner_references = owners(request.store, &self.spec.subject, "")?;
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

impl Admission for Grant {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        self.metadata.owner_references =
            owners(request.store, &self.spec.subject, &self.spec.namespace)?;
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

no_controller!(Grant);

impl Controller for Credential {
    type State = ();
    const WATCHES: &[Watch] = &[Watch::itself::<Self>()];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        match self.expiry() {
            None => Vec::new(),
            Some(expiry) if context.now.wall < expiry => vec![Action::WakeAt(expiry)],
            Some(_) => {
                let mut expired = self.clone();
                expired.status.has_expired = true;
                vec![Action::Update(expired.into())]
            }
        }
    }
}

/// Returns the owner references that make a grant or a credential be deleted with its subject and
/// its namespace. A later user or namespace with the same name then inherits nothing.
fn owners(
    store: &Store,
    subject: &str,
    namespace: &str,
) -> Result<Shared<Vec<OwnerReference>>, Failure> {
    let home = (!namespace.is_empty()).then(|| Key::new(Kind::Namespace, "", namespace));
    let owners = [subject_key(subject)].into_iter().chain(home).map(|key| {
        let owner = store.get(&key).filter(|owner| !owner.metadata().is_deleted());
        let reference =
            owner.ok_or_else(|| Failure::not_found(&key))?.metadata().as_controller(key.kind);
        Ok(OwnerReference { controller: false.into(), ..reference })
    });
    owners.collect()
}
