//! The web page, in real Chromium. The steps are in `tests/web`.

use drupe_harness::release;

use crate::prelude::*;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn browse(scenario: &str) {
    browse_with(scenario, "");
}

fn browse_with(scenario: &str, argument: &str) {
    let script = sandbox::project(&format!("tests/web/{scenario}.js"));
    with_programs("node").arg(script).arg(argument).env("IMAGE", IMAGE).succeeds();
}

/// Turns IPv6 off and starts a fleet. Chromium cancels its requests when an address appears, and a
/// pod's IPv6 address appears some seconds late.
fn fleet() -> (Daemon, Runtime) {
    sh("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6 || test ! -d /proc/sys/net/ipv6");
    (master(), Runtime::start(Flavour::Podman))
}

#[test]
fn the_fleet_a_board_and_a_workload_are_shown_and_changed() {
    sandboxed!();
    let _fleet = fleet();
    sandbox::write("os-release", format!("PRETTY_NAME=\"{MARKUP}\x1b[2J\"\n"));
    sh("mount --bind os-release /etc/os-release");
    let token = token("");
    let names = [("barn", 5), ("field", 4), ("shed", 3)]
        .into_iter()
        .flat_map(|(site, count)| (1..=count).map(move |number| (site, number)));
    let join = |(site, number)| {
        let (ssd, public) = (site == "barn" && number < 3, site == "shed" && number == 1);
        let disk = if (site, number) == ("barn", 4) { "--data-mount /var/data" } else { "" };
        let labels = format!("--label site={site} --label ssd={ssd} --label public_ip={public}");
        agent(&format!("{site}-{number}"), &format!("--token {token} {labels} {disk}"))
    };
    let mut boards = Vec::from_iter(names.map(join));
    eventually_eq(|| column("nodes", 1), ["Ready"; 12]);
    drop(boards.remove(7));

    drupe("cordon barn-2").succeeds();
    let container =
        json!({ "command": script(&format!("printf '{MARKUP}\\033[2J\\302\\233\\n'")) });
    apply(&deployment(
        "database",
        1,
        json!({ "nodeSelector": { "ssd": "true" }, "containers": container }),
    ));
    apply(&deployment("inference", 1, json!({ "nodeSelector": { "accelerator": "tpu" } })));
    apply(&pod("lone", json!({ "nodeName": "barn-1" })));
    wait_for_places("database", &["barn-1"]);
    drupe("uncordon barn-2").succeeds();
    eventually(|| logs("deployment/database"), |log| log.contains(MARKUP));

    for words in ["describe node barn-1", "get nodes -o wide", "logs deployment/database"] {
        let on_a_terminal = with_programs("script")
            .args(["-qec", &format!("drupe {words}"), "/dev/null"])
            .succeeds();
        assert!(
            on_a_terminal.contains(MARKUP) && !on_a_terminal.contains(['\x1b', '\u{9b}']),
            "{on_a_terminal:?}"
        );
    }
    browse("fleet");
}

#[test]
fn a_board_is_added_and_replaced_and_the_schedulers_switches_work() {
    sandboxed!();
    let _fleet = fleet();
    // This pod starts while the page is open. It uses the host's network, so that no new address appears.
    sandbox::write("app.json", deployment("app", 1, json!({ "hostNetwork": true })).to_string());
    browse("admin");
}

#[test]
fn a_session_has_its_users_permissions_and_other_sites_have_none() {
    sandboxed!();
    let _master = master();
    kubectl("create namespace private").succeeds();
    kubectl("run hidden -n private --image hidden").succeeds();
    User::add("ada", "--role viewer");
    browse("access");
}

#[test]
fn signing_out_in_one_tab_signs_out_all() {
    sandboxed!();
    let _master = master();
    browse("tabs");
}

#[test]
fn the_workloads_page_counts_the_pods_beyond_its_limit() {
    sandboxed!();
    let _master = master();
    browse("orphans");
}

#[test]
fn a_pasted_file_is_planned_deployed_and_undone() {
    sandboxed!();
    let _fleet = fleet();
    let _boards = [board("pi-1", "--label site=barn"), board("pi-2", "")];
    browse("deploy");
}

#[test]
fn each_kind_of_workload_shows_its_own_pods_crashes_logs_and_shells() {
    sandboxed!();
    let (master, _runtime) = fleet();
    let _pi = board("pi", "");
    User::add("ada", "--role viewer");
    browse_with("workloads", &master.pid().to_string());
}

#[test]
fn an_upgrade_is_watched_and_paused() {
    sandboxed!();
    let _fleet = fleet();
    drupe("release key").succeeds();
    // The board trusts no key, so the upgrade fails on it.
    let _pi = board("pi", "");
    let release =
        release::of_script("true", text(&get("node pi")["metadata"]["labels"]["arch"]), 2);
    assert_has(&drupe(&format!("upgrade agent {release}")).fails(), "is halted");
    browse_with("upgrades", &release::version(2));
}

#[test]
fn a_rollout_is_steered_and_a_board_gets_its_own_variable() {
    sandboxed!();
    let _fleet = fleet();
    let _boards = [board("pi-1", "--label canary=true"), board("pi-2", "")];
    browse("steering");
}
