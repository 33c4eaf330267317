//! A field that remembers whether it was written, even if it was written with its default value.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::schema::{Schema, Type};

/// Wraps a field that is a pointer in Kubernetes and defaults to the zero value, such as
/// `privileged`.
///
/// Clients expect to read `privileged: false` back only if they wrote it. Drupe treats that the
/// same as an unset field: the two compare equal, and changing one into the other does not start a
/// rollout.
#[derive(Clone, Debug, Default)]
pub struct Defaulted<T> {
    value: T,
    was_written: bool,
}

impl<T: Default + PartialEq> Defaulted<T> {
    pub fn is_unset(&self) -> bool {
        !self.was_written && self.value == T::default()
    }

    /// Makes the API show the field even if it has its default value.
    pub fn show(&mut self) {
        self.was_written = true;
    }
}

impl<T> From<T> for Defaulted<T> {
    fn from(value: T) -> Self {
        Self { value, was_written: false }
    }
}

impl<T: PartialEq> PartialEq for Defaulted<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T> Deref for Defaulted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Defaulted<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Serialize> Serialize for Defaulted<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(to)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Defaulted<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(from).map(|value| Self { value, was_written: true })
    }
}

crate::diff_fields!(Defaulted<T>: value, was_written);

impl<T: Schema> Schema for Defaulted<T> {
    const TYPE: Type = T::TYPE;

    fn unset_defaults(&mut self) {
        self.was_written = false;
        self.value.unset_defaults();
    }
}
