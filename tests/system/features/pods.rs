//! Pods of several containers, their probes, their identity and their images.

use crate::prelude::*;

on_both_runtimes!(
    containers_start_in_order_and_share_a_network,
    startup_readiness_and_liveness_probes_take_effect,
    the_security_context_reaches_the_process,
    a_private_image_is_pulled_with_a_secret,
);

fn containers_start_in_order_and_share_a_network(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    apply_text(
        r#"
apiVersion: v1
kind: Pod
metadata: {name: p, labels: {app: p}}
spec:
  terminationGracePeriodSeconds: 0
  volumes: [{name: www, emptyDir: {}}]
  initContainers:
  - {name: first, image: IMAGE, command: [sh, -c, 'echo init >>/www/index.html'], volumeMounts: &www [{name: www, mountPath: /www}]}
  - {name: sidecar, image: IMAGE, command: [httpd, -f, -h, /www], volumeMounts: *www, restartPolicy: Always,
     ports: [{containerPort: 80, hostPort: 8080}], startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 60}}
  containers:
  - name: main
    image: IMAGE
    command: [sh, -c, 'wget -qO- 127.0.0.1; echo $NODE $POD $APP $IP $(IP) $(hostname); exec sleep infinity']
    env:
    - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
    - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
    - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: other, image: IMAGE, command: [sleep, infinity]}
"#,
    );
    kubectl("wait --for condition=Ready pod/p --timeout 90s").succeeds();
    let expected =
        format!("init\npi default p {0} {0} p\n", text(&get("pod p")["status"]["podIP"]));
    eventually_eq(|| logs("p"), expected);
    assert_eq!(column("pod p", 1), ["3/3"]);

    // When one container dies, the other containers, the host port and the finished init container
    // must not change.
    let id = get("pod p")["status"]["containerStatuses"][1]["containerID"].take();
    runtime.run(&format!("kill {}", text(&id).rsplit('/').next().unwrap()));
    eventually_eq(
        || (column("pod p", 1), column("pod p", 3)),
        (vec!["3/3".to_owned()], vec!["1".to_owned()]),
    );
    assert_eq!(sh("curl -s 127.0.0.1:8080"), "init\n");

    drupe("delete pod p").succeeds();
    assert_eq!(
        (runtime.list("ps --all --quiet"), sh("find pi -name index.html")),
        Default::default()
    );
}

fn startup_readiness_and_liveness_probes_take_effect(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let container = json!({
        "command": script("touch /tmp/alive; httpd -h /tmp"),
        "ports": [{ "name": "web", "containerPort": 80 }],
        "startupProbe": { "exec": { "command": ["test", "-e", "/tmp/started"] }, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 300 },
        "readinessProbe": { "httpGet": { "path": "/ready", "port": "web" }, "periodSeconds": 1, "failureThreshold": 1 },
        "livenessProbe": { "httpGet": { "path": "/alive", "port": 80 }, "periodSeconds": 1, "timeoutSeconds": 30 },
    });
    apply(&pod("p", json!({ "containers": container })));
    wait_for_pods("p", &["Running"]);
    assert_eq!(column("pod p", 1), ["0/1"]);
    for (change, ready, restarts) in [
        ("touch started ready", "1/1", "0"),
        ("rm ready", "0/1", "0"),
        ("touch ready", "1/1", "0"),
        ("rm alive", "0/1", "1"),
    ] {
        exec("p", &format!("cd /tmp; {change}"));
        eventually_eq(|| [1, 3].map(|index| column("pod p", index).concat()), [ready, restarts]);
    }
    assert_has(&kubectl("describe pod p").succeeds(), "404");
}

fn the_security_context_reaches_the_process(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let own = json!({ "runAsGroup": 2000, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
    let shared = json!({ "runAsUser": 1000, "fsGroup": 3000, "runAsNonRoot": true });
    apply(&pod(
        "p",
        json!({ "securityContext": shared, "containers": { "securityContext": own } }),
    ));
    apply(&pod("root", json!({ "securityContext": { "runAsNonRoot": true } })));
    wait_for_pods("p", &["Running"]);
    let found = exec("p", "id -u; id -G; grep -E 'CapBnd|NoNewPrivs' /proc/1/status; touch /etc/x");
    assert_eq!(
        found,
        "1000\n2000 3000\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\ntouch: /etc/x: Read-only file system\n"
    );
    wait_for_pods("root", &["CreateContainerError"]);
    assert_has(&drupe("describe pod root").succeeds(), "runAsNonRoot");
}

fn a_private_image_is_pulled_with_a_secret(flavour: Flavour) {
    let (agent, _master, runtime) = &one_board(flavour);
    let image = format!("{REGISTRY}/private:1");
    let open = registry(json!({ "addr": REGISTRY }));
    runtime.publish(IMAGE, &image);
    drop(open);
    let _registry = private_registry();

    apply(&pod(
        "p",
        json!({ "containers": { "image": image }, "imagePullSecrets": [{ "name": "login" }] }),
    ));
    eventually(|| column("pod p", 2).concat(), |status| status.contains("ImagePull"));
    kubectl(&format!("create secret docker-registry login --docker-server {REGISTRY} --docker-username me --docker-password hunter2")).succeeds();
    wait_for_pods("p", &["Running"]);
    assert!(!agent.log().contains("hunter2"));
}
