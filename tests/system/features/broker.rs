//! A fleet on real Mosquitto. `make test-mosquitto` runs the other system tests on it too.

use drupe_harness::mosquitto;
use drupe_wire::message::{Down, Hello, Up};

use crate::prelude::*;

fn master_on_mosquitto() -> Daemon {
    master_with("--broker mqtts://127.0.0.1:1884")
}

/// Prepares a Mosquitto client that connects with the certificate of the board in this folder.
fn client(program: &str, folder: &str, words: &str) -> std::process::Command {
    let files = format!(
        "--cafile {folder}/ca.pem --cert {folder}/cert.pem --key {folder}/key.pem --insecure"
    );
    command(
        "stdbuf",
        &format!("-oL mosquitto_{program} -d -V 5 -h 127.0.0.1 -p 1884 {files} {words}"),
    )
}

fn certificate_name(folder: &str) -> String {
    text(&sh(&format!("tail -n +2 {folder}/membership")).parse::<Value>().unwrap()["mailbox"])
        .into()
}

#[test]
fn work_runs_on_while_the_broker_and_the_master_restart() {
    sandboxed!();
    let (runtime, first) = (Runtime::start(Flavour::Podman), master_on_mosquitto());
    let (broker, agent) = (mosquitto::start(1884), board("pi", ""));
    apply(&pod("app", json!({ "containers": { "command": script("echo up") } })));
    wait_for_pods("app", &["Running"]);
    eventually_eq(|| logs("app"), "up\n");
    assert_eq!(exec("app", "seq 99999 | tail -1"), "99999\n");
    let before = runtime.starts();

    drop(broker);
    wait_for_node("pi", "NotReady");
    let _broker = mosquitto::start(1884);
    wait_for_node("pi", "Ready");
    drop(first);
    let _second = master_on_mosquitto();
    wait_for_node("pi", "Ready");
    assert_eq!((runtime.starts(), agent.log().matches("connected to").count()), (before, 2));
    assert!(!kubectl("get events").succeeds().contains("Cloned"));

    drop(agent);
    wait_for_node("pi", "NotReady");
}

#[test]
fn boards_spread_over_two_brokers_and_move_when_one_fails() {
    sandboxed!();
    let flags = "--broker mqtts://127.0.0.1:1884 --broker mqtts://127.0.0.1:1885";
    let (runtime, master) = (Runtime::start(Flavour::Podman), master_with(flags));
    let (first, _second) = (mosquitto::start(1884), mosquitto::start(1885));
    let names = ["a", "b", "c", "d"];
    let agents = names.map(|name| board(name, ""));
    let first_ports = agents.each_ref().map(|it| it.log().contains(":1884"));
    assert!(first_ports.contains(&true) && first_ports.contains(&false), "{first_ports:?}");
    let moved = first_ports.iter().position(|is_at_first| *is_at_first).unwrap();
    apply(&pod("app", json!({ "nodeName": names[moved] })));
    wait_for_pods("app", &["Running"]);
    let before = runtime.starts();

    drop(first);
    eventually_eq(|| agents[moved].log().matches("connected to").count(), 2);
    drop(master);
    let _master = master_with(flags);
    names.iter().for_each(|name| wait_for_node(name, "Ready"));
    assert_eq!((exec("app", "echo moved"), runtime.starts()), ("moved\n".into(), before));
}

#[test]
fn a_fleet_moves_to_a_broker_on_the_same_port_and_back() {
    sandboxed!();
    let (_agent, first, runtime) = one_board(Flavour::Podman);
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    let before = runtime.starts();

    drop(first);
    let bridged = (master_with("--broker mqtts://127.0.0.1:8883"), mosquitto::start(8883));
    wait_for_node("pi", "Ready");
    assert_eq!(exec("app", "echo there"), "there\n");
    drop(bridged);
    let _master = master();
    wait_for_node("pi", "Ready");
    assert_eq!((exec("app", "echo back"), runtime.starts()), ("back\n".into(), before));
}

#[test]
fn a_clone_waits_although_the_broker_does_not_say_why_it_closed() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master_on_mosquitto());
    let (_broker, original) = (mosquitto::start(1884), board("pi", ""));
    sh("mkdir other; cp -a pi other");
    let clone = Daemon::start("clone", drupelet("pi", "").current_dir("other"));
    eventually(
        || original.log() + &clone.log(),
        |logs| logs.contains("two boards have the identity"),
    );
    assert_has(&kubectl("get events").succeeds(), "Cloned");
}

