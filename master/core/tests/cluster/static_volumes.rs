//! PersistentVolumes that an administrator writes, storage classes, and reclaim policies.

use drupe_model::kinds::pod::placement;
use drupe_model::{Kind, PersistentVolume, PersistentVolumeClaim, Pod};
use drupe_wire::assignment::{Mount, Volume};
use serde_json::{Value, json};

use crate::harness::{Harness, pod, yaml};

fn volume(name: &str, size: &str, fields: &str) -> Value {
    yaml(
        Kind::PersistentVolume,
        name,
        &format!(
            "spec: {{storageClassName: disks, capacity: {{storage: {size}}}, accessModes: [ReadWriteOnce], {fields}}}"
        ),
    )
}

fn local(name: &str, size: &str, node: &str) -> Value {
    let term = format!("{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}");
    volume(
        name,
        size,
        &format!(
            "local: {{path: /mnt/{name}}}, nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}"
        ),
    )
}

fn claim(name: &str, fields: &str) -> Value {
    yaml(
        Kind::PersistentVolumeClaim,
        name,
        &format!(
            "spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 2Gi}}}}, {fields}}}"
        ),
    )
}

fn user(name: &str, claim: &str, node: &str) -> Value {
    let mut pod = pod(
        name,
        json!({ "nodeName": node, "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }] }),
    );
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{ "name": "data", "mountPath": "/data" }]);
    pod
}

fn phases(harness: &Harness) -> Vec<String> {
    harness.all::<PersistentVolume>().into_iter().map(|it| it.status.phase).collect()
}

fn mount(harness: &Harness, board: &str) -> Mount {
    harness.boards[board].pods().remove(0).containers.remove(0).mounts.remove(0)
}

#[test]
fn a_claim_gets_the_smallest_volume_that_suits_it_and_never_an_empty_one_instead() {
    let mut harness = Harness::new(&["a", "b"]);
    [local("large", "9Gi", "a"), local("right", "2Gi", "b"), local("tiny", "1Gi", "a")]
        .into_iter()
        .for_each(|it| harness.apply(it));
    for name in ["one", "two", "three"] {
        harness.apply(claim(name, "storageClassName: disks"));
        harness.apply(user(name, name, ""));
    }
    assert_eq!(
        [mount(&harness, "a").host_path, mount(&harness, "b").host_path],
        ["/mnt/large", "/mnt/right"]
    );
    assert!(placement(&harness.get("three")).contains("didn't find available persistent volumes"));
    harness.apply(local("right", "2Gi", "b"));
    assert_eq!(phases(&harness), ["Bound", "Bound", "Available"]);

    // Another claim gets a released volume only after an administrator has freed it.
    harness.delete(Kind::Pod, "one");
    harness.delete(Kind::PersistentVolumeClaim, "one");
    assert_eq!(phases(&harness), ["Bound", "Released", "Available"]);
    harness.patch(Kind::PersistentVolume, "right", json!({ "spec": { "claimRef": null } }));
    assert_eq!(harness.get::<Pod>("three").node(), Some("b"));
}

#[test]
fn a_class_that_waits_binds_each_claim_where_its_pod_goes() {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.apply(yaml(
        Kind::StorageClass,
        "disks",
        "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer",
    ));
    [local("x", "2Gi", "b"), local("y", "3Gi", "c")].into_iter().for_each(|it| harness.apply(it));
    ["one", "two", "three"]
        .into_iter()
        .for_each(|name| harness.apply(claim(name, "storageClassName: disks")));
    assert_eq!(phases(&harness), ["Available"; 2]);
    harness.write(user("p1", "one", "c"));
    harness.write(user("p2", "two", "c"));
    harness.apply(user("p3", "three", ""));
    assert_eq!(
        (&*harness.places(), &*harness.get::<PersistentVolumeClaim>("one").status.volume_name),
        ("-bc", "y")
    );
}

#[test]
fn an_nfs_volume_is_shared_and_a_host_path_stays_on_its_first_board() {
    let mut harness = Harness::new(&["a", "b"]);
    harness.apply(volume(
        "nas",
        "2Gi",
        "nfs: {server: 10.0.0.5, path: /export}, mountOptions: [soft]",
    ));
    harness.apply(volume("dir", "2Gi", "hostPath: {path: /srv}"));
    for name in ["nas", "dir"] {
        harness.apply(claim(name, &format!("volumeName: {name}")));
        ["a", "b"]
            .into_iter()
            .for_each(|node| harness.apply(user(&format!("{name}-{node}"), name, node)));
    }
    assert_eq!(harness.places(), "-aab");
    let Some(Volume::Nfs(nfs)) = mount(&harness, "b").volume else { panic!("it is no NFS volume") };
    assert_eq!([nfs.device, nfs.options], ["10.0.0.5:/export", "addr=10.0.0.5,vers=4,soft"]);
}

#[test]
fn only_the_policy_delete_erases_a_volume_with_its_claim() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(yaml(Kind::StorageClass, "kept", "provisioner: drupe.io/local"));
    let default = "metadata: {annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}";
    harness.apply(yaml(
        Kind::StorageClass,
        "scratch",
        &format!("provisioner: drupe.io/local, reclaimPolicy: Delete, {default}"),
    ));
    for (name, fields) in [("kept", "storageClassName: kept"), ("gone", "")] {
        harness.apply(claim(name, fields));
        harness.apply(user(name, name, ""));
        harness.apply(claim(name, fields));
        harness.restart();
        harness.connect("a");
        assert!(phases(&harness).contains(&"Bound".into()));
        harness.delete(Kind::Pod, name);
        harness.delete(Kind::PersistentVolumeClaim, name);
    }
    let [left] = &harness.all::<PersistentVolume>()[..] else {
        panic!("one volume should be left")
    };
    assert_eq!([&left.spec.claim_ref.name, &left.status.phase], ["kept", "Released"]);
}
