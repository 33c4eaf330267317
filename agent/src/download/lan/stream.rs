//! A file's transfer between two neighbours, encrypted with a key that is derived from the file's.
//!
//! The receiver sends a query and its offset. The sender answers with a random salt, and then with
//! the rest of the file in sealed pieces.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bytes::Bytes;
use drupe_wire::network::Key;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::message::{self, Query};

/// A neighbour that is silent for this long has gone.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// A receiver may stop reading for this long, while it syncs a slow card.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
const PIECE_BYTES: usize = 16 << 10;

/// The state that both ends keep. The key is new for each connection, so an offset is a unique nonce.
struct Cipher {
    key: LessSafeKey,
    offset: u64,
    end: u64,
}

impl Cipher {
    fn new(key: &Key, query: &Query, salt: &[u8; 16], [offset, end]: [u64; 2]) -> Option<Self> {
        let key = UnboundKey::new(
            &CHACHA20_POLY1305,
            &Key::derive(&key.0, &[b"stream 1", query, salt]).0,
        );
        Some(Self { key: LessSafeKey::new(key.ok()?), offset, end })
    }

    /// Returns the nonce and the length of the next piece.
    fn advance(&mut self) -> Option<(Nonce, usize)> {
        let rest = self.end.checked_sub(self.offset).filter(|rest| *rest > 0)?;
        let (length, mut nonce) =
            (usize::try_from(rest).map_or(PIECE_BYTES, |it| it.min(PIECE_BYTES)), [0; 12]);
        nonce[4..].copy_from_slice(&self.offset.to_be_bytes());
        self.offset += length as u64;
        Some((Nonce::assume_unique_for_key(nonce), length))
    }
}

pub struct Stream {
    pub neighbour: SocketAddr,
    socket: TcpStream,
    cipher: Cipher,
}

impl Stream {
    /// `range` is the offset to start at, and the file's size.
    pub async fn open(neighbour: SocketAddr, key: &Key, range: [u64; 2]) -> Option<Self> {
        let open = async {
            let (mut socket, query, mut salt) =
                (TcpStream::connect(neighbour).await.ok()?, message::query(key), [0; 16]);
            socket.write_all(&[&query[..], &range[0].to_be_bytes()].concat()).await.ok()?;
            socket.read_exact(&mut salt).await.ok()?;
            Some(Self { neighbour, socket, cipher: Cipher::new(key, &query, &salt, range)? })
        };
        timeout(TIMEOUT, open).await.ok()?
    }

    pub async fn next(&mut self) -> Option<Bytes> {
        let (nonce, length) = self.cipher.advance()?;
        let mut piece = vec![0; length + CHACHA20_POLY1305.tag_len()];
        timeout(TIMEOUT, self.socket.read_exact(&mut piece)).await.ok()?.ok()?;
        self.cipher.key.open_in_place(nonce, Aad::empty(), &mut piece).ok()?;
        piece.truncate(length);
        Some(piece.into())
    }
}

pub async fn send(
    mut socket: TcpStream,
    key: &Key,
    query: &Query,
    file: &File,
    offset: u64,
) -> Option<()> {
    let salt = drupe_wire::random();
    let (mut cipher, mut piece) =
        (Cipher::new(key, query, &salt, [offset, file.metadata().ok()?.len()])?, salt.to_vec());
    loop {
        timeout(SEND_TIMEOUT, socket.write_all(&piece)).await.ok()?.ok()?;
        let (start, (nonce, length)) = (cipher.offset, cipher.advance()?);
        piece.resize(length, 0);
        file.read_exact_at(&mut piece, start).ok()?;
        cipher.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut piece).ok()?;
    }
}
