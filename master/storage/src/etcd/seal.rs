//! Encrypts everything that is stored in etcd, with the secret that the masters share.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first byte of a value says how its plain text is encoded.
const JSON: u8 = 1;
const CBOR: u8 = 2;
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 16..=4096;

#[derive(Clone)]
pub struct ClusterKey(LessSafeKey);

impl ClusterKey {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let hint = "make one with `openssl rand -hex 32`, and copy it to each master";
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(*SECRET_BYTES.end() as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| anyhow!("cannot read {}: {error}\n  {hint}", path.display()))?;
        // Ignore a line end or a byte order mark, which copying the file by hand may add.
        let secret = drupe_config::text::decode(&bytes).map_or(bytes, |text| text.trim().into());
        let (least, most) = SECRET_BYTES.into_inner();
        ensure!(
            SECRET_BYTES.contains(&secret.len()),
            "{} must hold from {least} to {most} bytes\n  {hint}",
            path.display()
        );
        let pseudorandom = Salt::new(HKDF_SHA256, b"drupe cluster key").extract(&secret);
        let key = pseudorandom
            .expand(&[b"etcd"], &CHACHA20_POLY1305)
            .expect("HKDF can derive a single key");
        Ok(Self(LessSafeKey::new(key.into())))
    }

    /// Encrypts `value` as JSON. The result is a version byte, a nonce and the ciphertext, and it
    /// decrypts only under the same `name`.
    pub fn seal(&self, name: &str, value: &impl Serialize) -> Bytes {
        self.encrypt(JSON, name, serde_json::to_vec(value).expect("the value has only string keys"))
    }

    /// Like [`Self::seal`], for a value that holds bytes.
    pub fn seal_binary(&self, name: &str, value: &impl Serialize) -> Bytes {
        self.encrypt(CBOR, name, drupe_wire::encode(value).into())
    }

    fn encrypt(&self, version: u8, name: &str, mut body: Vec<u8>) -> Bytes {
        let nonce = drupe_wire::random();
        (self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(name),
            &mut body,
        ))
        .expect("the value is under ChaCha20's limit of 256 GiB");
        body.splice(..0, [version].into_iter().chain(nonce));
        body.into()
    }

    pub fn open<T: DeserializeOwned>(&self, name: &str, mut sealed: Vec<u8>) -> anyhow::Result<T> {
        let Some(([version @ (JSON | CBOR), nonce @ ..], body)) =
            sealed.split_first_chunk_mut::<{ 1 + NONCE_LEN }>()
        else {
            bail!("{name} in etcd is damaged, or in a newer format\n  upgrade drupe")
        };
        let plain =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), body);
        let plain = plain.map_err(|_| {
            anyhow!("the cluster key does not open {name} in etcd\n  give --cluster-key-file the file that the other masters have")
        })?;
        let value = match *version {
            JSON => serde_json::from_slice(plain).map_err(anyhow::Error::from),
            _ => drupe_wire::decode(plain).map_err(anyhow::Error::from),
        };
        value.with_context(|| format!("cannot read {name} in etcd"))
    }
}
