//! Remembers which nodes meet a pod's constraints.

use std::cell::Cell;

use crate::constraints::NodeConstraints;

/// Caches which hosts met the previous pod's node constraints. Consecutive pods usually have the
/// same constraints, and in a large fleet each read of a node's labels unpacks the node.
#[derive(Clone, Default)]
pub struct MatchCache {
    constraints: Option<NodeConstraints>,
    hosts: Vec<Cell<bool>>,
}

impl MatchCache {
    /// Makes it the cache for these constraints, with room for this many hosts.
    pub fn select(&mut self, constraints: &NodeConstraints, size: usize) {
        if self.constraints.as_ref() != Some(constraints) {
            self.constraints = Some(constraints.clone());
            self.hosts.clear();
        }
        self.hosts.resize(size, Cell::new(false));
    }

    pub fn hosts(&self) -> &[Cell<bool>] {
        &self.hosts
    }

    pub fn forget(&mut self, host: usize) {
        self.hosts.get(host).inspect(|is_known_match| is_known_match.set(false));
    }
}
