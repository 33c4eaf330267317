//! Fleets of simulated boards. Each runs the agent's real session, and its pods follow a script.
//! `make test-fleet` runs this.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::collections::BTreeMap;

use drupe_harness::fleet::*;
use drupe_harness::process::{Daemon, Run};
use drupe_harness::{assert_has, eventually_eq, sandbox, sandboxed};
use serde_json::json;

const BOARDS: usize = 400;
/// An idle connection carries only the answers to pings, which are 24 bytes each with TLS.
const IDLE_BYTES: u64 = 100;

/// Returns how many bytes the master has sent on each board's connection.
fn bytes_sent() -> BTreeMap<String, u64> {
    let sockets = sandbox::shell(
        "ss --tcp --info --numeric --oneline --no-header state established sport = :8883",
    );
    let entry = |line: &str| {
        let bytes = line.split_whitespace().find_map(|word| word.strip_prefix("bytes_sent:"));
        (line.split_whitespace().nth(3).unwrap().into(), bytes.unwrap().parse().unwrap())
    };
    sockets.lines().map(entry).collect()
}

#[test]
fn four_hundred_boards_have_a_key_each_and_changing_one_sends_bytes_to_one_board() {
    sandboxed!();
    let _master = master();
    std::fs::create_dir(sandbox::path("boards")).unwrap();
    let arguments = ["master/admin.kubeconfig", &token(""), &BOARDS.to_string(), "boards"];
    let _boards = Daemon::start("boards", with_programs("boards").args(arguments));
    eventually_eq(|| column("nodes", 1).iter().filter(|it| *it == "Ready").count(), BOARDS);
    apply(&daemon_set("sensor", json!({ "hostNetwork": true })));
    drupe("rollout stop daemonset/sensor").succeeds();
    let rows =
        String::from_iter((0..BOARDS).map(|number| format!("sim-{number},key-of-{number}.\n")));
    sandbox::write("keys.csv", format!("node,KEY\n{rows}"));
    drupe("set env sensor --secret --from-csv keys.csv").succeeds();
    drupe("rollout start daemonset/sensor").succeeds();
    let settle = || {
        let progress = drupe("rollout status daemonset/sensor --timeout 600s").succeeds();
        assert_has(&progress, &format!("{BOARDS} updated, 0 pending"));
    };
    let holders =
        |key: &str| sandbox::shell(&format!("grep -rlF {key} boards | cut -d/ -f2 | sort -u"));
    settle();
    eventually_eq(|| holders("key-of-7."), "sim-7\n");

    let before = bytes_sent();
    drupe("set env sensor KEY=changed-key --secret --node sim-7").succeeds();
    settle();
    eventually_eq(|| holders("changed-key"), "sim-7\n");
    let sent = Vec::from_iter(
        bytes_sent()
            .iter()
            .map(|(peer, bytes)| bytes - before[peer])
            .filter(|bytes| *bytes > IDLE_BYTES),
    );
    println!("bytes to the boards that got more than pings: {sent:?}");
    assert_eq!((before.len(), sent.len()), (BOARDS, 1), "{sent:?}");
}
