//! The labels of containers, and the names of containers and volumes.
//!
//! A new agent uses these to find what an older agent created, so none of them may change.

use drupe_wire::assignment::{Container, Pod};
use drupe_wire::network::{Ipv4Net, Subnet};

/// The keys of the labels by which an agent adopts existing containers.
pub mod label {
    pub const FORMAT: &str = "io.drupe.format";
    pub const CLUSTER: &str = "io.drupe.cluster";
    pub const NODE: &str = "io.drupe.node";
    pub const POD: &str = "io.drupe.pod";
    pub const POD_UID: &str = "io.drupe.pod-uid";
    pub const CONTAINER: &str = "io.drupe.container";
    pub const ATTEMPT: &str = "io.drupe.attempt";
    pub const SPEC_HASH: &str = "io.drupe.spec-hash";
    /// The grace period, for stopping a container whose pod is no longer assigned.
    pub const GRACE: &str = "io.drupe.grace-seconds";
    pub const PEER: &str = "io.drupe.peer";
    pub const FAILED_TRIAL: &str = "io.drupe.fallen-from";
    /// The names of the containers that this one depends on, separated by commas.
    pub const AFTER: &str = "io.drupe.after";
    /// The revision for which the container's image was chosen.
    pub const REVISION: &str = "io.drupe.revision";
    /// The hook to run before the container is stopped, as CBOR in hex.
    pub const PRE_STOP: &str = "io.drupe.pre-stop";
}

/// Returns the container's name in the runtime. No part can contain `_`, so [`pod_of`] can split it
/// again.
pub fn container_name(pod: &Pod, container: &Container, attempt: u32) -> String {
    format!("drupe_{}_{}_{}_{attempt}", pod.name, container.name, pod.uid)
}

pub fn pod_of(name: &str) -> Option<&str> {
    name.strip_prefix("drupe_")?.split('_').nth(2)
}

/// The name of the pods' bridge, and of the runtime's network on it.
pub fn bridge_name(subnet: Subnet) -> String {
    format!("drupe-{:06x}", subnet.0)
}

/// The name of a stack's network that has fixed addresses.
pub(super) fn stack_network_name(pod: &str, subnet: Ipv4Net) -> String {
    format!("drupe_{pod}_{:08x}-{}", subnet.network().to_bits(), subnet.prefix_len())
}

pub(super) fn is_stack_network(name: &str) -> bool {
    name.starts_with("drupe_")
}

pub(super) fn volume_name(node: &str, claim: &str) -> String {
    format!("drupe_{node}_{claim}")
}

pub(super) fn image_claim(prefix: &str, path: &str) -> String {
    format!("{prefix}_{}", hex::encode(&drupe_wire::sha256(path.as_bytes())[..4]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Changing these names would give pods empty volumes in place of their data.
    #[test]
    fn the_names_of_volumes_stay_as_they_are() {
        assert_eq!(volume_name("pi", &image_claim("db", "/data")), "drupe_pi_db_bd47413b");
    }
}
