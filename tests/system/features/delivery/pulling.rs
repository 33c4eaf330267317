//! Images of other registries reach boards through the master, and through each other.

use drupe_harness::builder::{self, REGISTRY};

use super::*;

fn master_with_registry(flags: &str) -> Daemon {
    builder::start();
    network::make_switch();
    master_at(
        "0.0.0.0:6443",
        &format!("--advertise {} --insecure-registry {REGISTRY} {flags}", network::SWITCH),
    )
}

fn publish(kilobytes: u32, version: &str, flags: &str) -> String {
    let name = format!("{REGISTRY}/app:{version}");
    write_app(kilobytes, version);
    builder::build(&name, "COPY . /app");
    builder::podman(&format!("push {flags} {name}")).succeeds();
    name
}

fn open_registry() -> Daemon {
    drupe_harness::runtime::registry(json!({ "addr": "0.0.0.0:5000" }))
}

/// Counts the requests in the registry's log that start like this, and come from the master.
fn requests(registry: &Daemon, start: &str) -> usize {
    registry
        .log()
        .lines()
        .filter(|it| it.contains(&format!("\"{start}")) && it.ends_with("\"drupe\""))
        .count()
}

#[test]
fn a_lan_downloads_an_image_once_and_its_registry_is_asked_once() {
    sandboxed!();
    let (_master, registry) = (master_with_registry(""), open_registry());
    let boards = [("a", 2), ("b", 3), ("c", 4)].map(|(name, number)| Board::join(name, number, ""));
    let image = publish(3000, "one", "--compression-format zstd");
    let before = builder::bytes_on("switch");
    run_everywhere(&image);
    boards.iter().for_each(|board| wait_for_version(board, "one"));
    let (outside, whole) = (builder::bytes_on("switch") - before, sh("du -sb registry | cut -f1"));
    assert!(outside < whole.trim().parse::<u64>().unwrap() * 12 / 10, "{outside} of {whole}");
    let asked = ["HEAD /v2/app/manifests", "GET /v2/app/manifests", "GET /v2/app/blobs"];
    assert_eq!(asked.map(|it| requests(&registry, it)), [1, 1, 3]);

    // The boards update in turn, so the later ones get the delta from the first.
    sh("head -c 300000 /dev/urandom >app/more");
    sandbox::write(
        "two.json",
        daemon_set("app", json!({ "containers": { "image": publish(3000, "two", "") } }))
            .to_string(),
    );
    assert_has(&drupe("plan -f two.json").succeeds(), "to each of 3 boards with linux/");
    let (planned, before) = (
        drupe("plan -f two.json -o json").succeeds().parse::<Value>().unwrap(),
        builder::bytes_on("switch"),
    );
    assert!(
        (300_000..310_000).contains(&planned["downloads"][0]["bytes"].as_u64().unwrap()),
        "{planned}"
    );
    drupe("apply -f two.json").succeeds();
    boards.iter().for_each(|board| wait_for_version(board, "two"));
    assert!(builder::bytes_on("switch") - before < 550_000);
}

#[test]
fn a_download_keeps_to_its_rate_resumes_after_a_kill_and_is_taken_over_by_a_neighbour() {
    sandboxed!();
    let (_master, _registry) = (master_with_registry(""), open_registry());
    let (mut first, image) = (Board::join("a", 2, ""), publish(3000, "one", ""));
    assert_has(&drupe("node download-rate a 1").fails(), "from 8");
    drupe("node download-rate a 400").succeeds();
    let arrived = |board: &str| {
        sh(&format!("cat {board}/downloads/* 2>/dev/null | wc -c")).trim().parse::<u64>().unwrap()
    };
    let start = std::time::Instant::now();
    run_everywhere(&image);
    let had = eventually(|| arrived("a"), |bytes| *bytes > 300_000);
    assert!(had < 100_000 + 50_000 * (start.elapsed().as_secs() + 1), "{had}");
    first.agent.take().unwrap().end(Signal::SIGKILL);
    let (had, before) = (arrived("a"), builder::bytes_on("a"));
    first.start_agent("");
    let now = eventually(|| arrived("a"), |bytes| *bytes > had + 100_000);
    assert!(builder::bytes_on("a") - before < now + 150_000 - had, "it began again");

    let second = Board::join("b", 3, "");
    eventually(|| sh("ls b/downloads 2>/dev/null || true"), |files| !files.is_empty());
    first.plug(false);
    wait_for_version(&second, "one");
    first.plug(true);
    wait_for_version(&first, "one");
    first.agent.as_ref().unwrap().wait_for_log("downloading from a neighbour");
}

