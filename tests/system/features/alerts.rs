//! Alerts, and the exit code of `drupe status`.

use std::collections::BTreeSet;

use drupe_harness::release;

use crate::prelude::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(sandbox::project(&format!("examples/monitoring/{name}"))).unwrap()
}

/// Starts Prometheus as the manual sets it up, with rules that fire without their wait.
fn prometheus() -> Daemon {
    let rules = example("rules.yml");
    let at_once = rules.lines().filter(|line| !line.trim_start().starts_with("for: "));
    sandbox::write("rules.yml", Vec::from_iter(at_once).join("\n"));
    User::add("default/prometheus", "");
    drupe("grant default/prometheus viewer -A").succeeds();
    sh("awk '/token:/ { print $2 }' default-prometheus.kubeconfig >token
        awk '/certificate-authority-data:/ { print $2 }' default-prometheus.kubeconfig | base64 --decode >ca.pem");
    let job = json!({
        "job_name": "drupe", "scheme": "https", "authorization": { "credentials_file": "token" },
        "tls_config": { "ca_file": "ca.pem", "server_name": "master.drupe.internal" },
        "static_configs": [{ "targets": ["127.0.0.1:6443"] }],
    });
    let global = json!({ "scrape_interval": "2s", "evaluation_interval": "1s" });
    let config = json!({ "global": global, "rule_files": ["rules.yml"], "scrape_configs": [job] });
    let flags = format!(
        "--config.file {} --storage.tsdb.path {} --web.listen-address 127.0.0.1:9090",
        sandbox::write("prometheus.yml", config.to_string()),
        sandbox::path("series").display()
    );
    Daemon::start("prometheus", &mut command("prometheus", &flags))
}

/// Returns the labels of each series that the query finds, or `None` if it fails.
fn query(expression: &str) -> Option<Vec<Value>> {
    let mut promtool = command("promtool", "query instant -o json http://127.0.0.1:9090");
    let found: Vec<Value> = serde_json::from_str(&promtool.arg(expression).outcome().1).ok()?;
    Some(found.into_iter().map(|mut series| series["metric"].take()).collect())
}

/// Returns each firing alert's name, with its board and that board's site.
fn firing() -> Vec<String> {
    let describe = |labels: &Value| {
        let words = ["alertname", "node", "label_site"].map(|name| labels[name].as_str());
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    };
    let alerts = query(r#"ALERTS{alertstate="firing"}"#).unwrap_or_default();
    Vec::from_iter(BTreeSet::from_iter(alerts.iter().map(describe)))
}

#[test]
fn prometheus_fires_the_rules_with_the_boards_labels_and_answers_the_dashboards_queries() {
    sandboxed!();
    let rules = sandbox::project("examples/monitoring/rules.yml");
    command("promtool", "check rules").arg(rules).succeeds();
    let (master, _runtime) = (master(), Runtime::start(Flavour::Podman));
    let (_well, gone) = (board("well", ""), board("gone", "--label site=moor"));
    // Both keys give the name label_a_b, which Prometheus refuses to see twice.
    drupe("label node gone a.b=1 a-b=2").succeeds();
    let _prometheus = prometheus();
    eventually(
        || query("drupe_node_labels"),
        |found| found.as_ref().is_some_and(|it| it.len() == 2),
    );
    eventually_eq(firing, [""; 0]);

    let faulty = board("faulty", "--label site=barn --data-mount /var/data");
    let mut half = daemon_set("half", json!({}));
    half["spec"]["template"]["spec"]["hostNetwork"] = true.into();
    apply(&half);
    wait_for_pods("half", &["Running"; 3]);
    drop(gone);
    // No board trusts this key, so the upgrade fails.
    drupe("release key").succeeds();
    let release =
        release::of_script("true", text(&get("node well")["metadata"]["labels"]["arch"]), 2);
    drupe(&format!("upgrade agent {release}")).fails();
    apply(&deployment("picky", 1, json!({ "nodeSelector": { "accelerator": "tpu" } })));
    apply(&pod("crash", json!({ "nodeName": "well", "containers": { "command": ["false"] } })));
    eventually_eq(
        firing,
        [
            "DrupeBoardFault faulty barn",
            "DrupeBoardNotReady gone moor",
            "DrupePodsFailing",
            "DrupePodsUnplaced",
            "DrupeUpgradeFailed",
            "DrupeWorkloadDegraded",
            "DrupeWorkloadDown",
        ],
    );

    let metrics = kubectl("get --raw /metrics").succeeds();
    let (dashboard, both) =
        (example("dashboard.json"), example("dashboard.json") + &example("rules.yml"));
    let words = both.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("drupe_") || word.starts_with("process_")) {
        assert_has(&metrics, &format!("# TYPE {name} "));
    }
    for panel in dashboard.parse::<Value>().unwrap()["panels"].as_array().unwrap() {
        let expression = panel["targets"][0]["expr"].as_str().unwrap();
        eventually(
            || (expression, query(expression)),
            |(_, found)| found.as_ref().is_some_and(|it| !it.is_empty()),
        );
    }

    drop(faulty);
    eventually(firing, |alerts| alerts.contains(&"DrupeMostBoardsNotReady".into()));
    drop(master);
    eventually(firing, |alerts| alerts.contains(&"DrupeMasterDown".into()));
}

#[test]
fn a_held_update_fires_an_alert_and_is_listed_but_is_no_problem() {
    sandboxed!();
    let (_master, _runtime) = (master(), Runtime::start(Flavour::Podman));
    let (_pi, _prometheus) = (board("pi", ""), prometheus());
    let version = |number: u8| {
        let command = script(&format!("touch /run/drupe/update.lock; echo version {number}"));
        let mut valve = daemon_set("valve", json!({ "containers": { "command": command } }));
        valve["metadata"]["annotations"] = json!({ "drupe.io/update-lock": "true" });
        valve
    };
    apply(&version(1));
    drupe("rollout status daemonset/valve").succeeds();
    eventually(|| logs(&column("pods", 0)[0]), |log| log.contains("version 1"));
    apply(&version(2));
    eventually(firing, |alerts| alerts.contains(&"DrupeUpdateHeld".into()));
    let status = drupe("status --exit-code").succeeds();
    assert_has(&status, "Pods whose update waits for a lock or a window: default/valve-");
}

#[test]
fn status_exits_with_3_for_a_problem_only_when_asked() {
    sandboxed!();
    let (master, _runtime) = (master(), Runtime::start(Flavour::Podman));
    let code = |words: &str| drupe(words).output().unwrap().status.code().unwrap();
    let codes = || ["status", "status --exit-code", "status --exit-code -o json"].map(code);
    let pi = board("pi", "");
    drupe("cordon pi").succeeds();
    assert_eq!(codes(), [0, 0, 0]);
    assert!(drupe("get nodes -o wide").succeeds().trim_end().ends_with("<none>"));

    drop(pi);
    eventually_eq(codes, [0, 3, 3]);
    assert_has(&drupe("status --exit-code").outcome().1, "Boards that are offline: pi");
    let since = get("node pi")["status"]["conditions"].as_array().unwrap().clone();
    let since =
        since.iter().find(|it| it["type"] == "Ready").unwrap()["lastTransitionTime"].as_str();
    assert!(drupe("get nodes -o wide").succeeds().trim_end().ends_with(since.unwrap()));

    drop(master);
    assert_eq!(codes(), [1, 1, 1]);
}
