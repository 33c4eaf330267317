//! Tests of parsing and validating users' manifests.

use drupe_import::file;
use drupe_model::{Object, render};
use serde_json::Value;

/// Returns the objects, or the first error as `LINE: MESSAGE`.
fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Object>, String> {
    let documents = file::parse(bytes.as_ref())
        .map_err(|e| format!("{}: {}", e.line.unwrap_or(0), e.message))?;
    let read = |document: &file::Document| match drupe_model::read(&document.value) {
        Ok((object, _)) => Ok(object),
        Err(problems) => Err(format!("{}: {}", document.line(&problems[0].path), problems[0])),
    };
    documents.iter().map(read).collect()
}

/// Returns a pod manifest in which `rest` starts at line 8.
fn pod(rest: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec:\n  containers:\n  - name: c\n    image: i:1\n{rest}\n"
    )
}

/// `data/manifests.jsonl` is a recording of what kube-apiserver 1.34.3 accepted.
#[test]
fn validation_agrees_with_kubernetes() {
    let refused_only_by_drupe = ["ssd-null", "duplicate-yaml-key"];
    let mut cases = 0;
    for line in include_str!("data/manifests.jsonl").lines() {
        let case: Value = line.parse().unwrap();
        let (name, yaml) = (case["name"].as_str().unwrap(), case["yaml"].as_str().unwrap());
        let expected = case["accepted"] == true && !refused_only_by_drupe.contains(&name);
        let result = read(yaml);
        assert_eq!(result.is_ok(), expected, "{name}: {result:?}");
        cases += 1;
    }
    assert_eq!(cases, 52);
}

