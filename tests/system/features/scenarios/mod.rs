//! Ways of managing nodes that Drupe takes from other orchestrators. Each step of a scenario is a test.

mod managers;
mod nodes;
mod planes;
mod roles;
mod selectors;

use crate::prelude::*;

const MANAGER: &str = "node-role.kubernetes.io/control-plane";

/// Starts a fleet. Each board is given as its name, its token's flags and its agent's flags. The
/// agents come first in the result, so that they are dropped first.
fn fleet(boards: &[(&str, &str, &str)]) -> (Vec<Daemon>, Daemon, Runtime) {
    let (runtime, master) = (Runtime::start(Flavour::Podman), master());
    let start = |(name, given, own): &(&str, &str, &str)| {
        agent(name, &format!("--token {} {own}", token(given)))
    };
    let agents = boards.iter().map(start).collect();
    boards.iter().for_each(|(name, ..)| wait_for_node(name, "Ready"));
    (agents, master, runtime)
}

fn annotated(mut workload: Value, key: &str, value: &str) -> Value {
    workload["spec"]["template"]["metadata"]["annotations"] = json!({ key: value });
    workload
}

fn taints(node: &str) -> Value {
    kubectl(&format!("get node {node} -o json")).succeeds().parse::<Value>().unwrap()["spec"]["taints"].take()
}
