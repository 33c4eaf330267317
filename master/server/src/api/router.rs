//! Every path that the API serves.

use super::network;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::Method;
use axum::routing::{get, post};
use axum::{Router, middleware};
use drupe_model::api::METRICS_VERSION;
use drupe_model::api::authority::{BACKUP_PATH, BROKER_PATH};
use drupe_model::api::failure::Failure;
use drupe_model::api::plan::PLAN_PATH;
use drupe_model::api::registry::FILES_PATH;
use drupe_model::api::sign_in::SIGN_IN_PATH;

use super::{
    Answer, Api, ApiError, NO_DRY_RUN, auth, authority, backup, copies, discovery, images, join,
    monitoring, objects, placement, registry, releases, reviews, session, status, trace, usage,
    volumes, web,
};

pub fn new(api: Arc<Api>) -> Router {
    discovery::routes()
        .merge(reviews::routes())
        .route(PLAN_PATH, post(placement::plan))
        .route(&format!("/apis/{}/{{*path}}", METRICS_VERSION), get(usage::read))
        .route("/metrics", get(monitoring::metrics))
        .route(SIGN_IN_PATH, post(session::create_code).delete(session::revoke_code))
        .route(drupe_model::api::authority::PATH, get(authority::change).post(authority::change))
        .route(BROKER_PATH, post(authority::certify_broker))
        .route(BACKUP_PATH, get(backup::read))
        .route(drupe_model::api::status::PATH, get(status::read))
        .route(FILES_PATH, get(copies::list))
        .route(&format!("{FILES_PATH}/{{sha256}}"), get(copies::read).put(copies::write))
        .route(
            &format!("{}/{{sha256}}", drupe_model::api::releases::PATH),
            get(releases::upload).put(releases::upload),
        )
        .route_layer(middleware::from_fn(refuse_dry_run))
        .fallback(objects::dispatch)
        .layer(middleware::from_fn_with_state(api.clone(), auth::authenticate))
        // The routes below need no bearer token.
        .route(drupe_wire::enrol::PATH, post(join::enrol).get(join::probe))
        .route(
            &format!("{}/{{node}}/{{ticket}}", drupe_wire::upgrade::PATH),
            get(releases::download),
        )
        .route(drupe_wire::images::PATH, post(images::offer))
        .route(&format!("{}/{{*path}}", drupe_wire::images::FILES_PATH), get(images::download))
        .merge(registry::routes())
        .route(drupe_wire::network::relay::PATH, get(network::relay))
        .route(drupe_wire::transfer::PATH, get(volumes::transfer::connect))
        .route(session::PATH, post(session::sign_in).delete(session::sign_out))
        .route("/healthz", get("ok"))
        .route("/readyz", get(monitoring::ready))
        .merge(web::routes())
        .method_not_allowed_fallback(async |method: Method| {
            ApiError(Failure::new(405, format!("{method} is not allowed on this path")))
        })
        .layer(middleware::from_fn(web::guard))
        .layer(middleware::from_fn(trace::request))
        .with_state(api)
}

/// Only requests about objects support `dryRun`. Other routes refuse it, because ignoring it would
/// make a real change.
async fn refuse_dry_run(request: Request, next: middleware::Next) -> Answer {
    let query = request.uri().query().unwrap_or_default().as_bytes();
    if form_urlencoded::parse(query).any(|(key, _)| key == "dryRun") {
        return Err(Failure::new(400, NO_DRY_RUN).into());
    }
    Ok(next.run(request).await)
}
