//! Someone other than the administrator.

use std::process::Command;

use serde_json::Value;

use crate::process::Run;
use crate::{fleet, sandbox};

pub struct Person {
    kubeconfig: String,
}

impl Person {
    /// `flags` are for `drupe user add`.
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

    /// With kubectl, so that only the master can be what refuses.
    pub fn apply(&self, manifest: &Value) -> Command {
        self.kubectl(&format!("apply -f {}", sandbox::write("theirs.json", manifest.to_string())))
    }
}
