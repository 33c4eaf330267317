//! One write to the store.

use crate::object::{Object, Typed};

#[derive(Clone, Debug)]
pub struct Change {
    pub version: u64,
    pub old: Option<Object>,
    pub new: Option<Object>,
}

impl Change {
    /// The object as it is, or as it last was.
    pub fn object(&self) -> &Object {
        self.new.as_ref().or(self.old.as_ref()).expect("a change has at least one side")
    }

    /// The object as it was and as it is, where each exists.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.old.iter().chain(&self.new)
    }

    /// The same, if it is a `T`.
    pub fn each<'a, T: Typed>(&'a self) -> impl Iterator<Item = &'a T> {
        self.objects().filter_map(T::of)
    }

    /// The old and the new object, if it is a `T`.
    pub fn sides<T: Typed>(&self) -> (Option<&T>, Option<&T>) {
        (self.old.as_ref().and_then(T::of), self.new.as_ref().and_then(T::of))
    }
}
