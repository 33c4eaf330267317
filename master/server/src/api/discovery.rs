//! Serves the API discovery, version and OpenAPI documents.

use std::collections::BTreeSet;

use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use drupe_model::Kind;
use drupe_model::api::review::{AUTHENTICATION, AUTHORIZATION, Review};
use drupe_model::api::{METRICS_VERSION, prefix};
use serde_json::{Value, json};

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let versions: BTreeSet<_> = Kind::ALL
        .iter()
        .map(|kind| kind.api_version())
        .chain([METRICS_VERSION, AUTHENTICATION, AUTHORIZATION])
        .collect();
    let groups: Vec<_> = versions.iter().filter_map(|version| group(version)).collect();
    let openapi = |version: &&str| {
        (
            prefix(version)[1..].to_owned(),
            json!({ "serverRelativeURL": format!("/openapi/v3{}", prefix(version)) }),
        )
    };
    let documents: [(String, Value); 4] = [
        // The Kubernetes release whose API this follows.
        (
            "/version".into(),
            json!({
                "major": "1", "minor": "34", "gitVersion": format!("v1.34.0+drupe-{}", drupe_model::VERSION),
                "compiler": "rustc", "platform": format!("linux/{}", std::env::consts::ARCH),
                // Some clients refuse an answer without these.
                "buildDate": "", "gitCommit": "", "gitTreeState": "", "goVersion": "",
            }),
        ),
        (
            "/api".into(),
            json!({ "kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [] }),
        ),
        ("/apis".into(), json!({ "kind": "APIGroupList", "apiVersion": "v1", "groups": groups })),
        ("/openapi/v3".into(), json!({ "paths": versions.iter().map(openapi).collect::<Value>() })),
    ];
    // kubectl needs an OpenAPI v2 document before it applies a List. An empty body is a valid
    // protobuf document.
    let mut router =
        Router::new().route("/openapi/v2", get(([(CONTENT_TYPE, "application/octet-stream")], "")));
    for (path, document) in documents {
        let handler = get(Json(document));
        router = router.route(&path, handler.clone()).route(&format!("{path}/"), handler);
    }
    // These are large and rarely asked for, so they are not kept in memory.
    for version in versions {
        let handler = get(async move || Json(resources(version)));
        router = (router.route(&prefix(version), handler.clone()))
            .route(&format!("{}/", prefix(version)), handler)
            .route(
                &format!("/openapi/v3{}", prefix(version)),
                get(async move || Json(drupe_model::api::openapi::document(version))),
            );
    }
    for group in groups {
        let mut document = group.clone();
        (document["kind"], document["apiVersion"]) = ("APIGroup".into(), "v1".into());
        router = router.route(
            &format!("/apis/{}", group["name"].as_str().unwrap_or_default()),
            get(Json(document)),
        );
    }
    router
}

fn kinds(api_version: &str) -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(move |kind| kind.api_version() == api_version)
}

fn group(api_version: &str) -> Option<Value> {
    let (name, version) = api_version.split_once('/')?;
    let version = json!({ "groupVersion": api_version, "version": version });
    Some(json!({ "name": name, "versions": [version], "preferredVersion": version }))
}

fn resources(api_version: &str) -> Value {
    let mut resources = Vec::new();
    for kind in kinds(api_version) {
        resources.push(json!({
            "name": kind.plural(),
            "singularName": kind.name().to_lowercase(),
            "kind": kind.name(),
            "namespaced": kind.is_namespaced(),
            "shortNames": kind.short_names(),
            "categories": Vec::from_iter(kind.is_in_all().then_some("all")),
            "verbs": kind.verbs(),
        }));
        // Each entry has the subresource's name, the group and kind of its body, and its verbs.
        let subresources: &[(&str, &str, &str, &[&str])] = match kind {
            Kind::Pod => &[
                ("log", "", "Pod", &["get"]),
                ("exec", "", "PodExecOptions", &["create", "get"]),
                ("attach", "", "PodAttachOptions", &["create", "get"]),
                ("portforward", "", "PodPortForwardOptions", &["create", "get"]),
                ("eviction", "policy", "Eviction", &["create"]),
                ("ephemeralcontainers", "", "Pod", &["patch", "update"]),
            ],
            _ if kind.is_scalable() => {
                &[("scale", "autoscaling", "Scale", &["get", "patch", "update"])]
            }
            _ => &[],
        };
        resources.extend(subresources.iter().map(|(name, group, body, verbs)| {
            let name = format!("{}/{name}", kind.plural());
            json!({ "name": name, "singularName": "", "group": group, "version": "v1", "kind": body, "namespaced": kind.is_namespaced(), "verbs": verbs })
        }));
    }
    for review in Review::ALL.into_iter().filter(|it| it.api_version() == api_version) {
        resources.push(json!({ "name": review.plural(), "singularName": "", "kind": review.name(), "namespaced": review.is_namespaced(), "verbs": ["create"] }));
    }
    for kind in [Kind::Node, Kind::Pod].into_iter().filter(|_| api_version == METRICS_VERSION) {
        let body = format!("{}Metrics", kind.name());
        resources.push(json!({ "name": kind.plural(), "singularName": "", "kind": body, "namespaced": kind.is_namespaced(), "verbs": ["get", "list"] }));
    }
    json!({ "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": resources })
}
