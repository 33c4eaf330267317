//! System tests, grouped by feature. Each runs the real programs in a sandbox of its own.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

macro_rules! on_both_runtimes {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[test]
            fn podman() {
                sandboxed!();
                $test(Flavour::Podman);
            }

            #[test]
            fn docker() {
                sandboxed!();
                $test(Flavour::Docker);
            }
        }
    )*};
}

mod alerts;
mod api;
mod apply;
mod autoscaling;
mod board_settings;
mod boards;
mod broker;
mod budgets;
mod cards;
mod commands;
mod compose;
mod compose_options;
mod containers;
mod delivery;
mod docker_host;
mod faults;
mod formats;
mod helm;
mod host_access;
mod image_cleanup;
mod jobs;
mod joining;
mod k9s;
mod kubectl;
mod manual;
mod masters;
mod mqtt_server;
mod networking;
mod node_groups;
mod operations;
mod overrides;
mod placement;
mod pod_features;
mod pods;
mod recovery;
mod roles;
mod rollouts;
mod scenarios;
mod storage;
mod streams;
mod tenants;
mod update_timing;
mod upgrades;
mod users;
mod versions;
mod volume_transfers;
mod volumes;
mod web;
mod workload_commands;

mod prelude {
    pub use drupe_harness::board::Board;
    pub use drupe_harness::fleet::*;
    pub use drupe_harness::network;
    pub use drupe_harness::process::{Daemon, Run, command, with_fake_clock};
    pub use drupe_harness::runtime::{
        Flavour, IMAGE, REGISTRY, Runtime, private_registry, publish_version, registry,
    };
    pub use drupe_harness::sandbox::shell as sh;
    pub use drupe_harness::user::User;
    pub use drupe_harness::{assert_has, eventually, eventually_eq, sandbox, sandboxed};
    pub use nix::sys::signal::Signal;
    pub use serde_json::{Value, json};

    /// Starts a runtime, a master and the board `pi`. The agent comes first in the tuple so that it
    /// is dropped first. Otherwise it would restart the containers that the runtime removes.
    pub fn one_board(flavour: Flavour) -> (Daemon, Daemon, Runtime) {
        let (runtime, master) = (Runtime::start(flavour), master());
        (board("pi", ""), master, runtime)
    }

    /// Prepares `drupe rollout status`, which waits for the workload's rollout.
    pub fn rollout(workload: &str) -> std::process::Command {
        drupe(&format!("rollout status {workload} --timeout 120s"))
    }

    /// Waits until the rollout's status has this text. A slow board can pass through other states
    /// in which `drupe rollout status` ends.
    #[track_caller]
    pub fn wait_for_rollout_note(workload: &str, note: &str) {
        eventually(|| rollout(workload).outcome().1, |status| status.contains(note));
    }

    pub fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
    }
}
