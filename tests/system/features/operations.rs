//! Monitoring a fleet: metrics, health checks, JSON logs, `drupe status`, and Kubernetes' Python client.

use crate::prelude::*;

fn fetch(path: &str, kubeconfig: &str) -> String {
    let token = sh(&format!("awk '/token:/ {{ printf $2 }}' {kubeconfig} </dev/null"));
    let mut curl = command("curl", &format!("--silent --insecure https://{API}{path} -H"));
    curl.arg(format!("Authorization: Bearer {token}")).succeeds()
}

#[test]
fn status_and_metrics_say_what_is_wrong() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    assert_eq!(
        drupe("status").succeeds(),
        "1 of 1 boards and 0 of 0 pods are ready.\n\nNothing is wrong.\n"
    );
    drop(board("gone", ""));
    let _diskless = board("diskless", "--data-mount /var/data");
    wait_for_node("gone", "NotReady");
    apply(&deployment("picky", 5, json!({ "nodeSelector": { "no": "such" } })));
    apply(&pod("crash", json!({ "containers": { "command": ["false"] } })));
    apply(&pod("well", json!({})));
    let status = eventually(
        || drupe("status").succeeds(),
        |it| it.contains("crashing") && it.contains("1 of 7"),
    );
    for part in [
        "2 of 3 boards",
        "Boards that are offline: gone\n  drupe describe node gone\n",
        " and 2 more\n  drupe why pod/picky-",
        "Pods that keep crashing: default/crash\n",
        "Boards with DataDiskMissing: diskless\n",
    ] {
        assert_has(&status, part);
    }
    for line in status.lines().filter_map(|line| line.strip_prefix("  drupe ")) {
        eventually(|| drupe(line).outcome(), |(succeeded, ..)| *succeeded);
    }

    let json: Value = drupe("status -o json").succeeds().parse().unwrap();
    let most_severe = &json["problems"][0];
    assert_eq!(
        json!([most_severe["reason"], most_severe["kind"], most_severe["names"]]),
        json!(["Offline", "Node", ["gone"]])
    );
    assert_has(&drupe("top node gone").fails(), "did not answer");

    assert_eq!([fetch("/healthz", ""), fetch("/readyz", "")], ["ok"; 2]);
    assert_has(&fetch("/metrics", ""), "Unauthorized");
    let _scraper = User::add("default/prometheus", "");
    assert_has(&fetch("/metrics", "default-prometheus.kubeconfig"), "viewer -A");
    drupe("grant default/prometheus viewer -A").succeeds();
    let metrics = fetch("/metrics", "default-prometheus.kubeconfig");
    sh(&format!("promtool check metrics <{}", sandbox::write("metrics", &metrics)));
    for line in [
        r#"drupe_node_ready{node="gone"} 0"#,
        r#"drupe_nodes{status="Ready"} 2"#,
        r#"drupe_nodes_faulty{condition="DataDiskMissing"} 1"#,
        "drupe_pods_unplaced 5",
        r#"drupe_workload_pods_wanted{kind="Deployment",namespace="default",name="picky"} 5"#,
    ] {
        assert_has(&metrics, &format!("\n{line}\n"));
    }
}

#[test]
fn the_metrics_count_a_board_until_it_confirms_its_assignment() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let agent = board("pi", "");
    let wait_for_unconfirmed = |count: u32| {
        let line = format!("\ndrupe_nodes_unconfirmed {count}\n");
        eventually(|| kubectl("get --raw /metrics").succeeds(), |page| page.contains(&line));
    };
    wait_for_unconfirmed(0);
    agent.signal(Signal::SIGSTOP);
    apply(&pod("app", json!({})));
    wait_for_unconfirmed(1);
    agent.signal(Signal::SIGCONT);
    wait_for_unconfirmed(0);
}

#[test]
fn requests_that_could_do_more_than_was_meant_are_refused() {
    sandboxed!();
    let _master = master();
    sandbox::write("app.json", pod("app", json!({})).to_string());
    assert_has(&drupe("delete -f app.json -l tier=cache").fails(), "cannot be used with");
    assert_has(&drupe("upgrade os some.raucb --selector=").fails(), "it is empty");
    let terms = ["metadata.name!=x"; 17].join(",");
    assert_has(&kubectl("get pods --field-selector").arg(terms).fails(), "over 16 terms");
    assert_has(&fetch("/apis/drupe.io/v1/plan", "master/admin.kubeconfig"), "GET is not allowed");
    fetch("/apis/drupe.io/v1/authority?step=start --head", "master/admin.kubeconfig");
    assert_has(&drupe("ca finish").fails(), "there is no new CA");
}

