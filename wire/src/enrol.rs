//! Enrolment, by which a board gets its certificate. It is JSON over the master's HTTPS port, so it
//! works with any MQTT broker.
//!
//! The same request renews a certificate. A board that the master knows by its key needs no token.

use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::address::Endpoint;

pub const PATH: &str = "/enrol/v1";
/// The HTTP status that tells the board to try again later.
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
    /// The SHA-256, in hex, of the PEM text of the CAs that the board trusts.
    #[serde(rename = "trusts", default, skip_serializing_if = "Option::is_none")]
    pub authorities_sha256: Option<String>,
    /// Another connection has taken this board's place, and the board only asks whether that
    /// connection is still open.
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
    /// The cluster's permanent id, which stays the same even if its CA is replaced.
    pub cluster: String,
    /// The board's new certificate, as PEM. It is `None` if the current one is not yet due for
    /// renewal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    /// The CAs to trust from now on, as PEM.
    pub authorities: String,
    pub masters: Vec<Endpoint>,
    pub brokers: Vec<Endpoint>,
    /// The name for the board's MQTT client id and topics, if the fleet uses an external broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mailbox: Option<String>,
    /// The master's clock, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<i64>,
}

impl Request {
    /// Returns the bytes that a board signs to prove that it owns the key.
    ///
    /// There is no nonce, because a replay only gets a certificate for a key that the attacker does
    /// not have.
    pub fn statement(name: &str, public_key: &[u8]) -> Vec<u8> {
        [b"drupe enrol v1\0", name.as_bytes(), b"\0", public_key].concat()
    }

    pub fn is_signed(&self) -> bool {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.public_key)
            .verify(&Self::statement(&self.name, &self.public_key), &self.signature)
            .is_ok()
    }
}
