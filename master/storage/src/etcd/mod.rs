//! Uses etcd as the shared store of several masters, and to elect their leader.

mod client;
mod commit;
pub mod election;
pub mod log;
mod messages;
mod options;
mod seal;

use self::client::Client;
pub use self::options::Options;
use self::seal::ClusterKey;

/// A client for an etcd cluster, with the key that encrypts everything stored there.
#[derive(Clone)]
pub struct Etcd {
    client: Client,
    key: ClusterKey,
}
