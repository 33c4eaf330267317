//! Tests of how a pod is rendered for its board.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use drupe_import::file;
use drupe_model::{Key, Object, Pod, Typed, render};
use drupe_wire::assignment as wire;

/// Renders a pod with one container. `rest` is the YAML that completes the container, and may
/// continue with more of the pod's spec.
fn rendered(rest: &str, password: &str) -> wire::Pod {
    let text = format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: p, namespace: barn}}, spec: {{containers: [{{name: c, image: i, {rest}}}}}
---
{{apiVersion: v1, kind: Secret, metadata: {{name: s, namespace: barn}}, stringData: {{password: {password}}}}}
---
{{apiVersion: v1, kind: Namespace, metadata: {{name: barn, uid: u}}}}"
    );
    let documents = file::parse(text.as_bytes()).unwrap();
    let objects: Vec<Object> =
        documents.iter().map(|it| drupe_model::read(&it.value).unwrap().0).collect();
    let lookup = |key: &Key| objects.iter().find(|object| object.key() == *key);
    render::pod(
        Pod::of(&objects[0]).unwrap(),
        &lookup,
        &|_| String::new(),
        drupe_wire::LEVEL,
        &mut Vec::new(),
    )
}

const WITH_A_SECRET: &str = "envFrom: [{secretRef: {name: s}}], args: [$(password)], livenessProbe: {exec: {command: [ping, $(password)]}}";

#[test]
fn a_new_value_in_a_secret_restarts_nothing() {
    let [old, new] = ["old", "new"].map(|value| rendered(&format!("{WITH_A_SECRET}}}]"), value));
    assert_eq!(new.containers[0].args, ["new"]);
    assert_eq!(old.spec_hash(&old.containers[0]), new.spec_hash(&new.containers[0]));
}

/// Changing these values would make an upgraded master restart whole fleets, or give pods empty
/// volumes.
#[test]
fn hashes_and_volume_names_stay_as_they_are() {
    let mounts =
        "volumeMounts: [{name: d, mountPath: /d, subPath: part}, {name: f, mountPath: /f}]";
    let volumes =
        "[{name: d, persistentVolumeClaim: {claimName: data}}, {name: f, secret: {secretName: s}}]";
    let pod = rendered(&format!("{WITH_A_SECRET}, {mounts}}}], volumes: {volumes}"), "x");
    let container = &pod.containers[0];
    assert_eq!(
        (&container.mounts[0].volume, &*pod.folders[0].name, &*container.spec_hash),
        (
            &Some(wire::Volume::Claim("barn_data_632cd2fe_27212ce9".into())),
            "f-28172a14",
            "bfcc6d6414c5b30a"
        )
    );
}

#[test]
fn the_data_copied_from_secrets_is_limited() {
    let many = |each: &dyn Fn(usize) -> String| Vec::from_iter((0..256).map(each)).join(",");
    let variables = many(&|n| format!("{{prefix: p{n}, secretRef: {{name: s}}}}"));
    let files = many(&|n| format!("{{key: password, path: p{n}}}"));
    let cases = [
        format!("envFrom: [{variables}]}}]"),
        format!("}}], volumes: [{{name: f, secret: {{secretName: s, items: [{files}]}}}}]"),
    ];
    for rest in cases {
        let pod = rendered(&rest, &"x".repeat(100_000));
        assert_eq!(pod.missing_references, "it takes over 8 MiB from ConfigMaps and Secrets");
        assert!(pod.containers[0].env.len() < 100);
    }
}

#[test]
fn an_ordinary_init_container_opens_no_host_port() {
    let rest =
        "}], initContainers: [{name: d, image: i, ports: [{containerPort: 1, hostPort: 1}]}]";
    assert!(rendered(rest, "x").containers.iter().all(|container| container.ports.is_empty()));
}
