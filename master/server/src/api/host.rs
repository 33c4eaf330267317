//! Serves `exec` and `portforward` for a node, which lead to the board itself and not to a pod.

use axum::http::request::Parts;
use drupe_model::api::failure::Failure;
use drupe_wire::level::Feature;
use drupe_wire::message::{Down, StreamKind, StreamRequest};

use super::target::Target;
use super::{Answer, Api, exec, read};

/// The audit log keeps each command whole.
const MAX_COMMAND_BYTES: usize = 4096;

pub async fn open(api: &Api, target: Target, mut head: Parts) -> Answer {
    let key = target.key();
    // This gives root on the board, so a role that names only the subresource is not enough.
    target.permissions.require_admin(&key)?;
    let verb = target.subresource.clone().unwrap_or_default();
    let (kind, detail) = if verb == "exec" {
        let command = target.texts("command");
        let line = command_line(&command)?;
        (StreamKind::HostExec(command), line)
    } else {
        let port = target.value("port")?.filter(|port| *port > 0);
        let port = port.ok_or_else(|| Failure::new(400, "portforward needs a port"))?;
        (StreamKind::HostForward(port), format!("port {port}"))
    };
    let (stdin, tty) = (target.flag("stdin")?, target.flag("tty")?);
    let upgrade = exec::websocket(&mut head).await?;
    let node = read::find(api, &target).await?;
    api.mqtt_server.require(&key.name, Feature::HostAccess)?;
    let user = target.permissions.name.clone();
    let record = api.engine.call(move |cluster, now| {
        cluster.store.audit_access(&user, &verb, &node, vec![detail], now.wall);
        Ok(())
    });
    record.await?;
    let mut reader = api.mqtt_server.open_stream(&key.name, &target.permissions, |stream| {
        Down::Open(StreamRequest { stream, kind, stdin, tty, ..StreamRequest::default() })
    })?;
    let first = reader.first().await;
    Ok(exec::accept(upgrade, target, head, async move |socket| {
        exec::relay(socket, reader, first).await
    }))
}

/// Writes the command on one line, with quotes around each word that is not plain.
fn command_line(command: &[String]) -> Result<String, Failure> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:,@+".contains(c);
    let words = command.iter().map(|word| {
        if !word.is_empty() && word.chars().all(is_plain) {
            word.clone()
        } else {
            format!("{word:?}")
        }
    });
    match Vec::from_iter(words).join(" ") {
        line if line.is_empty() => Err(Failure::new(400, "exec needs a command")),
        line if line.len() > MAX_COMMAND_BYTES => Err(Failure::new(
            400,
            format!("the command is over {MAX_COMMAND_BYTES} bytes; split it into shorter ones"),
        )),
        line => Ok(line),
    }
}
