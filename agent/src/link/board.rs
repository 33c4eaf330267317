//! The parts of the agent that the link reports on, and that its streams use.

use std::sync::Arc;

use crate::network::Network;
use crate::runtime::Runtime;
use crate::state::Outbox;

#[derive(Clone)]
pub struct Board {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) network: Network,
    pub(crate) outbox: Outbox,
}
