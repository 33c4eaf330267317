//! The TCP connection to the master's relay, for a board whose network blocks UDP.

use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use boringtun::x25519::{PublicKey, StaticSecret};
use bytes::Bytes;
use drupe_wire::address::Endpoint;
use drupe_wire::network::{Key, relay};
use hyper::header::{AUTHORIZATION, CONNECTION, HOST, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::debug;

use crate::net::tls::{CONNECT_TIMEOUT, Trust};
use crate::net::{http, tls};
use crate::network::control::Config;

/// How many frames can wait. Any more are dropped, as on a full link.
const QUEUE: usize = 128;
/// How long one of the masters' addresses has, before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct Stream {
    pub incoming: mpsc::Receiver<Vec<u8>>,
    arrivals: mpsc::Sender<Vec<u8>>,
    /// Dropping this ends the connection.
    connection: Option<(mpsc::Sender<Vec<u8>>, JoinSet<()>)>,
}

impl Stream {
    pub fn new() -> Self {
        let (arrivals, incoming) = mpsc::channel(QUEUE);
        Self { incoming, arrivals, connection: None }
    }

    /// Queues a frame, and connects if there is no connection.
    pub fn send(&mut self, frame: Vec<u8>, config: &Arc<Config>) {
        self.connection.take_if(|(_, task)| task.try_join_next().is_some());
        let (outgoing, _) = self.connection.get_or_insert_with(|| {
            let ((outgoing, queued), mut task) = (mpsc::channel(QUEUE), JoinSet::new());
            let (config, arrivals) = (config.clone(), self.arrivals.clone());
            task.spawn(async move {
                let exchange = async {
                    let stream = timeout(CONNECT_TIMEOUT, connect_to_any(config)).await??;
                    anyhow::Ok(drupe_wire::tcp::exchange_frames(TokioIo::new(stream), queued, &arrivals, identity).await?)
                };
                if let Err(error) = exchange.await {
                    debug!(error = %format_args!("{error:#}"), "the connection to the master's relay ended");
                }
                sleep(RETRY_DELAY).await;
            });
            (outgoing, task)
        });
        _ = outgoing.try_send(frame);
    }

    pub fn close(&mut self) {
        self.connection = None;
    }
}

async fn connect_to_any(config: Arc<Config>) -> anyhow::Result<Upgraded> {
    let roots =
        drupe_wire::tls::roots(&config.authorities).context("the saved CA is unreadable")?;
    let (trust, mut attempts) = (Trust::Authorities(roots).anonymous(), JoinSet::new());
    for (master, order) in config.masters.iter().cloned().zip(0..) {
        let trust = trust.clone();
        attempts.spawn(async move {
            sleep(HEAD_START * order).await;
            tls::connect(&master, trust).await.map(|stream| (stream, master))
        });
    }
    loop {
        if let Ok((stream, master)) = attempts.join_next().await.context("no master answers")?? {
            return upgrade(stream, &master, &config).await;
        }
    }
}

async fn upgrade(
    stream: tokio_rustls::client::TlsStream<tokio::net::TcpStream>,
    master: &Endpoint,
    config: &Config,
) -> anyhow::Result<Upgraded> {
    let own = config
        .network
        .relays
        .iter()
        .find(|it| it.board.is_none())
        .context("the master is no relay")?;
    let key = Key(PublicKey::from(&StaticSecret::from(config.private_key.0)).to_bytes());
    let request = Request::get(relay::PATH)
        .header(HOST, master.to_string())
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, relay::UPGRADE)
        .header(AUTHORIZATION, relay::credential(config.network.subnet, &key, &own.ticket));
    let response = http::send(stream, request.body(Bytes::new())?).await?;
    ensure!(
        response.status() == StatusCode::SWITCHING_PROTOCOLS,
        "the master answered {}",
        response.status()
    );
    Ok(hyper::upgrade::on(response).await?)
}
