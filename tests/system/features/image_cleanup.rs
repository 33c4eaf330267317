//! Which images a board keeps, and what it does when its disk is too full for another.

use crate::prelude::*;

on_both_runtimes!(old_images_are_removed_but_not_those_that_others_pulled);

/// Publishes `app:0` to `app:5`, each with its number in `$V`.
fn registry_with_versions(runtime: &Runtime) -> Daemon {
    let registry = registry(json!({ "addr": REGISTRY }));
    for version in 0..=5 {
        runtime
            .flavour
            .cli("import busybox.tar localhost/new --change")
            .arg(format!("ENV V={version}"))
            .succeeds();
        runtime.publish("localhost/new", &format!("{REGISTRY}/app:{version}"));
    }
    registry
}

fn app(version: usize) -> Value {
    json!({ "containers": { "image": format!("{REGISTRY}/app:{version}"), "command": script("echo $V") } })
}

fn versions_on(runtime: &Runtime) -> Vec<String> {
    let images = runtime.list("images --format {{.Repository}}:{{.Tag}}");
    let mut tags: Vec<_> =
        images.lines().filter_map(|name| Some(name.split_once("app:")?.1.to_owned())).collect();
    tags.sort();
    tags
}

fn old_images_are_removed_but_not_those_that_others_pulled(flavour: Flavour) {
    let (agent, _master, runtime) = &one_board(flavour);
    let _registry = registry_with_versions(runtime);
    runtime.run(&format!("pull {REGISTRY}/app:0"));
    for version in 0..=5 {
        apply(&deployment("app", 1, app(version)));
        // The board keeps the last good version however old it is. So each rollout must finish
        // before the next begins.
        drupe("rollout status deployment/app --timeout 120s").succeeds();
        eventually_eq(|| logs("deployment/app"), format!("{version}\n"));
    }
    eventually_eq(|| versions_on(runtime), ["0", "4", "5"]);
    // A pull that is cancelled and started again would waste metered data.
    assert_eq!(agent.log().matches("Pulling image").count(), 5, "{}", agent.log());
}

#[test]
fn images_that_never_started_are_removed_too_and_the_last_good_one_stays() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let _registry = registry_with_versions(&runtime);
    // Once the file `flushes` exists, the fake `sync` never returns, so no pulled version gets to start.
    let sync = "test -e flushes || exit 0; echo >>flushes; exec sleep infinity";
    let path = sandbox::path_with_fake("sync", sync);
    let _agent =
        Daemon::start("pi", drupelet("pi", &format!("--token {}", token(""))).env("PATH", path));
    apply(&daemon_set("app", app(0)));
    wait_for_pods("app", &["Running"]);
    let before = runtime.starts();

    sh("touch flushes");
    for version in 1..=5 {
        apply(&daemon_set("app", app(version)));
        eventually_eq(|| sh("cat flushes").lines().count(), version);
    }
    eventually_eq(|| versions_on(&runtime), ["0", "4", "5"]);
    assert_eq!(runtime.starts(), before);
}

#[test]
fn a_pull_onto_a_full_disk_keeps_the_old_version_and_backs_off() {
    sandboxed!();
    let (agent, _master, runtime) = &one_board(Flavour::Podman);
    let _registry = registry(json!({ "addr": REGISTRY }));
    sh("head -c 1M /dev/urandom >bulk; tar -rf busybox.tar bulk");
    runtime.run("import busybox.tar localhost/new");
    runtime.publish("localhost/new", &format!("{REGISTRY}/app:2"));
    apply(&daemon_set("app", json!({})));
    wait_for_pods("app", &["Running"]);
    let (before, start) = (runtime.starts(), std::time::Instant::now());

    // Podman downloads into this folder.
    sh("mount -t tmpfs -o size=64k small /var/tmp");
    apply(&daemon_set("app", json!({ "containers": { "image": format!("{REGISTRY}/app:2") } })));
    eventually(|| agent.log(), |log| log.matches("no space left on device").count() >= 3);
    // The backoff is 10 s and then 20 s. A slow machine cannot break a lower bound on the time.
    assert!(start.elapsed().as_secs() >= 30);
    assert_eq!(runtime.starts(), before);
    sh("umount /var/tmp");
    agent.wait_for_log("Pulled image");
}
