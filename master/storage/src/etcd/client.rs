//! A gRPC client for etcd, which tries each member until one answers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use drupe_wire::address::Endpoint;
use h2::client::SendRequest;
use hyper::HeaderMap;
use prost::Message;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::messages::{
    Condition, Lease, Number, Operation, Range, RangeResponse, Transaction, TransactionResponse,
};

const MAX_ANSWER_BYTES: usize = 64 << 20;
const WINDOW_BYTES: u32 = 4 << 20;
/// The timeout of the first attempt. It doubles after each round of the members, in case etcd is
/// just slow.
const TIMEOUT: Duration = Duration::from_secs(1);
const ROUNDS: u32 = 4;
/// The pause between attempts, so that a member that refuses at once is not flooded.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Client {
    /// The member that answered last is first in this list.
    members: Vec<Endpoint>,
    tls: Option<Arc<ClientConfig>>,
    connection: Option<SendRequest<Bytes>>,
}

impl Client {
    pub fn new(members: Vec<Endpoint>, tls: Option<Arc<ClientConfig>>) -> Self {
        Self { members, tls, connection: None }
    }

    /// Returns a client with its own connection, which this client's large writes cannot delay.
    pub fn with_new_connection(&self) -> Self {
        Self { connection: None, ..self.clone() }
    }

    pub async fn range(&mut self, range: Range) -> anyhow::Result<RangeResponse> {
        self.call("KV/Range", &range).await
    }

    /// Runs the operation in a transaction. If there is a `condition`, the operation runs only if
    /// that key has that lease.
    pub async fn transact(
        &mut self,
        condition: Option<(&str, i64)>,
        operation: Operation,
    ) -> anyhow::Result<TransactionResponse> {
        let condition = condition.map(|(key, lease)| Condition {
            key: key.into(),
            lease,
            ..Condition::default()
        });
        let conditions = Vec::from_iter(condition);
        self.call("KV/Txn", &Transaction { conditions, operations: vec![operation] }).await
    }

    pub async fn compact(&mut self, revision: i64) -> anyhow::Result<()> {
        self.call("KV/Compact", &Number { value: revision }).await
    }

    pub async fn grant(&mut self, seconds: i64) -> anyhow::Result<Lease> {
        self.call("Lease/LeaseGrant", &Number { value: seconds }).await
    }

    pub async fn renew(&mut self, lease: i64) -> anyhow::Result<Lease> {
        self.call("Lease/LeaseKeepAlive", &Number { value: lease }).await
    }

    pub async fn revoke(&mut self, lease: i64) -> anyhow::Result<()> {
        self.call("Lease/LeaseRevoke", &Number { value: lease }).await
    }

    /// Calls a method, with retries. A request that timed out may still take effect, so every
    /// request must be idempotent.
    async fn call<T: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> anyhow::Result<T> {
        let mut frame = BytesMut::from(&[0][..]);
        frame.put_u32(request.encoded_len().try_into()?);
        request.encode(&mut frame)?;
        let (frame, mut causes) = (frame.freeze(), Vec::new());
        for round in 0..ROUNDS {
            causes.clear();
            for _ in 0..self.members.len() {
                let answer =
                    timeout(TIMEOUT * (1 << round), self.call_once(method, frame.clone())).await;
                match answer.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
                    Ok(body) => return Ok(T::decode(body)?),
                    Err(error) => causes.push(format!("{}: {error:#}", self.members[0])),
                }
                self.members.rotate_left(1);
                sleep(PAUSE).await;
            }
        }
        bail!("cannot use etcd ({})", causes.join("; "))
    }

    async fn call_once(&mut self, method: &str, frame: Bytes) -> anyhow::Result<Bytes> {
        // The connection is put back only after a successful call, so a failed one is never reused.
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let request =
            hyper::Request::post(format!("{scheme}://{}/etcdserverpb.{method}", self.members[0]))
                .header("content-type", "application/grpc")
                .header("te", "trailers")
                // With this header, a member that has lost its quorum fails at once instead of
                // hanging.
                .header("hasleader", "true")
                .body(())?;
        let mut connection = connection.ready().await?;
        let (response, mut sending) = connection.send_request(request, false)?;
        sending.send_data(frame, true)?;
        let (head, mut stream) = response.await?.into_parts();
        require_success(&head.headers)?;
        let mut body = BytesMut::new();
        while let Some(piece) = stream.data().await.transpose()? {
            stream.flow_control().release_capacity(piece.len())?;
            body.put(piece);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "its answer is too large");
        }
        require_success(&stream.trailers().await?.unwrap_or_default())?;
        ensure!(head.status.is_success() && body.len() >= 5, "its answer is not an etcd response");
        body.advance(5);
        self.connection = Some(connection);
        Ok(body.freeze())
    }

    async fn connect(&self) -> anyhow::Result<SendRequest<Bytes>> {
        let Endpoint { host, port } = &self.members[0];
        let tcp = TcpStream::connect((&**host, *port)).await?;
        tcp.set_nodelay(true)?;
        let Some(tls) = self.tls.clone() else { return handshake(tcp).await };
        let stream = TlsConnector::from(tls).connect(host.clone().try_into()?, tcp).await;
        handshake(stream.context("TLS failed; check --etcd-ca, --etcd-cert and --etcd-key")?).await
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> anyhow::Result<SendRequest<Bytes>> {
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    let (sender, connection) = builder.handshake(stream).await?;
    tokio::spawn(connection);
    Ok(sender)
}

fn require_success(headers: &HeaderMap) -> anyhow::Result<()> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match text("grpc-status") {
        None | Some("0") => Ok(()),
        Some(code) => bail!("{}", drupe_wire::text::sanitize(text("grpc-message").unwrap_or(code))),
    }
}
