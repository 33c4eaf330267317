//! TLS for boards' connections, with no buffer while a connection is idle.
//!
//! rustls does the handshake, through its unbuffered API. [`Records`] takes over after that.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::BytesMut;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use super::records::Records;

const READ_BYTES: usize = 16 * 1024;
/// The most bytes that can wait to be decrypted. A handshake message has up to 64 KiB.
const MAX_INCOMING_BYTES: usize = 96 * 1024;

pub struct Stream {
    socket: Socket,
    records: Records,
    /// What has been decrypted, and not yet taken.
    pub unread: BytesMut,
    is_closed: bool,
}

struct Socket {
    tcp: TcpStream,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

impl Socket {
    /// It is safe to cancel.
    async fn read(&mut self) -> io::Result<()> {
        let count = poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.tcp).poll_read(context, &mut buffer))?;
            self.incoming.extend_from_slice(buffer.filled());
            Poll::Ready(io::Result::Ok(buffer.filled().len()))
        });
        if count.await? == 0 || self.incoming.len() > MAX_INCOMING_BYTES {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.tcp.write_all(&std::mem::take(&mut self.outgoing)).await
    }

    /// Lets rustls work until it needs more bytes. Returns whether the client has ended the connection.
    fn shake_hands(
        &mut self,
        tls: &mut UnbufferedServerConnection,
        unread: &mut BytesMut,
    ) -> io::Result<bool> {
        loop {
            let UnbufferedStatus { discard, state } = tls.process_tls_records(&mut self.incoming);
            let mut outcome = None;
            match state {
                Ok(ConnectionState::ReadTraffic(mut records)) => {
                    while let Some(Ok(record)) = records.next_record() {
                        unread.extend_from_slice(record.payload);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut data)) => {
                    let start = self.outgoing.len();
                    while let Err(EncodeError::InsufficientSize(size)) =
                        data.encode(&mut self.outgoing[start..])
                    {
                        self.outgoing.resize(start + size.required_size, 0);
                    }
                }
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::WriteTraffic(_) | ConnectionState::BlockedHandshake) => {
                    outcome = Some(Ok(false))
                }
                Ok(_) => outcome = Some(Ok(true)),
                Err(error) => outcome = Some(Err(io::Error::other(error))),
            }
            self.incoming.drain(..discard);
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }
}

impl Stream {
    /// Does the handshake, and returns the client's certificate too.
    pub async fn accept(
        tcp: TcpStream,
        config: Arc<ServerConfig>,
    ) -> io::Result<(Self, CertificateDer<'static>)> {
        let mut tls = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
        let mut socket = Socket { tcp, incoming: Vec::new(), outgoing: Vec::new() };
        let (mut unread, mut is_closed) = (BytesMut::new(), false);
        while tls.is_handshaking() && !is_closed {
            socket.read().await?;
            // After an error, the second call yields the alert that tells the client why.
            let outcome = socket.shake_hands(&mut tls, &mut unread);
            let outcome = outcome.inspect_err(|_| _ = socket.shake_hands(&mut tls, &mut unread));
            socket.flush().await?;
            is_closed = outcome?;
        }
        socket.incoming.shrink_to_fit();
        let certificate = tls.peer_certificates().and_then(|chain| chain.first().cloned());
        let certificate = certificate.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((Self { socket, records: Records::new(tls)?, unread, is_closed }, certificate))
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        self.socket.tcp.peer_addr().ok()
    }

    /// Waits for bytes, and adds what they hold to [`Self::unread`]. It is safe to cancel.
    pub async fn read(&mut self) -> io::Result<()> {
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        if self.is_closed {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.socket.read().await?;
        self.is_closed = self.records.open(&mut self.socket.incoming, &mut self.unread)?;
        Ok(())
    }

    /// Encrypts the data. It is sent by the next [`Self::flush`].
    pub fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.records.seal(data, &mut self.socket.outgoing)
    }

    pub fn needs_flush(&self) -> bool {
        !self.socket.outgoing.is_empty()
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.socket.flush().await
    }

    /// Ends the connection, and then discards up to this many bytes that still arrive. Closing with
    /// unread bytes would reset the connection, and the board could lose the last packet.
    pub async fn close(mut self, most: u64) -> io::Result<()> {
        self.records.close(&mut self.socket.outgoing)?;
        self.flush().await?;
        self.socket.tcp.shutdown().await?;
        let mut rest = tokio::io::AsyncReadExt::take(self.socket.tcp, most);
        tokio::io::copy(&mut rest, &mut tokio::io::sink()).await.map(drop)
    }
}
