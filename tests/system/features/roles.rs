//! Roles and their bindings, together with grants.

use crate::prelude::*;

fn can(user: &User, question: &str) -> bool {
    user.kubectl(&format!("auth can-i {question}")).outcome().1.starts_with("yes")
}

#[test]
fn a_binding_allows_exactly_its_rules_until_it_is_deleted() {
    sandboxed!();
    let _master = master();
    let ada = User::add("ada", "");
    ["one", "two"]
        .into_iter()
        .for_each(|name| _ = kubectl(&format!("create secret generic {name}")).succeeds());
    kubectl("create role reader --verb get --resource secrets --resource-name one").succeeds();
    kubectl("create rolebinding reader --role reader --user ada").succeeds();
    ada.kubectl("get secret one").succeeds();
    for refused in [
        "get secret two",
        "get secrets",
        "delete secret one",
        "get secret one -n kube-system",
        "get tokens",
    ] {
        assert_has(&ada.kubectl(refused).fails(), "Forbidden");
    }
    assert_eq!(ada.kubectl("get secrets -A -o name").succeeds(), "");
    assert_eq!([can(&ada, "get secrets/one"), can(&ada, "list secrets")], [true, false]);
    assert_has(&ada.kubectl("auth can-i --list").succeeds(), "[one]");
    assert_has(&ada.kubectl("auth whoami").succeeds(), "ada");
    assert_eq!(kubectl("auth can-i get secrets/one --as ada").succeeds(), "yes\n");
    assert_has(&ada.kubectl("get secrets --as admin").fails(), "Forbidden");

    kubectl("delete rolebinding reader").succeeds();
    assert_has(&ada.kubectl("get secret one").fails(), "Forbidden");
    drupe("grant ada viewer -n default").succeeds();
    assert_eq!([can(&ada, "list pods"), can(&ada, "get secrets")], [true, false]);
}

#[test]
fn a_namespaces_administrator_finds_no_way_to_more_rights() {
    sandboxed!();
    let _master = master();
    let ada = User::add("ada", "");
    drupe("grant ada admin -n default").succeeds();
    drupe("grant ada scheduler --collection /shared -n default").succeeds();
    kubectl("create serviceaccount root").succeeds();
    kubectl(
        "create clusterrolebinding root --clusterrole cluster-admin --serviceaccount default:root",
    )
    .succeeds();
    kubectl(r#"patch serviceaccount default -p {"automountServiceAccountToken":false}"#).succeeds();
    kubectl("create quota team --hard pods=5").succeeds();
    kubectl("create priorityclass high --value 100").succeeds();
    apply(&deployment("agent", 1, json!({ "serviceAccountName": "root" })));

    ada.kubectl("create role fine --verb get,list --resource pods").succeeds();
    ada.kubectl("create rolebinding fine --role fine --serviceaccount default:default").succeeds();
    sandbox::write(
        "autoscaler.yaml",
        "---\n{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: agent}, spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: agent}}}",
    );
    let attempts = [
        "create role all --verb * --resource *",
        "create rolebinding all --clusterrole cluster-admin --user ada",
        "create clusterrolebinding all --clusterrole view --user ada",
        r#"patch role fine --type json -p [{"op":"add","path":"/rules/0/resources/-","value":"nodes/proxy"}]"#,
        "set image deployment/agent main=evil",
        "create -f autoscaler.yaml",
        "delete quota team",
        "delete serviceaccount default",
        "create rolebinding others --role fine --group system:serviceaccounts",
        "create rolebinding others --role fine --user system:serviceaccount:kube-system:default",
    ];
    assert_has(
        &ada.kubectl("create rolebinding later --role nonesuch --user ada").fails(),
        "not found",
    );
    for attempt in attempts {
        assert_has(&ada.kubectl(attempt).fails().to_lowercase(), "forbidden");
    }
    for spec in [
        json!({ "serviceAccountName": "root" }),
        json!({ "priorityClassName": "high" }),
        json!({ "volumes": [{ "name": "v", "nfs": { "server": "nas", "path": "/" } }] }),
    ] {
        assert_has(&ada.apply(&pod("p", spec)).fails(), "Forbidden");
    }
    apply_text(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: high}, rules: [{apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [high], verbs: [use]}]}",
    );
    kubectl("create rolebinding high --role high --user ada").succeeds();
    ada.apply(&pod("p", json!({ "priorityClassName": "high" }))).succeeds();
}

#[test]
fn grants_end_with_a_namespace_that_a_finalizer_holds() {
    sandboxed!();
    let _master = master();
    let ada = User::add("ada", "");
    apply_text(
        "{apiVersion: v1, kind: Namespace, metadata: {name: team, finalizers: [example.com/keep]}}",
    );
    drupe("grant ada admin -n team").succeeds();
    kubectl("delete namespace team --wait=false").succeeds();
    kubectl(r#"patch namespace team --type merge -p {"metadata":{"finalizers":null}}"#).succeeds();
    kubectl("create namespace team").succeeds();
    assert!(!can(&ada, "get secrets -n team"));
}

#[test]
fn why_and_status_name_a_workload_that_a_quota_blocks() {
    sandboxed!();
    let _master = master();
    kubectl("create quota team --hard pods=1").succeeds();
    apply(&deployment("web", 2, json!({})));
    assert_has(&drupe("why web").succeeds(), "It cannot create another pod: exceeded quota: team");
    assert_has(&drupe("status").succeeds(), "Workloads whose pods are refused: default/web-");
}
