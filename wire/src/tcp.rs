//! The TCP plumbing that both programs share.

use crate::network::relay;
use std::io;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::timeout;

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::address::Endpoint;
use crate::limits::SEGMENT_BYTES;

/// Opens a TCP connection whose segments are at most [`SEGMENT_BYTES`] in both directions. Some
/// links drop larger packets, and tell neither end.
pub async fn dial(server: &Endpoint) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for address in lookup_host((server.host.as_str(), server.port)).await? {
        let attempt = async {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_nodelay(true)?;
            // Set the limit before connecting, because only the first packet announces it.
            setsockopt(&socket, sockopt::TcpMaxSeg, &SEGMENT_BYTES)?;
            socket.connect(address).await
        };
        outcome = attempt.await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Carries a relay's frames in both directions, each with a two-byte length. It ends when `outgoing`
/// is closed, or when the other end has been silent for three registrations.
pub async fn exchange_frames<T>(
    stream: impl AsyncRead + AsyncWrite,
    mut outgoing: mpsc::Receiver<Vec<u8>>,
    incoming: &mpsc::Sender<T>,
    wrap: impl Fn(Vec<u8>) -> T,
) -> io::Result<()> {
    let (mut reader, writer) = tokio::io::split(stream);
    let mut writer = BufWriter::new(writer);
    let read = async {
        loop {
            let frame = timeout(3 * relay::REGISTER_EVERY, async {
                let mut frame = vec![0; reader.read_u16().await?.into()];
                reader.read_exact(&mut frame).await.map(|_| frame)
            });
            let frame = frame.await??;
            if frame.len() > relay::MAX_FRAME_BYTES || incoming.send(wrap(frame)).await.is_err() {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
    };
    let write = async {
        while let Some(frame) = outgoing.recv().await {
            writer.write_u16(frame.len().try_into().map_err(io::Error::other)?).await?;
            writer.write_all(&frame).await?;
            if outgoing.is_empty() {
                writer.flush().await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = read => result,
        result = write => result,
    }
}
