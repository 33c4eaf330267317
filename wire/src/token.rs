//! The join token: `drupe1-ID-SECRET-FINGERPRINT@HOST:PORT,HOST:PORT`.
//!
//! The addresses are plain text, so that a user behind a port forward can edit them.
//!
//! A replacement token has the same form. Its secret is derived from a join token's secret and a
//! node's name, and only lets a board ask to replace that node.

use std::fmt;
use std::str::FromStr;

use hex::FromHex;
use ring::hmac;

use crate::address::{BadEndpoint, Endpoint};
use crate::limits;

pub const PREFIX: &str = "drupe1-";
/// The first bytes of every replacement token's secret.
const REPLACEMENT_MARK: [u8; 4] = [0; 4];

/// Derives the secret of a replacement token. The input is the hash of the join token's secret,
/// because the master stores only that hash.
pub fn replacement_secret(secret_sha256: &[u8], node: &str) -> [u8; 16] {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret_sha256);
    let tag = hmac::sign(&key, format!("drupe replace v1\0{node}").as_bytes());
    let mut secret = [0; 16];
    let (mark, rest) = secret.split_at_mut(REPLACEMENT_MARK.len());
    mark.copy_from_slice(&REPLACEMENT_MARK);
    rest.copy_from_slice(&tag.as_ref()[..rest.len()]);
    secret
}

pub fn is_replacement(secret: &[u8; 16]) -> bool {
    secret.starts_with(&REPLACEMENT_MARK)
}

#[derive(Clone, PartialEq)]
pub struct Token {
    /// Identifies the token in `drupe token list`. It is not secret.
    pub id: [u8; 4],
    pub secret: [u8; 16],
    /// The SHA-256 of the cluster's CA certificate.
    pub fingerprint: [u8; 32],
    /// The addresses of the masters' HTTPS ports.
    pub masters: Vec<Endpoint>,
}

/// Why a token cannot be parsed. No message repeats the token, because it may contain a valid
/// secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadToken {
    #[error("this is no Drupe token: those start with {PREFIX}")]
    Prefix,
    #[error("the token is cut short or mistyped")]
    Shape,
    #[error("the token names more than {} masters", limits::ADDRESSES)]
    TooManyMasters,
    #[error("the token's end is damaged: {0}")]
    Address(#[from] BadEndpoint),
}

impl FromStr for Token {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        let rest = text.trim().strip_prefix(PREFIX).ok_or(BadToken::Prefix)?;
        let (keys, masters) = rest.split_once('@').ok_or(BadToken::Shape)?;
        let [id, secret, fingerprint] = keys.split('-').collect::<Vec<_>>()[..] else {
            return Err(BadToken::Shape);
        };
        if masters.split(',').count() > limits::ADDRESSES {
            return Err(BadToken::TooManyMasters);
        }
        Ok(Self {
            id: FromHex::from_hex(id).or(Err(BadToken::Shape))?,
            secret: FromHex::from_hex(secret).or(Err(BadToken::Shape))?,
            fingerprint: FromHex::from_hex(fingerprint).or(Err(BadToken::Shape))?,
            masters: masters.split(',').map(str::parse).collect::<Result<_, _>>()?,
        })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = [&self.id[..], &self.secret, &self.fingerprint].map(hex::encode);
        let masters: Vec<_> = self.masters.iter().map(Endpoint::to_string).collect();
        write!(f, "{PREFIX}{}@{}", keys.join("-"), masters.join(","))
    }
}

/// Keeps the secret out of logs.
impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({})", hex::encode(self.id))
    }
}
