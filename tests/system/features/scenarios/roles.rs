//! Public and private agents, as in DC/OS.

use super::*;

const BOARDS: [(&str, &str, &str); 3] =
    [("boss", "--role master", ""), ("gate", "--role public", ""), ("pi", "", "")];

fn with_roles(name: &str, replicas: u32, roles: &str) -> Value {
    annotated(deployment(name, replicas, json!({})), "drupe.io/roles", roles)
}

#[test]
fn a_node_is_a_master_a_private_agent_or_a_public_agent() {
    sandboxed!();
    let _fleet = fleet(&BOARDS);
    assert_eq!(column("nodes", 2), ["control-plane", "public", "<none>"]);
    assert_has(
        &drupe("label node boss node-role.kubernetes.io/public=").fails(),
        "choose one role",
    );
}

#[test]
fn a_public_agent_is_reserved_for_work_that_asks_for_its_role() {
    sandboxed!();
    let _fleet = fleet(&BOARDS);
    assert_eq!(column("nodes -l public_ip=true", 0), ["gate"]);
    apply(&pod(
        "selector",
        json!({ "nodeSelector": { "public_ip": "true" }, "tolerations": [{ "operator": "Exists" }] }),
    ));
    apply(&pod("named", json!({ "nodeName": "gate" })));
    apply(&with_roles("proxy", 1, "public"));
    wait_for_places("proxy", &["gate"]);
    for app in ["selector", "named"] {
        wait_for_places(app, &["Pending"]);
    }
    assert_has(
        &drupe("why named").succeeds(),
        "gate would fit with slave_public in the pod's drupe.io/roles",
    );
}

#[test]
fn a_workloads_roles_choose_private_agents_public_ones_or_either() {
    sandboxed!();
    let _fleet = fleet(&BOARDS);
    apply(&deployment("plain", 2, json!({})));
    apply(&with_roles("either", 2, "*, slave_public"));
    let app = json!({ "id": "/public", "instances": 2, "cpus": 0.1, "cmd": "trap exit TERM; sleep infinity & wait", "container": { "docker": { "image": IMAGE } }, "acceptedResourceRoles": ["slave_public"] });
    assert_eq!(apply(&app), "deployment.apps/public created\n");
    wait_for_places("plain", &["pi", "pi"]);
    wait_for_places("either", &["gate", "pi"]);
    wait_for_places("public", &["gate", "gate"]);
}

#[test]
fn one_command_converts_an_agent_and_moves_the_work_that_no_longer_belongs() {
    sandboxed!();
    let _fleet = fleet(&[("a", "", ""), ("b", "", "")]);
    apply(&deployment("app", 2, json!({})));
    apply(&with_roles("proxy", 1, "slave_public"));
    wait_for_places("app", &["a", "b"]);

    assert_has(&drupe("node role a public").succeeds(), "in default is evicted");
    wait_for_places("app", &["b", "b"]);
    wait_for_places("proxy", &["a"]);

    drupe("node role a private").succeeds();
    wait_for_places("proxy", &["Pending"]);
    assert_eq!((taints("a"), column("nodes -l public_ip=false", 0).len()), (Value::Null, 2));

    drupe("node role b master").succeeds();
    wait_for_places("app", &["a", "a"]);
}
