//! The parts of the agent that the link reports on, and that its streams use.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::network::Network;
use crate::runtime::Runtime;
use crate::state::{Outbox, State};

#[derive(Clone)]
pub struct Board {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) network: Network,
    pub(crate) outbox: Outbox,
    pub(crate) state: Arc<State>,
    /// Lets one volume be transferred at a time.
    pub(crate) transfer_lock: Arc<Mutex<()>>,
}
