//! A copy-on-write list or map that many objects can share.
//!
//! A workload's pods are nearly identical, and so are a fleet's nodes. Sharing their common parts
//! makes them quick to unpack, to clone and to compare.

use std::collections::{BTreeMap, btree_map};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::schema::diff::Diff;
use crate::schema::{Schema, Type};

/// An empty one needs no allocation.
#[derive(Clone, Debug, Default)]
pub struct Shared<T>(Option<Arc<T>>);

pub trait Collection: Clone + Default + 'static {
    const EMPTY: &'static Self;
}

impl<T: Clone + 'static> Collection for Vec<T> {
    const EMPTY: &'static Self = &Self::new();
}

impl<T: Clone + 'static> Collection for BTreeMap<String, T> {
    const EMPTY: &'static Self = &Self::new();
}

impl<T> Shared<T> {
    fn is_same(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl<T: Collection + PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.is_same(other) || **self == **other
    }
}

impl<T: Collection> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or(T::EMPTY)
    }
}

impl<T: Collection> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Some(value.into()))
    }
}

impl<Item, T: FromIterator<Item>> FromIterator<Item> for Shared<T> {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        T::from_iter(items).into()
    }
}

impl<'a, T: Clone + 'static> IntoIterator for &'a Shared<Vec<T>> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T: Clone + 'static> IntoIterator for &'a Shared<BTreeMap<String, T>> {
    type Item = (&'a String, &'a T);
    type IntoIter = btree_map::Iter<'a, String, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T: Clone + 'static> IntoIterator for &'a mut Shared<Vec<T>> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T: Collection + IntoIterator> IntoIterator for Shared<T> {
    type Item = T::Item;
    type IntoIter = T::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        self.0.map(Arc::unwrap_or_clone).unwrap_or_default().into_iter()
    }
}

impl<T: Collection + Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, to)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(from).map(Self::from)
    }
}

impl<T: Collection + Diff> Diff for Shared<T> {
    #[inline]
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
        !base.is_some_and(|base| self.is_same(base)) && T::diff(self, base.map(|it| &**it), out)
    }

    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
        T::patch(base.map(|it| &**it), input).into()
    }
}

impl<T: Collection + Schema> Schema for Shared<T> {
    const TYPE: Type = T::TYPE;

    fn unset_defaults(&mut self) {
        self.0.unset_defaults();
    }
}
