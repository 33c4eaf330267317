//! Serves a PersistentVolume's `backup` and `restore`. Each is a WebSocket in the protocol of
//! `exec`, whose input and output carry [`drupe_wire::transfer`] to the board.

use axum::extract::ws::{Message, WebSocket};
use axum::http::request::Parts;
use drupe_model::api::exec::{STATUS, STDIN, STDOUT, message};
use drupe_model::api::failure::Failure;
use drupe_model::{PersistentVolume, PersistentVolumeClaim, Typed};
use drupe_wire::message::Transfer;
use drupe_wire::transfer::{Duplex, PIECE_BYTES};
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::transfer::End;
use crate::api::target::Target;
use crate::api::{Answer, Api, TIMEOUT, exec};

pub async fn open(api: &Api, target: Target, mut head: Parts) -> Answer {
    let (key, user) = (target.key(), target.permissions.name.clone());
    target.permissions.require_admin(&key)?;
    let upgrade = exec::websocket(&mut head).await?;
    let (verb, asked) =
        (target.subresource.clone().unwrap_or_default(), target.text("node").to_owned());
    let admitted = api.engine.call(move |cluster, now| {
        let store = &mut cluster.store;
        let object = store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))?;
        let volume = PersistentVolume::of(&object).ok_or_else(|| Failure::not_found(&key))?;
        let (node, is_restore) = (board_of(volume, &asked)?.to_owned(), verb == "restore");
        let claim = store.get(&volume.spec.claim_ref.key()).and_then(PersistentVolumeClaim::of);
        if claim.is_some_and(|it| it.status.volume_name == key.name && it.is_moving()) {
            return Err(Failure::new(409, "the volume is moving; try again when it has arrived"));
        }
        if let Some(pod) = store.pod_using(volume, &node).filter(|_| is_restore) {
            let message =
                format!("pod/{} uses the volume; stop its workload first", pod.metadata.name);
            return Err(Failure::new(409, message));
        }
        store.audit(&user, &verb, &object, vec![format!("node {node}")], now.wall);
        let job = Transfer {
            claim: volume.spec.handle.clone(),
            is_receiver: is_restore,
            may_create: is_restore,
            must_be_idle: is_restore,
            ..Transfer::default()
        };
        Ok((node, job))
    });
    let (node, job) = admitted.await?;
    let (end, link) = End::start_here(api, &target.permissions, &node, job).await?;
    Ok(exec::accept(upgrade, target, head, async move |socket| relay(socket, end, link).await))
}

/// `asked` is the node that the request names, or is empty.
fn board_of<'a>(volume: &'a PersistentVolume, asked: &'a str) -> Result<&'a str, Failure> {
    let cause = match volume.node() {
        _ if volume.is_static() => {
            "is a folder that Drupe does not manage; copy it with your own tools".into()
        }
        _ if volume.metadata.is_deleted() => "is being erased".into(),
        Some(node) if asked.is_empty() || asked == node => return Ok(node),
        Some(node) => format!("is on {node}, not on {asked}; leave out --node"),
        None if asked.is_empty() => "has data on each board; choose one with --node".into(),
        None => return Ok(asked),
    };
    Err(Failure::new(400, format!("the volume {} {cause}", volume.metadata.name)))
}

async fn relay(socket: WebSocket, mut end: End, link: impl Duplex) {
    let ((mut sink, mut source), (mut from_board, mut to_board)) =
        (socket.split(), tokio::io::split(link));
    let inwards = async {
        // Input that cannot be written is dropped, so that the client gets to read the reason.
        while let Some(Ok(received)) = source.next().await {
            if let Message::Binary(data) = received
                && let Some((&STDIN, data)) = data.split_first()
                && to_board.write_all(data).await.is_ok()
            {
                _ = to_board.flush().await;
            }
        }
    };
    let outwards = async {
        let copy = async {
            let mut buffer = vec![0; PIECE_BYTES];
            while let Ok(length @ 1..) = from_board.read(&mut buffer).await {
                sink.send(Message::Binary(message(STDOUT, &buffer[..length]))).await?;
            }
            Ok::<_, axum::Error>(())
        };
        let outcome = tokio::select! {
            outcome = end.outcome() => outcome,
            _ = copy => end.outcome().await,
        };
        let success = |_| json!({ "metadata": {}, "status": "Success" });
        let status = outcome.map_or_else(|failure| failure.to_json(), success);
        sink.send(Message::Binary(message(STATUS, status.to_string().as_bytes()))).await
    };
    let mut inwards = std::pin::pin!(inwards);
    tokio::select! {
        // Closing with unread input would reset the connection, and the client could lose the status.
        _ = outwards => drop(tokio::time::timeout(TIMEOUT, inwards).await),
        () = &mut inwards => {}
    }
}
