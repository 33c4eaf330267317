//! Server-side apply, through kubectl and through `drupe apply`.

use crate::prelude::*;

fn web(replicas: Option<u32>, variables: &[&str]) -> Value {
    let env = Vec::from_iter(variables.iter().map(|name| json!({ "name": name, "value": "1" })));
    let mut web = deployment("web", 0, json!({ "containers": { "env": env } }));
    web["spec"].as_object_mut().unwrap().remove("replicas");
    replicas.into_iter().for_each(|count| web["spec"]["replicas"] = count.into());
    web
}

fn apply_as(flags: &str, manifest: &Value) -> std::process::Command {
    kubectl(&format!(
        "apply --server-side --field-manager {flags} -f {}",
        sandbox::write("web.json", manifest.to_string())
    ))
}

fn replicas_and_variables() -> String {
    kubectl("get deployment web -o")
        .arg("jsonpath={.spec.replicas} {..containers[0].env[*].name}")
        .succeeds()
}

#[test]
fn each_manager_owns_its_fields_through_a_restart() {
    sandboxed!();
    let mut server = master();
    apply_as("ann", &web(Some(2), &["A", "SHARED"])).succeeds();
    apply_as("bob", &web(None, &["B", "SHARED"])).succeeds();
    server.end(Signal::SIGKILL);
    let _server = master();
    assert_has(
        &apply_as("bob", &web(Some(3), &["B", "SHARED"])).fails(),
        "conflict with \"ann\": .spec.replicas",
    );
    apply_as("bob --force-conflicts", &web(Some(3), &["B", "SHARED"])).succeeds();
    apply_as("ann", &web(None, &[])).succeeds();
    assert_eq!(replicas_and_variables(), "3 B SHARED");
}

#[test]
fn drupe_apply_keeps_the_items_that_others_have_added_to_a_list() {
    sandboxed!();
    let _master = master();
    apply(&web(None, &["A", "B"]));
    kubectl("set env deployment/web THEIRS=1").succeeds();
    kubectl("scale deployment web --replicas 4").succeeds();
    apply(&web(None, &["B"]));
    assert_eq!(replicas_and_variables(), "4 B THEIRS");
    assert_eq!(apply(&web(None, &["B"])), "deployment.apps/web unchanged\n");

    kubectl("delete deployment web --cascade=orphan").succeeds();
    let orphans = column("replicasets", 0);
    assert!(!orphans.is_empty());
    apply(&web(None, &["B"]));
    drupe("delete deployment web --cascade foreground").succeeds();
    eventually_eq(|| column("all", 0), [""; 0]);
}

#[test]
fn drupe_apply_creates_classes_and_volumes_before_what_uses_them() {
    sandboxed!();
    let _master = master();
    let common = "accessModes: [ReadWriteMany], storageClassName: nas";
    let file = format!(
        "{}\n---\n{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: high}}, value: 9}}\n---
{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: nas}}, spec: {{{common}, volumeName: nas}}}}\n---
{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: nas}}, spec: {{{common}, capacity: {{storage: 1Gi}}, nfs: {{server: nas, path: /}}}}}}",
        pod("first", json!({ "priorityClassName": "high" }))
    );
    for verb in ["created", "unchanged"] {
        let (_, done, warnings) =
            drupe("apply -f").arg(sandbox::write("all.yaml", &file)).outcome();
        assert_eq!((done.matches(verb).count(), &*warnings), (4, ""), "{done}");
    }
    assert_eq!(column("pvc", 1), ["Bound"]);
}

#[test]
fn an_object_that_is_too_deep_or_too_wide_is_refused() {
    sandboxed!();
    let _master = master();
    let deep = (0..40).fold(json!({}), |below, _| json!({ "f:a": below }));
    let leaves = Value::from_iter((0..10_000).map(|number| (format!("f:{number}"), json!({}))));
    for (tree, cause) in [
        (deep, "over 32 levels deep"),
        (json!({ "f:a".repeat(7000): leaves }), "too many fields below long names"),
    ] {
        let mut web = web(None, &[]);
        web["metadata"]["managedFields"] =
            json!([{ "manager": "a", "operation": "Apply", "fieldsV1": tree }]);
        assert_has(
            &kubectl("create -f").arg(sandbox::write("web.json", web.to_string())).fails(),
            cause,
        );
    }
}
