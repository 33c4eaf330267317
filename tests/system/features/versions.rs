//! A workload's version consists of its image digests, its files and its variables. These tests
//! check that a rollback restores all three, and that the rollout status is true.

use crate::prelude::*;

on_both_runtimes!(
    a_rollback_runs_the_old_image_with_no_registry,
    a_stack_is_started_changed_rolled_back_and_removed_in_order,
    an_image_for_another_processor_stops_nothing,
);

const APP: &str = "127.0.0.1:5000/app:latest";

/// Returns a stack that prints its image's version, and exits at once if that version is `bad`.
fn stack() -> Value {
    let command = script("echo $$V; test $$V != bad || exit 3");
    json!({ "name": "app", "services": { "app": { "image": APP, "command": command } } })
}

fn a_rollback_runs_the_old_image_with_no_registry(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let registry = registry(json!({ "addr": REGISTRY }));
    publish_version(APP, "one", "");
    apply(&stack());
    rollout("daemonset/app").succeeds();

    publish_version(APP, "bad", "");
    drupe("rollout restart daemonset/app").succeeds();
    wait_for_rollout_note("daemonset/app", "keeps the last good version");
    assert_eq!(logs("daemonset/app"), "one\n");

    // A second restart must pull again, and not reuse the result of the first.
    publish_version(APP, "two", "");
    drupe("rollout restart daemonset/app").succeeds();
    rollout("daemonset/app").succeeds();
    assert_eq!(logs("daemonset/app"), "two\n");

    drop(registry);
    drupe("rollout undo daemonset/app").succeeds();
    rollout("daemonset/app").succeeds();
    assert_eq!(logs("daemonset/app"), "one\n");

    // With the registry down, the restart must fail and not run a cached image as if it were new.
    let before = runtime.starts();
    drupe("rollout restart daemonset/app").succeeds();
    assert_has(&rollout("daemonset/app").outcome().1, "cannot be pulled");
    assert_eq!(runtime.starts(), before);
}

#[test]
fn a_board_that_comes_after_the_tag_has_moved_runs_what_the_others_run() {
    sandboxed!();
    let runtimes = [Flavour::Podman, Flavour::Docker].map(Runtime::start);
    let _servers = (master(), registry(json!({ "addr": REGISTRY })));
    let _boards = runtimes.each_ref().map(|it| {
        board(
            &format!("{:?}", it.flavour).to_lowercase(),
            &format!("--runtime unix://{}", it.flavour.socket()),
        )
    });
    for (name, first, second) in [("a", "podman", "docker"), ("b", "docker", "podman")] {
        let image = format!("{REGISTRY}/{name}:latest");
        publish_version(&image, "one", "");
        drupe(&format!("label node {first} {name}=yes")).succeeds();
        let container = json!({ "image": image, "command": script("echo $V") });
        apply(&daemon_set(
            name,
            json!({ "nodeSelector": { name: "yes" }, "containers": container }),
        ));
        rollout(&format!("daemonset/{name}")).succeeds();

        publish_version(&image, "two", "");
        drupe(&format!("label node {second} {name}=yes")).succeeds();
        for pod in wait_for_pods(name, &["Running"; 2]) {
            eventually_eq(|| logs(text(&pod["metadata"]["name"])), "one\n");
            assert_has(text(&pod["status"]["containerStatuses"][0]["imageID"]), "@sha256:");
        }
    }
}

fn an_image_for_another_processor_stops_nothing(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let _registry = registry(json!({ "addr": REGISTRY }));
    publish_version(APP, "one", "--arch s390x");
    apply(&daemon_set("app", json!({})));
    rollout("daemonset/app").succeeds();
    let before = runtime.starts();
    apply(&daemon_set("app", json!({ "containers": { "image": APP } })));
    assert_has(&rollout("daemonset/app").outcome().1, "s390x");
    assert_eq!(runtime.starts(), before);
}

#[test]
fn a_trial_starts_once_the_old_version_has_stopped() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let version = |script: &str| {
        let spec = json!({ "terminationGracePeriodSeconds": 12, "containers": { "command": ["sh", "-c", script] } });
        let mut set = daemon_set("app", spec);
        set["metadata"]["annotations"] = json!({ "drupe.io/trial-seconds": "11" });
        set
    };
    apply(&version("exec sleep infinity"));
    rollout("daemonset/app").succeeds();
    apply(&version("echo new; exec sleep infinity"));
    assert_has(&rollout("daemonset/app").succeeds(), "pi is stopping the old version");
    assert_eq!(logs("daemonset/app"), "new\n");
}

