//! TLS 1.3's record layer (RFC 8446, section 5), for a connection whose handshake is over.
//!
//! rustls keeps 4 KiB for each connection, which is as much as the master knows of a board's pods.
//! Here a connection keeps only its secrets. rustls still derives those, and ring encrypts.

use std::io;

use bytes::BytesMut;
use ring::aead::{self, Aad, LessSafeKey, UnboundKey};
use rustls::crypto::cipher::{Nonce, make_tls13_aad};
use rustls::kernel::KernelConnection;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::{ConnectionTrafficSecrets as Secrets, ContentType, ExtractedSecrets};

const HEADER_BYTES: usize = 5;
const MAX_PLAIN_BYTES: usize = 1 << 14;
const MAX_ENCRYPTED_BYTES: usize = MAX_PLAIN_BYTES + 256;
/// AES-GCM is safe for twice this many records under one key.
const RECORDS_PER_KEY: u64 = 1 << 23;

/// Only data counts against a board's rate, so other records must not come in a flood.
const MAX_IDLE_RECORDS: u8 = 32;

const CLOSE_NOTIFY: &[u8] = &[1, 0];
/// The only handshake message that a client may send now. Its last byte asks for one in return.
const KEY_UPDATE: [u8; 5] = [24, 0, 0, 1, 0];
const KEY_UPDATE_REQUESTED: [u8; 5] = [24, 0, 0, 1, 1];

pub struct Records {
    key_schedule: KernelConnection<ServerConnectionData>,
    /// For each direction, the number of the next record and the secrets.
    secrets: ExtractedSecrets,
    /// Whether the client has asked the server to change its key too.
    owes_key_update: bool,
    /// The records since the last one that had data.
    idle_records: u8,
}

/// Returns the key and the nonce for a direction's next record, and counts that record.
fn next_key((sequence, secrets): &mut (u64, Secrets)) -> io::Result<(LessSafeKey, aead::Nonce)> {
    let (algorithm, key, iv) = match secrets {
        Secrets::Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv),
        Secrets::Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv),
        Secrets::Chacha20Poly1305 { key, iv } => (&aead::CHACHA20_POLY1305, key, iv),
        _ => return Err(io::Error::other("the cipher is unknown")),
    };
    let key = UnboundKey::new(algorithm, key.as_ref()).map_err(|_| io::Error::other("bad key"))?;
    let nonce = aead::Nonce::assume_unique_for_key(Nonce::new(iv, *sequence).0);
    *sequence += 1;
    Ok((LessSafeKey::new(key), nonce))
}

impl Records {
    pub fn new(tls: UnbufferedServerConnection) -> io::Result<Self> {
        let (secrets, key_schedule) =
            tls.dangerous_into_kernel_connection().map_err(io::Error::other)?;
        Ok(Self { key_schedule, secrets, owes_key_update: false, idle_records: 0 })
    }

    /// Moves the data of each whole record from `incoming` to `plain`. Returns whether the client has
    /// ended the connection. After an error, the connection must not be used again.
    pub fn open(&mut self, incoming: &mut Vec<u8>, plain: &mut BytesMut) -> io::Result<bool> {
        let (mut rest, refuse) = (&mut incoming[..], |cause| Err(io::Error::other(cause)));
        while let Some(&header) = rest.first_chunk::<HEADER_BYTES>() {
            let length = usize::from(u16::from_be_bytes([header[3], header[4]]));
            if header != make_tls13_aad(length) || length > MAX_ENCRYPTED_BYTES {
                return refuse("a record has a bad header");
            }
            let Some(record) = rest.split_off_mut(..HEADER_BYTES + length) else { break };
            let (key, nonce) = next_key(&mut self.secrets.rx)?;
            let Ok(padded) =
                key.open_in_place(nonce, Aad::from(header), &mut record[HEADER_BYTES..])
            else {
                return refuse("a record cannot be decrypted");
            };
            let Some(end) = padded.iter().rposition(|byte| *byte != 0) else {
                return refuse("a record has no type");
            };
            self.idle_records += 1;
            match (padded[end].into(), &padded[..end]) {
                _ if self.idle_records > MAX_IDLE_RECORDS => {
                    return refuse("too many records have no data");
                }
                (ContentType::ApplicationData, []) => {}
                (ContentType::ApplicationData, data) => {
                    plain.extend_from_slice(data);
                    self.idle_records = 0;
                }
                (ContentType::Handshake, message)
                    if message == KEY_UPDATE || message == KEY_UPDATE_REQUESTED =>
                {
                    self.owes_key_update |= message == KEY_UPDATE_REQUESTED;
                    self.secrets.rx =
                        self.key_schedule.update_rx_secret().map_err(io::Error::other)?;
                }
                (ContentType::Alert, _) => return Ok(true),
                _ => return refuse("a record has an unexpected message"),
            }
        }
        *incoming = rest.to_vec();
        Ok(false)
    }

    /// Appends the data to `outgoing`, as records.
    pub fn seal(&mut self, data: &[u8], outgoing: &mut Vec<u8>) -> io::Result<()> {
        for piece in data.chunks(MAX_PLAIN_BYTES) {
            if std::mem::take(&mut self.owes_key_update) || self.secrets.tx.0 >= RECORDS_PER_KEY {
                self.seal_one(ContentType::Handshake, &KEY_UPDATE, outgoing)?;
                self.secrets.tx = self.key_schedule.update_tx_secret().map_err(io::Error::other)?;
            }
            self.seal_one(ContentType::ApplicationData, piece, outgoing)?;
        }
        Ok(())
    }

    pub fn close(&mut self, outgoing: &mut Vec<u8>) -> io::Result<()> {
        self.seal_one(ContentType::Alert, CLOSE_NOTIFY, outgoing)
    }

    fn seal_one(
        &mut self,
        kind: ContentType,
        data: &[u8],
        outgoing: &mut Vec<u8>,
    ) -> io::Result<()> {
        let (key, nonce) = next_key(&mut self.secrets.tx)?;
        let mut record = [data, &[kind.into()]].concat();
        let header = make_tls13_aad(record.len() + key.algorithm().tag_len());
        key.seal_in_place_append_tag(nonce, Aad::from(header), &mut record)
            .map_err(|_| io::Error::other("a record cannot be encrypted"))?;
        outgoing.extend(header.into_iter().chain(record));
        Ok(())
    }
}
