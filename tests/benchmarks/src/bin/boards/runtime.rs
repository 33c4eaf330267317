//! A fake of the part of Docker's API that the agent needs to run a pod. Its containers are only records.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

const TIME: &str = "2026-01-01T00:00:00Z";

#[derive(Default)]
struct Runtime {
    /// The containers by id. A container's id is its name.
    containers: BTreeMap<String, Value>,
    /// The open event streams. No fake container exits by itself, so they get no events.
    listeners: Vec<UnixStream>,
}

pub async fn serve(listener: UnixListener) {
    let runtime = Arc::new(Mutex::new(Runtime::default()));
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(exchange(stream, runtime.clone()));
    }
}

async fn exchange(stream: UnixStream, runtime: Arc<Mutex<Runtime>>) -> Option<()> {
    let (mut stream, mut head) = (BufReader::with_capacity(2048, stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|&bytes| bytes > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await.ok()?;
    let mut words = head.split(' ');
    let (method, target) = (words.next()?, words.next()?);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    if path.ends_with("/events") {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
        runtime.lock().ok()?.listeners.push(stream.into_inner());
        return Some(());
    }
    let answer = runtime.lock().ok()?.answer(method, path, query, &body);
    let (status, body) = answer.map_or(("404 Not Found", "{}".into()), |body| ("200 OK", body));
    let response = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(response.as_bytes()).await.ok()
}

impl Runtime {
    fn answer(&mut self, method: &str, path: &str, query: &str, body: &[u8]) -> Option<String> {
        let steps: Vec<_> =
            path.split('/').skip_while(|step| step.is_empty() || step.starts_with("v1.")).collect();
        let answer = match (method, &steps[..]) {
            ("GET", ["version"]) => json!({ "Version": "simulated" }),
            ("GET", ["images", ..]) => json!({ "Id": "sha256:0" }),
            ("GET", ["containers", "json"]) => {
                let pod = query.split_once("uid%3D").and_then(|(_, rest)| rest.get(..36));
                let ids =
                    self.containers.keys().filter(|id| pod.is_none_or(|uid| id.contains(uid)));
                ids.map(|id| json!({ "Id": id })).collect()
            }
            ("GET", ["containers", id, "json"]) => {
                return self.containers.get(*id).map(Value::to_string);
            }
            ("POST", ["containers", "create"]) => {
                let (id, mut wanted) =
                    (query.strip_prefix("name=")?, serde_json::from_slice::<Value>(body).ok()?);
                let record = json!({ "Id": id, "Config": { "Labels": wanted["Labels"].take() }, "State": { "Status": "created" } });
                self.containers.insert(id.into(), record);
                json!({})
            }
            ("POST", ["containers", id, verb]) => {
                let status = if *verb == "start" { "running" } else { "exited" };
                self.containers.get_mut(*id)?["State"] = json!({ "Status": status, "StartedAt": TIME, "FinishedAt": TIME, "ExitCode": 0 });
                json!({})
            }
            ("DELETE", ["containers", id]) => self.containers.remove(*id).map(|_| json!({}))?,
            _ => return None,
        };
        Some(answer.to_string())
    }
}