#[test]
fn a_first_version_that_keeps_exiting_is_never_rolled_out() {
    sandboxed!();
    let (mut agent, _master, _runtime) = one_board(Flavour::Podman);
    apply(&daemon_set("app", json!({ "containers": { "command": ["sleep", "2"] } })));
    let is_done = || {
        drupe("rollout status daemonset/app --watch=false").outcome().1.contains("is rolled out")
    };
    let status = || {
        assert!(!is_done());
        column("pods", 2)
    };
    eventually_eq(status, ["CrashLoopBackOff"]);
    agent.end(Signal::SIGKILL);
    wait_for_node("pi", "NotReady");
    assert!(!is_done());
}

#[test]
fn a_probe_follows_a_redirect_on_the_same_host() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    // The server redirects /dir to /dir/, which has no index file at first.
    let probe = json!({ "httpGet": { "path": "/dir", "port": 80 }, "periodSeconds": 1 });
    let serve = "mkdir /tmp/dir; until [ -e /tmp/go ]; do sleep 0.1; done; httpd -h /tmp";
    let container = json!({ "command": script(serve), "readinessProbe": probe });
    apply(&pod("p", json!({ "containers": container })));
    eventually(|| drupe("describe pod p").succeeds(), |page| page.contains("Connection refused"));
    // A new cause is reported, although the probe has not passed in between.
    exec("p", "touch /tmp/go");
    eventually(|| drupe("describe pod p").succeeds(), |page| page.contains("it answered 404"));
    assert_eq!(column("pods", 1), ["0/1"]);
    exec("p", "touch /tmp/dir/index.html");
    eventually_eq(|| column("pods", 1), ["1/1"]);
}

fn a_stack_is_started_changed_rolled_back_and_removed_in_order(flavour: Flavour) {
    let _fleet = one_board(flavour);
    let (dir, log) = (sandbox::path(""), || sh("xargs <order; : >order"));
    let stack = |version: &str| {
        let service = |name: &str, after: Option<&str>, first: &str| {
            let script = format!(
                "{first} trap 'echo -{name} >>/v/order; exit 0' TERM; echo +{name} >>/v/order; touch /tmp/up; sleep infinity & wait"
            );
            let mut service = json!({
                "image": IMAGE, "entrypoint": ["sh", "-c", script], "environment": { "V": version }, "restart": "on-failure",
                "volumes": [format!("{}:/v", dir.display())], "healthcheck": { "test": "test -e /tmp/up", "interval": "1s" },
            });
            if let Some(other) = after {
                service["depends_on"] = json!({ other: { "condition": "service_healthy" } });
            }
            service
        };
        let services = json!({ "a": service("a", Some("b"), ""), "b": service("b", Some("c"), ""), "c": service("c", None, "test $$V != bad || exit 1;") });
        json!({ "name": "app", "services": services })
    };
    apply(&stack("one"));
    rollout("daemonset/app").succeeds();
    assert_eq!(log(), "+c +b +a\n");
    for version in ["two", "bad"] {
        apply(&stack(version));
        assert_eq!(rollout("daemonset/app").outcome().0, version != "bad");
        assert_eq!(log(), "-a -b -c +c +b +a\n", "{version}");
    }
    // After a forced deletion the board has no spec for the pod, and must still stop its containers in order.
    drupe("rollout stop daemonset/app").succeeds();
    drupe("delete pods --all --force").succeeds();
    eventually_eq(|| sh("xargs <order"), "-a -b -c\n");
}

