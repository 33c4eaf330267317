//! A Compose stack, on real runtimes.

use crate::prelude::*;

on_both_runtimes!(
    an_images_own_volume_outlives_its_container,
    a_stack_runs_whole_and_an_edit_restarts_only_its_service
);

const STACK: &str = r#"
name: farm
x-common: &common
  image: ${IMAGE}
  stop_grace_period: 0s
services:
  web:
    <<: *common
    entrypoint: sh -c 'grep -w web /etc/hosts && touch /conf/own && wget -qO /tmp/index.html db_1:81 && cat /etc/motd /conf/sub/a >>/tmp/index.html && echo $$A $$B $$C >>/tmp/index.html && exec httpd -f -h /tmp'
    ports: ["${PORT:-8080}:80"]
    volumes: ["./motd:/etc/motd:ro", "./conf:/conf"]
    env_file: web.env
    environment: {A: yes, B: "${PASSWORD}"}
    depends_on: {db_1: {condition: service_healthy}}
  db_1:
    <<: *common
    entrypoint: [httpd, -f, -p, "81", -h, /data]
    volumes: ["data:/data"]
    healthcheck: {test: "wget -qO- 127.0.0.1:81", interval: 1s}
    depends_on: {setup: {condition: service_completed_successfully}}
  setup:
    <<: *common
    entrypoint: sh -c 'echo row >>/data/index.html'
    volumes: ["data:/data"]
  admin:
    <<: *common
    entrypoint: sleep infinity
    network_mode: host
    cap_add: [NET_ADMIN]
    devices: ["/dev/zero:/dev/sensor"]
    tmpfs: /scratch
  beside:
    <<: *common
    entrypoint: sleep infinity
    network_mode: service:db_1
    user: "1000:100"
volumes:
  data:
"#;

fn a_stack_runs_whole_and_an_edit_restarts_only_its_service(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let _other = board("other", "--label site=field");
    sh(
        "mkdir -p app/conf/sub; cd app; echo hello >motd; echo nested >conf/sub/a; echo C=from-file >web.env",
    );
    sandbox::write("app/.env", format!("IMAGE={IMAGE}\nPASSWORD=hunter2\n"));
    sandbox::write("app/compose.yaml", STACK);
    let deploy = || drupe("apply -f app/compose.yaml --node-selector site!=field").succeeds();
    let page = || command("curl", "--silent --max-time 2 127.0.0.1:8080").outcome().1;
    deploy();
    drupe("rollout status daemonset/farm --timeout 120s").succeeds();
    eventually_eq(page, "row\nhello\nnested\nyes hunter2 from-file\n");
    wait_for_places("farm", &["pi"]);
    assert!(!drupe("get all,configmaps -o json").succeeds().contains("hunter2"));
    assert_eq!(
        exec(
            "ds/farm -c admin",
            "ip link add probe type bridge; head -c 2 /dev/sensor | wc -c; grep -c ' /scratch tmpfs' /proc/mounts; wget -qO- db_1:81"
        ),
        "2\n1\nrow\n"
    );
    sh("ip link show probe");
    assert_eq!(
        exec("ds/farm -c beside", "id -u; id -g; wget -qO- 127.0.0.1:81"),
        "1000\n100\nrow\n"
    );
    assert!(deploy().lines().all(|line| line.ends_with("unchanged")));

    let before = runtime.running();
    sandbox::write("app/motd", "edited\n");
    deploy();
    eventually_eq(page, "row\nedited\nnested\nyes hunter2 from-file\n");
    assert_eq!(runtime.running().iter().filter(|id| !before.contains(id)).count(), 1);

    drupe("rollout undo daemonset/farm").succeeds();
    eventually_eq(page, "row\nhello\nnested\nyes hunter2 from-file\n");

    drupe("delete -f app/compose.yaml").succeeds();
    wait_for_pods("farm", &[]);
    assert_eq!((column("configmaps,secrets", 0), runtime.running()), Default::default());
    deploy();
    eventually(page, |page| page.starts_with("row\nrow\n"));
}

#[test]
fn a_deployment_that_was_made_of_a_stack_keeps_its_files() {
    sandboxed!();
    let _master = master();
    let metadata = |name| json!({ "name": name, "labels": { "drupe.io/stack": "farm" } });
    apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata("farm-files") }));
    let from = json!([{ "secretRef": { "name": "farm-files" } }]);
    let mut farm = deployment("farm", 0, json!({ "containers": { "envFrom": from } }));
    farm["metadata"] = metadata("farm");
    apply(&farm);
    assert_eq!(column("secrets", 0), ["farm-files"]);
}

fn an_images_own_volume_outlives_its_container(flavour: Flavour) {
    let (runtime, first) = (Runtime::start(flavour), master());
    let _agent = board("pi", "--label here=true");
    drop(board("away", ""));
    runtime
        .flavour
        .cli("import busybox.tar localhost/db:1 --change")
        .arg("VOLUME /data")
        .succeeds();
    let deploy = |version: &str, expected: &str| {
        let command = script(&format!("echo {version} >>/data/log; cat /data/log"));
        apply(
            &json!({ "name": "db", "services": { "db": { "image": "localhost/db:1", "command": command } }, "x-drupe": { "selector": "here=true" } }),
        );
        eventually_eq(|| logs("daemonset/db"), expected);
    };
    deploy("v1", "v1\n");
    deploy("v2", "v1\nv2\n");
    eventually_eq(|| column("pv", 1), ["Bound"]);
    drupe("delete daemonset db").succeeds();
    assert_eq!(column("pv", 1), ["Released"]);
    wait_for_pods("db", &[]);
    drupe("delete pv --all --wait=false").succeeds();
    eventually_eq(|| runtime.list("volume ls --quiet"), "");

    // The deleted volume waits for the offline board, so a restarted master sends the deletion to
    // every board again. The new data must survive that.
    deploy("v3", "v3\n");
    drop(first);
    let _second = master();
    wait_for_node("pi", "Ready");
    runtime.run(&format!("kill {}", runtime.running()[0]));
    eventually_eq(|| logs("daemonset/db"), "v3\nv3\n");
}
