//! Gives Drupe and Kubernetes 1.34 the same requests, and compares what they do. Neither has a node.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::collections::{BTreeMap, BTreeSet};

use drupe_harness::fleet::{deployment, kubectl, master};
use drupe_harness::process::{Daemon, Run, command};
use drupe_harness::{eventually, sandbox, sandboxed};
use serde_json::{Value, json};

const API_SERVER: &str = "--etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --secure-port 6444 --advertise-address 192.0.2.1
    --cert-dir certificates --token-auth-file tokens --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24
    --service-account-issuer test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key";

/// The fields whose default Drupe has too, but does not write into the object.
const UNWRITTEN: &str = "dnsPolicy schedulerName terminationMessagePath terminationMessagePolicy apiVersion kind volumeMode
    defaultMode successThreshold scheme divisor service expirationSeconds type podReplacementPolicy manualSelector whenDeleted whenScaled
    phase persistentVolumeReclaimPolicy serviceAccount partition revisionHistoryLimit";
/// The fields that each of the two chooses by itself.
const CHOSEN: &str = "uid creationTimestamp resourceVersion generation finalizers clusterIP clusterIPs ipFamilies ipFamilyPolicy controller-uid drupe.io/author drupe.io/changed";

fn start() -> [Daemon; 4] {
    sandbox::shell(
        "openssl genrsa -out accounts.key 2048; echo secret,admin,admin,system:masters >tokens",
    );
    let cluster = json!({ "server": "https://127.0.0.1:6444", "certificate-authority": sandbox::path("certificates/apiserver.crt") });
    let access = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
        "clusters": [{ "name": "a", "cluster": cluster }], "users": [{ "name": "a", "user": { "token": "secret" } }],
    });
    sandbox::write("kubernetes", access.to_string());
    let etcd = Daemon::start("etcd", &mut command("etcd", "--data-dir etcd"));
    let server = Daemon::start("apiserver", &mut command("kube-apiserver", API_SERVER));
    let wait_for = |what| {
        eventually(
            || kubectl(&format!("--kubeconfig kubernetes get {what}")).outcome(),
            |(succeeded, ..)| *succeeded,
        )
    };
    // The controller manager gives up if the server is not healthy within ten seconds.
    wait_for("--raw /healthz");
    let controllers = Daemon::start(
        "controllers",
        &mut command(
            "kube-controller-manager",
            "--kubeconfig kubernetes --leader-elect=false --secure-port 0",
        ),
    );
    wait_for("serviceaccount default");
    [controllers, server, etcd, master()]
}

/// Runs kubectl against Drupe and then against Kubernetes.
fn both(words: &str) -> [(bool, String, String); 2] {
    ["", "--kubeconfig kubernetes"].map(|flag| kubectl(&format!("{flag} {words}")).outcome())
}

fn documents(text: &str) -> impl Iterator<Item = (&str, String)> {
    text.split("\n---\n").map(|document| (document, sandbox::write("it.yaml", document)))
}

/// Returns each value that is not empty, by its path. Items of a list are known by their names.
fn leaves(value: &Value, path: &str) -> BTreeMap<String, Value> {
    let is_chosen = |name: &str| {
        CHOSEN.split(' ').any(|it| name.ends_with(it)) || path.is_empty() && name == "status"
    };
    let name = |(index, item): (usize, &Value)| {
        item["name"].as_str().map_or(index.to_string(), Into::into)
    };
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !is_chosen(name))
            .flat_map(|(name, it)| leaves(it, &format!("{path}.{name}")))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|it| leaves(it.1, &format!("{path}[{}]", name(it))))
            .collect(),
        _ if [json!(null), json!(""), json!(false), json!(0)].contains(value) => BTreeMap::new(),
        _ => [(path.into(), value.clone())].into(),
    }
}

fn differences(outputs: &[(bool, String, String); 2]) -> Vec<String> {
    let [ours, theirs] =
        outputs.each_ref().map(|(_, json, errors)| leaves(&json.parse().expect(errors), ""));
    let is_unwritten = |path: &str| {
        !ours.contains_key(path)
            && UNWRITTEN.split_whitespace().any(|it| path.ends_with(&format!(".{it}")))
    };
    let paths = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
    let differing = paths
        .into_iter()
        .filter(|path| ours.get(*path) != theirs.get(*path) && !is_unwritten(path));
    differing
        .map(|path| {
            format!(
                "{path} is {} here, and {} there",
                json!(ours.get(path)),
                json!(theirs.get(path))
            )
        })
        .collect()
}

