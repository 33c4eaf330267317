//! The board's own operating system: its files, clock, programs and service manager.

pub(crate) mod catatonit;
pub(crate) mod clock;
pub(crate) mod diagnosis;
pub(crate) mod image;
pub(crate) mod interfaces;
pub(crate) mod meter;
pub(crate) mod netns;
pub(crate) mod paths;
pub(crate) mod process;
pub(crate) mod program;
pub(crate) mod resolver;
pub mod root;
pub(crate) mod watchdog;
