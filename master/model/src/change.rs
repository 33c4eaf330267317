//! One write to the store.

use crate::{Object, Typed};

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

    pub fn sides<T: Typed>(&self) -> (Option<&T>, Option<&T>) {
        (self.old.as_ref().and_then(T::of), self.new.as_ref().and_then(T::of))
    }
}
