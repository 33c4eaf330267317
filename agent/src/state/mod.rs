//! What the board knows: the files that survive a restart, the desired state, and the status to
//! report.

mod desired;
mod folder;
mod outbox;
pub mod update_lock;

pub(crate) use self::desired::{Desired, Orders};
pub use self::folder::*;
pub(crate) use self::outbox::Outbox;
