//! Service accounts: who may give an account's token to its pods.

use drupe_model::api::failure::Failure;
use drupe_model::pod_spec::DEFAULT_ACCOUNT;
use drupe_model::{Kind, ServiceAccount, Time, Typed};

use crate::admission::{Admission, Deletion, Request};
use crate::controller::no_controller;
use crate::store::Store;

no_controller!(ServiceAccount);

fn withholds(account: &ServiceAccount) -> bool {
    account.automount_service_account_token == Some(false)
}

fn is_guarded(account: &ServiceAccount) -> bool {
    account.metadata.name == DEFAULT_ACCOUNT && withholds(account)
}

/// Migrates a store from before pods had tokens. Nobody meant a default account's grants for them.
pub fn withhold_granted_tokens(store: &mut Store) {
    let has_grants =
        |it: &&ServiceAccount| store.dependents(&it.metadata).any(|it| it.kind() == Kind::Grant);
    let defaults = store.all().filter(has_grants).filter(|it| it.metadata.name == DEFAULT_ACCOUNT);
    for account in Vec::from_iter(defaults.cloned()) {
        store.put(ServiceAccount { automount_service_account_token: Some(false), ..account });
    }
}

impl Admission for ServiceAccount {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        if is_guarded(self) && !self.metadata.owner_references.is_empty() {
            let why = "a default account that withholds its token cannot be deleted, so it cannot have an owner";
            return Err(Failure::forbidden(&self.metadata.key(Self::KIND), why));
        }
        // Pods that had no token, or one that did not work, may now act as this account.
        if old.is_none_or(withholds) && !(old.is_some() && withholds(self)) {
            let key = self.metadata.key(Self::KIND);
            request.permissions.require_account(request.store, &key, &key.name)?;
        }
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        if is_guarded(self) {
            let why = "it would be created again, and give its token to pods; set automountServiceAccountToken to true first";
            return Err(Failure::forbidden(&self.metadata.key(Self::KIND), why));
        }
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}
