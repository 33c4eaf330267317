//! Users, service accounts, their roles, and the audit log.

use crate::prelude::*;

fn master_with_a_shop() -> Daemon {
    let master = master();
    apply(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "shop" } }));
    master
}

fn secret(namespace: &str, password: &str) -> Value {
    let metadata = json!({ "name": "db", "namespace": namespace });
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "password": password } })
}

#[test]
fn each_role_does_what_it_says_in_its_namespace_and_nothing_in_another() {
    sandboxed!();
    let _master = master_with_a_shop();
    for namespace in ["shop", "default"] {
        apply(&secret(namespace, namespace));
    }
    apply(&pod("foreign", json!({})));
    sandbox::write("pod.json", pod("p", json!({})).to_string());
    let users = ["viewer", "deployer", "admin"]
        .map(|role| User::add(&format!("{role}-1"), &format!("--role {role} -n shop")));
    // Each case has the lowest role that may run it: 0 is viewer, 1 is deployer, 2 is admin, and 3
    // is none of them.
    let cases = [
        ("get pods,deployments,nodes,events", 0),
        ("get secret db", 1),
        ("apply --dry-run -f pod.json", 1),
        ("user add shop/robot", 2),
        ("get pods -n default", 3),
        ("why foreign -n default", 3),
        ("logs foreign -n default", 3),
        ("get secret db -n default", 3),
        ("get secret none -n default", 3),
        ("delete pod foreign -n default", 3),
        ("label namespace shop a=b", 3),
        ("token create", 3),
        ("get users", 3),
        ("user kubeconfig viewer-1", 3),
    ];
    for (words, first) in cases {
        for (rank, user) in users.iter().enumerate() {
            let (succeeded, _, error) = user.drupe(words).outcome();
            assert!(
                succeeded == (rank >= first) && (succeeded || error.contains("forbidden")),
                "{rank} {words}: {error}"
            );
        }
    }
    assert_eq!(
        users[1].kubectl("get secrets -A -o jsonpath={.items[*].data.password}").succeeds(),
        "c2hvcA=="
    );
    assert_eq!(
        users[0].kubectl("get secrets,pods,namespaces -A -o name").succeeds(),
        "namespace/shop\n"
    );
    assert_eq!(users[0].drupe("plan -f pod.json").outcome().1, "");
    assert!(!users[1].drupe("plan -f pod.json").succeeds().contains("foreign"));
}

#[test]
fn a_privileged_pod_needs_a_grant() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let ada = User::add("ada", "--role admin");
    let specs = [
        (
            "a privileged container",
            json!({ "containers": { "securityContext": { "privileged": true } } }),
        ),
        ("hostPath", json!({ "volumes": [{ "name": "v", "hostPath": { "path": "/tmp" } }] })),
        ("hostNetwork", json!({ "hostNetwork": true })),
        ("hostPID", json!({ "hostPID": true })),
        ("hostIPC", json!({ "hostIPC": true })),
    ];
    for (field, spec) in &specs {
        assert_has(
            &ada.apply(&deployment("web", 1, spec.clone())).fails(),
            &format!("it has {field}, and ada lacks the role privileged"),
        );
    }
    drupe("grant ada privileged").succeeds();
    ada.apply(&deployment("web", 1, specs[2].1.clone())).succeeds();
    drupe("grant ada privileged --revoke").succeeds();
    assert_has(
        &ada.kubectl("set image deployment/web main=other").fails(),
        "lacks the role privileged",
    );
    wait_for_places("web", &["pi"]);
    // Either change would make a controller create more privileged pods.
    let (set, pod) = (&column("replicasets", 0)[0], &column("pods", 0)[0]);
    let disown = format!(
        r#"patch replicaset {set} --type merge -p {{"metadata":{{"ownerReferences":null}}}}"#
    );
    for words in [disown, format!("label pod {pod} app-")] {
        assert_has(&ada.kubectl(&words).fails(), "lacks the role privileged");
    }
}

