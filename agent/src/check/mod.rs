//! `drupelet check` tests whether this board is fit to be a node. It makes no lasting change.

mod container;
mod master;
mod report;
mod run;
mod system;

pub use self::report::Report;
pub use self::run::run;
