//! Whole-system tests, by what a user does. Each runs real programs in a sandbox of its own.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

mod api;
mod boards;
mod cards;
mod commands;
mod containers;
mod formats;
mod hub;
mod joining;
mod kubectl;
mod people;
mod placement;
mod recovery;
mod scenarios;

mod prelude {
    pub use drupe_tests::fleet::*;
    pub use drupe_tests::person::Person;
    pub use drupe_tests::process::{Daemon, Run, command};
    pub use drupe_tests::runtime::{Flavour, IMAGE, REGISTRY, Runtime, registry};
    pub use drupe_tests::{assert_has, eventually, eventually_eq, sandbox, sandboxed};
    pub use nix::sys::signal::Signal;
    pub use serde_json::{Value, json};

    /// Drop order matters: agents go first, or they would restart what the runtime removes.
    pub fn one_board(flavour: Flavour) -> (Daemon, Daemon, Runtime) {
        let (runtime, master) = (Runtime::start(flavour), master());
        (board("pi", ""), master, runtime)
    }

    pub fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
    }
}