#[test]
fn nobody_grants_more_than_they_hold() {
    sandboxed!();
    let _master = master_with_a_shop();
    let ada = User::add("ada", "--role admin -n shop --collection /shared/a");
    ada.drupe("user add shop/ci --role deployer --collection /shared/a/b").succeeds();
    ada.drupe("user kubeconfig shop/ci").succeeds();
    for words in [
        "ada admin -A",
        "ada viewer -n default",
        "ada privileged",
        "shop/ci scheduler --collection /shared",
    ] {
        assert_has(&ada.drupe(&format!("grant {words}")).fails(), "forbidden");
    }
    drupe("grant shop/ci viewer -A").succeeds();
    assert_has(&ada.drupe("user kubeconfig shop/ci").fails(), "which ada does not hold");

    let grant = &column("grants", 0)[0];
    assert_has(
        &ada.kubectl(&format!(
            r#"patch grant {grant} --type merge -p {{"spec":{{"namespace":""}}}}"#
        ))
        .fails(),
        "forbidden",
    );
}

#[test]
fn a_credential_ends_when_it_is_revoked_expires_or_loses_its_owner() {
    sandboxed!();
    let mut master = master_with_a_shop();
    let (ada, robot) = (User::add("ada", ""), User::add("shop/robot", ""));
    master.end(Signal::SIGKILL);
    let _master = drupe_harness::fleet::master();

    let path = "/api/v1/namespaces/default/pods?watch=true";
    assert_has(
        &ada.kubectl(&format!("get --raw {path}&resourceVersion=1")).fails(),
        "before your latest grant",
    );
    let mut watch = Daemon::start("watch", &mut ada.kubectl(&format!("get --raw {path}")));
    apply(&pod("seen", json!({})));
    watch.wait_for_log("seen");
    drupe("user revoke ada").succeeds();
    watch.wait();
    assert_has(&ada.drupe("get pods").fails(), "wrong, expired or revoked");

    drupe("user kubeconfig ada --ttl 1s --output-file brief").succeeds();
    eventually(
        || drupe("get pods --kubeconfig brief").outcome().2,
        |error| error.contains("expired"),
    );

    robot.drupe("get pods").succeeds();
    drupe("delete namespace shop").succeeds();
    drupe("delete user ada").succeeds();
    assert_has(&robot.drupe("get pods").fails(), "wrong, expired or revoked");
    assert_eq!(column("grants,credentials", 0), [""; 0]);
}

#[test]
fn each_change_is_recorded_with_its_author_and_without_its_values() {
    sandboxed!();
    let mut master = master_with_a_shop();
    let ada = User::add("ada", "--role deployer -n shop");
    for password in ["first-pw", "second-pw", "second-pw"] {
        ada.apply(&secret("shop", password)).succeeds();
    }
    assert_has(&ada.drupe("describe secret db").succeeds(), "password");
    ada.kubectl("delete secret db --dry-run=server").succeeds();
    ada.kubectl("delete secret db").succeeds();
    let log = master.log();
    master.end(Signal::SIGKILL);
    let _master = drupe_harness::fleet::master();

    let table = drupe("get audit").succeeds();
    let hers = table
        .lines()
        .map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>().join(" "))
        .filter(|line| line.starts_with("ada"));
    let expected = [
        "ada create shop secret/db <none>",
        "ada update shop secret/db data.password",
        "ada delete shop secret/db <none>",
    ];
    assert_eq!(hers.collect::<Vec<_>>(), expected);
    assert_has(&log, "ada: update secret/db shop data.password");
    let recorded = log + &get("audit").to_string();
    assert!(!recorded.contains("first-pw") && !recorded.contains("second-pw"), "{recorded}");
    assert_has(&drupe("delete audit --all").fails(), "not allowed");
}

#[test]
fn a_user_who_fills_her_connection_quota_blocks_only_herself() {
    sandboxed!();
    let _master = master();
    let (greedy, other) =
        (User::add("greedy", "--role viewer"), User::add("other", "--role viewer"));
    let token = sh("awk '/token:/ { print $2 }' greedy.kubeconfig");
    let mut curl =
        command("curl", "-sk --parallel --parallel-immediate --parallel-max 200 --oauth2-bearer");
    let watches = Daemon::start(
        "curl",
        curl.arg(token.trim()).arg(format!("https://{API}/api/v1/pods?watch=true&n=[1-140]")),
    );
    eventually(
        || greedy.drupe("get pods").outcome().2,
        |error| error.contains("128 connections open"),
    );
    other.drupe("get pods").succeeds();
    drop(watches);
    eventually_eq(|| greedy.drupe("get pods").outcome().0, true);
}
