//! A pod's logs, fetched from its board over the board's own link.

use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use drupe_model::{Pod, Time, Typed};
use drupe_wire::message::{Down, LogRequest};
use futures_util::{StreamExt, stream};

use super::read::fetch;
use super::target::Target;
use super::{Answer, Api, auth};
use crate::failure::Failure;

const FIRST_ANSWER: Duration = Duration::from_secs(30);

pub async fn read(api: &Api, target: Target) -> Answer {
    let object = fetch(api, &target).await?;
    let pod = Pod::of(&object).ok_or_else(|| Failure::not_found(&target.key()))?;
    let request = request(pod, &target)?;
    let mut remaining = target.value("limitBytes")?.unwrap_or(usize::MAX);
    let Some(node) = pod.node() else {
        let name = &pod.metadata.name;
        return Err(Failure::new(
            400,
            format!("pod {name} is on no board yet; `drupe describe pod {name}` says why"),
        ));
    };

    let mut reader =
        api.hub.open_stream(node, |stream| Down::Logs(LogRequest { stream, ..request }))?;
    let first = tokio::time::timeout(FIRST_ANSWER, reader.next()).await;
    let first = first.map_err(|_| Failure::new(504, format!("{node} did not answer")))?;
    let first = first.map_err(|cause| Failure::new(400, cause))?;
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
    let lapse = auth::lapse(api.feed.clone(), target.rights, target.checked_at);
    Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(limited.take_until(lapse)))
        .into_response())
}

fn request(pod: &Pod, target: &Target) -> Result<LogRequest, Failure> {
    let wanted = target.text("container");
    let container = (pod
        .spec
        .containers
        .iter()
        .find(|container| wanted.is_empty() || container.name == wanted))
    .ok_or_else(|| {
        Failure::new(400, format!("pod {} has no container {wanted:?}", pod.metadata.name))
    })?;
    let ago =
        target.value::<u32>("sinceSeconds")?.map(|seconds| Time::now().plus(-i64::from(seconds)));
    Ok(LogRequest {
        stream: 0,
        pod: pod.metadata.uid.clone(),
        container: container.name.clone(),
        follow: target.flag("follow")?,
        previous: target.flag("previous")?,
        timestamps: target.flag("timestamps")?,
        tail: target.value("tailLines")?,
        since: ago.or(target.value("sinceTime")?).and_then(|time| time.0.try_into().ok()),
    })
}
