//! Keeping users off the managers, as in Mirantis Kubernetes Engine.

use super::*;

const BOARDS: [(&str, &str, &str); 2] = [("boss", "--role master", ""), ("pi", "", "")];

fn tolerating(name: &str, toleration: Value) -> Value {
    deployment(name, 2, json!({ "tolerations": [toleration] }))
}

fn by_name() -> Value {
    json!({ "key": MANAGER, "operator": "Exists" })
}

fn tolerations(what: &str) -> Value {
    get(what)["spec"]["template"]["spec"]["tolerations"].take()
}

#[test]
fn managers_and_registry_nodes_carry_a_taint_that_the_mirantis_toleration_matches() {
    sandboxed!();
    let _fleet = fleet(&BOARDS);
    drupe("label node pi node-role.kubernetes.io/registry=").succeeds();
    for node in ["boss", "pi"] {
        assert_eq!(taints(node), json!([{ "key": MANAGER, "effect": "NoSchedule" }]));
    }
    apply(&tolerating("web", json!({ "key": "com.docker.ucp.manager", "operator": "Exists" })));
    wait_for_places("web", &["boss", "pi"]);
}

#[test]
fn the_two_switches_are_off_at_first_and_only_an_administrator_turns_them() {
    sandboxed!();
    let _master = master();
    let ada = User::add("ada", "--role admin");
    let settings = || get("settings cluster")["spec"].take();
    assert_eq!(
        [&settings()["allowAdminsOnManagers"], &settings()["allowUsersOnManagers"]],
        [false, false]
    );
    assert_has(
        &ada.drupe("settings allowUsersOnManagers=true").fails(),
        "ada lacks the role admin in every namespace",
    );
    kubectl(r#"patch settings cluster --type merge -p {"spec":{"allowAdminsOnManagers":true}}"#)
        .succeeds();
    assert_eq!(
        [&settings()["allowAdminsOnManagers"], &settings()["allowUsersOnManagers"]],
        [true, false]
    );
}

#[test]
fn a_switch_gives_new_workloads_the_toleration_and_leaves_old_ones_alone() {
    sandboxed!();
    let _fleet = fleet(&BOARDS);
    let (ada, robot) =
        (User::add("ada", "--role deployer"), User::add("default/robot", "--role deployer"));
    let plain = |name| deployment(name, 2, json!({}));
    ada.apply(&plain("old")).succeeds();

    drupe("settings allowAdminsOnManagers=true").succeeds();
    apply(&plain("admins"));
    ada.apply(&plain("early")).succeeds();
    drupe("settings allowUsersOnManagers=true").succeeds();
    robot.apply(&plain("robots")).succeeds();
    assert_has(&robot.apply(&plain("robots")).succeeds(), "unchanged");
    ada.apply(&deployment("old", 1, json!({}))).succeeds();
    let found =
        ["admins", "robots", "early", "old"].map(|name| tolerations(&format!("deployment {name}")));
    assert_eq!(found, [json!([by_name()]), json!([by_name()]), Value::Null, Value::Null]);
    wait_for_places("robots", &["boss", "pi"]);

    ada.apply(&tolerating("old", by_name())).succeeds();
    wait_for_places("old", &["boss", "pi"]);
}

#[test]
fn what_an_administrator_deploys_in_kube_system_always_gets_the_toleration() {
    sandboxed!();
    let _master = master();
    let ada = User::add("ada", "--role deployer -n kube-system");
    drupe("apply -n kube-system -f")
        .arg(sandbox::write("dns.json", deployment("dns", 1, json!({})).to_string()))
        .succeeds();
    ada.apply(&deployment("hers", 1, json!({}))).succeeds();
    let found =
        ["dns", "hers"].map(|name| tolerations(&format!("deployment {name} -n kube-system")));
    assert_eq!(found, [json!([by_name()]), Value::Null]);
}

#[test]
fn with_the_switch_off_a_user_cannot_place_a_pod_on_a_manager() {
    sandboxed!();
    let _fleet = fleet(&BOARDS);
    let (ada, everything) = (User::add("ada", "--role deployer"), json!({ "operator": "Exists" }));
    drupe("grant ada scheduler --collection /").succeeds();
    apply(&tolerating("named", by_name()));
    apply(&tolerating("general", everything.clone()));
    apply(&pod("bare", json!({ "nodeName": "boss" })));
    wait_for_places("general", &["boss", "pi"]);

    let refused = [
        ada.apply(&tolerating("own", by_name())).fails(),
        ada.apply(&tolerating("own", json!({ "key": "com.docker.ucp.manager" }))).fails(),
        ada.apply(&pod("own", json!({ "nodeName": "boss", "tolerations": [everything] }))).fails(),
        ada.apply(&deployment("own", 1, json!({ "nodeName": "boss" }))).fails(),
        ada.kubectl("set image deployment/named main=other").fails(),
        ada.kubectl("set image pod/bare main=other").fails(),
        ada.kubectl(r#"patch deployment general -p {"spec":{"replicas":9}}"#).fails(),
        ada.kubectl(r#"patch deployment named -p {"spec":{"replicas":9}}"#).fails(),
    ];
    refused.iter().for_each(|error| assert_has(error, "users may not deploy on manager nodes"));

    apply(&deployment("modest", 0, json!({})));
    ada.kubectl(r#"patch deployment modest -p {"spec":{"replicas":1}}"#).succeeds();
    assert_eq!(column("replicasets -l app=modest", 1), ["1"]);

    let mut daemon = tolerating("daemon", everything.clone());
    daemon["kind"] = json!("DaemonSet");
    daemon["spec"].as_object_mut().unwrap().remove("replicas");
    ada.apply(&daemon).succeeds();
    ada.apply(&tolerating("own", everything)).succeeds();
    ada.kubectl("set env deployment/general HERS=1").succeeds();
    ada.apply(&pod("early", json!({ "nodeName": "late" }))).succeeds();
    let _late = agent("late", &format!("--token {}", token("--role master")));
    wait_for_node("late", "Ready");
    for (app, nodes) in [
        ("daemon", &["pi"][..]),
        ("own", &["pi"; 2]),
        ("general", &["pi"; 2]),
        ("early", &["Pending"]),
    ] {
        wait_for_places(app, nodes);
    }
}

#[test]
fn a_grant_confines_work_to_a_collection_and_one_on_the_root_takes_precedence() {
    sandboxed!();
    let _fleet = fleet(&[
        ("a", "--collection /shared/site-a/hall", ""),
        ("b", "--collection /shared/site-ab", ""),
        ("c", "--collection /private", ""),
    ]);
    let (ada, bob) = (
        User::add("ada", "--role deployer --collection /shared/site-a"),
        User::add("bob", "--role deployer"),
    );
    let work = |name| deployment(name, 3, json!({}));
    ada.apply(&work("hers")).succeeds();
    bob.apply(&deployment("his", 2, json!({}))).succeeds();
    wait_for_places("hers", &["a"; 3]);
    wait_for_places("his", &["a", "b"]);
    assert_has(
        &ada.apply(&annotated(work("hers"), "drupe.io/collections", "/")).fails(),
        "ada may not schedule on /;",
    );
    assert_has(
        &ada.kubectl("set env deployment/his A=1").fails(),
        "ada may not schedule on /shared;",
    );

    drupe("grant ada scheduler --collection /").succeeds();
    ada.apply(&work("wide")).succeeds();
    wait_for_places("wide", &["a", "b", "c"]);

    drupe("node collection b /private").succeeds();
    wait_for_places("his", &["a", "a"]);
}

#[test]
fn a_compromised_board_gets_no_confined_pods_and_cannot_use_the_api() {
    sandboxed!();
    let (mut agents, _master, _runtime) =
        fleet(&[("vault", "--collection /vault --role public", ""), ("taken", "", "")]);
    agents[1].end(Signal::SIGTERM);
    for claim in ["drupe.io/collection=vault", "node-role.kubernetes.io/public="] {
        assert_has(
            &drupelet("taken", &format!("--label {claim}")).fails(),
            "a board cannot give itself",
        );
    }
    let _taken = agent("taken", "--label public_ip=true --label site=vault");
    eventually_eq(|| column("nodes -l site=vault", 1), ["Ready"]);

    let ada = User::add("ada", "--role deployer --collection /vault");
    ada.apply(&annotated(deployment("secret", 2, json!({})), "drupe.io/roles", "*,public"))
        .succeeds();
    apply(&annotated(deployment("proxy", 2, json!({})), "drupe.io/roles", "public"));
    wait_for_places("secret", &["vault"; 2]);
    wait_for_places("proxy", &["vault"; 2]);

    // The board's certificate must not open the API. `mqtt_server.rs` shows that it cannot speak as
    // another board.
    let with_its_key = format!(
        "--silent --insecure --cert taken/cert.pem --key taken/key.pem https://{API}/api/v1/secrets"
    );
    assert_has(&command("curl", &with_its_key).succeeds(), "Unauthorized");
}
