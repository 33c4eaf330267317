//! Serves `exec`, `attach` and `portforward`. Each connects a WebSocket, in Kubernetes' channel
//! protocol, to a stream on the board's MQTT connection. The first byte of each WebSocket message
//! is its channel.

use axum::extract::FromRequestParts;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use drupe_core::admission;
use drupe_model::api::exec::{CLOSE, PROTOCOL, RESIZE, STATUS, STDERR, STDIN, STDOUT, message};
use drupe_model::api::failure::Failure;
use drupe_model::{Object, Pod, Typed};
use drupe_wire::frames::{EXIT, Frames};
use drupe_wire::limits::CHUNK_BYTES;
use drupe_wire::message::{Down, Input, StreamKind, StreamRequest};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};

use super::connection::ClientConnection;
use super::target::Target;
use super::{Answer, Api, MAX_BODY_BYTES, logs};
use crate::mqtt::streams::Reader;

pub async fn open(api: &Api, target: Target, mut head: Parts) -> Answer {
    let kind = match target.subresource.as_deref().unwrap_or_default() {
        "exec" if target.texts("command").is_empty() => {
            return Err(Failure::new(400, "exec needs a command").into());
        }
        "exec" => StreamKind::Exec(target.texts("command")),
        "attach" => StreamKind::Attach,
        _ => StreamKind::Forward(target.value("port")?.unwrap_or_default()),
    };
    let object = enter(api, &target).await?;
    let pod = Pod::of(&object).ok_or_else(|| Failure::not_found(&target.key()))?;
    let (node, container) = logs::locate(pod, &target, target.value("port")?)?;
    let request = StreamRequest {
        stream: 0,
        kind,
        pod: pod.metadata.uid.to_string(),
        container,
        stdin: target.flag("stdin")?,
        tty: target.flag("tty")?,
    };
    let upgrade = websocket(&mut head).await;

    // After any refusal, kubectl retries with SPDY and shows only the second error. So attach to
    // the container without running the command, to learn the real reason and return it again.
    let is_probe = upgrade.is_err() && matches!(request.kind, StreamKind::Exec(_));
    let request = if is_probe {
        StreamRequest { kind: StreamKind::Attach, stdin: false, ..request }
    } else {
        request
    };
    let mut reader = api.mqtt_server.open_stream(node, &target.permissions, |stream| {
        Down::Open(StreamRequest { stream, ..request })
    })?;
    let first = reader.first().await;
    let upgrade = upgrade.map_err(|failure| first.clone().err().unwrap_or(failure))?;
    Ok(accept(upgrade, target, head, async move |socket| relay(socket, reader, first).await))
}

pub async fn websocket(head: &mut Parts) -> Result<WebSocketUpgrade, Failure> {
    WebSocketUpgrade::from_request_parts(head, &()).await.map_err(|_| {
        Failure::new(400, "this request needs a WebSocket, which kubectl has used since 1.31")
    })
}

/// Answers the request, and serves its WebSocket for as long as the user keeps their permissions.
pub fn accept<F: Future<Output = ()> + Send>(
    upgrade: WebSocketUpgrade,
    target: Target,
    mut head: Parts,
    serve: impl FnOnce(WebSocket) -> F + Send + 'static,
) -> Response {
    // The WebSocket outlives the HTTP connection, and must still count against the user's quota.
    let connection = head.extensions.remove::<ClientConnection>();
    upgrade.protocols([PROTOCOL]).max_message_size(MAX_BODY_BYTES).on_upgrade(async move |socket| {
        tokio::select! {
            () = serve(socket) => {}
            () = target.revocation.wait() => {}
        }
        drop(connection);
    })
}

/// Checks that the user may enter the pod, and records that they do. Returns the pod.
pub async fn enter(api: &Api, target: &Target) -> Result<Object, Failure> {
    let (key, permissions) = (target.key(), target.permissions.clone());
    let verb = target.subresource.clone().unwrap_or_default();
    let entry = api.engine.call(move |cluster, now| {
        let pod = cluster.store.get(&key).cloned().ok_or_else(|| Failure::not_found(&key))?;
        admission::check_exec(&cluster.store, &permissions, &pod)?;
        cluster.store.audit_access(&permissions.name, &verb, &pod, Vec::new(), now.wall);
        Ok(pod)
    });
    entry.await
}

pub async fn relay(socket: WebSocket, mut reader: Reader, first: Result<Option<Bytes>, Failure>) {
    let ((mut sink, mut source), writer) = (socket.split(), reader.writer());
    let to_board = async {
        while let Some(Ok(received)) = source.next().await {
            let Message::Binary(data) = received else { continue };
            match data.split_first() {
                Some((&STDIN, data)) => {
                    for piece in data.chunks(2 * CHUNK_BYTES) {
                        writer.send(Input::Data(Bytes::copy_from_slice(piece))).await;
                    }
                }
                Some((&CLOSE, [STDIN])) => writer.send(Input::End).await,
                Some((&RESIZE, size)) => {
                    let size: Value = serde_json::from_slice(size).unwrap_or_default();
                    let [width, height] = ["Width", "Height"].map(|name| {
                        size[name].as_u64().and_then(|n| n.try_into().ok()).unwrap_or(80)
                    });
                    writer.send(Input::Resize { width, height }).await;
                }
                _ => {}
            }
        }
    };
    let to_client = async {
        let (mut frames, mut code, mut next) =
            (Frames::default(), Vec::new(), first.map_err(|failure| failure.message));
        while let Ok(Some(data)) = &mut next {
            while let Some((channel, piece)) = frames.next(data) {
                match channel {
                    EXIT if code.len() < 16 => code.extend(piece),
                    STDOUT | STDERR => sink.send(Message::Binary(message(channel, &piece))).await?,
                    _ => {}
                }
            }
            next = reader.next().await;
        }
        let code =
            String::from_utf8_lossy(&code).parse::<u8>().unwrap_or((!code.is_empty()).into());
        let status = match next {
            Err(cause) => Failure::new(500, cause).to_json(),
            Ok(_) if code == 0 => json!({ "metadata": {}, "status": "Success" }),
            Ok(_) => json!({
                "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode", "message": format!("command ended with code {code}"),
                "details": { "causes": [{ "reason": "ExitCode", "message": code.to_string() }] },
            }),
        };
        sink.send(Message::Binary(message(STATUS, status.to_string().as_bytes()))).await?;
        sink.send(Message::Close(Some(axum::extract::ws::CloseFrame {
            code: 1000,
            reason: "".into(),
        })))
        .await
    };
    let mut to_board = std::pin::pin!(to_board);
    tokio::select! {
        // Keep reading for a while. Closing with unread input would reset the connection, and the
        // client could lose the last output.
        _ = to_client => {
            drop(reader);
            _ = tokio::time::timeout(super::TIMEOUT, to_board).await;
        }
        () = &mut to_board => {}
    }
}
