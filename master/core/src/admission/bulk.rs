//! Changes to all the pods of a workload or a namespace, when they are too many for one round.
//!
//! The object gets a finalizer, which stays until the last batch is done. The work therefore goes on
//! after a restart, and the workload's controller waits for it.

use drupe_model::Kind;
use drupe_model::meta::Metadata;

/// The kinds of which a workload or a namespace may have some for each board.
pub const BULK_KINDS: [Kind; 2] = [Kind::Pod, Kind::Override];
/// The most of those that one request or one batch changes.
pub const MAX_AT_ONCE: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Bulk {
    Adopt,
    Orphan,
    Delete,
}

impl Bulk {
    /// An object that has several of the finalizers goes through them in this order.
    const ALL: [Self; 3] = [Self::Adopt, Self::Orphan, Self::Delete];

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Adopt => "drupe.io/adopting-pods",
            Self::Orphan => "orphan",
            Self::Delete => "drupe.io/deleting-pods",
        }
    }

    /// Returns the work that is under way for the object.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        Self::ALL.into_iter().find(|bulk| bulk.is_on(metadata))
    }

    fn is_on(self, metadata: &Metadata) -> bool {
        metadata.finalizers.iter().any(|it| it == self.finalizer())
    }

    pub fn begin(self, metadata: &mut Metadata) {
        if !self.is_on(metadata) {
            metadata.finalizers.push(self.finalizer().into());
        }
    }

    pub fn end(self, metadata: &mut Metadata) {
        metadata.finalizers.retain(|it| it != self.finalizer());
    }

    /// Undoes what a user's write has done to these finalizers. Adding one would skip the check of
    /// the user's permissions, and removing one could delete pods that are meant to stay.
    pub(super) fn keep_finalizers(old: Option<&Metadata>, new: &mut Metadata) {
        for bulk in Self::ALL {
            match old.is_some_and(|old| bulk.is_on(old)) {
                true => bulk.begin(new),
                false => bulk.end(new),
            }
        }
    }
}
