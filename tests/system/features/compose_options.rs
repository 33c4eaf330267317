//! The keys of a Compose file that reach the runtime, and services that find each other across pods.

use drupe_harness::builder;

use crate::prelude::*;

on_both_runtimes!(limits_labels_ports_and_an_images_health_check_work);

const SLEEP: &str = "[sh, -c, 'trap exit TERM; sleep infinity & wait']";

fn apply_stack(text: &str) -> String {
    apply_text(&text.replace("SLEEP", SLEEP))
}

fn limits_labels_ports_and_an_images_health_check_work(flavour: Flavour) {
    let (_master, podman) = (network::master(), builder::start());
    let board = Board::join_with(flavour, "pi", 2, "");
    sandbox::write(
        "Dockerfile",
        format!("FROM {IMAGE}\nHEALTHCHECK --interval=1s CMD test -e /tmp/well\n"),
    );
    sh(&format!("mkdir empty; {podman} build --format docker -f Dockerfile -t checked empty"));
    drupe(&format!("push checked --builder {podman}")).succeeds();
    apply_stack(
        "
name: app
services:
  db:
    image: drupe.internal/default/checked
    command: [sh, -c, 'trap exit TERM; echo hello >/tmp/index.html; httpd -h /tmp; sleep infinity & wait']
    ports: ['80']
    ipc: shareable
    pids_limit: 50
    ulimits: {nofile: {soft: 100, hard: 200}, nproc: 1000}
    labels: [example.owner=ada]
    logging: {options: {max-size: 5m}}
  web:
    image: IMAGE
    command: SLEEP
    network_mode: service:db
    ipc: service:db
    depends_on: {db: {condition: service_healthy}}
",
    );
    eventually(
        || drupe("describe pods").succeeds(),
        |it| it.contains("Readiness probe of db failed"),
    );
    assert_eq!(board.running().lines().count(), 1);
    let details: Value =
        board.runtime(&format!("inspect {}", board.running())).succeeds().parse().unwrap();
    assert_eq!(
        (&details[0]["Config"]["Labels"]["example.owner"], &details[0]["HostConfig"]["PidsLimit"]),
        (&json!("ada"), &json!(50))
    );
    let log = details[0]["HostConfig"]["LogConfig"].to_string();
    assert!(log.contains("5242880") || log.contains("5.243MB"), "{log}");
    // The soft limit of a process that the runtime has added with `exec` is sometimes the hard one.
    let limits = exec("ds/app -c db", "touch /tmp/well; grep 'open files' /proc/1/limits");
    assert_eq!(Vec::from_iter(limits.split_whitespace())[3..5], ["100", "200"]);
    rollout("daemonset/app").succeeds();
    let namespace = |service| exec(&format!("ds/app -c {service}"), "readlink /proc/self/ns/ipc");
    assert_eq!(namespace("db"), namespace("web"));

    let picked =
        get("pods")["items"][0]["status"]["containerStatuses"][0]["pickedPorts"][0]["hostPort"]
            .as_u64()
            .unwrap();
    assert_has(&drupe("describe pods").succeeds(), &format!("80 on the board's {picked}"));
    assert_eq!(sh(&format!("curl -s {}:{picked}", board.address)), "hello\n");
}

#[test]
fn a_service_that_is_placed_apart_and_one_on_an_external_network_are_found_by_name() {
    sandboxed!();
    let _master = network::master();
    let _boards =
        (Board::join("hub", 2, "--label ssd=true"), Board::join("edge", 3, "--label ssd=false"));
    let server = |text: &str| {
        format!(
            "image: IMAGE, command: [sh, -c, 'trap exit TERM; echo {text} >>/d/index.html; httpd -h /d; sleep infinity & wait']"
        )
    };
    let stack = |rest: &str| {
        format!(
            "name: shop\nx-drupe: {{selector: ssd=false}}\nvolumes: {{data: }}\nnetworks: {{proxy: {{external: true}}}}\nservices:\n  web: {{{}, tmpfs: /d, networks: [default, proxy]}}\n{rest}",
            server("web")
        )
    };
    let placed = "volumes: ['data:/d'], environment: ['KEY=${HOME}'], deploy: {placement: {constraints: [node.labels.ssd == true]}}";
    apply_stack(&stack(&format!("  db: {{{}, {placed}}}", server("db"))));
    wait_for_places("shop-db", &["hub"]);
    wait_for_places("shop", &["edge"]);
    eventually_eq(|| exec("ds/shop", "wget -qO- db"), "db\n");
    eventually_eq(
        || exec("deployment/shop-db", "wget -qO- web; test -n \"$KEY\" && echo key"),
        "web\nkey\n",
    );
    assert_eq!(get("pvc shop.data")["spec"], json!({}));

    apply_stack(
        "name: gate\nx-drupe: {selector: ssd=false}\nnetworks: {front: {external: true, name: proxy}, shop_default: {external: true}}\nservices:\n  in: {image: IMAGE, command: SLEEP, networks: [front, default]}\n  out: {image: IMAGE, command: SLEEP}\n  guest: {image: IMAGE, command: SLEEP, networks: [shop_default, default]}",
    );
    eventually_eq(|| exec("ds/gate -c in", "wget -qO- web"), "web\n");
    eventually_eq(|| exec("ds/gate -c guest", "wget -qO- web"), "web\n");
    assert_has(&exec("ds/gate -c out", "wget -T 2 -qO- web || echo unreachable"), "unreachable");

    assert_has(&apply_stack(&stack("")), "deployment.apps/shop-db deleted");
    wait_for_places("shop-db", &[]);
    assert_eq!(
        (column("services -l drupe.io/part-of", 0).len(), column("pvc", 0)),
        (0, vec!["shop.data".to_owned()])
    );
}
