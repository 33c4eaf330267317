//! Users who share a board are kept apart.

use std::io::Write;
use std::net::TcpListener;

use crate::prelude::*;

on_both_runtimes!(a_private_image_is_only_for_namespaces_that_can_pull_it);

fn deployer(namespace: &str) -> User {
    kubectl(&format!("create namespace {namespace}")).succeeds();
    User::add(&format!("{namespace}/ci"), "--role deployer")
}

fn a_private_image_is_only_for_namespaces_that_can_pull_it(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let [private, by_hand] = ["team/app:1", "by-hand:1"].map(|name| format!("{REGISTRY}/{name}"));
    let open = registry(json!({ "addr": REGISTRY }));
    [&private, &by_hand].into_iter().for_each(|image| publish_version(image, image, ""));
    runtime.run(&format!("pull {by_hand}"));
    drop(open);
    let _registry = private_registry();

    // The right login is the last in the list, and a wrong one is tried before it.
    let logins = [("", "stale"), ("/team/a", "wrong"), ("/team", "hunter2")];
    for (index, (path, password)) in logins.iter().enumerate() {
        let flags = format!(
            "--docker-server {REGISTRY}{path} --docker-username me --docker-password {password}"
        );
        kubectl(&format!("create secret docker-registry login-{index} {flags}")).succeeds();
    }
    let options = json!({ "pull-secrets": ["login-0", "login-1", "login-2"] });
    apply(
        &json!({ "name": "app", "services": { "a": { "image": private, "command": script("") } }, "x-drupe": options }),
    );
    rollout("daemonset/app").succeeds();

    let (eve, id) = (deployer("eve"), runtime.inspect(&private)["Id"].take());
    let id = text(&id).trim_start_matches("sha256:");
    let tries = [
        (&*private, "IfNotPresent"),
        (&private, "Always"),
        (&private, "Never"),
        (&id[..12], "Never"),
        (&by_hand, "IfNotPresent"),
    ];
    for (index, (image, policy)) in tries.iter().enumerate() {
        let container = json!({ "image": image, "imagePullPolicy": policy });
        eve.apply(&pod(&format!("p{index}"), json!({ "containers": container })))
            .args(["-n", "eve"])
            .succeeds();
    }
    let is_refused =
        |status: &String| status.contains("ImagePull") || status == "ErrImageNeverPull";
    eventually(|| column("pods -n eve", 2), |statuses| statuses.iter().all(is_refused));
    assert_eq!(runtime.running().len(), 1);
}

#[test]
fn a_users_pods_probes_and_services_cannot_reach_the_boards_loopback() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let (eve, secret) = (deployer("eve"), TcpListener::bind("127.0.0.1:9000").unwrap());
    let (visits, visited) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut client in secret.incoming().flatten() {
            _ = visits.send(());
            _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\nsecret");
        }
    });
    let command = script("echo public >/tmp/index.html; httpd -p 9001 -h /tmp");
    let on_host = pod("host", json!({ "hostNetwork": true, "containers": { "command": command } }));
    drupe("apply -n eve -f").arg(sandbox::write("host.json", on_host.to_string())).succeeds();
    let cut_off = json!({ "compose": { "network": "none", "restart": "Always" } });
    let mut probing = cut_off.clone();
    probing["readinessProbe"] = json!({ "httpGet": { "port": 9000 }, "periodSeconds": 1 });
    let service = |app: &str, ports: &[(u16, u16)]| {
        let ports = ports.iter().map(
            |(port, outer)| json!({ "name": format!("p{port}"), "port": port, "nodePort": outer }),
        );
        json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": app }, "spec": { "type": "NodePort", "selector": { "app": app }, "ports": Value::from_iter(ports) } })
    };
    for manifest in [
        pod("none", json!({ "containers": cut_off })),
        pod("probing", json!({ "containers": probing })),
        service("none", &[(9000, 30_002)]),
        service("host", &[(9000, 30_000), (9001, 30_001)]),
    ] {
        eve.apply(&manifest).args(["-n", "eve"]).succeeds();
    }
    let page = |port: u16| {
        crate::prelude::command("curl", &format!("--silent --max-time 2 127.0.0.1:{port}"))
            .outcome()
            .1
    };
    eventually_eq(|| page(30_001), "public\n");
    eventually_eq(|| column("pods -n eve", 2), ["Running"; 3]);
    assert_eq!([page(30_000), page(30_002)], ["", ""]);
    eventually(
        || drupe("describe pod probing -n eve").succeeds(),
        |it| it.contains("has no network"),
    );
    assert!(visited.try_recv().is_err());
    // A raw socket could also reach the loopback, so the pod must not be able to open one.
    assert_has(&exec("none -n eve", "ping -c 1 127.0.0.1"), "permission denied");
}
