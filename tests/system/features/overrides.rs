//! Variables and files for some boards.

use crate::prelude::*;

const STACK: &str = r#"
name: sensor
services:
  app:
    image: IMAGE
    environment: {OFFSET: "0"}
    command: [sh, -c, 'trap exit TERM; test "$$OFFSET" != fatal || { echo no such offset; exit 3; }; sleep infinity & wait']
"#;

#[test]
fn each_board_of_a_stack_gets_its_own_values_and_rolls_back_from_a_bad_one() {
    sandboxed!();
    let _master = network::master();
    let (a, b) = (Board::join("a", 2, "--label site=oslo"), Board::join("b", 3, ""));
    let stack = sandbox::write("compose.yaml", STACK.replace("IMAGE", IMAGE));
    drupe("apply -f").arg(&stack).succeeds();
    let settle = || rollout("daemonset/sensor").succeeds();
    settle();
    let read = |script| [&a, &b].map(|board| board.exec("sensor", script));
    assert_eq!(
        read("echo $DRUPE_NODE_NAME; grep site /run/drupe-board/labels"),
        ["a\nsite=oslo\n", "b\n"]
    );

    sandbox::write("boards.csv", "\u{feff}Board;OFFSET\r\nA;0,37\r\nb;$HOME\r\n");
    sandbox::write("oslo.conf", "north\n");
    drupe("set env sensor --from-csv boards.csv").succeeds();
    drupe("set env sensor KEY=hunter2 --secret -l site=oslo").succeeds();
    drupe("set file sensor /etc/site.conf=oslo.conf -l site=oslo").succeeds();
    drupe("apply -f").arg(&stack).succeeds();
    settle();
    assert_eq!(
        read("echo $OFFSET $KEY $(cat /etc/site.conf 2>/dev/null)"),
        ["0,37 hunter2 north\n", "$HOME\n"]
    );
    let list = drupe("set env sensor --list --node a").succeeds();
    ["0,37", "override/sensor.a", "for site=oslo", "<hidden>"]
        .iter()
        .for_each(|part| assert_has(&list, part));
    assert!(
        !list.contains("hunter2")
            && !kubectl("get overrides,pods -o yaml").succeeds().contains("hunter2")
    );

    let untouched = a.running();
    drupe("set env sensor OFFSET=fatal --node b").succeeds();
    wait_for_rollout_note("daemonset/sensor", "b keeps the last good version");
    eventually_eq(|| read("echo $OFFSET"), ["0,37\n", "$HOME\n"]);
    b.plug(false);
    wait_for_node("b", "NotReady");
    assert_has(&drupe("get crashes").succeeds(), "no such offset");
    assert_has(&drupe("describe pods").succeeds(), "no such offset");
    b.plug(true);
    drupe("set env sensor OFFSET- --node b").succeeds();
    eventually_eq(|| read("echo $OFFSET"), ["0,37\n", "0\n"]);
    assert_eq!(a.running(), untouched);
}

#[test]
fn a_credential_for_one_namespace_sets_values_and_steers_a_rollout() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let ci = User::add("ci", "--role deployer -n default");
    let version = |word: &str| {
        let mut set = daemon_set(
            "app",
            json!({ "containers": { "command": script(&format!("echo {word} $A")) } }),
        );
        set["metadata"]["annotations"] = json!({ "drupe.io/stages": "wait" });
        ci.apply(&set).succeeds();
    };
    let runs = |line: &str| {
        eventually_eq(|| logs("daemonset/app"), line);
        rollout("daemonset/app").succeeds();
    };
    version("v1");
    runs("v1\n");
    ci.drupe("set env app A=1 --secret --node pi").succeeds();
    runs("v1 1\n");

    version("v2");
    eventually(
        || ci.drupe("rollout promote daemonset/app").outcome(),
        |(succeeded, ..)| *succeeded,
    );
    runs("v2 1\n");
    ci.drupe("rollout pin daemonset/app --node pi --revision 1").succeeds();
    runs("v1 1\n");
    for step in ["pause", "unpin", "resume"] {
        ci.drupe(&format!("rollout {step} daemonset/app")).succeeds();
    }
    runs("v2 1\n");
    let history = drupe("rollout history daemonset/app").succeeds();
    assert_eq!(history.matches(" ci").count(), 2, "{history}");
}
