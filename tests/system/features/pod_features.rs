//! Hooks, projected files, shared processes, deadlines and disk limits, with real containers.

use crate::prelude::*;

on_both_runtimes!(
    hooks_files_and_shared_processes,
    a_pod_that_passes_a_limit_is_stopped_and_says_why,
    volumes_that_an_administrator_wrote
);

fn hooks_files_and_shared_processes(flavour: Flavour) {
    let _fleet = one_board(flavour);
    kubectl("create secret generic key --from-literal key=s3").succeeds();
    let out = sandbox::path("out");
    apply_text(&format!(
        r#"
        apiVersion: v1
        kind: Pod
        metadata: {{name: app, labels: {{app: app}}}}
        spec:
          shareProcessNamespace: true
          containers:
            - name: main
              image: IMAGE
              command: [sh, -c, "trap 'echo term >>/out/log; exit' TERM; sleep 1001 & wait"]
              env: [{{name: POD, valueFrom: {{fieldRef: {{fieldPath: metadata.name}}}}}}]
              resources: {{limits: {{memory: 64Mi}}}}
              lifecycle:
                postStart: {{exec: {{command: [sh, -c, echo started >>/out/log]}}}}
                preStop: {{exec: {{command: [sh, -c, echo stopping >>/out/log]}}}}
              volumeMounts: [{{name: out, mountPath: /out, subPathExpr: $(POD)}}, {{name: all, mountPath: /all}}]
            - {{name: other, image: IMAGE, command: [sh, -c, "trap exit TERM; sleep 1002 & wait"]}}
          volumes:
            - {{name: out, hostPath: {{path: {}}}}}
            - name: all
              projected:
                sources:
                  - secret: {{name: key}}
                  - downwardAPI:
                      items:
                        - {{path: labels, fieldRef: {{fieldPath: metadata.labels}}}}
                        - {{path: memory, resourceFieldRef: {{containerName: main, resource: limits.memory, divisor: 1Mi}}}}
        "#,
        out.display()
    ));
    eventually_eq(|| column("pod app", 1), ["2/2"]);
    assert_eq!(exec("app -c main", "cat /all/key /all/memory /all/labels"), r#"s364app="app""#);
    assert_has(&exec("app -c main", "ps"), "sleep 1002");
    kubectl("label pod app tier=edge").succeeds();
    eventually(|| exec("app -c main", "cat /all/labels"), |labels| labels.contains("edge"));
    kubectl("delete pod app").succeeds();
    assert_eq!(sh("cat out/app/log"), "started\nstopping\nterm\n");
}

fn a_pod_that_passes_a_limit_is_stopped_and_says_why(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let fill = |path: &str| script(&format!("dd if=/dev/urandom of={path} bs=1M count=8"));
    let volumes = json!([{ "name": "tmp", "emptyDir": { "sizeLimit": "2Mi" } }]);
    apply(&pod(
        "volume",
        json!({ "volumes": volumes, "containers": { "command": fill("/t/big"), "volumeMounts": [{ "name": "tmp", "mountPath": "/t" }] } }),
    ));
    apply(&pod(
        "layer",
        json!({ "containers": { "command": fill("/big"), "resources": { "limits": { "ephemeral-storage": "2Mi" } } } }),
    ));
    apply(&pod(
        "modest",
        json!({ "containers": { "command": fill("/big"), "resources": { "limits": { "ephemeral-storage": "64Mi" } } } }),
    ));
    apply(&pod("late", json!({ "activeDeadlineSeconds": 2 })));
    for (name, script, policy) in [
        ("file", "echo no key >/dev/termination-log; exit 1", "File"),
        ("log", "echo no disk; exit 1", "FallbackToLogsOnError"),
    ] {
        apply(&pod(
            name,
            json!({ "restartPolicy": "Never", "containers": { "command": ["sh", "-c", script], "terminationMessagePolicy": policy } }),
        ));
    }
    eventually_eq(
        || column("pods", 2),
        ["Error", "DeadlineExceeded", "Evicted", "Error", "Running", "Evicted"],
    );
    assert_has(text(&get("pod volume")["status"]["message"]), "its limit is 2048 KiB");
    for (name, message) in [("file", "no key"), ("log", "no disk")] {
        assert_has(
            text(
                &get(&format!("pod {name}"))["status"]["containerStatuses"][0]["state"]["terminated"]
                    ["message"],
            ),
            message,
        );
    }
    eventually_eq(|| sh("find pi -name big"), "");
}

fn volumes_that_an_administrator_wrote(flavour: Flavour) {
    let _fleet = one_board(flavour);
    sh("mkdir disk secret; echo old >disk/file; ln -s ../secret disk/link");
    let node = "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [pi]}]}]}}";
    let local = format!("local: {{path: {}}}, {node}", sandbox::path("disk").display());
    for (name, source) in [
        ("disk", &*local),
        ("nas", "nfs: {server: 127.0.0.1, path: /export}, mountOptions: [retry=0]"),
    ] {
        let common = format!("storageClassName: {name}, accessModes: [ReadWriteOnce]");
        apply_text(&format!(
            "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {name}}}, spec: {{{common}, capacity: {{storage: 1Gi}}, {source}}}}}\n---
{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}}, spec: {{{common}, resources: {{requests: {{storage: 1Gi}}}}}}}}"
        ));
    }
    for (name, claim, sub_path) in
        [("whole", "disk", ""), ("sly", "disk", "link"), ("remote", "nas", "")]
    {
        let volumes = json!([{ "name": "v", "persistentVolumeClaim": { "claimName": claim } }]);
        apply(&pod(
            name,
            json!({ "volumes": volumes, "containers": { "volumeMounts": [{ "name": "v", "mountPath": "/v", "subPath": sub_path }] } }),
        ));
    }
    wait_for_pods("whole", &["Running"]);
    assert_eq!(exec("whole", "echo new >>/v/file; cat /v/file"), "old\nnew\n");
    for (pod, cause) in [("sly", "link is a link"), ("remote", "cannot mount 127.0.0.1:/export")] {
        eventually(
            || drupe(&format!("describe pod {pod}")).succeeds(),
            |page| page.lines().any(|line| line.contains("Warning") && line.contains(cause)),
        );
    }
    assert_has(&kubectl("describe pv disk").succeeds(), "default/disk");
    ["pods whole sly remote", "pvc disk", "pv disk"]
        .into_iter()
        .for_each(|what| _ = kubectl(&format!("delete {what}")).succeeds());
    assert_eq!(sh("cat disk/file"), "old\nnew\n");
}

#[test]
fn a_grpc_probe_asks_the_health_service() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let probed = |name, service| {
        pod(
            name,
            json!({ "hostNetwork": true, "containers": { "readinessProbe": { "grpc": { "port": 2379, "service": service }, "periodSeconds": 1 } } }),
        )
    };
    let etcd = Daemon::start("etcd", &mut command("etcd", "--data-dir etcd"));
    apply(&probed("known", ""));
    apply(&probed("unknown", "nonesuch"));
    eventually_eq(|| [column("pods", 1), column("pods", 2)], [["1/1", "0/1"], ["Running"; 2]]);
    drop(etcd);
    eventually_eq(|| column("pods", 1), ["0/1"; 2]);
}
