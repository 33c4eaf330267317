//! A delta rebuilds a file, its target, from one that the receiver already has, its source.
//!
//! Making one takes at most some 130 MiB, and applying one 3 MiB, whatever the sizes of the files.
//! A delta has no checksum, so the receiver must check the result. `docs/reference/protocol.md` has
//! the format.

mod align;
mod apply;
mod encode;
mod format;
pub mod layer;
mod source;

pub use self::align::make;
pub use self::apply::Patch;
pub use self::format::{MAX_SOURCE_FILES, SourceFile};
