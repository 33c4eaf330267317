//! One write to the store.

use crate::object::{Object, Typed};
use crate::packed::Packed;

#[derive(Clone, Debug)]
pub struct Change {
    pub version: u64,
    pub old: Option<Object>,
    pub new: Option<Object>,
    /// The old and the new object as the store keeps them, for whatever holds them for long.
    pub packed: [Option<Packed>; 2],
}

/// A [`Change`] that takes little memory.
#[derive(Clone)]
pub struct PackedChange {
    pub version: u64,
    pub sides: [Option<Packed>; 2],
}

impl PackedChange {
    /// Returns the new object or, for a deletion, the old one.
    pub fn object(&self) -> &Packed {
        self.sides.iter().flatten().next_back().expect("a change has at least one side")
    }
}

impl Change {
    /// Returns the new object or, for a deletion, the old one.
    pub fn object(&self) -> &Object {
        self.new.as_ref().or(self.old.as_ref()).expect("a change has at least one side")
    }

    /// Iterates over the old and the new object, skipping one that does not exist.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.old.iter().chain(&self.new)
    }

    /// Like [`Self::objects`], but yields only objects of type `T`.
    pub fn each<T: Typed>(&self) -> impl Iterator<Item = &T> {
        self.objects().filter_map(T::of)
    }

    /// Returns the old and the new object, if they are of type `T`.
    pub fn sides<T: Typed>(&self) -> (Option<&T>, Option<&T>) {
        (self.old.as_ref().and_then(T::of), self.new.as_ref().and_then(T::of))
    }
}
