//! Starts one board's end of a transfer, and takes the connection that carries its data.
//!
//! A failure has the code 400 if trying again would not help.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONNECTION, UPGRADE};
use axum::response::IntoResponse;
use bytes::Bytes;
use drupe_core::authorization::Permissions;
use drupe_model::api::failure::Failure;
use drupe_wire::level::Feature;
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Down, StreamKind, StreamRequest, Transfer, Transferred};
use drupe_wire::network::Key;
use drupe_wire::text::sanitize;
use drupe_wire::transfer;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;

use crate::api::{Answer, Api, TIMEOUT};
use crate::mqtt::streams::Reader;

/// The transfers whose boards have not connected yet, by the hash of their ticket.
#[derive(Default)]
pub struct Tickets(Mutex<HashMap<[u8; 32], oneshot::Sender<OnUpgrade>>>);

impl Tickets {
    fn lock(&self) -> MutexGuard<'_, HashMap<[u8; 32], oneshot::Sender<OnUpgrade>>> {
        self.0.lock().expect("the lock is not poisoned")
    }
}

/// Hands a board's HTTPS connection to the transfer that waits for it. A ticket works once.
pub async fn connect(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let ticket = request.headers().get(AUTHORIZATION).and_then(|it| hex::decode(it).ok());
    let waiting = ticket.and_then(|it| api.tickets.lock().remove(&drupe_wire::sha256(&it)));
    let waiting = waiting.ok_or_else(|| Failure::new(401, "no transfer has this ticket"))?;
    _ = waiting.send(hyper::upgrade::on(request));
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, transfer::UPGRADE)])
        .into_response())
}

/// One board's end. Dropping it cancels the transfer there.
pub struct End {
    node: String,
    reader: Reader,
    answer: Vec<u8>,
}

fn interrupted(node: &str, cause: &str) -> Failure {
    Failure::new(503, format!("on {node}, {cause}"))
}

impl End {
    /// Returns once the board is connected, or listens for the other board.
    pub async fn start(
        api: &Api,
        permissions: &Permissions,
        node: &str,
        job: Transfer,
    ) -> Result<Self, Failure> {
        api.mqtt_server.require(node, Feature::VolumeTransfers)?;
        let kind = StreamKind::Transfer(job);
        let request = |stream| Down::Open(StreamRequest { stream, kind, ..Default::default() });
        let mut reader = api.mqtt_server.open_stream(node, permissions, request)?;
        let first = reader.first().await.map_err(|it| interrupted(node, &it.message))?;
        let mut end = Self { node: node.into(), reader, answer: first.unwrap_or_default().into() };
        // No transfer can have succeeded yet, so an answer is a refusal.
        if !end.answer.is_empty() {
            end.outcome().await?;
        }
        Ok(end)
    }

    /// Like [`Self::start`], for data that passes through the master.
    pub async fn start_here(
        api: &Api,
        permissions: &Permissions,
        node: &str,
        job: Transfer,
    ) -> Result<(Self, TokioIo<Upgraded>), Failure> {
        let (ticket, (sender, arrived)) = (Key(drupe_wire::random()), oneshot::channel());
        api.tickets.lock().retain(|_, waiting| !waiting.is_closed());
        api.tickets.lock().insert(drupe_wire::sha256(&ticket.0), sender);
        let end = Self::start(api, permissions, node, Transfer { ticket, ..job }).await?;
        let link = tokio::time::timeout(TIMEOUT, async { arrived.await.ok()?.await.ok() }).await;
        let link = link.ok().flatten().ok_or_else(|| interrupted(node, "no connection came"))?;
        Ok((end, TokioIo::new(link)))
    }

    /// Waits for the board's result. It can be cancelled and called again.
    pub async fn outcome(&mut self) -> Result<Transferred, Failure> {
        let failed = |cause: String| interrupted(&self.node, &cause);
        let is_short = |answer: &[u8], piece: &Bytes| answer.len() + piece.len() <= CHUNK_BYTES;
        while let Some(piece) =
            self.reader.next().await.map_err(failed)?.filter(|it| is_short(&self.answer, it))
        {
            self.answer.extend(piece);
        }
        match drupe_wire::decode(&self.answer).map_err(|error| failed(error.to_string()))? {
            Transferred { refusal: Some(cause), .. } => {
                Err(Failure::new(400, format!("on {}, {}", self.node, sanitize(&cause))))
            }
            result => Ok(result),
        }
    }
}
