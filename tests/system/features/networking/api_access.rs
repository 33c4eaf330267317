//! Pods that use the API with their own token, from behind NAT.

use drupe_harness::internet::{self, MASTER, Router, Site};

use super::ingress::{import_traefik, ingress};
use super::*;

const TRAEFIK: &str = r#"
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: traefik}
rules:
  - {apiGroups: [""], resources: [services, secrets, nodes], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses, ingressclasses], verbs: [get, list, watch]}
---
apiVersion: v1
kind: Pod
metadata: {name: traefik}
spec:
  serviceAccountName: traefik
  containers:
    - {name: main, image: "localhost/traefik:3", args: [--providers.kubernetesingress, "--entrypoints.web.address=:8000"]}
"#;

#[test]
fn traefik_follows_ingresses_once_its_service_account_is_bound() {
    sandboxed!();
    let _master = internet::master();
    let inner = Site::new(1, Router::RandomPort).board("inner", 2, "");
    import_traefik(&inner);
    servers([("web", "web", "inner")]);
    service("web", "web", "");
    apply_text(TRAEFIK);
    let proxy = address_of("traefik");
    eventually(|| logs("traefik"), |log| log.contains("forbidden"));

    kubectl(
        "create clusterrolebinding traefik --clusterrole traefik --serviceaccount default:traefik",
    )
    .succeeds();
    apply_text(&ingress("late", "late.test", "/", ""));
    let fetch =
        || exec("web", &format!("wget -qO- --header 'Host: late.test' http://{proxy}:8000/"));
    eventually(|| (fetch(), logs("traefik --tail 5")), |(page, _)| page.starts_with("web "));

    // The default account's token proves who the pod is, allows nothing, and ends with the pod.
    let token = exec("web", "cat /var/run/secrets/kubernetes.io/serviceaccount/token");
    let as_pod =
        |words: &str| kubectl(&format!("--server https://{MASTER}:6443 --token {token} {words}"));
    assert_has(&as_pod("auth whoami").succeeds(), "system:serviceaccount:default:default");
    for what in ["pods", "nodes", "namespaces", "secrets -A"] {
        assert_has(&as_pod(&format!("get {what}")).fails(), "Forbidden");
    }
    kubectl("delete pod web").succeeds();
    assert_has(&as_pod("get pods").fails(), "logged in");
}
