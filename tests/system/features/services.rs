//! Services: names on a board, node ports, and endpoints for a proxy.

use crate::prelude::*;

on_both_runtimes!(a_service_has_a_name_on_its_board_and_a_node_port);

const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8000, nodePort: 30080}]}}";

/// Returns a Deployment whose pods serve their version and their node's name.
fn web(version: &str, replicas: u32) -> Value {
    let container = json!({
        "command": script(&format!("echo {version} $NODE >/tmp/index.html; httpd -p 8000 -h /tmp")),
        "env": [{ "name": "NODE", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }],
        "readinessProbe": { "tcpSocket": { "port": 8000 }, "periodSeconds": 1 },
    });
    deployment("web", replicas, json!({ "containers": container }))
}

fn a_service_has_a_name_on_its_board_and_a_node_port(flavour: Flavour) {
    let _fleet = one_board(flavour);
    apply(&pod("client", json!({})));
    wait_for_pods("client", &["Running"]);
    apply_text(SERVICE);
    let mut addresses = Vec::new();
    for version in ["v1", "v2"] {
        apply(&web(version, 1));
        let page = format!("{version} pi\n");
        eventually_eq(
            || exec("client", "wget -qO- web; wget -qO- web.default.svc.cluster.local"),
            page.repeat(2),
        );
        assert_eq!(sh("curl -s 127.0.0.1:30080"), page);
        addresses.push(exec("client", "grep svc /etc/hosts"));
    }
    assert_eq!(addresses[0], addresses[1]);
    assert_has(&kubectl("get services").succeeds(), "80:30080/TCP");
    assert_has(
        &drupe("apply -f")
            .arg(sandbox::write("twin.yaml", SERVICE.replace("name: web", "name: twin")))
            .fails(),
        "nodePort is taken",
    );

    kubectl("delete service web").succeeds();
    eventually_eq(|| exec("client", "grep svc /etc/hosts"), "");
    eventually(
        || command("curl", "--max-time 2 127.0.0.1:30080").outcome(),
        |(succeeded, ..)| !succeeded,
    );
}

/// The proxy is a pod on the public board. It mounts this machine's Traefik, since the test has no
/// image of it.
#[test]
fn traefik_on_a_public_board_follows_an_application_across_private_ones() {
    sandboxed!();
    let _master = network::master();
    let [gate, ..] = &[
        Board::join("gate", 2, "--role public"),
        Board::join("a", 3, ""),
        Board::join("b", 4, ""),
    ];
    drupe("user add default/traefik --role viewer").succeeds();
    drupe(&format!(
        "user kubeconfig default/traefik --server {}:6443 --output-file kubeconfig",
        network::SWITCH
    ))
    .succeeds();
    kubectl("create secret generic traefik --from-file kubeconfig").succeeds();

    let example = std::fs::read_to_string(sandbox::project("examples/proxy/traefik.yaml")).unwrap();
    let program = sh("readlink -f $(command -v traefik)");
    let mounts = "volumeMounts:\n            - {name: program, mountPath: /traefik}\n            - {name: lib, mountPath: /lib}\n            - {name: lib64, mountPath: /lib64}";
    let volumes = format!(
        "volumes:\n        - {{name: program, hostPath: {{path: {}}}}}\n        - {{name: lib, hostPath: {{path: /lib}}}}\n        - {{name: lib64, hostPath: {{path: /lib64}}}}",
        program.trim()
    );
    apply_text(
        &example
            .replace(
                "image: docker.io/library/traefik:3",
                "image: IMAGE\n          command: [/traefik]",
            )
            .replace("volumeMounts:", mounts)
            .replace("volumes:", &volumes),
    );

    drupe("cordon b").succeeds();
    apply(&web("v1", 1));
    let page = || command("curl", &format!("--silent --max-time 2 {}", gate.address)).outcome().1;
    eventually(|| (page(), logs("daemonset/traefik --tail 9")), |(page, _)| page == "v1 a\n");
    let slice = get("endpointslices")["items"][0].take();
    assert_eq!(slice["endpoints"][0]["addresses"], json!(["10.9.0.3"]));

    drupe("uncordon b").succeeds();
    drupe("drain a").succeeds();
    eventually_eq(page, "v1 b\n");
}
