//! Remote upgrades of the agent, and remote maintenance of a board. Upgrades of the operating
//! system are in `slow/image/update.rs`.

use drupe_harness::release::{self, version};

use crate::delivery::downloaded_kilobytes;
use crate::prelude::*;

const TRUSTING: &str = "--release-certificate release.pem";

/// Makes a release of the real agent. It is stripped, because a smaller file is quicker to sign and send.
fn real(major: u8, key: &str) -> String {
    command("strip", "-o drupelet").arg(drupelet("", "").get_program()).succeeds();
    release::of_agent(&sandbox::path("drupelet"), major, key)
}

fn script(script: &str, major: u8) -> String {
    release::of_script(script, text(&get("node pi")["metadata"]["labels"]["arch"]), major)
}

/// The new agent must stay Ready for a third of the trial. The rest gives a busy machine time to start it.
fn upgrade(words: &str) -> std::process::Command {
    drupe(&format!("upgrade agent --trial 24s --timeout 120s {words}"))
}

/// Asserts that the upgrade halts, and returns its output, which includes each board's note.
#[track_caller]
fn halts(words: &str) -> String {
    let (succeeded, stdout, stderr) = upgrade(words).outcome();
    assert!(!succeeded && stderr.contains("is halted"), "{stdout}{stderr}");
    stdout
}

#[track_caller]
fn wait_for_versions(majors: &[u8]) {
    let wanted = Vec::from_iter(majors.iter().map(|major| format!("v{}", version(*major))));
    eventually_eq(|| column("nodes", 4), wanted);
    eventually_eq(|| column("nodes", 1), vec!["Ready"; majors.len()]);
}

fn fleet_with_a_key() -> (Daemon, Runtime) {
    drupe("release key").succeeds();
    (master(), Runtime::start(Flavour::Podman))
}

#[test]
fn a_new_agent_adopts_the_containers_survives_a_restart_and_downgrades_only_on_request() {
    sandboxed!();
    let (_master, runtime) = fleet_with_a_key();
    let mut pi = board("pi", TRUSTING);
    apply(&pod("app", json!({})));
    wait_for_pods("app", &["Running"]);
    let before = runtime.starts();

    assert_has(&upgrade(&real(2, "release")).succeeds(), "1 updated, 0 pending");
    let third = real(3, "release");
    assert_has(&upgrade(&format!("{third} --dry-run")).outcome().2, " kB of its ");
    let before_delta = downloaded_kilobytes("pi");
    upgrade(&third).succeeds();
    wait_for_versions(&[3]);
    assert!(downloaded_kilobytes("pi") - before_delta < 20);
    assert!(pi.end(Signal::SIGTERM));
    wait_for_node("pi", "NotReady");
    let pi = agent("pi", TRUSTING);
    wait_for_versions(&[3]);

    assert_has(&upgrade("release-2.release").fails(), "needs --allow-downgrade");
    // The delta is now made from another program of the same version, so the board takes the whole file.
    release::of_agent(&sandbox::path("release-2.release"), 3, "release");
    upgrade(&format!("{} --allow-downgrade", real(1, "release"))).succeeds();
    pi.wait_for_log("cannot use the delta");
    wait_for_versions(&[1]);
    wait_for_pods("app", &["Running"]);
    assert_eq!(runtime.starts(), before);

    // When both downloaded agents are damaged on the card, the board falls back to the packaged one.
    drop(pi);
    wait_for_node("pi", "NotReady");
    sh("for file in pi/releases/*; do cp -p $file longer; echo >>longer; mv longer $file; done");
    let pi = agent("pi", TRUSTING);
    wait_for_versions(&[0]);
    assert_has(&pi.log(), "is damaged on the card");
    assert_eq!(runtime.starts(), before);
}

