//! The routes that handle the cluster's keys: replacing the CA, certifying a broker, and taking a backup.

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/apis/drupe.io/v1/authority";

pub const BACKUP_PATH: &str = "/apis/drupe.io/v1/backup";

pub const BROKER_PATH: &str = "/apis/drupe.io/v1/broker";

/// In PEM.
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

/// The name in the certificate with which the master signs in to a broker. No board's name has this form.
pub const MASTER_LOGIN: &str = "drupe_master";
