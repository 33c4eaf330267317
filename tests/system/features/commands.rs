//! The command line of `drupe`.

use crate::prelude::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(sandbox::project(&format!("examples/{name}.yaml"))).unwrap()
}

fn line_of(text: &str, part: &str) -> usize {
    1 + text.lines().position(|line| line.contains(part)).unwrap()
}

#[test]
fn a_bad_manifest_changes_nothing_and_its_error_names_file_line_and_field() {
    sandboxed!();
    let _master = master();
    let file = format!(
        "{}---\n{}",
        example("web"),
        example("database").replace("ssd: \"true\"", "ssd: true")
    );
    sandbox::write("app.yaml", &file);
    let line = line_of(&file, "ssd: true");
    assert_eq!(
        drupe("apply -f app.yaml").fails(),
        format!(
            "error: app.yaml:{line}: spec.template.spec.nodeSelector.ssd is the boolean true, but must be text\n  \
             put quotes around it\n"
        )
    );
    assert_eq!(column("deployments", 0), [""; 0]);

    // Only the master can detect this mistake, because it depends on the stored object.
    drupe("apply -f").arg(sandbox::project("examples/database.yaml")).succeeds();
    let file = format!(
        "{}---\n{}",
        example("web"),
        example("database").replace("app: database", "app: other")
    );
    sandbox::write("app.yaml", &file);
    assert_has(
        &drupe("apply -f app.yaml").fails(),
        &format!("app.yaml:{}: spec.selector cannot change", line_of(&file, "app: other") - 2),
    );
    assert_eq!(column("deployments", 0), ["database"]);
}

#[test]
fn apply_removes_what_the_file_no_longer_has_and_keeps_what_others_set() {
    sandboxed!();
    let _master = master();
    apply(&deployment("web", 1, json!({ "nodeSelector": { "ssd": "true" } })));
    drupe("label deployment web team=barn").succeeds();
    let mut changed = deployment("web", 1, json!({}));
    changed["spec"]["strategy"] = json!({ "type": "Recreate" });
    apply(&changed);

    let web = get("deployment web");
    assert_eq!(web["spec"]["template"]["spec"]["nodeSelector"], Value::Null);
    assert_eq!(
        (&web["spec"]["strategy"], text(&web["metadata"]["labels"]["team"])),
        (&changed["spec"]["strategy"], "barn")
    );

    sandbox::write("export.yaml", drupe("get deployments -o yaml").succeeds());
    drupe("apply -f export.yaml").succeeds();
    assert_eq!(get("deployment web")["metadata"]["generation"], web["metadata"]["generation"]);
}

#[test]
fn a_namespace_comes_and_goes_with_what_is_in_it() {
    sandboxed!();
    let (_agent, _master, runtime) = &one_board(Flavour::Podman);
    let mut app = deployment("app", 1, json!({}));
    app["metadata"]["namespace"] = json!("barn");
    assert_has(
        &drupe("apply -f").arg(sandbox::write("app.json", app.to_string())).fails(),
        "is barn, which does not exist",
    );

    let namespace =
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "barn" } });
    apply(&json!({ "apiVersion": "v1", "kind": "List", "items": [app, namespace] }));
    eventually_eq(|| column("pods -n barn", 2), ["Running"]);
    assert_eq!((column("pods", 0).len(), column("pods -A", 0)), (0, vec!["barn".to_owned()]));

    drupe("delete namespace barn").succeeds();
    assert_eq!(
        (column("all -A", 0).len(), column("events -n barn", 0).len(), runtime.running().len()),
        (0, 0, 0)
    );
}

#[test]
fn an_operators_label_beats_a_declared_one_until_it_is_removed() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let mut first = board("pi", "--label public_ip=true");
    let public_ip = || get("node pi")["metadata"]["labels"]["public_ip"].take();
    assert_eq!(public_ip(), "true");

    drupe("label node pi public_ip=false").succeeds();
    assert_has(&drupe("label node pi public_ip=true").fails(), "add --overwrite");
    assert_has(&drupe("label node pi ssd=yes").fails(), "ssd is one of true, false");
    first.end(Signal::SIGTERM);
    let _second = board("pi", "--label public_ip=true --label new=1");
    eventually_eq(|| column("nodes -l new", 0), ["pi"]);
    assert_eq!(public_ip(), "false");

    assert_has(
        &drupe("label node pi public_ip-").outcome().2,
        "is now \"true\", as the board says",
    );
    assert_eq!(public_ip(), "true");

    drupe("label node pi public_ip=true").succeeds();
    assert_eq!(get("node pi")["status"]["attributes"]["operator"]["public_ip"], "true");
}

#[test]
fn mistakes_on_the_command_line_come_with_a_hint() {
    sandboxed!();
    assert_has(&drupe("get pods").fails(), "set KUBECONFIG to the admin.kubeconfig");
    let _master = master();
    apply(&pod("p", json!({})));
    let cases = [
        ("get pdos", "did you mean pods?"),
        ("delete pods", "give names, a selector with -l, or --all"),
        ("delete pod/", "a name is empty"),
        ("label pod p", "KEY=VALUE"),
        ("logs p", "`drupe why p` says why"),
        ("apply -f nonesuch.yaml", "cannot read nonesuch.yaml"),
        ("token create --ttl 24", "such as 12h"),
        ("serve --data-dir other --api 127.0.0.1:6443", "choose another address with --api"),
    ];
    for (words, hint) in cases {
        assert_has(&drupe(words).fails(), hint);
    }
    assert_eq!(column("pods", 0), ["p"]);
}

#[test]
fn the_demo_places_the_examples_serves_a_page_and_cleans_up() {
    sandboxed!();
    let target = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
    let output = std::process::Command::new(sandbox::project("scripts/demo.sh"))
        .env("CARGO_TARGET_DIR", &target)
        .succeeds();
    for part in [
        "pi-storage has ssd=true",
        "pi-gateway has public_ip=true",
        "would fit with accelerator=tpu",
        "to pi-storage: direct through NAT",
        "Hello from a container that Drupe placed.\nThe database has started 1 time(s).",
    ] {
        assert_has(&output, part);
    }
    assert_eq!(
        sh("ip netns; ip -brief link | grep drupe || true; pgrep 'drupe|podman' || true"),
        ""
    );
}