#[test]
fn an_agent_that_crashes_or_hangs_is_rolled_back_and_halts_the_rollout() {
    sandboxed!();
    let (_master, runtime) = fleet_with_a_key();
    let _boards =
        [board("pi", &format!("{TRUSTING} --label canary=true")), board("rest", TRUSTING)];
    apply(&daemon_set("app", json!({})));
    wait_for_pods("app", &["Running"; 2]);
    let before = runtime.starts();
    upgrade(&format!("{} -l canary=true", real(2, "release"))).succeeds();

    let cases = [
        ("kill -SEGV $$", "ended 3 times, at last with signal: 11"),
        ("trap '' TERM; exec sleep 1000", "was not Ready for long enough"),
        (r#"exec ./drupelet "$@" --runtime /nowhere"#, "was not Ready for long enough"),
        ("exit 75", "ended 3 times"),
    ];
    for ((body, cause), major) in cases.into_iter().zip(3..) {
        assert_has(&halts(&format!("{} --stages canary=true", script(body, major))), cause);
        wait_for_versions(&[2, 0]);
        assert_eq!(sh("ls rest/releases 2>&- | wc -l"), "0\n");
    }
    assert_has(&drupe("describe upgrade agent").succeeds(), "the one before is back");
    assert_eq!(runtime.starts(), before);
}

#[test]
fn a_board_runs_only_what_its_release_key_has_signed() {
    sandboxed!();
    let _fleet = fleet_with_a_key();
    let _boards = [board("pi", TRUSTING), board("plain", "--label plain=true")];
    drupe("release key --output-file other.key").succeeds();
    assert_has(&halts(&format!("{} -l !plain", real(2, "other"))), "signature is not that of");
    let good = real(2, "release");
    assert_has(&halts(&format!("{good} -l plain")), "trusts no release key");

    // The signature covers the version too, so the master cannot change it.
    let mut renamed = std::fs::read(sandbox::path(&good)).unwrap();
    let digit = renamed.iter().position(|byte| *byte == b':').unwrap() + 2;
    renamed[digit] = b'7';
    assert_has(
        &halts(&format!("{} -l !plain", sandbox::write("renamed", renamed))),
        "signature is not",
    );
    wait_for_versions(&[0, 0]);

    sh(&format!("head -c 9999 {good} >short"));
    for (file, cause) in
        [("short", "cut short"), ("drupelet", "is no release"), ("none", "No such file")]
    {
        assert_has(&upgrade(file).fails(), cause);
    }
    assert_has(&drupe("upgrade os short").fails(), "no RAUC bundle");
    assert_has(&drupe("release key").fails(), "release.key is there");
    assert_has(&drupe("release sign release.pem").fails(), "is no drupelet");
    assert_has(&drupe("release sign drupelet --output-file release.key").fails(), "is no release");
    let ada = User::add("ada", "--role admin");
    for words in [format!("upgrade agent {good}"), "node logs pi".into(), "node reboot pi".into()] {
        assert_has(&ada.drupe(&words).fails(), "lacks the role admin");
    }
}

#[test]
fn a_download_resumes_where_the_link_was_cut() {
    sandboxed!();
    let (master, _runtime) = fleet_with_a_key();
    let _pi = board("pi", TRUSTING);
    let release = real(2, "release");
    let (whole, fetched) = (sh("stat -c %s drupelet").trim().parse::<u64>().unwrap(), || {
        sh("cat pi/releases/* 2>&- | wc -c").trim().parse::<u64>().unwrap()
    });
    let sent = || {
        sh("iptables -vnxL OUTPUT | awk '/spt:6443$/ { print $2 }'").trim().parse::<u64>().unwrap()
    };
    let quota = format!(
        "OUTPUT -p tcp --sport 6443 -m connbytes --connbytes {} --connbytes-dir reply --connbytes-mode bytes -j DROP",
        whole * 2 / 3
    );
    sh(&format!("iptables -A {quota}"));
    upgrade(&format!("{release} --watch=false")).succeeds();
    eventually(fetched, |bytes| *bytes > whole / 2);
    assert!(fetched() < whole);

    drop(master);
    sh(&format!(
        "iptables -D {quota}; iptables -A OUTPUT -p tcp --sport 6443; ss -K dport = :6443"
    ));
    let _master = crate::prelude::master();
    drupe("rollout status upgrade/agent --timeout 85s").succeeds();
    wait_for_versions(&[2]);
    assert!(sent() < whole * 2 / 3, "{} of {whole} bytes were sent again", sent());
}

#[test]
fn a_board_reboots_once_and_its_support_bundle_has_no_secrets() {
    sandboxed!();
    let _fleet = (master(), Runtime::start(Flavour::Podman));
    let path = sandbox::path_with_fake("systemctl", "[ $1 != reboot ] || echo $1 >>calls");
    let token = token("");
    let start = || {
        let mut agent = drupelet("pi", &format!("--token {token}"));
        Daemon::start("pi", agent.env("PATH", &path))
    };
    let pi = start();
    kubectl("create secret generic key --from-literal key=hunter2").succeeds();
    let env = json!([{ "name": "A", "value": "hunter3" }, { "name": "B", "valueFrom": { "secretKeyRef": { "name": "key", "key": "key" } } }]);
    apply(&pod(
        "app",
        json!({ "containers": { "env": env, "command": crate::prelude::script("env") } }),
    ));
    wait_for_pods("app", &["Running"]);

    assert_has(&drupe("node logs pi").succeeds(), "joined as pi");
    assert_eq!(drupe("node bundle pi").succeeds(), "pi-support.txt\n");
    let bundle = sh("cat pi-support.txt");
    ["MemTotal", "joined as pi", "app"].iter().for_each(|part| assert_has(&bundle, part));
    for secret in ["hunter", "PRIVATE KEY", token.split('-').nth(2).unwrap()] {
        assert!(!bundle.contains(secret), "{secret} is in:\n{bundle}");
    }

    drupe("node reboot pi").succeeds();
    eventually_eq(|| sh("cat calls || true"), "reboot\n");
    drop(pi);
    wait_for_node("pi", "NotReady");
    drupe("node bundle pi").succeeds();
    assert_has(&sh("cat pi-support.txt"), "The board did not answer");
    // The saved assignment still holds the reboot order, but the order names the previous boot.
    sh("echo another >boot; mount --bind boot /proc/sys/kernel/random/boot_id");
    let _pi = start();
    eventually_eq(|| get("node pi")["status"]["nodeInfo"]["bootID"].clone(), "another");
    assert_eq!(sh("cat calls"), "reboot\n");
}
