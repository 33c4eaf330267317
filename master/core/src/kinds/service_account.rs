//! Service accounts: who may give an account's token to its pods.

use drupe_model::api::failure::Failure;
use drupe_model::{ServiceAccount, Time, Typed};

use crate::admission::{Admission, Deletion, Request};
use crate::controller::no_controller;
use crate::store::Store;

no_controller!(ServiceAccount);

impl Admission for ServiceAccount {
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        // Pods that had no token, or one that did not work, may now act as this account.
        let withholds = |it: &Self| it.automount_service_account_token == Some(false);
        if old.is_none_or(withholds) && !(old.is_some() && withholds(self)) {
            let key = self.metadata.key(Self::KIND);
            request.permissions.require_account(request.store, &key, &key.name)?;
        }
        Ok(())
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}