#[test]
fn both_programs_log_json_on_request() {
    sandboxed!();
    let (_runtime, master) = (Runtime::start(Flavour::Podman), master_with("--log-format json"));
    let pi = board("pi", "--log-format json");
    for log in [master.log(), pi.log()] {
        let lines = Vec::from_iter(log.lines().map(|line| line.parse::<Value>().unwrap()));
        assert!(
            lines
                .iter()
                .any(|line| line["level"] == "INFO" && text(&line["message"]).contains("pi")),
            "{log}"
        );
    }
}

#[test]
fn the_master_logs_requests_commits_and_boards_only_at_the_debug_level_and_never_a_secret() {
    sandboxed!();
    let (_runtime, mut quiet) = (Runtime::start(Flavour::Podman), master_with(""));
    assert!(!quiet.log().contains("DEBUG"), "{}", quiet.log());
    quiet.end(Signal::SIGKILL);

    let master = master_with("--log-level trace --log-format json");
    let (token, _pi) = (token(""), board("pi", ""));
    drupe(&format!("get token {token}")).fails();
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "db" }, "stringData": { "password": "hunter2" } });
    std::fs::write(sandbox::path("secret.json"), secret.to_string()).unwrap();
    drupe("apply -f secret.json").succeeds();

    let log = master.log();
    let lines = Vec::from_iter(log.lines().map(|line| line.parse::<Value>().unwrap()));
    let has = |level: &str, span: Value| {
        lines.iter().any(|line| {
            let fields = span.as_object().unwrap();
            line["level"] == level
                && fields.iter().all(|(key, value)| line["spans"][0][key] == *value)
        })
    };
    let path = "/api/v1/namespaces/default/secrets/db";
    assert!(
        has(
            "DEBUG",
            json!({ "name": "request", "method": "PATCH", "path": path, "user": "admin" })
        ),
        "{log}"
    );
    assert!(has("DEBUG", json!({ "name": "commit" })), "{log}");
    assert!(has("TRACE", json!({ "name": "mqtt_connection", "node": "pi" })), "{log}");
    let admin = sh("awk '/token:/ { printf $2 }' master/admin.kubeconfig </dev/null");
    for secret in ["hunter2", "aHVudGVyMg", token.split('-').nth(2).unwrap(), &admin] {
        assert!(!log.contains(secret), "{log}");
    }
}

#[test]
fn the_master_stops_promptly_and_cleanly_on_sigterm() {
    sandboxed!();
    let (_runtime, mut master) = (Runtime::start(Flavour::Podman), master_with(""));
    let _pi = board("pi", "");
    let start = std::time::Instant::now();
    assert!(master.end(Signal::SIGTERM), "{}", master.log());
    // The master gives up on an engine that has not stopped after five seconds.
    assert!(start.elapsed().as_secs() < 5, "{:?}", start.elapsed());
    assert!(!master.log().contains("panic"), "{}", master.log());
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_terminal_gets_no_colour() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let commands = [
        "drupe status",
        "drupe get nodes -o json",
        "drupe describe node pi",
        "drupe completion bash",
        "drupe node logs pi",
        "drupe --help",
        "drupelet facts",
        "drupelet --help",
    ];
    for line in commands {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = with_programs("sh").args(["-c", line]).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
        let shown = with_programs("script")
            .env("NO_COLOR", "1")
            .args(["-qec", line, "/dev/null"])
            .succeeds();
        assert!(!shown.is_empty() && !shown.contains('\x1b'), "{line}");
    }
    let complete = "source <(drupe completion bash); COMP_WORDS=(drupe node reb); COMP_CWORD=2; _drupe drupe reb node; echo $COMPREPLY";
    assert_eq!(with_programs("bash").args(["-c", complete]).succeeds(), "reboot\n");
}

#[test]
fn kubernetes_python_client_works() {
    sandboxed!();
    // A board with no address would be in no EndpointSlice.
    sh(
        "ip link add eth0 up type veth peer name other; ip link set other up; ip address add 192.168.7.2/24 dev eth0",
    );
    let _fleet = one_board(Flavour::Podman);
    let python = sandbox::project("target/python/bin/python");
    with_programs(python).arg(sandbox::project("tests/clients/python.py")).arg(IMAGE).succeeds();
}

#[test]
fn an_agent_s_log_level_is_raised_and_lowered_from_the_master() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let agent = board("pi", "");
    let calls = || agent.log().matches("called the runtime").count();
    assert_eq!(calls(), 0);

    drupe("node log-level pi debug").succeeds();
    apply(&pod("first", json!({})));
    wait_for_pods("first", &["Running"]);
    assert_has(&drupe("node logs pi").succeeds(), "called the runtime");

    drupe("node log-level pi info").succeeds();
    apply(&pod("second", json!({})));
    wait_for_pods("second", &["Running"]);
    let before = calls();
    apply(&pod("third", json!({})));
    wait_for_pods("third", &["Running"]);
    assert_eq!(calls(), before);
}
