//! The backup format: one file with the whole store, which the master can write while it runs.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

pub const MAGIC: &str = "drupe-backup";
const VERSION: &str = "1";

/// A verbatim copy of the store's two tables.
#[derive(Default, Serialize, Deserialize)]
pub struct Backup {
    pub settings: BTreeMap<String, String>,
    pub objects: BTreeMap<String, String>,
}

impl Backup {
    /// Encodes the backup as a header line, with the format version and a checksum, followed by
    /// JSON.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = serde_json::to_vec(self).expect("a backup holds only strings");
        [
            format!("{MAGIC} {VERSION} {}\n", hex::encode(drupe_wire::sha256(&body))).into_bytes(),
            body,
        ]
        .concat()
    }

    pub fn from_bytes(file: &[u8]) -> anyhow::Result<Self> {
        let (head, body) =
            file.split_at(file.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        match String::from_utf8_lossy(head).split_whitespace().collect::<Vec<_>>()[..] {
            [MAGIC, VERSION, sum] => ensure!(
                sum == hex::encode(drupe_wire::sha256(body)),
                "it is damaged or cut short; use another backup"
            ),
            [MAGIC, ..] => bail!("it is in a newer format; upgrade drupe"),
            _ => bail!("it was not written by `drupe backup`"),
        }
        serde_json::from_slice(body).context("it is damaged; use another backup")
    }
}
