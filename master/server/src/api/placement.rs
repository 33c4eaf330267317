//! The endpoints behind `drupe why` and `drupe plan`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::Permissions;
use drupe_core::explain::plan::Planner;
use drupe_core::explain::why;
use drupe_model::Kind;
use drupe_model::api::failure::Failure;
use drupe_model::api::plan;
use drupe_model::api::plan::Request;

use super::quota::Quota;
use super::target::Target;
use super::{Answer, Api, MAX_BODY_BYTES, images, read_body};

const MAX_OBJECTS: usize = 250_000;

pub async fn why(api: &Api, target: Target) -> Answer {
    let job = api.engine.call(move |cluster, _| why::Snapshot::take(&cluster.store, &target.key()));
    let snapshot = job.await?;
    let counted = super::in_background(|| snapshot.count()).await?;
    let why = api.engine.call(move |cluster, _| cluster.why(counted)).await?;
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
        if kinds.clone().map(|&kind| cluster.store.count(kind)).sum::<usize>() > MAX_OBJECTS {
            let cause = format!(
                "a plan copies the fleet, and this one has over {MAX_OBJECTS} objects; use `drupe why`, or plan from files"
            );
            return Err(Failure::new(400, cause));
        }
        Ok((Vec::from_iter(kinds.flat_map(|&kind| cluster.store.packed(kind, None, None)).cloned()), now))
    });
    let ((objects, now), own_hosts) = (job.await?, api.membership.borrow().api_hosts());
    let work = super::in_background(move || {
        let (mut planner, _guard) =
            (Planner::new(objects.into_iter().map(|it| it.unpack()), permissions, now), guard);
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
    let (mut plan, needs) = work.await??;
    plan.downloads = images::estimate(&api, needs).await;
    Ok(Json(plan).into_response())
}
