//! Faults of deployed boards: dead links, wrong clocks, cloned and reflashed cards, and runtimes
//! that hang or exit when idle.

mod links;

use drupe_harness::mosquitto;

use crate::prelude::*;

#[test]
fn a_lost_boards_pods_start_elsewhere_and_on_its_return_it_stops_only_those() {
    sandboxed!();
    let _master = network::master();
    let [a, _b] = &[Board::join("a", 2, ""), Board::join("b", 3, "")];
    apply(&daemon_set("each", json!({})));
    wait_for_places("each", &["a", "b"]);
    let kept = a.running();
    let brief = json!([{ "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2 }]);
    apply(&deployment("web", 2, json!({ "tolerations": brief })));
    wait_for_places("web", &["a", "b"]);

    // Neither end is told that the link is down, so both keep a half-open connection.
    a.plug(false);
    wait_for_places("web", &["Terminating", "b", "b"]);
    assert_eq!(a.running().lines().count(), 2);
    a.plug(true);
    wait_for_places("web", &["b", "b"]);
    assert_eq!(a.running(), kept);
}

#[test]
fn a_board_works_through_a_link_that_loses_a_fifth_of_its_packets() {
    sandboxed!();
    let _master = network::master();
    let board = Board::join("a", 2, "");
    sh(
        "for way in INPUT OUTPUT; do iptables -A $way $(test $way = INPUT && echo -i || echo -o) switch -m statistic --mode nth --every 5 --packet 0 -j DROP; done",
    );
    for version in ["v1", "v2"] {
        apply(&daemon_set(
            "web",
            json!({ "containers": { "command": script(&format!("echo {version}")) } }),
        ));
        eventually_eq(|| logs("daemonset/web"), format!("{version}\n"));
    }
    assert_eq!((column("pods", 3), board.running().lines().count()), (vec!["1".into()], 1));
    assert!(
        sh("iptables -vnL")
            .lines()
            .filter(|line| line.contains("DROP"))
            .all(|line| !line.trim().starts_with("0 "))
    );
}

#[test]
fn a_board_in_1970_joins_and_a_jump_of_its_clock_restarts_nothing() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    sandbox::set_clock("clock", "@1970-01-02 00:00:00");
    let agent = Daemon::start(
        "pi",
        &mut with_fake_clock(&drupelet("pi", &format!("--token {}", token(""))), "clock"),
    );
    apply(&pod("first", json!({})));
    wait_for_pods("first", &["Running"]);
    assert_has(&agent.log(), "s behind the master's");
    let before = runtime.starts();

    sandbox::set_clock("clock", "+0");
    apply(&pod("second", json!({})));
    wait_for_pods("second", &["Running"]);
    assert!(runtime.starts().contains(&before[0]));
}

#[test]
fn a_certificate_is_renewed_in_time_or_after_years_away_and_a_deleted_boards_is_not() {
    sandboxed!();
    let _runtime = Runtime::start(Flavour::Podman);
    sandbox::set_clock("clock", "+0");
    let serve = drupe(&format!("serve --data-dir master --api {API} --mqtt 127.0.0.1:8883"));
    let master = Daemon::start("master", &mut with_fake_clock(&serve, "clock"));
    master.wait_for_log("the master is listening");
    drop([board("pi", ""), board("gone", "")]);
    drupe("delete node gone").succeeds();
    let start = |name| Daemon::start(name, &mut with_fake_clock(&drupelet(name, ""), "true-clock"));
    sandbox::set_clock("true-clock", "+0");

    for later in ["+200d", "+1000d"] {
        wait_for_node("pi", "NotReady");
        let before = sh("cat pi/cert.pem");
        sandbox::set_clock("clock", later);
        let _agent = start("pi");
        wait_for_node("pi", "Ready");
        eventually(|| sh("cat pi/cert.pem"), |now| *now != before);
    }
    start("gone").wait_for_log("its node was deleted");
}

#[test]
fn the_ca_is_replaced_with_no_restart_and_waits_for_a_board_that_is_away() {
    sandboxed!();
    let (first, _master, runtime) = &one_board(Flavour::Podman);
    drop(board("away", ""));
    apply(&pod("app", json!({ "nodeName": "pi" })));
    wait_for_pods("app", &["Running"]);
    let (old_token, before) = (token(""), runtime.starts());
    sh("cp master/admin.kubeconfig old.kubeconfig; cp pi/ca.pem old.pem");

    drupe("ca start").succeeds();
    mosquitto::restart_after_ca_change();
    eventually(|| drupe("ca status").succeeds(), |status| status.ends_with("1\n  away\n"));
    assert_has(&drupe("ca finish").fails(), "away and 0 more lack the new CA");
    let away = agent("away", "");
    eventually(|| drupe("ca status").succeeds(), |status| status.contains("Every board"));
    drop(away);
    drupe("ca finish").succeeds();
    mosquitto::restart_after_ca_change();

    let _away = agent("away", "");
    eventually_eq(|| sh("for board in pi away; do grep -c BEGIN $board/ca.pem; done"), "1\n1\n");
    assert_ne!(sh("cat old.pem"), sh("cat pi/ca.pem"));
    eventually_eq(|| exec("app", "echo on"), "on\n");
    assert_eq!(runtime.starts(), before);
    assert!(first.log().matches("connected to").count() == 1 || mosquitto::is_wanted());
    assert_has(&drupe("--kubeconfig old.kubeconfig get nodes").fails(), "not that master's");
    assert_has(&drupelet("new", &format!("--token {old_token}")).fails(), "fingerprint");
    let _new = board("new", "");
}

#[test]
fn a_backup_restores_the_fleet_at_a_new_address_and_stops_no_pod_until_accepted() {
    sandboxed!();
    let runtime = Runtime::start(Flavour::Podman);
    sh("echo 127.0.0.2 master.example >hosts; mount --bind hosts /etc/hosts");
    let first = master_at("127.0.0.2:6443", "--mqtt 127.0.0.2:8883 --advertise master.example");
    let _boards = [board("same", ""), board("ahead", "")];
    let start = |name, node| {
        apply(&pod(name, json!({ "nodeName": node })));
        wait_for_pods(name, &["Running"]);
    };
    start("old", "same");
    assert_has(
        &User::add("ada", "--role admin").drupe("backup theirs").fails(),
        "lacks the role admin",
    );
    drupe("backup saved").succeeds();
    start("forgotten", "ahead");
    let before = runtime.starts();

    drop(first);
    assert_has(&drupe("restore saved --data-dir master").fails(), "exists");
    sh("rm -r master; head -c 999 saved >cut; echo 127.0.0.3 master.example >hosts");
    assert_has(&drupe("restore cut --data-dir master").fails(), "damaged");
    drupe("restore saved --data-dir master").succeeds();
    let _second = master_at("127.0.0.3:6443", "--mqtt 127.0.0.3:8883 --advertise master.example");
    eventually_eq(|| column("nodes", 1), ["NotReady,AheadOfMaster", "Ready"]);
    wait_for_pods("old", &["Running"]);
    assert_eq!((runtime.starts(), sh("stat -c %a saved")), (before, "600\n".into()));

    drupe("node accept --all-ahead").succeeds();
    wait_for_node("ahead", "Ready");
    eventually_eq(|| runtime.running().len(), 1);
}

#[test]
fn a_master_that_starts_empty_stops_no_container() {
    sandboxed!();
    let (agent, first, runtime) = &mut one_board(Flavour::Podman);
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    first.end(Signal::SIGKILL);
    sh("rm -r master");
    let _second = master();
    agent.wait_for_log("another fleet's");
    assert_eq!(runtime.running().len(), 1);
}

#[test]
fn a_cloned_card_is_reported_and_the_two_do_not_fight() {
    sandboxed!();
    let (original, ..) = &one_board(Flavour::Podman);
    sh("mkdir other; cp -a pi other");
    let clone = Daemon::start("clone", drupelet("pi", "").current_dir("other"));
    original.wait_for_log("two boards have the identity of pi");
    // After three events, the original board has checked three times without opening a new MQTT connection.
    eventually(
        || kubectl("get events --field-selector reason=Cloned -o jsonpath={..count}").succeeds(),
        |count| count.parse().is_ok_and(|count: u32| count >= 3),
    );
    assert_eq!([original, &clone].map(|agent| agent.log().matches("connected to").count()), [1, 1]);

    drop(clone);
    eventually_eq(|| original.log().matches("connected to").count(), 2);
    wait_for_node("pi", "Ready");
}

#[test]
fn a_reflashed_board_takes_its_nodes_place_once_it_is_accepted() {
    sandboxed!();
    let (first, _master, _runtime) = &mut one_board(Flavour::Podman);
    drupe("label node pi site=barn").succeeds();
    assert_has(&drupe("node accept pi").fails(), "no board has asked");
    first.end(Signal::SIGKILL);
    wait_for_node("pi", "NotReady");
    sh("mkdir old; mv pi old");

    let second = agent("pi", &format!("--token {}", token("--uses 1")));
    second.wait_for_log("drupe node accept pi");
    wait_for_node("pi", "NotReady,Replacement");
    sh("mkdir rival");
    let mut rival = drupelet("pi", &format!("--token {}", token("")));
    Daemon::start("rival", rival.current_dir("rival")).wait_for_log("drupe node accept pi");
    assert_has(&drupe("node accept pi").fails(), "choose one with --key");
    let log = second.log();
    drupe(log.split('`').find_map(|part| part.strip_prefix("drupe ")).unwrap()).succeeds();
    eventually_eq(|| column("nodes -l site=barn", 1), ["Ready"]);
    Daemon::start("old", drupelet("pi", "").current_dir("old")).wait_for_log("refused this board");
}

#[test]
fn a_runtime_that_hangs_is_reported_and_waited_for() {
    sandboxed!();
    let (_agent, _master, runtime) = &one_board(Flavour::Podman);
    runtime.daemon.signal(Signal::SIGSTOP);
    apply(&pod("app", json!({})));
    wait_for_node("pi", "NotReady");
    assert_has(&drupe("describe node pi").succeeds(), "has not answered");
    runtime.daemon.signal(Signal::SIGCONT);
    wait_for_node("pi", "Ready");
    wait_for_pods("app", &["Running"]);
}

#[test]
fn an_idle_board_lets_podman_end_writes_nothing_and_still_sees_a_crash() {
    sandboxed!();
    let (mut runtime, _master) = (Runtime::start(Flavour::Podman), master());
    runtime.on_demand();
    let agent = board("pi", "");
    drupe("node keep-alive node/pi 5").succeeds();
    agent.wait_for_log("the keep-alive is now 5 s");
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    let services = || command("pgrep", "-fc podman.*system.service").outcome().1;
    eventually_eq(services, "0\n");

    let received = || {
        sh("ss -Htinp state established dport = :8883 | grep -A1 '\"drupelet' | grep -o 'bytes_received:[0-9]*' | cut -d: -f2").trim().parse::<u32>().unwrap()
    };
    let before = received();
    sh("touch mark");
    // The board must receive three keep-alive answers of 24 bytes each, and nothing else.
    assert_eq!(eventually(received, |now| *now >= before + 72) - before, 72);
    assert_eq!((sh("find pi master *.log -newer mark"), services()), (String::new(), "0\n".into()));
    assert_has(&kubectl("describe node pi").succeeds(), "kB in");

    sh(&format!("kill -9 {}", runtime.inspect(&runtime.running()[0])["State"]["Pid"]));
    eventually_eq(|| [2, 3].map(|index| column("pods", index).concat()), ["Running", "1"]);
}
