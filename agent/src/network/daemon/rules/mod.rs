//! Builds the board's nftables table: Services, NetworkPolicies, and the guards of the pods' range.
//!
//! The rules hold only addresses and numbers. No text from a user or from another board gets in.

mod base;
mod policy;
mod ruleset;
mod services;

use std::collections::BTreeSet;

use drupe_wire::network::{Peer, Subnet};

pub use self::base::ACCEPTED_MARK;
pub use self::ruleset::Ruleset;
use crate::network::control::Config;

/// `tunnel` is the name of the tunnel's interface.
pub fn build<'a>(
    tunnel: &str,
    config: &Config,
    peers: impl Iterator<Item = &'a Peer>,
    unreachable: &BTreeSet<Subnet>,
) -> Ruleset {
    let mut ruleset = Ruleset::default();
    policy::add(&mut ruleset, tunnel, config, peers);
    services::add(&mut ruleset, config, unreachable);
    base::add(&mut ruleset, tunnel, config);
    ruleset
}
