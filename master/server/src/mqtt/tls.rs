//! TLS for boards' connections, with no buffer while a connection is idle.
//!
//! tokio-rustls keeps 4 KiB for each connection, which is more than the master knows of a board's
//! pods. rustls' unbuffered API leaves the buffers to this module.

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
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

const READ_BYTES: usize = 16 * 1024;
/// The most bytes that can wait to be decrypted. A handshake message has up to 64 KiB.
const MAX_INCOMING_BYTES: usize = 96 * 1024;

pub struct Stream {
    tcp: TcpStream,
    tls: UnbufferedServerConnection,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// What has been decrypted, and not yet taken.
    pub unread: BytesMut,
    is_closed: bool,
}

/// What to encrypt.
enum Send<'a> {
    Nothing,
    Data(&'a [u8]),
    Close,
}

/// Lets `write` append to the buffer. It is first called with no room, to learn how much it needs.
fn append(
    buffer: &mut Vec<u8>,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, Option<usize>>,
) -> io::Result<()> {
    let start = buffer.len();
    loop {
        match write(&mut buffer[start..]) {
            Ok(length) => {
                buffer.truncate(start + length);
                break Ok(());
            }
            Err(Some(needed)) if start + needed > buffer.len() => buffer.resize(start + needed, 0),
            Err(_) => break Err(io::Error::other("cannot encrypt")),
        }
    }
}

impl Stream {
    /// The handshake happens during the first reads.
    pub fn new(tcp: TcpStream, config: Arc<ServerConfig>) -> io::Result<Self> {
        let tls = UnbufferedServerConnection::new(config).map_err(io::Error::other)?;
        let (incoming, outgoing, unread) = Default::default();
        Ok(Self { tcp, tls, incoming, outgoing, unread, is_closed: false })
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        self.tcp.peer_addr().ok()
    }

    pub fn certificate(&self) -> Option<CertificateDer<'static>> {
        self.tls.peer_certificates()?.first().cloned()
    }

    /// Waits for bytes, and adds what they hold to [`Self::unread`]. It is safe to cancel. The
    /// caller must then [flush](Self::flush), also after an error, to send any alert.
    pub async fn read(&mut self) -> io::Result<()> {
        if self.unread.is_empty() {
            self.unread = BytesMut::new();
        }
        if self.is_closed {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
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
        self.process(&Send::Nothing).inspect_err(|_| _ = self.process(&Send::Nothing))
    }

    /// Encrypts the data. It is sent by the next [`Self::flush`].
    pub fn write(&mut self, data: &[u8]) -> io::Result<()> {
        self.process(&Send::Data(data))
    }

    pub fn needs_flush(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.tcp.write_all(&std::mem::take(&mut self.outgoing)).await
    }

    /// Ends the connection, and then discards up to this many bytes that still arrive. Closing with
    /// unread bytes would reset the connection, and the board could lose the last packet.
    pub async fn close(mut self, most: u64) -> io::Result<()> {
        self.process(&Send::Close)?;
        self.flush().await?;
        self.tcp.shutdown().await?;
        let mut rest = tokio::io::AsyncReadExt::take(self.tcp, most);
        tokio::io::copy(&mut rest, &mut tokio::io::sink()).await.map(drop)
    }

    /// Lets rustls work until it needs more bytes, and then encrypts what there is to send.
    fn process(&mut self, send: &Send) -> io::Result<()> {
        loop {
            let UnbufferedStatus { discard, state } =
                self.tls.process_tls_records(&mut self.incoming);
            let outcome = match state {
                Ok(ConnectionState::ReadTraffic(mut records)) => {
                    while let Some(Ok(record)) = records.next_record() {
                        self.unread.extend_from_slice(record.payload);
                    }
                    None
                }
                Ok(ConnectionState::EncodeTlsData(mut data)) => {
                    let encode = |space: &mut [u8]| {
                        data.encode(space).map_err(|error| match error {
                            EncodeError::InsufficientSize(it) => Some(it.required_size),
                            _ => None,
                        })
                    };
                    append(&mut self.outgoing, encode).err().map(Err)
                }
                Ok(ConnectionState::TransmitTlsData(data)) => {
                    data.done();
                    None
                }
                Ok(ConnectionState::WriteTraffic(mut traffic)) => {
                    Some(append(&mut self.outgoing, |space| {
                        let written = match send {
                            Send::Nothing => Ok(0),
                            Send::Data(data) => traffic.encrypt(data, space),
                            Send::Close => traffic.queue_close_notify(space),
                        };
                        written.map_err(|error| match error {
                            EncryptError::InsufficientSize(it) => Some(it.required_size),
                            _ => None,
                        })
                    }))
                }
                Ok(ConnectionState::BlockedHandshake) => Some(Ok(())),
                Ok(ConnectionState::PeerClosed) => {
                    self.is_closed = true;
                    None
                }
                Ok(_) => Some(Err(io::ErrorKind::UnexpectedEof.into())),
                Err(error) => Some(Err(io::Error::other(error))),
            };
            self.incoming.drain(..discard);
            if let Some(outcome) = outcome {
                if self.incoming.is_empty() {
                    self.incoming = Vec::new();
                }
                return outcome;
            }
        }
    }
}
