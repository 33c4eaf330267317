//! Commands and ports on the boards themselves, the logs of several pods, and completion of names.

use crate::prelude::*;
use crate::streams::at_terminal;

#[test]
fn an_administrator_has_a_shell_and_ports_on_a_board_with_no_runtime() {
    sandboxed!();
    let (_pi, _master, runtime) = one_board(Flavour::Podman);
    drop(runtime);
    wait_for_node("pi", "NotReady");
    let keys =
        "until stty size | grep 33; do sleep 1; done; : </dev/tty && echo $((6*7))th; exit 3\\n";
    let screen = at_terminal("drupe node shell pi; echo got=$?", "#", keys);
    ["33 99", "42th", "got=3"].into_iter().for_each(|part| assert_has(&screen, part));
    let script = std::fs::File::open(sandbox::write("script", "id -u")).unwrap();
    assert_eq!(drupe("node shell pi").stdin(script).succeeds(), "0\n");

    sandbox::write("index.html", "own port");
    let _server = Daemon::start("httpd", &mut command("busybox", "httpd -f -p 127.0.0.1:8000"));
    let forward = Daemon::start("forward", &mut drupe("port-forward node/pi 9000:8000 9001:8001"));
    let page = |port: u16| command("curl", &format!("--silent 127.0.0.1:{port}")).outcome().1;
    eventually_eq(|| page(9000), "own port");
    assert_eq!((page(9000), page(9001)), ("own port".into(), String::new()));
    forward.wait_for_log("cannot connect to the board's port 8001");

    drupe("node run pi -- echo").arg("two words").succeeds();
    let audit = drupe("get auditrecords").succeeds();
    assert_has(&audit, "echo \"two words\"");
    assert_eq!(audit.matches("port 8000").count(), 1, "{audit}");

    let ada = User::add("ada", "");
    drupe("grant ada admin -n default").succeeds();
    kubectl("create clusterrole hands --verb=* --resource=nodes/exec,nodes/portforward").succeeds();
    kubectl("create clusterrolebinding hands --clusterrole=hands --user=ada").succeeds();
    for line in ["node shell pi", "node run --all -- true"] {
        assert_has(&ada.drupe(line).fails(), "ada lacks the role admin in every namespace");
    }
    let theirs = Daemon::start("forward", &mut ada.drupe("port-forward node/pi 9002:8000"));
    theirs.wait_for_log("Forwarding");
    assert_eq!(page(9002), "");
    theirs.wait_for_log("ada lacks the role admin");
}

#[test]
fn a_command_runs_on_many_boards_and_each_failure_is_reported() {
    sandboxed!();
    let _fleet = (master(), Runtime::start(Flavour::Podman));
    let [_a, mut b, _c] = [("a", "barn"), ("b", "barn"), ("c", "field")]
        .map(|(name, site)| board(name, &format!("--label site={site}")));
    let run = |flags: &str, script: &str| {
        let (succeeded, stdout, _) =
            drupe(&format!("node run {flags} -o json -- sh -c")).arg(script).outcome();
        (succeeded, stdout.parse::<Value>().unwrap()["items"].take())
    };
    let text_form = drupe("node run -l site=barn --parallel 1 -- printf a\\tb").succeeds();
    assert_eq!(text_form, "a: ok\n  a       b\nb: ok\n  a       b\n");
    let report = json!({ "node": "c", "exitCode": 7, "error": null, "stdout": "out\n", "stderr": "err\n", "truncated": false });
    assert_eq!(run("c", "cat; echo out; echo err >&2; exit 7"), (false, json!([report])));
    let (succeeded, long) = run("c", "head -c 200000 /dev/zero");
    assert!(succeeded && long[0]["truncated"] == true);
    assert_eq!(text(&long[0]["stdout"]).len(), 65536);

    let (succeeded, slow) = run("c --timeout 3s", "sleep 1000 & echo $!; wait");
    assert!(!succeeded && text(&slow[0]["error"]).contains("over 3 s"), "{slow}");
    let state = format!("/proc/{}/cmdline", text(&slow[0]["stdout"]).trim());
    eventually_eq(|| std::fs::read_to_string(&state).unwrap_or_default(), "");

    assert_has(&drupe("node run c -- nonesuch").outcome().1, "cannot run nonesuch");
    assert_has(text(&run("c", &"x".repeat(5000)).1[0]["error"]), "over 4096 bytes");
    assert_has(&drupe("node run -l site=none -- true").fails(), "no node matches");
    b.end(Signal::SIGTERM);
    let offline = "b is not connected; try again when it is Ready";
    let (succeeded, all) =
        eventually(|| run("--all", "true"), |(_, all)| all[1]["error"] == offline);
    assert!(!succeeded && all[0]["exitCode"] == 0 && all[2]["exitCode"] == 0, "{all}");
}

#[test]
fn logs_come_by_selector_and_by_age_whatever_the_clocks_say() {
    sandboxed!();
    sandbox::write("clock", "-2h");
    let serve = drupe("serve --data-dir master --api 127.0.0.1:6443 --mqtt 127.0.0.1:8883");
    let _master = Daemon::start("master", &mut with_fake_clock(&serve, "clock"));
    eventually(|| drupe("get namespaces").outcome(), |(succeeded, ..)| *succeeded);
    let _runtime = Runtime::start(Flavour::Podman);
    let _pi = board("pi", "");
    apply(&deployment("web", 2, json!({ "containers": { "command": script("echo early") } })));
    let pods = wait_for_pods("web", &["Running", "Running"]);
    let names = [0, 1].map(|index| text(&pods[index]["metadata"]["name"]));
    let lines = |flags: &str| {
        let all = drupe(&format!("logs -l app=web {flags}")).succeeds();
        let mut lines = Vec::from_iter(all.lines().map(String::from));
        lines.sort();
        lines
    };
    eventually_eq(|| lines("--since 1h"), names.map(|name| format!("[{name} pi] early")));
    eventually_eq(|| lines("--since 2s"), [""; 0]);
    let since = |ago: &str| {
        let time = sh(&format!("date -u -d '2 hours ago {ago} ago' +%FT%TZ"));
        kubectl(&format!("logs {} --since-time {time}", names[0])).succeeds()
    };
    assert_eq!([since("1 hour"), since("0 seconds")], ["early\n", ""]);

    let follow = Daemon::start("logs", &mut drupe("logs -l app=web -f"));
    for name in names {
        exec(name, "printf la >/proc/1/fd/1; echo te >/proc/1/fd/1");
        follow.wait_for_log(&format!("[{name} pi] late\n"));
    }
    assert_has(&drupe("logs -l app=none").fails(), "no pod in the namespace default matches");
}

#[test]
fn bash_completes_the_names_of_boards_and_workloads() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    apply(&deployment("web", 0, json!({})));
    let complete = |line: &str| {
        let script = format!(
            r#"source <(drupe completion bash); COMP_WORDS=(drupe {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            $(complete -p drupe | grep -o '_drupe[a-z_]*') drupe "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo -n "${{COMPREPLY[@]}}""#
        );
        with_programs("bash").args(["-c", &script]).succeeds()
    };
    for (line, names) in [
        ("node shell ''", "pi"),
        ("node run --timeout 5s other p", "pi"),
        ("rollout status ''", "deployment/web"),
        ("logs -f deploy/", "deploy/web"),
        ("port-forward node/", "node/pi"),
        ("describe deployment w", "web"),
        ("-n kube-system describe deployment w", ""),
        ("get pods -n kube", "kube-system"),
        ("node reb", "reboot"),
    ] {
        assert_eq!(complete(line), names, "{line}");
    }
}
