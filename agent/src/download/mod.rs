//! Downloads the files of images and upgrades: from a neighbour on the LAN if one has them, and
//! otherwise from the master. A download resumes after any cut, and is checked by its hash.

mod fetch;
mod lan;
mod master;

pub use self::fetch::{Downloads, Progress, is_intact, require_space};
pub use self::master::Refusal;
