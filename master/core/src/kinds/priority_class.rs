//! PriorityClasses: only one is the default, and the built-in ones stay.

use drupe_model::api::failure::Failure;
use drupe_model::kinds::priority_class::BUILT_IN;
use drupe_model::{Kind, PriorityClass, Time};

use crate::admission::{Admission, Deletion, Request};
use crate::controller::no_controller;
use crate::store::Store;

no_controller!(PriorityClass);

impl Admission for PriorityClass {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        let mut others =
            request.store.all::<Self>().filter(|it| it.metadata.name != self.metadata.name);
        let Some(other) = others.find(|it| it.global_default && self.global_default) else {
            return Ok(());
        };
        let cause = format!("{} is the default already, and only one can be", other.metadata.name);
        Err(Failure::forbidden(&self.metadata.key(Kind::PriorityClass), &cause))
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        if BUILT_IN.iter().any(|(name, _)| *name == self.metadata.name) {
            return Err(Failure::forbidden(
                &self.metadata.key(Kind::PriorityClass),
                "it is built in",
            ));
        }
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}
