//! Serves the logs of a pod or an agent, fetched over the board's MQTT connection.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use drupe_model::api::failure::Failure;
use drupe_model::pod_spec::container::Container;
use drupe_model::{Pod, Time, Typed};
use drupe_wire::level::Feature;
use drupe_wire::message::{Down, LogRequest, StreamKind, StreamRequest};
use futures_util::{StreamExt, stream};

use super::read::find;
use super::target::Target;
use super::{Answer, Api};
use crate::mqtt::streams::Reader;

pub async fn read(api: &Api, target: Target) -> Answer {
    let object = find(api, &target).await?;
    let pod = Pod::of(&object).ok_or_else(|| Failure::not_found(&target.key()))?;
    let (node, container) = locate(pod, &target, None)?;
    let mut request = request(pod, container, &target)?;
    request.since_seconds.take_if(|_| api.mqtt_server.require(node, Feature::LogsSince).is_err());
    let reader = api.mqtt_server.open_stream(node, &target.permissions, |stream| {
        Down::Logs(LogRequest { stream, ..request })
    })?;
    relay(target, reader).await
}

/// Serves an agent's log or diagnosis. Both mention pods of every namespace, so only administrators
/// may read them.
pub async fn of_board(api: &Api, target: Target, kind: StreamKind) -> Answer {
    let node = find(api, &target).await?;
    let request = |stream| Down::Open(StreamRequest { stream, kind, ..StreamRequest::default() });
    let reader =
        api.mqtt_server.open_stream(&node.metadata().name, &target.permissions, request)?;
    relay(target, reader).await
}

async fn relay(target: Target, mut reader: Reader) -> Answer {
    let mut remaining = target.value("limitBytes")?.unwrap_or(usize::MAX);
    let first = reader.first().await?;
    let rest = stream::try_unfold(reader, async |mut reader| {
        Ok::<_, String>(reader.next().await?.map(|bytes| (bytes, reader)))
    });
    let limited = stream::iter(first.map(Ok)).chain(rest).scan((), move |(), mut piece| {
        let has_room = remaining > 0;
        if let Ok(bytes) = &mut piece {
            bytes.truncate(remaining);
            remaining -= bytes.len();
        }
        std::future::ready(has_room.then_some(piece))
    });
    Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(target.revocation.abort_body(limited)))
        .into_response())
}

/// Returns the pod's node, and the name of the container that the request refers to. If it names none, that is
/// the container with the `port`, or the first.
pub fn locate<'a>(
    pod: &'a Pod,
    target: &Target,
    port: Option<u16>,
) -> Result<(&'a str, String), Failure> {
    let (name, wanted, spec) = (&pod.metadata.name, target.text("container"), pod.running_spec());
    let nowhere = || {
        Failure::new(400, format!("pod {name} is not on a board yet; `drupe why {name}` says why"))
    };
    let container = if wanted.is_empty() {
        let has_port =
            |c: &&Container| c.ports.iter().any(|each| Some(each.container_port) == port);
        spec.containers.iter().find(has_port).or(spec.containers.first())
    } else {
        pod.spec.all_containers().chain(spec.all_containers()).find(|c| c.name == wanted)
    };
    let container = container.ok_or_else(|| {
        let names = Vec::from_iter(spec.all_containers().map(|c| &*c.name)).join(", ");
        Failure::new(400, format!("pod {name} has no container {wanted:?}; it has {names}"))
    })?;
    Ok((pod.node().ok_or_else(nowhere)?, container.name.clone()))
}

fn request(pod: &Pod, container: String, target: &Target) -> Result<LogRequest, Failure> {
    let (now, seconds) = (Time::now(), target.value::<u32>("sinceSeconds")?);
    let since = seconds.map(|seconds| now.plus(-i64::from(seconds))).or(target.value("sinceTime")?);
    Ok(LogRequest {
        stream: 0,
        pod: pod.metadata.uid.to_string(),
        container,
        follow: target.flag("follow")?,
        previous: target.flag("previous")?,
        timestamps: target.flag("timestamps")?,
        tail: target.value("tailLines")?,
        // An agent of level 1 knows only `since`, which it compares with its own clock.
        since: since.and_then(|time| time.0.try_into().ok()),
        since_seconds: since.map(|time| now.0.saturating_sub(time.0)),
    })
}