#[test]
fn a_stacks_selector_stays_until_it_is_changed_on_purpose() {
    sandboxed!();
    let _master = master();
    let cases = [
        ("", "--node-selector site=barn,!lab", "site=barn,!lab"),
        ("", "", "site=barn,!lab"),
        ("site=field", "", "site=field"),
        ("site=field", "--node-selector site=barn", "site=barn"),
        ("site=field", "", "site=barn"),
        ("site=pond", "", "site=pond"),
        ("", "", "site=pond"),
        ("", "--all-boards", "<none>"),
        ("", "", "<none>"),
    ];
    for (in_file, flags, expected) in cases {
        let options = if in_file.is_empty() { json!({}) } else { json!({ "selector": in_file }) };
        let file =
            json!({ "name": "app", "services": { "a": { "image": IMAGE } }, "x-drupe": options });
        drupe(&format!("apply {flags} -f"))
            .arg(sandbox::write("compose.yaml", file.to_string()))
            .succeeds();
        assert_eq!(column("daemonsets", 6), [expected], "{in_file} {flags}");
    }
}

#[test]
fn the_name_of_a_stacks_secret_changes_with_its_values_and_does_not_reveal_them() {
    sandboxed!();
    let _master = master();
    kubectl("create namespace guess").succeeds();
    sandbox::write(
        "compose.yaml",
        "{name: app, services: {a: {image: x, environment: [PASSWORD]}}}",
    );
    let name_with = |password: &str, namespace: &str| {
        drupe(&format!("apply -f compose.yaml -n {namespace}"))
            .env("PASSWORD", password)
            .succeeds();
        get(&format!("daemonset app -n {namespace}"))["spec"]["template"].take()
    };
    let first = name_with("hunter2", "default");
    assert_eq!(name_with("hunter2", "default"), first);
    assert_ne!(name_with("hunter3", "default"), first);
    assert_ne!(name_with("hunter2", "guess"), first);
}

#[test]
fn a_pod_too_large_to_be_sent_twice_still_rolls_back() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let env = json!([{ "name": "LARGE", "value": "x".repeat(40_000) }]);
    let version = |first| {
        daemon_set("app", json!({ "containers": { "env": env, "command": script(first) } }))
    };
    apply(&version("echo ${#LARGE}"));
    rollout("daemonset/app").succeeds();
    apply(&version("exit 3"));
    wait_for_rollout_note("daemonset/app", "keeps the last good version");
    assert_eq!(logs("daemonset/app"), "40000\n");
}

#[test]
fn a_stack_keeps_its_volumes_under_the_names_that_docker_gives_them() {
    sandboxed!();
    let _master = master();
    let claim_of = |name: &str, volume: Value| {
        let services = json!({ "a": { "image": IMAGE, "volumes": ["data:/d"] } });
        apply(&json!({ "name": name, "services": services, "volumes": { "data": volume } }));
        let mut set = get(&format!("daemonset {}", name.replace('_', "-")));
        set["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].take()
    };
    // The second spelling is what `docker compose config` prints.
    let first = claim_of("my_farm", json!({}));
    assert_eq!(claim_of("my_farm", json!({ "name": "my_farm_data" })), first);
    assert_eq!(claim_of("backup", json!({ "name": "my_farm_data", "external": true })), first);
    assert_eq!(claim_of("pond", json!({ "name": "pond_data" })), claim_of("pond", json!({})));
    drupe("delete -f manifest.json").succeeds();
    assert_eq!(column("pvc", 0).len(), 2);
}

#[test]
fn recreate_stops_nothing_for_a_restart_that_cannot_pull_and_is_undone_with_no_registry() {
    sandboxed!();
    let (_agent, _master, runtime) = &one_board(Flavour::Podman);
    let registry = registry(json!({ "addr": REGISTRY }));
    let mut app = deployment(
        "app",
        1,
        json!({ "containers": { "image": APP, "command": script("echo $V") } }),
    );
    app["spec"]["strategy"] = json!({ "type": "Recreate" });
    let runs = |version: &str| {
        rollout("deployment/app").succeeds();
        assert_eq!(logs("deployment/app").trim(), version);
    };
    publish_version(APP, "one", "");
    apply(&app);
    runs("one");
    publish_version(APP, "two", "");
    drupe("rollout restart deployment/app").succeeds();
    runs("two");

    drop(registry);
    drupe("rollout undo deployment/app").succeeds();
    runs("one");
    let before = runtime.starts();
    drupe("rollout restart deployment/app").succeeds();
    assert_has(&rollout("deployment/app").outcome().1, "cannot be pulled");
    assert_eq!(runtime.starts(), before);
}
