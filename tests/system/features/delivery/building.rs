//! From an edit to the boards, with `drupe apply`.

use drupe_harness::builder;

use super::*;

on_both_runtimes!(an_edit_is_built_and_reaches_the_board_as_a_delta);

const STACK: &str = "
name: app
services:
  main:
    build: {context: app, args: [COLOUR]}
    entrypoint: [sh, -c, 'trap exit TERM; echo started $$(cat /app/version); sleep infinity & wait']
";

fn write_stack() {
    write_app(2000, "one");
    sandbox::write("compose.yaml", STACK);
    sandbox::write(
        "app/Dockerfile",
        format!("FROM {IMAGE}\nARG COLOUR\nENV COLOUR=$COLOUR\nCOPY . /app\n"),
    );
}

fn an_edit_is_built_and_reaches_the_board_as_a_delta(flavour: Flavour) {
    let (_master, podman) = (network::master(), builder::start());
    let board = Board::join_with(flavour, "pi", 2, "");
    write_stack();
    let apply = |flags: &str| {
        let outcome = drupe(&format!("apply -f compose.yaml --builder {podman} {flags}"))
            .env("COLOUR", "red")
            .outcome();
        assert!(outcome.0, "{outcome:?}");
        outcome.1 + &outcome.2
    };
    assert_has(
        &drupe("convert -f compose.yaml").succeeds(),
        "image: drupe.internal/default/app/main",
    );
    assert_has(
        &drupe("apply -f compose.yaml --no-build").fails(),
        "nothing has been built for main",
    );
    assert_has(&apply(""), "is rolled out");
    assert_eq!(board.exec("app", "cat /app/version; echo $COLOUR"), "one\nred\n");
    for flags in ["", "--no-build"] {
        assert_has(&apply(flags), "daemonset.apps/app unchanged");
    }

    write_app(2000, "two");
    let (before, counted) = (builder::bytes_on("pi"), downloaded_kilobytes("pi"));
    assert_has(&apply(""), "to 1 board with linux/");
    wait_for_version(&board, "two");
    let used = builder::bytes_on("pi") - before;
    assert!(used < 100_000 && counted > 2000, "{used} bytes, after {counted} kB");
    assert_eq!(board.exec("app", "md5sum </app/data"), sh("md5sum <app/data"));

    // The card has damaged the old files, so the delta gives a wrong layer.
    sh("find pi-* -path '*/app/data' -exec sh -c 'printf damage | dd conv=notrunc of=$0' {} ';'");
    write_app(2000, "three");
    assert_has(&apply(""), " kB of its ");
    wait_for_version(&board, "three");
    assert_eq!(board.exec("app", "md5sum </app/data"), sh("md5sum <app/data"));
    board.agent.as_ref().unwrap().wait_for_log("downloading the whole layer");

    let name = column("images", 0).remove(0);
    assert_has(&drupe(&format!("delete image {name}")).fails(), "delete that workload first");
    drupe("rollout undo daemonset/app").succeeds();
    wait_for_version(&board, "two");
    sandbox::write("app/Dockerfile", "NONSENSE");
    assert_has(
        &drupe(&format!("apply -f compose.yaml --builder {podman}")).fails(),
        "cannot build main",
    );
}

#[test]
fn each_save_is_tried_on_one_board_and_the_stack_is_then_put_back() {
    sandboxed!();
    let (_master, _docker) = (network::master(), Runtime::start(Flavour::Docker));
    let (bench, other) = (Board::join("bench", 2, ""), Board::join("other", 3, ""));
    write_stack();
    sh("mkdir project; mv app compose.yaml project; ln -s project/app app");
    drupe("apply -f project/compose.yaml").succeeds();
    let untouched = other.running();

    let mut watch =
        Daemon::start("watch", &mut drupe("apply -f project/compose.yaml --watch bench"));
    watch.wait_for_log("Waiting for the next save");
    for version in ["two", "three"] {
        write_app(2000, version);
        watch.wait_for_log(&format!("[main] started {version}"));
    }
    assert!(watch.end(Signal::SIGINT));
    wait_for_version(&bench, "one");
    rollout("daemonset/app").succeeds();
    assert_eq!(other.running(), untouched);
    drupe("apply -f project/compose.yaml").succeeds();
    wait_for_version(&other, "three");
}

#[test]
fn an_image_is_built_for_several_platforms_and_a_board_says_if_it_lacks_its_own() {
    sandboxed!();
    let (_master, podman) = (network::master(), builder::start());
    write_app(10, "one");
    sandbox::write("app/Dockerfile", "FROM scratch\nCOPY . /app\n");
    sandbox::write(
        "compose.yaml",
        STACK.replace("args: [COLOUR]", "platforms: [linux/arm/v7, linux/arm64]"),
    );
    drupe(&format!("apply -f compose.yaml --builder {podman} --detach")).succeeds();
    assert_eq!(get("images")["items"][0]["platforms"], json!(["linux/arm/v7", "linux/arm64"]));
    let _board = Board::join("pi", 2, "");
    eventually(|| drupe("describe pods").succeeds(), |it| it.contains("has no version for linux/"));
}

#[test]
fn applying_a_first_version_that_keeps_crashing_fails() {
    sandboxed!();
    let (_master, podman) = (network::master(), builder::start());
    let _board = Board::join("pi", 2, "");
    write_stack();
    sandbox::write("compose.yaml", STACK.replace("trap exit TERM", "exit 1"));
    let apply = format!("apply -f compose.yaml --builder {podman}");
    assert_has(&drupe(&apply).fails(), "keeps failing");
}
