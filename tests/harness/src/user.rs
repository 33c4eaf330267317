//! A user or a service account with a kubeconfig of its own, for tests of authorization.

use std::process::Command;

use serde_json::Value;

use crate::process::Run;
use crate::{fleet, sandbox};

pub struct User {
    kubeconfig: String,
}

impl User {
    /// Adds the user and writes a kubeconfig. `flags` go to `drupe user add`.
    pub fn add(name: &str, flags: &str) -> Self {
        let kubeconfig = format!("{}.kubeconfig", name.replace('/', "-"));
        fleet::drupe(&format!("user add {name} {flags}")).succeeds();
        fleet::drupe(&format!("user kubeconfig {name} --output-file {kubeconfig}")).succeeds();
        Self { kubeconfig }
    }

    pub fn drupe(&self, words: &str) -> Command {
        fleet::drupe(&format!("--kubeconfig {} {words}", self.kubeconfig))
    }

    pub fn kubectl(&self, words: &str) -> Command {
        fleet::kubectl(&format!("--kubeconfig {} {words}", self.kubeconfig))
    }

    /// Applies with kubectl, so that a refusal comes from the master and not from a check in `drupe`.
    pub fn apply(&self, manifest: &Value) -> Command {
        self.kubectl(&format!("apply -f {}", sandbox::write("theirs.json", manifest.to_string())))
    }
}
