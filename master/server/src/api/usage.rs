//! Serves `metrics.k8s.io` for `top`, and a board's usage history. Boards send usage only on
//! request, so an idle connection stays idle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use drupe_core::authorization::Permissions;
use drupe_model::api::METRICS_VERSION;
use drupe_model::api::failure::Failure;
use drupe_model::rbac::Action;
use drupe_model::{Kind, Object, Pod, Time, Typed};
use drupe_wire::limits::REPORT_BYTES;
use drupe_wire::message::{Down, StreamKind, StreamRequest};
use drupe_wire::report::{History, Usage};
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::MissedTickBehavior;

use super::filter::Filter;
use super::target::Target;
use super::{Answer, Api, TIMEOUT, read, snapshot};

/// Each of their boards is asked, and all answers are held until the last has come.
const MAX_OBJECTS: usize = 50_000;

const MAX_CONCURRENT_QUERIES: usize = 256;
const MEASURING_INTERVAL: Duration = Duration::from_secs(15);
const QUERY_TIMEOUT: Duration = Duration::from_secs(TIMEOUT.as_secs() / 4);

fn request_for(kind: StreamKind) -> StreamRequest {
    StreamRequest { kind, ..StreamRequest::default() }
}

pub async fn query_board<T: DeserializeOwned>(
    api: &Api,
    permissions: &Permissions,
    node: &str,
    request: StreamRequest,
    timeout: Duration,
) -> Result<T, Failure> {
    let request = |stream| Down::Open(StreamRequest { stream, ..request });
    let (mut reader, mut bytes) =
        (api.mqtt_server.open_stream(node, permissions, request)?, Vec::new());
    let read = async {
        while let Some(piece) = reader.next().await.ok()?.filter(|_| bytes.len() < REPORT_BYTES) {
            bytes.extend(piece);
        }
        drupe_wire::decode(&bytes).ok()
    };
    let answer = tokio::time::timeout(timeout, read).await;
    answer.ok().flatten().ok_or_else(|| Failure::new(504, format!("{node} did not answer")))
}

pub async fn history(api: &Api, target: Target) -> Answer {
    let node = read::fetch(api, &target).await?;
    let history: History = query_board(
        api,
        &target.permissions,
        &node.metadata().name,
        request_for(StreamKind::History),
        QUERY_TIMEOUT,
    )
    .await?;
    Ok(Json(history).into_response())
}

async fn ask_boards(
    api: &Api,
    permissions: &Permissions,
    nodes: BTreeSet<String>,
) -> BTreeMap<String, Result<Usage, Failure>> {
    let asked = stream::iter(nodes).map(|node| async move {
        let usage =
            query_board(api, permissions, &node, request_for(StreamKind::Usage), QUERY_TIMEOUT)
                .await;
        (node, usage)
    });
    asked.buffer_unordered(MAX_CONCURRENT_QUERIES).collect().await
}

fn node_of(object: &Object) -> Option<&str> {
    Pod::of(object).map_or(Some(&object.metadata().name), Pod::node)
}

fn entry(object: &Object, usage: &Usage) -> Option<Value> {
    let amounts = |cpu: u64, memory: u64| json!({ "cpu": format!("{}m", cpu.min(1 << 40)), "memory": format!("{}Ki", memory >> 10) });
    let metadata = object.metadata();
    let mut entry = json!({
        "apiVersion": METRICS_VERSION, "kind": format!("{}Metrics", object.kind().name()), "timestamp": Time::now(), "window": "1s",
        "metadata": { "name": metadata.name, "namespace": metadata.namespace, "labels": metadata.labels },
    });
    let Some(pod) = Pod::of(object) else {
        entry["usage"] = amounts(usage.cpu_millis, usage.memory_bytes);
        return Some(entry);
    };
    let containers = pod.running_spec().all_containers().filter_map(|container| {
        let used = usage
            .containers
            .iter()
            .find(|used| used.pod == metadata.uid && used.name == container.name)?;
        Some(
            json!({ "name": container.name, "usage": amounts(used.cpu_millis, used.memory_bytes) }),
        )
    });
    entry["containers"] =
        Some(containers.collect::<Vec<_>>()).filter(|list| !list.is_empty())?.into();
    Some(entry)
}

/// Serves NodeMetrics and PodMetrics, which take the same paths and selectors as nodes and pods.
pub async fn read(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let (mut head, _) = request.into_parts();
    let as_core = head.uri.to_string().replacen(&format!("/apis/{METRICS_VERSION}"), "/api/v1", 1);
    head.uri = as_core.parse().map_err(|_| Failure::new(400, "the path is invalid"))?;
    let target = Target::parse(&head)?;
    if !matches!(target.kind, Kind::Node | Kind::Pod) || target.subresource.is_some() {
        return Err(Failure::new(404, "only nodes and pods have metrics").into());
    }
    let (key, resource) = (target.key(), target.kind.plural());
    let action =
        Action::Resource { verb: target.verb, group: "metrics.k8s.io", resource, name: &key.name };
    // Whoever may read an object may read its usage, and a role can also allow only the usage.
    let mut reader = target.clone();
    if target.permissions.allows(action, &key.namespace) {
        reader.permissions = Permissions::admin();
    }
    reader.authorize()?;
    let objects = snapshot::take_all(&api, Filter::new(&reader)?).await?.objects;
    if objects.len() > MAX_OBJECTS {
        let cause =
            format!("usage is measured for at most {MAX_OBJECTS} objects at once; add a selector");
        return Err(Failure::new(400, cause).into());
    }
    let objects = Vec::from_iter(objects.iter().map(drupe_model::Packed::unpack));
    let nodes: BTreeSet<String> = objects.iter().filter_map(node_of).map(Into::into).collect();
    let usages = ask_boards(&api, &target.permissions, nodes).await;
    // A list leaves out a board that does not answer.
    let mut items = objects
        .iter()
        .filter_map(|object| entry(object, usages.get(node_of(object)?)?.as_ref().ok()?));
    let answer = match target.name {
        Some(_) if objects.is_empty() => return Err(Failure::not_found(&target.key()).into()),
        Some(_) => items.next().ok_or_else(|| {
            let refusal =
                usages.values().find_map(|usage| usage.as_ref().err().filter(|it| it.code == 429));
            let silence = format!("{} is not running, or its board did not answer", target.key());
            refusal.cloned().unwrap_or(Failure::new(503, silence))
        })?,
        None => {
            json!({ "apiVersion": METRICS_VERSION, "kind": format!("{}MetricsList", target.kind.name()), "metadata": {}, "items": items.collect::<Value>() })
        }
    };
    Ok(Json(answer).into_response())
}

/// Gives the autoscalers new measurements at a steady pace. It asks only the boards that have their
/// pods.
pub async fn measure_for_autoscalers(api: Arc<Api>) {
    let mut rounds = tokio::time::interval(MEASURING_INTERVAL);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while let Ok(boards) = api.engine.call(|cluster, _| Ok(cluster.boards_to_measure())).await {
        let answers = ask_boards(&api, &Permissions::admin(), boards).await;
        let answers =
            answers.into_iter().filter_map(|(node, usage)| Some((node, usage.ok()?))).collect();
        api.engine.update(move |cluster, _| cluster.set_usage(answers)).await;
        rounds.tick().await;
    }
}
