//! The routes that handle the cluster's keys: rotating the CA, issuing a broker's certificate, and
//! taking a backup.

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/apis/drupe.io/v1/authority";

pub const BACKUP_PATH: &str = "/apis/drupe.io/v1/backup";

pub const BROKER_PATH: &str = "/apis/drupe.io/v1/broker";

/// The TLS files for an external broker, in PEM format.
#[derive(Serialize, Deserialize)]
pub struct BrokerFiles {
    pub certificate: String,
    pub key: String,
    pub authorities: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub is_changing: bool,
    /// The nodes that are not known to have the current CAs.
    pub waiting: Vec<String>,
}

/// The name in the master's client certificate for a broker. It is not a valid node name, so no
/// board can have it.
pub const MASTER_LOGIN: &str = "drupe_master";
