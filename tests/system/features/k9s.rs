//! The real k9s, in a terminal, with no extra flags.

use std::io::Write;

use crate::prelude::*;

#[test]
fn it_shows_pods_logs_workloads_and_nodes() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    apply(&deployment(
        "shop",
        1,
        json!({ "containers": { "command": script("echo opened-$((6 * 7))") } }),
    ));
    wait_for_pods("shop", &["Running"]);
    let mut keys = std::fs::File::create(sandbox::path("keys")).unwrap();
    let mut terminal = with_programs("sh");
    terminal.args(["-c", "tail -s 0.1 -f keys | script --quiet --flush --command 'stty rows 40 cols 200; k9s' screen >/dev/null"]);
    let _k9s =
        Daemon::start("k9s", terminal.env("TERM", "xterm").env("HOME", sandbox::path("home")));
    let mut press = |typed: &str, wanted: &str| {
        let screen = || {
            String::from_utf8_lossy(&std::fs::read(sandbox::path("screen")).unwrap_or_default())
                .into_owned()
        };
        let before = screen().len();
        keys.write_all(typed.as_bytes()).unwrap();
        eventually(
            || screen().get(before..).unwrap_or_default().to_owned(),
            |drawn| drawn.contains(wanted),
        );
    };
    press("", "Running");
    press("l", "opened-42");
    press(":deployments\r", "UP-TO-DATE");
    press(":nodes\r", "Ready");
    press("d", "CreationTimestamp");
}