#[test]
fn each_error_gives_the_line_the_field_and_a_hint() {
    let cases = [
        (
            "  nodeselector: {}",
            "8: spec.nodeselector is an unknown field; did you mean nodeSelector?",
        ),
        (
            "    nodeSelector: {}",
            "8: spec.containers[0].nodeSelector is an unknown field; check its indentation",
        ),
        (
            "  nodeSelector:\n    a.b/c: x\n    a.b/c.d: 1",
            "10: spec.nodeSelector.a.b/c.d is the number 1, but must be text; put quotes around it",
        ),
        ("    args:\n    - a\n    - 5", "10: spec.containers[0].args[1] is the number 5"),
        (
            "    command: sleep 5",
            "8: spec.containers[0].command is the text \"sleep 5\", but must be a list",
        ),
        (
            "    ports:\n    - {containerPort: '80'}",
            "9: spec.containers[0].ports[0].containerPort is the text \"80\", but must be a number; write 80 without quotes",
        ),
        (
            "    ports:\n    - {containerPort: 53, protocol: udp}",
            "9: spec.containers[0].ports[0].protocol cannot be \"udp\"; did you mean UDP?",
        ),
        (
            "    resources:\n      limits: {memory: 1GB}",
            "9: spec.containers[0].resources.limits.memory is \"1GB\", which is not an amount",
        ),
        (
            "    volumeMounts:\n    - {name: v, mountPath: /v}",
            "9: spec.containers[0].volumeMounts[0].name is \"v\", but no volume has",
        ),
        (
            "  volumes:\n  - {name: v, hostPath: {path: '/a,ro=false'}}",
            "9: spec.volumes[0].hostPath.path is \"/a,ro=false\", but cannot hold a comma",
        ),
        ("  volumes:\n  - {name: v, csi: {driver: a}}", "9: spec.volumes[0].csi is not supported"),
        (
            "  securityContext: {seLinuxOptions: {user: a}}",
            "8: spec.securityContext.seLinuxOptions is not supported",
        ),
        (
            "  initContainers: [{name: d, image: i, compose: {hostPID: true}}]",
            "8: spec.initContainers[0].compose cannot be in an init",
        ),
        (
            "  initContainers: [{name: d, image: i, restartPolicy: Always, ports: &p [{containerPort: 1, hostPort: 1}]}, {name: e, image: i, restartPolicy: Always, ports: *p}]",
            "8: spec.initContainers[1].ports[0].hostPort takes port 1 a second time",
        ),
        ("  hostUsers: false", "8: spec.hostUsers is not supported"),
        (
            "  tolerations: [{key: a, effect: NoShedule}]",
            "8: spec.tolerations[0].effect cannot be \"NoShedule\"; did you mean NoSchedule?",
        ),
        (
            "  - {name: c, image: i}",
            "8: spec.containers[1].name is the name of an earlier container too",
        ),
        (
            "    livenessProbe: {periodSeconds: 5}",
            "8: spec.containers[0].livenessProbe needs exactly one of",
        ),
        (
            "    readinessProbe: {httpGet: {port: web}}",
            "8: spec.containers[0].readinessProbe.httpGet.port is \"web\", but the container has no port",
        ),
        (
            "    securityContext: {procMount: Unmasked}",
            "8: spec.containers[0].securityContext.procMount is not supported",
        ),
        (
            "    restartPolicy: Always",
            "8: spec.containers[0].restartPolicy can only be Always, and only in an init",
        ),
        ("  hostname:\u{a0}a\n  hostNetwork: true", "8: this line has a no-break"),
        ("  hostname: a\n  hostname: b", "9: duplicate"),
    ];
    for (rest, start) in cases {
        let error = read(pod(rest)).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn settings_that_would_silently_do_nothing_are_refused() {
    let daemons = |annotations: &str, labels: &str| {
        format!(
            "{{apiVersion: apps/v1, kind: DaemonSet, metadata: {{name: d, annotations: {{{annotations}}}}}, spec: {{selector: {{matchLabels: {{a: b}}}}, \
             template: {{metadata: {{labels: {{a: b, {labels}}}}}, spec: {{containers: [{{name: c, image: i}}]}}}}}}}}"
        )
    };
    let ingress = |route: &str| {
        format!(
            "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: i}}, spec: {{rules: [{{host: '*.a.example', http: {{paths: [{{{route}}}]}}}}]}}}}"
        )
    };
    let backend = "backend: {service: {name: s, port: {number: 80}}}";
    read(daemons("", "")).unwrap();
    read(ingress(&format!("path: /, pathType: Prefix, {backend}"))).unwrap();
    let cases = [
        (daemons("drupe.io/max-unavailable: '5'", ""), "is unknown"),
        (daemons("drupe.io/collections: /a", ""), "has no effect here"),
        (daemons("", "pod-template-hash: x"), "belongs to a Deployment's pod"),
        (ingress(&format!("path: /, pathType: prefx, {backend}")), "must be Exact"),
        (ingress(&format!("path: a, pathType: Exact, {backend}")), "must start with '/'"),
        (ingress("path: /, pathType: Prefix"), "backend.service.name"),
    ];
    for (text, cause) in cases {
        let error = read(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_memory_limit_too_low_to_run_is_reported() {
    let cases = [
        (
            "    resources:\n      limits: {memory: 512m}",
            "spec.containers[0].resources.limits.memory is 512m, but no container starts",
        ),
        (
            "  initContainers: [{name: d, image: i, resources: {limits: {memory: 1Mi}}}]",
            "spec.initContainers[0].resources",
        ),
    ];
    for (rest, start) in cases {
        let problem = render::unrunnable("spec", read(pod(rest)).unwrap()[0].template().unwrap().1);
        assert!(problem.unwrap().to_string().starts_with(start), "{rest}");
    }
}

#[test]
fn an_image_must_be_a_valid_reference() {
    let accepts = |image: &str| read(pod("").replace("i:1", &format!("'{image}'"))).is_ok();
    assert!(["nginx", "Registry.example:5000/a/b:RC1", "a@sha256:00"].into_iter().all(accepts));
    assert!(!["BusyBox", "busybox:", "a/../b", "a b", "a?x=1"].into_iter().any(accepts));
}

#[test]
fn an_architecture_alias_gets_a_hint_with_the_right_name() {
    let cases = [
        ("arch", "aarch64", "arm64"),
        ("arch", "armv7l", "armv7"),
        ("arch", "x86_64", "amd64"),
        ("kubernetes.io/arch", "armv7l", "arm"),
    ];
    for (key, theirs, ours) in cases {
        let text = pod(&format!("  nodeSelector: {{{key}: {theirs}}}"));
        let (_, warnings) =
            drupe_model::read(&file::parse(text.as_bytes()).unwrap()[0].value).unwrap();
        assert_eq!(warnings[0].hint, Some(format!("in {key}, {theirs} is spelled {ours}")));
    }
    assert!(
        read(pod("  nodeSelector: {arch: arm/v7}"))
            .unwrap_err()
            .ends_with("arm/v7 is spelled armv7")
    );
}

#[test]
fn defaults_exported_by_kubernetes_cause_no_warnings() {
    let exported = pod(
        "    terminationMessagePolicy: File\n  dnsPolicy: ClusterFirst\n  securityContext: {}\n  hostPID: false\n  priority: 0\n  tolerations: [{operator: Exists, effect: ''}]",
    );
    let (_, warnings) =
        drupe_model::read(&file::parse(exported.as_bytes()).unwrap()[0].value).unwrap();
    assert_eq!(warnings, []);
}

#[test]
fn encoding_and_line_endings_make_no_difference() {
    let plain = pod("    args:\n    - |\n      café\n      two");
    let windows =
        format!("\u{feff}---\r\n# nothing\r\n---\r\n{}---\r\n", plain.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = read(&plain).unwrap();
    for bytes in
        [windows.as_bytes(), &utf16, serde_json::to_string(&expected[0]).unwrap().as_bytes()]
    {
        assert_eq!(read(bytes).unwrap(), expected);
    }
}

#[test]
fn files_that_would_exhaust_memory_are_refused() {
    let aliases: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let variables: String =
        (1..60).map(|n| format!("    - {{name: V{n}, value: $(V{0})$(V{0})}}\n", n - 1)).collect();
    let cases = [
        (format!("a0: &a0 [x]\n{aliases}"), "too complex"),
        ("[".repeat(100_000), "limit"),
        (" ".repeat(file::MAX_FILE_BYTES + 1), "over 64 MiB"),
        (
            pod(&format!("    env:\n    - {{name: V0, value: x}}\n{variables}")),
            "with its variables expanded",
        ),
    ];
    for (text, cause) in cases {
        let error = read(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_integer_may_be_written_with_a_decimal_point() {
    let read = |port: f64| {
        let containers = serde_json::json!([{ "name": "c", "image": "x", "ports": [{ "containerPort": port }] }]);
        let pod = serde_json::json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": { "containers": containers } });
        drupe_model::read(&pod).ok().map(|(pod, _)| {
            pod.to_json()["spec"]["containers"][0]["ports"][0]["containerPort"].take()
        })
    };
    assert_eq!([read(80.0), read(80.5)], [Some(80.into()), None]);
}

#[test]
fn a_config_map_cannot_have_one_key_twice() {
    let text = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: v}, binaryData: {k: dg==}}";
    assert_eq!(read(text).unwrap_err(), "1: binaryData.k is also a key of data");
}
