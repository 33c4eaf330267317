//! The routes that the master writes for Traefik.

use drupe_model::data::decode_base64;
use drupe_model::{Ingress, Secret};
use serde_json::{Value, json};

use crate::harness::Harness;
use crate::network::service;

fn with_proxy() -> Harness {
    let mut harness = Harness::new(&[]);
    let metadata = json!({ "name": "traefik", "annotations": { "ingressclass.kubernetes.io/is-default-class": "true" } });
    harness.apply(json!({ "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": metadata, "spec": { "controller": "drupe.io/traefik" } }));
    harness
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "other" } }));
    for namespace in ["default", "other"] {
        let mut service = service("web", json!({}));
        service["metadata"]["namespace"] = json!(namespace);
        harness.apply(service);
    }
    harness
}

fn ingress(namespace: &str, host: &str) -> Value {
    let path = json!({ "path": "/", "pathType": "Prefix", "backend": { "service": { "name": "web", "port": { "number": 80 } } } });
    let spec = json!({ "rules": [{ "host": host, "http": { "paths": [path] } }] });
    json!({ "apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": { "name": "web", "namespace": namespace }, "spec": spec })
}

fn routes(harness: &Harness) -> String {
    let secret = harness.cluster.store.find::<Secret>("kube-system", "traefik").unwrap();
    String::from_utf8(decode_base64(&secret.data["routes.yaml"]).unwrap()).unwrap()
}

fn problem(harness: &Harness, namespace: &str) -> String {
    harness.cluster.store.find::<Ingress>(namespace, "web").unwrap().status.problem.clone()
}

#[test]
fn a_host_name_belongs_to_the_namespace_that_had_it_first() {
    let mut harness = with_proxy();
    harness.apply(ingress("other", "shop.test"));
    harness.wait(1);
    harness.apply(ingress("default", "shop.test"));
    assert!(!routes(&harness).contains("web.default") && routes(&harness).contains("web.other"));
    assert_eq!(problem(&harness, "default"), "an older Ingress in another namespace has shop.test");
    harness.apply(ingress("other", "else.test"));
    assert!(routes(&harness).contains("web.default"));
    assert_eq!(problem(&harness, "default"), "the proxy is not ready on any public board");
}

#[test]
fn an_ingress_is_not_served_without_the_restriction_that_it_asks_for() {
    let (mut harness, mut restricted) = (with_proxy(), ingress("default", "admin.test"));
    restricted["metadata"]["annotations"] =
        json!({ "nginx.ingress.kubernetes.io/auth-type": "basic" });
    harness.apply(restricted);
    assert!(!routes(&harness).contains("admin.test"));
    assert_eq!(
        problem(&harness, "default"),
        "the proxy cannot enforce its annotation nginx.ingress.kubernetes.io/auth-type"
    );
}