#[test]
fn both_set_the_same_defaults_and_refuse_the_same_objects() {
    sandboxed!();
    let (_servers, mut faults) = (start(), Vec::new());
    for (_, file) in documents(include_str!("valid.yaml")) {
        faults.extend(differences(&both(&format!("create --dry-run=server -o json -f {file}"))));
    }
    for (document, file) in documents(include_str!("invalid.yaml")) {
        let outcomes = both(&format!("create --dry-run=server -f {file}"));
        let is_refused = |(succeeded, _, error): &(bool, String, String)| {
            !succeeded && !error.contains("error parsing")
        };
        faults.extend(
            (!outcomes.iter().all(is_refused)).then(|| format!("{document}: {outcomes:?}")),
        );
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Returns a paused Deployment with a random choice of fields and values.
fn random_manifest(rng: &mut fastrand::Rng) -> Value {
    let mut some = |items: &dyn Fn(&str, u8) -> Value| {
        Vec::from_iter(
            ["a", "b", "c"]
                .into_iter()
                .filter_map(|name| rng.bool().then(|| items(name, rng.u8(1..3)))),
        )
    };
    let env = some(&|name, value| json!({ "name": name, "value": value.to_string() }));
    let ports = some(
        &|name, value| json!({ "containerPort": name.as_bytes()[0], "protocol": if value == 1 { "TCP" } else { "UDP" } }),
    );
    let mut map = || {
        serde_json::Map::from_iter(
            some(&|name, value| json!([name, value.to_string()]))
                .iter()
                .map(|it| (it[0].as_str().unwrap().into(), it[1].clone())),
        )
    };
    let (labels, selector) = (map(), map());
    let mut manifest = deployment(
        "web",
        rng.u32(..3),
        json!({ "nodeSelector": selector, "containers": { "env": env, "ports": ports, "args": [rng.u8(..2).to_string()] } }),
    );
    (manifest["metadata"]["labels"], manifest["spec"]["paused"]) = (labels.into(), true.into());
    for (parent, field) in [
        ("/spec", "replicas"),
        ("/spec/template/spec", "nodeSelector"),
        ("/spec/template/spec/containers/0", "args"),
    ] {
        let fields = manifest.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        fields.retain(|name, value| name != field || *value != json!({}) && rng.bool());
    }
    manifest
}

#[test]
fn random_applies_by_three_managers_conflict_and_merge_alike() {
    sandboxed!();
    let (_servers, mut rng, mut conflicts) = (start(), fastrand::Rng::with_seed(1), 0);
    for step in 0..300 {
        let (manifest, manager) =
            (random_manifest(&mut rng), rng.choice(["ann", "bob", "cy"]).unwrap());
        let words = match rng.u8(..10) {
            // A scale to 0 leaves the replicas with no owner in Kubernetes, and with one in Drupe.
            0 if step > 0 => format!("scale deployment web --replicas {}", rng.u8(1..4)),
            1 if step > 0 => format!("label deployment web --overwrite a={}", rng.u8(1..3)),
            choice => format!(
                "apply --server-side --field-manager {manager} --force-conflicts={} -f {}",
                choice < 6,
                sandbox::write("it.json", manifest.to_string())
            ),
        };
        let [ours, theirs] = both(&words).map(|(succeeded, _, errors)| {
            let paths = errors
                .split_whitespace()
                .filter(|word| word.starts_with(".spec") || word.starts_with(".metadata"));
            (succeeded, BTreeSet::from_iter(paths.map(str::to_owned)))
        });
        assert_eq!(ours, theirs, "step {step}: {words} {manifest}");
        conflicts += usize::from(!ours.0);
        let differences = differences(&both("get deployment web -o json"));
        assert!(differences.is_empty(), "step {step}: {words} {manifest} {differences:#?}");
    }
    assert!(conflicts > 30, "only {conflicts} applies had a conflict");
}

/// Describes each object that a controller has created, without the random parts of names.
fn created(list: &str) -> Vec<String> {
    let describe = |item: &Value| {
        let (metadata, spec) = (&item["metadata"], &item["spec"]);
        let owner = metadata["ownerReferences"][0]["kind"].as_str().unwrap_or_default();
        let name = metadata["name"].as_str().unwrap();
        let name =
            if item["kind"] == "PersistentVolumeClaim" || spec["volumes"][0]["name"] == "data" {
                name
            } else {
                name.split('-').next().unwrap()
            };
        // Drupe labels the revisions of a StatefulSet as it does those of a DaemonSet.
        let labels = Vec::from_iter(
            metadata["labels"]
                .as_object()
                .into_iter()
                .flat_map(|it| it.keys())
                .filter(|_| item["kind"] != "ControllerRevision"),
        );
        let claims = Vec::from_iter(
            spec["volumes"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str()),
        );
        let pod = json!([
            spec["hostname"],
            spec["subdomain"],
            spec["priority"].as_i64().unwrap_or(0),
            spec["containers"][0]["resources"]
        ]);
        format!(
            "{} {name} of {owner}: {labels:?} {claims:?} {pod} {}",
            item["kind"], item["status"]["used"]
        )
    };
    let mut all = Vec::from_iter(
        list.parse::<Value>().unwrap()["items"].as_array().unwrap().iter().map(describe),
    );
    all.sort();
    all
}

#[test]
fn the_controllers_create_and_delete_the_same_objects() {
    sandboxed!();
    let _servers = start();
    sandbox::write("all.yaml", include_str!("workloads.yaml"));
    let steps = [
        ("apply -f all.yaml", 19),
        ("scale statefulset parallel --replicas 1", 17),
        (r#"patch job indexed -p {"spec":{"suspend":true}}"#, 15),
        ("delete deployment web --cascade=foreground", 12),
        ("delete statefulset ordered --cascade=orphan", 12),
        ("delete statefulset parallel", 10),
    ];
    for (words, count) in steps {
        assert!(both(words).iter().all(|(succeeded, ..)| *succeeded), "{words}");
        let look = || {
            both("get pods,pvc,replicasets,controllerrevisions,quota -o json")
                .map(|(_, list, _)| created(&list))
        };
        eventually(|| (words, look()), |(_, [ours, theirs])| ours == theirs && ours.len() == count);
    }
}
