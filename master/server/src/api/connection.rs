//! The state that all requests on one TCP connection share.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::quota::ConnectionPermit;

#[derive(Clone, Default)]
pub struct ClientConnection {
    /// Notified by each authenticated request. Until the first one, the connection counts as a
    /// pending handshake.
    pub authenticated: Arc<Notify>,
    /// Counts the connection against its user's quota.
    pub permit: Arc<OnceLock<ConnectionPermit>>,
    /// Notify this to close the connection, even if the client has stopped reading.
    pub close: Arc<Notify>,
}