#[test]
fn a_board_has_only_its_own_topics_and_a_deleted_one_none_that_matter() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master_on_mosquitto());
    let (_broker, victim) = (mosquitto::start(1884), board("victim", ""));
    drop(board("mine", ""));
    let (theirs, mine) = (certificate_name("victim"), certificate_name("mine"));
    sandbox::write(
        "hello",
        drupe_wire::encode(&Up::Hello(Hello { session: 1, ..Hello::default() })),
    );
    let publish = |folder, words: &str| {
        let (_, stdout, stderr) =
            client("pub", folder, &format!("-q 1 -f hello {words}")).outcome();
        stdout + &stderr
    };
    for topic in [format!("{theirs}/up"), format!("{theirs}/down"), format!("{mine}/down")] {
        assert_has(&publish("mine", &format!("-i {theirs} -t drupe/v1/{topic}")), "Not authorized");
    }
    assert_has(&publish("mine", &format!("-i drupe_master -t drupe/v1/{mine}/up")), "RC:0");

    // The board's node is deleted, and another board takes its name.
    sh("mv mine old");
    drupe("delete node mine").succeeds();
    let successor = board("mine", "");
    publish("old", &format!("-t drupe/v1/{mine}/up"));
    let spy = Daemon::start("spy", &mut client("sub", "old", "-t # -t $SYS/#"));
    spy.wait_for_log("SUBACK");
    for node in ["victim", "mine"] {
        apply(&pod(node, json!({ "nodeName": node })));
        wait_for_pods(node, &["Running"]);
    }
    assert!(!spy.log().contains("received PUBLISH"), "{}", spy.log());
    assert_eq!(
        [victim, successor].map(|agent| agent.log().matches("connected to").count()),
        [1, 1]
    );

    sh("mkdir elsewhere; mv old elsewhere/mine");
    Daemon::start("old", drupelet("mine", "").current_dir("elsewhere"))
        .wait_for_log("its node was deleted");
    let anonymous = command(
        "mosquitto_pub",
        "-h 127.0.0.1 -p 1884 --cafile mine/ca.pem --insecure -q 1 -t a -m b",
    )
    .outcome();
    assert!(!anonymous.0);
}

