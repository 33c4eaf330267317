//! Answers the questions of who a token belongs to, and of what someone may do.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use drupe_core::authorization::{Permissions, TokenDigest, from_user_name};
use drupe_core::store::Store;
use drupe_model::api::failure::Failure;
use drupe_model::api::prefix;
use drupe_model::api::review::{AccessQuestion, Review, RulesQuestion, TokenQuestion};
use drupe_model::identity::ADMIN;
use drupe_model::rbac::Action;
use drupe_model::{Key, Kind, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::{OBJECT, read_json};
use super::{Answer, Api};

pub fn routes() -> Router<Arc<Api>> {
    Review::ALL.into_iter().fold(Router::new(), |router, review| {
        let scope = if review.is_namespaced() { "/namespaces/{namespace}" } else { "" };
        let path = format!("{}{scope}/{}", prefix(review.api_version()), review.plural());
        router.route(
            &path,
            post(move |api, user, namespace, headers, body| {
                serve(review, api, user, namespace, headers, body)
            }),
        )
    })
}

async fn serve(
    review: Review,
    State(api): State<Arc<Api>>,
    Extension(own): Extension<Permissions>,
    namespace: Option<Path<String>>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let namespace = namespace.map(|Path(it)| it).unwrap_or_default();
    if !review.name().starts_with("Self") {
        let (group, resource) = (review.api_version().trim_end_matches("/v1"), &review.plural());
        let action = Action::Resource { verb: "create", group, resource, name: "" };
        own.require(&Key::new(Kind::User, "", ""), action, &namespace)?;
    }
    let content_type = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
    let body = read_json(content_type.unwrap_or_default(), body, OBJECT).await?;
    let spec = Some(body["spec"].clone()).filter(|it| !it.is_null()).unwrap_or(json!({}));
    let job = api.engine.call(move |cluster, now| {
        let status = status(review, &spec, &own, &namespace, &cluster.store, now.wall);
        let status = status.map_err(|error| Failure::new(400, format!("the body is not a {}: {error}", review.name())))?;
        Ok(json!({ "apiVersion": review.api_version(), "kind": review.name(), "metadata": {}, "spec": spec, "status": status }))
    });
    Ok((StatusCode::CREATED, Json(job.await?)).into_response())
}

fn status(
    review: Review,
    spec: &Value,
    own: &Permissions,
    namespace: &str,
    store: &Store,
    now: Time,
) -> serde_json::Result<Value> {
    let user = |it: &Permissions| json!({ "username": it.user_name(), "groups": it.groups() });
    Ok(match review {
        Review::SelfSubjectReview => json!({ "userInfo": user(own) }),
        Review::SelfSubjectAccessReview => {
            json!({ "allowed": is_allowed(own, &AccessQuestion::deserialize(spec)?) })
        }
        Review::SubjectAccessReview | Review::LocalSubjectAccessReview => {
            let question = AccessQuestion::deserialize(spec)?;
            let mut subject = match &*question.user {
                ADMIN => Permissions::admin(),
                name => Permissions::of_subject(store, &from_user_name(name)),
            };
            subject.add_groups(store, &question.groups);
            let asked = question.resource_attributes.as_ref().map(|it| &*it.namespace);
            if review.is_namespaced() && asked != Some(namespace) {
                return Err(serde::de::Error::custom(
                    "it must ask about a resource in its own namespace",
                ));
            }
            json!({ "allowed": is_allowed(&subject, &question) })
        }
        Review::SelfSubjectRulesReview => {
            let namespace = RulesQuestion::deserialize(spec)?.namespace;
            let resources = own.rules(&namespace).filter(|rule| rule.non_resource_urls.is_empty());
            let paths = own.rules("").filter(|rule| !rule.non_resource_urls.is_empty());
            json!({ "resourceRules": Vec::from_iter(resources), "nonResourceRules": Vec::from_iter(paths), "incomplete": false })
        }
        Review::TokenReview => {
            let TokenQuestion { token, audiences } = TokenQuestion::deserialize(spec)?;
            // A token is meant for the API alone, and so suits no audience that a client could name.
            match Permissions::of(store, &TokenDigest::of(&token), now)
                .ok()
                .filter(|_| audiences.is_empty())
            {
                Some(holder) => json!({ "authenticated": true, "user": user(&holder) }),
                None => json!({ "authenticated": false, "user": {} }),
            }
        }
    })
}

fn is_allowed(permissions: &Permissions, question: &AccessQuestion) -> bool {
    if let Some(asked) = &question.non_resource_attributes {
        return permissions.allows(Action::Path { verb: &asked.verb, path: &asked.path }, "");
    }
    question.resource_attributes.as_ref().is_some_and(|asked| {
        let resource = format!("{}/{}", asked.resource, asked.subresource);
        let (verb, group, resource, name) =
            (&*asked.verb, &*asked.group, resource.trim_end_matches('/'), &*asked.name);
        // The rules of a namespace say nothing about cluster-scoped kinds.
        let kind = Kind::ALL
            .iter()
            .find(|kind| (kind.group(), kind.plural()) == (group, &*asked.resource));
        let namespace =
            if kind.is_none_or(|kind| kind.is_namespaced()) { &*asked.namespace } else { "" };
        permissions.allows(Action::Resource { verb, group, resource, name }, namespace)
    })
}
