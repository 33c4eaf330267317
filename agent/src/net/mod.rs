//! TCP, TLS and HTTP connections, for every part of the agent that needs one.

pub mod http;
pub mod tls;