#[test]
fn a_broker_that_refuses_the_masters_subscription_is_not_called_connected() {
    sandboxed!();
    let master = master_on_mosquitto();
    drupe("broker --output-dir mosquitto --port 1884").succeeds();
    // Unlike an ACL file, this plugin rejects the subscription itself. With no rules it rejects every one.
    let plugin = sh("ls /usr/lib/*/mosquitto_dynamic_security.so");
    let rules = sandbox::write("rules.json", r#"{"defaultACLAccess": {"subscribe": false}}"#);
    sh("chmod a+x .; sed -i /^acl_file/d mosquitto/drupe.conf");
    let own = sh("cat mosquitto/drupe.conf");
    sandbox::write("strict.conf", format!("{own}plugin {plugin}plugin_opt_config_file {rules}\n"));
    let _broker = Daemon::start("mosquitto", &mut command("mosquitto", "-c strict.conf"));
    master.wait_for_log("it refused the master's subscription");
    assert!(!master.log().contains("connected to the broker"));
}

#[test]
fn the_brokers_certificate_cannot_pose_as_the_api() {
    sandboxed!();
    let (_runtime, master) = (Runtime::start(Flavour::Podman), master_on_mosquitto());
    let (_broker, token) = (mosquitto::start(1884), token(""));
    drop(master);
    let files = "-cert mosquitto/drupe-certificate.pem -key mosquitto/drupe-key.pem -cert_chain mosquitto/drupe-ca.pem";
    let impostor = Daemon::start(
        "impostor",
        &mut command("openssl", &format!("s_server -www -accept {API} {files}")),
    );
    impostor.wait_for_log("ACCEPT");
    assert_has(&drupe("get nodes").fails(), "not that master's");
    assert_has(&drupelet("pi", &format!("--token {token}")).fails(), "fingerprint");
}

/// Starts a Mosquitto that is laid out as on Debian, with its owner's settings and then Drupe's.
fn shared_broker(main: &str, files: &[(&str, &str)]) -> Daemon {
    let root = sandbox::path("").display().to_string();
    sh(
        "rm -rf conf.d; mkdir conf.d; chmod a+x .; : >passwords; mosquitto_passwd -b passwords lamp secret; chmod a+r passwords",
    );
    sandbox::write("own.acl", "user lamp\ntopic readwrite home/#\n");
    sandbox::write(
        "mosquitto.conf",
        format!("{main}\ninclude_dir ROOT/conf.d\n").replace("ROOT", &root),
    );
    for (name, text) in files {
        sandbox::write(&format!("conf.d/{name}"), format!("{text}\n").replace("ROOT", &root));
    }
    // The files are written twice, as they are after a change of the CA.
    for _ in 0..2 {
        drupe("broker --output-dir conf.d --port 1884").succeeds();
    }
    let broker = Daemon::start("mosquitto", &mut command("mosquitto", "-c mosquitto.conf"));
    let log = eventually(|| broker.log(), |log| log.contains("running") || log.contains("Error"));
    assert!(!log.contains("Error"), "{log}");
    broker
}

/// Says whether a client of the owner's own listener may publish to the topic.
fn may_publish(login: &str, topic: &str) -> bool {
    let words = format!("-d -V 5 -h 127.0.0.1 -p 1883 -q 1 -m on -t {topic} {login}");
    let (_, stdout, _) = command("mosquitto_pub", &words).outcome();
    // Reason code 16 means that the message was accepted but nobody has subscribed.
    stdout.contains("RC:0") || stdout.contains("RC:16")
}

#[test]
fn a_mosquitto_with_security_settings_of_its_own_starts_and_keeps_them() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master_on_mosquitto());
    let (open, listener) = ("listener 1883\nallow_anonymous true", "listener 1883");
    let passwords = "password_file ROOT/passwords\nlistener 1883";
    let rules = "listener 1883\npassword_file ROOT/passwords\nacl_file ROOT/own.acl";
    let separate = format!("per_listener_settings true\n{rules}");
    // Each case ends with whether an anonymous client may publish, whether the user may in her own
    // topics, and whether she may outside them.
    let cases = [
        ("", ("00-own.conf", open), [true, true, true]),
        ("allow_anonymous true", ("own.conf", listener), [true, true, true]),
        ("", ("auth.conf", passwords), [false, true, true]),
        ("", ("auth.conf", rules), [false, true, false]),
        ("", ("own.conf", rules), [false, true, false]),
        ("", ("auth.conf", &separate), [false, true, false]),
        ("", ("own.conf", &separate), [false, true, false]),
    ];
    for (number, (main, file, allowed)) in cases.into_iter().enumerate() {
        let (_broker, name) = (shared_broker(main, &[file]), format!("pi-{number}"));
        drop(board(&name, ""));
        let lamp = "-u lamp -P secret";
        let tries = [("", "home/lamp"), (lamp, "home/lamp"), (lamp, "garden")];
        assert_eq!(tries.map(|(login, topic)| may_publish(login, topic)), allowed, "{file:?}");
        let (_, stdout, stderr) =
            client("pub", &name, "-q 1 -m x -t drupe/v1/other/down").outcome();
        assert_has(&(stdout + &stderr), "Not authorized");
    }
}

#[test]
fn the_clients_of_an_open_listener_cannot_use_the_boards_topics() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master_on_mosquitto());
    let _broker = shared_broker("", &[("own.conf", "listener 1883\nallow_anonymous true")]);
    let as_master = "-d -V 5 -h 127.0.0.1 -p 1883 -u drupe_master";
    let all = format!("-oL mosquitto_sub {as_master} -t # -t +/# -t drupe/v1/+/up");
    let spy = Daemon::start("spy", &mut command("stdbuf", &all));
    spy.wait_for_log("SUBACK");
    let agent = board("pi", "");
    assert!(may_publish("", "home/lamp"));
    assert_eq!(
        spy.wait_for_log("home/lamp").matches("drupe/v1").count(),
        1,
        "only its own subscription"
    );

    sandbox::write("order", drupe_wire::encode(&Down::Refused {}));
    let order = format!("{as_master} -q 1 -f order -t drupe/v1/{}/down", certificate_name("pi"));
    command("mosquitto_pub", &order).succeeds();
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    assert_eq!(agent.log().matches("connected to").count(), 1);
}
