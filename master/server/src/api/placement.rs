//! The endpoints behind `drupe why` and `drupe plan`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::Permissions;
use drupe_core::explain::plan::Planner;
use drupe_model::Kind;
use drupe_model::api::failure::Failure;
use drupe_model::api::plan;
use drupe_model::api::plan::Request;

use super::quota::Quota;
use super::target::Target;
use super::{Answer, Api, MAX_BODY_BYTES, images, read_body};

pub async fn why(api: &Api, target: Target) -> Answer {
    let why = api.engine.call(move |cluster, _| cluster.why(&target.key())).await?;
    Ok(Json(why).into_response())
}

pub async fn plan(
    State(api): State<Arc<Api>>,
    Extension(permissions): Extension<Permissions>,
    Extension(quota): Extension<Arc<Quota>>,
    body: Body,
) -> Answer {
    permissions.check("list", &drupe_model::Key::new(Kind::Node, "", ""), "")?;
    let request: Request = serde_json::from_slice(&read_body(body, MAX_BODY_BYTES).await?)
        .map_err(|error| {
            Failure::new(400, format!("the body is not a request for a plan: {error}"))
        })?;
    let guard = quota
        .lock_for_plan(if permissions.is_admin() { &api.admin_copy_lock } else { &api.plan_lock })
        .await;
    let job = api.engine.call(|cluster, now| {
        let kinds = Kind::ALL.iter().filter(|kind| plan::reads(**kind));
        Ok((kinds.flat_map(|&kind| cluster.store.list(kind, None)).cloned().collect(), now))
    });
    let ((objects, now), own_hosts) = (job.await?, api.membership.borrow().api_hosts());
    let work = tokio::task::spawn_blocking(move || {
        let (mut planner, _guard) = (Planner::new(objects, permissions, now), guard);
        for (value, order) in request.objects.iter().zip(0..) {
            let (object, _) = drupe_model::read(value).map_err(|problems| {
                Failure::new(422, format!("objects[{order}]: {}", problems[0]))
            })?;
            planner.apply(object)?;
        }
        let plan = planner.finish(&request.drain, &request.lose)?;
        let needs = if request.downloads { planner.needs(&plan, &own_hosts) } else { Vec::new() };
        Ok::<_, Failure>((plan, needs))
    });
    let (mut plan, needs) = work.await.map_err(|error| Failure::new(500, error.to_string()))??;
    plan.downloads = images::estimate(&api, needs).await;
    Ok(Json(plan).into_response())
}
