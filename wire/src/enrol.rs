//! How a board gets its certificate: JSON over the master's HTTPS port, so any broker will do.
//!
//! The same request renews a certificate. A board that the master knows by its key needs no token.

use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::address::Endpoint;

pub const PATH: &str = "/enrol/v1";
/// The status of an answer that means: not now, but ask again.
pub const WAIT: u16 = 423;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub name: String,
    /// An uncompressed P-256 point.
    #[serde(with = "hex")]
    pub public_key: Vec<u8>,
    /// ECDSA with SHA-256 over [`Request::statement`], in DER.
    #[serde(with = "hex")]
    pub signature: Vec<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Credential>,
    /// The SHA-256, in hex, of the certificate that the board has.
    #[serde(rename = "holds", default, skip_serializing_if = "Option::is_none")]
    pub certificate_sha256: Option<String>,
    /// The same, of the PEM text of the CAs that it trusts.
    #[serde(rename = "trusts", default, skip_serializing_if = "Option::is_none")]
    pub authorities_sha256: Option<String>,
    /// Another connection has taken its place, and it asks only whether that is still there.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub displaced: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    #[serde(with = "hex")]
    pub id: [u8; 4],
    #[serde(with = "hex")]
    pub secret: [u8; 16],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Response {
    /// Names the cluster for life, even if its CA is replaced.
    pub cluster: String,
    /// PEM. Absent if the one that the board holds is good for a long time yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    /// The CAs to trust from now on, as PEM.
    pub authorities: String,
    pub masters: Vec<Endpoint>,
    pub brokers: Vec<Endpoint>,
    /// What stands for the board's name in its client id and topics, on a broker that is not the master's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mailbox: Option<String>,
    /// The master's clock, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<i64>,
}

impl Request {
    /// What a board signs to show that the key is its own.
    ///
    /// There is no nonce: a replay earns only a certificate for a key that the replayer lacks.
    pub fn statement(name: &str, public_key: &[u8]) -> Vec<u8> {
        [b"drupe enrol v1\0", name.as_bytes(), b"\0", public_key].concat()
    }

    pub fn is_signed(&self) -> bool {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.public_key)
            .verify(&Self::statement(&self.name, &self.public_key), &self.signature)
            .is_ok()
    }
}
