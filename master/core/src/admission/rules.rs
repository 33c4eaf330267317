//! The `Admission` trait, through which each kind checks writes that depend on other objects.

use drupe_model::api::failure::Failure;
use drupe_model::{Key, Object, Problem, Time, Typed};

use crate::authorization::Permissions;
use crate::store::Store;

pub trait Admission: Typed {
    /// Validates a user's write, which creates the object or replaces `old`. It may also mutate the
    /// object.
    fn admit(&mut self, old: Option<&Self>, request: &mut Request) -> Result<(), Failure>;

    /// Checks whether the object may be deleted. The user's permissions have already been checked.
    fn admit_deletion(&self, store: &Store) -> Result<(), Failure>;

    /// Returns how to delete the object, whether a user or a controller deletes it. `grace` is the
    /// requested grace period.
    fn deletion(&self, store: &Store, grace: Option<u32>, now: Time) -> Deletion;
}

pub struct Request<'a> {
    pub store: &'a Store,
    pub permissions: &'a Permissions,
    pub now: Time,
    pub warnings: &'a mut Vec<Problem>,
}

pub enum Deletion {
    Remove,
    /// Remove the object and these other objects immediately.
    RemoveWith(Vec<Key>),
    /// Store this copy, which is marked as deleted. Something else removes it later.
    Mark(Object),
    /// Like `Mark`, and also delete these objects.
    MarkAndDelete(Object, Vec<Key>),
}

impl Deletion {
    pub fn mark(object: &impl Typed, now: Time) -> Self {
        let mut object: Object = object.clone().into();
        object.metadata_mut().deletion_timestamp.get_or_insert(now);
        Self::Mark(object)
    }
}

/// Implements [`Admission`] for a kind whose writes depend on no other object. The common rules for
/// workloads still apply.
macro_rules! no_admission_rules {
    ($($kind:ty),*) => {$(
        impl $crate::admission::Admission for $kind {
            fn admit(&mut self, _: Option<&Self>, _: &mut $crate::admission::Request) -> Result<(), drupe_model::api::failure::Failure> {
                Ok(())
            }

            fn admit_deletion(&self, _: &$crate::store::Store) -> Result<(), drupe_model::api::failure::Failure> {
                Ok(())
            }

            fn deletion(&self, _: &$crate::store::Store, _: Option<u32>, _: drupe_model::Time) -> $crate::admission::Deletion {
                $crate::admission::Deletion::Remove
            }
        }
    )*};
}
pub(crate) use no_admission_rules;

macro_rules! define_dispatch {
    ($($module:ident::$kind:ident: $($names:tt),*;)*) => {
        pub(super) fn admit(new: &mut Object, old: Option<&Object>, request: &mut Request) -> Result<(), Failure> {
            match new { $(Object::$kind(it) => std::sync::Arc::make_mut(it).admit(old.and_then(Typed::of), request)),* }
        }

        pub(super) fn admit_deletion(object: &Object, store: &Store) -> Result<(), Failure> {
            match object { $(Object::$kind(it) => it.admit_deletion(store)),* }
        }

        pub(super) fn deletion(object: &Object, store: &Store, grace: Option<u32>, now: Time) -> Deletion {
            match object { $(Object::$kind(it) => it.deletion(store, grace, now)),* }
        }
    };
}
drupe_model::for_each_kind!(define_dispatch);