#[test]
fn a_login_can_stay_on_the_master_and_gives_other_namespaces_nothing() {
    sandboxed!();
    let (_master, _registry) = (master_with_registry(""), private_registry());
    let (board, image) = (Board::join("pi", 2, ""), publish(100, "one", "--creds me:hunter2"));
    drupe("settings imagePulls=Master").succeeds();
    kubectl(&format!("create secret docker-registry login --docker-server {REGISTRY} --docker-username me --docker-password hunter2")).succeeds();
    let spec =
        json!({ "containers": { "image": image }, "imagePullSecrets": [{ "name": "login" }] });
    apply(&daemon_set("app", spec));
    wait_for_version(&board, "one");
    assert_eq!(
        sh(&format!(
            "grep -rlaF registry pi/assignment* | wc -l; grep -laF {REGISTRY} pi/assignment* | head -1 | wc -l"
        )),
        "0\n1\n"
    );

    let id = text(&get("pods")["items"][0]["status"]["containerStatuses"][0]["imageID"]).to_owned();
    kubectl("create namespace other").succeeds();
    for (name, image) in [("tag", &image), ("digest", &id)] {
        let mut thief = pod(name, json!({ "containers": { "image": image } }));
        thief["metadata"]["namespace"] = json!("other");
        apply(&thief);
        eventually(
            || drupe(&format!("describe pod {name} -n other")).succeeds(),
            |it| it.contains("denies access to app"),
        );
    }
}

#[test]
fn a_board_pulls_by_itself_if_the_master_has_no_room_or_gets_a_wrong_blob() {
    sandboxed!();
    let (_master, registry) = (master_with_registry("--image-store-size 5M"), open_registry());
    let board = Board::join("pi", 2, "");
    run_everywhere(&publish(6000, "one", ""));
    wait_for_version(&board, "one");
    board.agent.as_ref().unwrap().wait_for_log("the master has no room");
    assert_eq!(requests(&registry, "GET /v2/app/blobs"), 1, "only the configuration is pulled");
    assert_has(
        &drupe(&format!("push {REGISTRY}/app:one --builder ./user-podman")).fails(),
        "raise --image-store-size",
    );

    sh("rm app/data");
    let image = publish(50, "two", "");
    sh(
        "find registry -name data -size +45k -size -60k -exec sh -c 'printf damage | dd conv=notrunc seek=9 of=$0' {} ';'",
    );
    run_everywhere(&image);
    board.agent.as_ref().unwrap().wait_for_log("sent a wrong blob");
    wait_for_version(&board, "one");
}

#[test]
fn the_master_pulls_by_https_with_a_token_and_takes_no_login_to_the_blobs_storage() {
    sandboxed!();
    builder::start();
    network::make_switch();
    let image = {
        let _open = open_registry();
        publish(100, "one", "")
    };
    sh("new='openssl req -x509 -nodes -newkey rsa:2048'
        $new -subj /CN=ca -keyout ca.key -out ca.pem 2>&1
        $new -subj /CN=hub -keyout hub.key -out hub.pem -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:10.9.0.1 -addext basicConstraints=CA:FALSE 2>&1");
    let storage = "https://10.9.0.1:5001";
    let _registry = drupe_harness::runtime::registry_with(json!({
        "http": { "addr": "0.0.0.0:5000", "tls": { "certificate": "hub.pem", "key": "hub.key" } },
        "auth": { "silly": { "realm": format!("{storage}/token"), "service": "hub" } },
        "middleware": { "storage": [{ "name": "redirect", "options": { "baseurl": storage } }] },
    }));
    let script = sandbox::project("tests/clients/hub.py");
    let hub = Daemon::start("hub", command("python3", "").arg(script).current_dir("registry"));
    hub.wait_for_log("listening");
    let serve = format!("serve --data-dir master --advertise {}", network::SWITCH);
    let master = Daemon::start("master", drupe(&serve).env("SSL_CERT_FILE", "ca.pem"));
    master.wait_for_log("the master is listening");
    let board = Board::join("pi", 2, "");
    drupe("settings imagePulls=Master").succeeds();

    run_everywhere(&image);
    eventually(|| drupe("describe pods").succeeds(), |it| it.contains("denies access to app"));
    kubectl(&format!("create secret docker-registry login --docker-server {REGISTRY} --docker-username me --docker-password hunter2")).succeeds();
    let spec =
        json!({ "containers": { "image": image }, "imagePullSecrets": [{ "name": "login" }] });
    apply(&daemon_set("app", spec));
    wait_for_version(&board, "one");
    hub.wait_for_log("GET /docker/registry/v2/blobs/");
}
