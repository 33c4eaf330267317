//! Sends a volume's archive over a connection of its own, so that it runs at the link's speed and
//! no report waits behind it.
//!
//! 1. The receiver sends the length of what it already has, in eight bytes, and its SHA-256.
//! 2. The sender answers 1 if its archive begins with those bytes. Otherwise it answers 0, and both
//!    ends start again with nothing.
//! 3. The sender sends the rest in pieces, each after its length in four bytes. An empty piece says
//!    that the archive is whole, and the receiver acknowledges that with one byte.

use std::io;
use std::time::Duration;

use ring::digest::{Context, SHA256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A board connects to the master at this path, with a transfer's ticket as its `Authorization`.
pub const PATH: &str = "/transfer/v1";
pub const UPGRADE: &str = "drupe-transfer";
/// The TCP port at which a board receives a volume through its tunnels.
pub const PORT: u16 = 41844;
/// A board's error has these words if it could not open the data's connection.
pub const NO_CONNECTION: &str = "cannot connect";
pub const PIECE_BYTES: usize = 64 * 1024;
/// A transfer is cut if one piece takes longer than this.
pub const STALL: Duration = Duration::from_secs(60);
/// The other end may have to read many gigabytes from a slow card before it answers.
const PATIENCE: Duration = Duration::from_secs(3600);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

type Source<'a> = &'a mut (dyn AsyncRead + Send + Unpin);

/// Returns an error after which the transfer is worth trying again.
pub fn cut(cause: impl ToString) -> io::Error {
    let message = format!("the transfer was cut: {}", cause.to_string());
    io::Error::new(io::ErrorKind::ConnectionAborted, message)
}

pub fn is_cut(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionAborted
}

async fn read(link: &mut dyn Duplex, buffer: &mut [u8], limit: Duration) -> io::Result<()> {
    tokio::time::timeout(limit, link.read_exact(buffer)).await.map_err(cut)?.map(drop).map_err(cut)
}

async fn write(link: &mut dyn Duplex, data: &[u8]) -> io::Result<()> {
    let write = async {
        link.write_all(data).await?;
        link.flush().await
    };
    tokio::time::timeout(STALL, write).await.map_err(cut)?.map_err(cut)
}

/// Reads at most `limit` bytes, and returns their length followed by their hash.
async fn summarize(source: Source<'_>, limit: u64) -> io::Result<(u64, Vec<u8>)> {
    let (mut source, mut hash) = (source.take(limit), Context::new(&SHA256));
    let mut buffer = vec![0; PIECE_BYTES];
    while let length @ 1.. = source.read(&mut buffer).await? {
        hash.update(&buffer[..length]);
    }
    let length = limit - source.limit();
    Ok((length, [&length.to_be_bytes(), hash.finish().as_ref()].concat()))
}

/// Sends what the receiver lacks. Returns false if the receiver's bytes differ, and the caller must
/// then call this again with the archive from its start.
pub async fn send(link: &mut dyn Duplex, archive: Source<'_>) -> io::Result<bool> {
    let mut theirs = [0; 40];
    read(link, &mut theirs, PATIENCE).await?;
    let length = theirs.first_chunk().copied().map_or(0, u64::from_be_bytes);
    let is_same = summarize(archive, length).await?.1 == theirs;
    write(link, &[is_same.into()]).await?;
    let mut buffer = vec![0; 4 + PIECE_BYTES];
    while is_same && let length @ 1.. = archive.read(&mut buffer[4..]).await? {
        buffer[..4].copy_from_slice(&(length as u64).to_be_bytes()[4..]);
        write(link, &buffer[..4 + length]).await?;
    }
    Ok(is_same)
}

/// Tells the receiver that the archive is whole. Without this, the receiver never uses it.
pub async fn finish(link: &mut dyn Duplex) -> io::Result<()> {
    write(link, &[0; 4]).await?;
    read(link, &mut [0], PATIENCE).await
}

/// Adds the rest of the archive to the file, and returns how many bytes the file already had.
/// Returns `None` if those differ from the sender's, and the caller must then call this again with
/// an empty file.
pub async fn receive(link: &mut dyn Duplex, mut file: &mut dyn Duplex) -> io::Result<Option<u64>> {
    let (had, summary) = summarize(&mut file, u64::MAX).await?;
    write(link, &summary).await?;
    let (mut is_same, mut header, mut buffer) = ([0], [0; 4], vec![0; PIECE_BYTES]);
    read(link, &mut is_same, PATIENCE).await?;
    if is_same == [0] {
        return Ok(None);
    }
    loop {
        read(link, &mut header, STALL).await?;
        let piece = buffer.get_mut(..u32::from_be_bytes(header) as usize);
        let piece = piece.ok_or_else(|| io::Error::other("the sender's piece is too long"))?;
        if piece.is_empty() {
            file.flush().await?;
            return write(link, &[1]).await.map(|()| Some(had));
        }
        read(link, piece, STALL).await?;
        file.write_all(piece).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the receiver's result, and its file afterwards.
    async fn exchange(
        archive: &[u8],
        had: &[u8],
        is_whole: bool,
    ) -> (Option<Option<u64>>, Vec<u8>) {
        let ((mut near, mut far), mut file) =
            (tokio::io::duplex(100), io::Cursor::new(had.to_vec()));
        let sender = async move {
            if send(&mut near, &mut &archive[..]).await.unwrap() && is_whole {
                finish(&mut near).await.unwrap();
            }
        };
        let ((), result) = tokio::join!(sender, receive(&mut far, &mut file));
        (result.inspect_err(|error| assert!(is_cut(error))).ok(), file.into_inner())
    }

    #[tokio::test]
    async fn a_transfer_resumes_only_after_the_same_bytes_and_ends_only_when_the_sender_says_so() {
        assert_eq!(exchange(b"abcd", b"", true).await, (Some(Some(0)), b"abcd".into()));
        assert_eq!(exchange(b"abcd", b"ab", true).await, (Some(Some(2)), b"abcd".into()));
        assert_eq!(exchange(b"abcd", b"ax", true).await.0, Some(None));
        assert_eq!(exchange(b"ab", b"abcd", true).await.0, Some(None));
        assert_eq!(exchange(b"abcd", b"a", false).await, (None, b"abcd".into()));
    }
}
