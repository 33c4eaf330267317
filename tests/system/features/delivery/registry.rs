//! `drupe push`, and the master as a registry for other programs.

use drupe_harness::builder::{self, podman};

use super::*;

const MASTER: &str = "10.9.0.1:6443";

fn password(user: &User) -> String {
    user.drupe("registry password").succeeds().trim().into()
}

/// Returns the status and the body of the registry's answer.
fn call(user: &User, path: &str, flags: &str) -> String {
    sh(&format!(
        "curl -s --cacert certs/ca.crt -u me:{} -w ' %{{http_code}}' {flags} 'https://{MASTER}/v2/{path}'",
        password(user)
    ))
}

#[test]
fn podman_docker_and_skopeo_push_and_pull_within_their_users_namespace() {
    sandboxed!();
    let (_master, _, docker) =
        (network::master(), builder::start(), Runtime::start(Flavour::Docker));
    let board = Board::join("pi", 2, "");
    kubectl("create namespace other").succeeds();
    let (ada, vic, eve) = (
        User::add("ada", "--role deployer"),
        User::add("vic", "--role viewer"),
        User::add("eve", "--role admin -n other"),
    );
    sh(&format!(
        "mkdir -p certs /etc/docker/certs.d; ln -s $PWD/certs /etc/docker/certs.d/{MASTER}"
    ));
    sandbox::write("certs/ca.crt", ada.drupe("registry ca").succeeds());
    let as_user = |user| format!("--cert-dir certs --creds me:{}", password(user));
    let name = format!("{MASTER}/default/app");

    write_app(100, "one");
    builder::build("app", "COPY . /app");
    podman(&format!("push {} app {name}:1", as_user(&ada))).succeeds();
    assert_has(
        &podman(&format!("push {} app {name}:2", as_user(&vic))).fails(),
        "vic lacks the role deployer",
    );
    assert_has(
        &podman(&format!("push {} app {MASTER}/app", as_user(&ada))).fails(),
        "NAMESPACE/NAME",
    );
    podman(&format!("pull {} {name}:1", as_user(&vic))).succeeds();
    podman(&format!("pull {} {name}:1", as_user(&eve))).fails();
    podman(&format!("pull --cert-dir certs {name}:1")).fails();
    run_everywhere(&format!("{name}:1"));
    wait_for_version(&board, "one");

    docker.run(&format!("login {MASTER} --username me --password {}", password(&ada)));
    for step in
        [format!("pull {name}:1"), format!("tag {IMAGE} {name}:2"), format!("push {name}:2")]
    {
        docker.run(&step);
    }
    let both =
        ["src", "dest"].map(|end| as_user(&ada).replace("--", &format!("--{end}-"))).join(" ");
    command(
        "skopeo",
        &format!("copy --insecure-policy {both} docker://{name}:1 docker://{name}:2"),
    )
    .succeeds();
    assert_has(&call(&vic, "default/app/tags/list", ""), r#""tags":["1","2"]"#);
    let images = get("images")["items"].take();
    let moved =
        images.as_array().unwrap().iter().find(|it| it["tags"] == json!(["1", "2"])).unwrap();

    // Knowing a digest gives another namespace nothing.
    let (manifest, blob) = (text(&moved["digest"]), text(&moved["blobs"][2]["digest"]));
    sandbox::write(
        "manifest",
        call(&ada, &format!("default/app/manifests/{manifest}"), "").trim_end_matches(" 200"),
    );
    assert_has(&call(&eve, &format!("other/app/blobs/{blob}"), ""), "BLOB_UNKNOWN");
    assert_has(
        &call(&eve, &format!("other/app/blobs/uploads/?mount={blob}&from=default/app"), "-X POST"),
        " 202",
    );
    assert_has(&call(&eve, "other/app/manifests/1", "-T manifest"), "has not been pushed");
    assert_has(
        &call(&eve, &format!("other/app/blobs/uploads/?digest={blob}"), "-d wrong"),
        "has the digest",
    );
    eve.drupe("apply -n other -f")
        .arg(sandbox::write(
            "thief.json",
            pod("thief", json!({ "containers": { "image": "drupe.internal/default/app:1" } }))
                .to_string(),
        ))
        .succeeds();
    eventually(
        || drupe("describe pod thief -n other").succeeds(),
        |it| it.contains("pushed to its own namespace"),
    );
    let forged = format!(
        "curl -s --cacert certs/ca.crt -w ' %{{http_code}}' https://{MASTER}/files/v1/pi/{}/00",
        &blob[7..]
    );
    assert_has(&sh(&forged), " 403");

    // Moving a tag would put Ada's code into a privileged pod.
    let root = json!({ "image": "drupe.internal/default/app:2", "securityContext": { "privileged": true } });
    apply(&deployment("root", 0, json!({ "containers": root })));
    assert_has(&podman(&format!("push {} {IMAGE} {name}:2", as_user(&ada))).fails(), "privileged");
}

#[test]
fn an_image_is_pushed_from_a_runtime_or_an_archive_and_a_bad_archive_is_refused() {
    sandboxed!();
    let (_master, _) = (network::master(), builder::start());
    let board = Board::join("pi", 2, "");
    write_app(100, "one");
    builder::build("shop/app:1", "COPY . /app");
    let reference = drupe("push shop/app:1 --builder ./user-podman").succeeds();
    assert!(
        reference.starts_with("drupe.internal/default/shop/app:1@sha256:")
            && reference.lines().count() == 1,
        "{reference}"
    );
    run_everywhere(reference.trim());
    wait_for_version(&board, "one");
    assert_has(&drupe("push none --builder ./user-podman").fails(), "build or pull it first");

    sh(
        "./user-podman save -o saved.tar shop/app:1; gzip -k saved.tar; ./user-podman save --format oci-archive -o oci.tar shop/app:1",
    );
    for file in ["saved.tar", "saved.tar.gz", "oci.tar --name shop/app:1"] {
        let (_, stdout, stderr) = drupe(&format!("push --archive {file}")).outcome();
        assert_eq!(stdout, reference, "{stderr}");
        assert_has(&stderr, "lacked 0 kB");
    }

    kubectl("create namespace fresh").succeeds();
    sh("mkdir in; tar -C in -xf saved.tar; head -c 200000 saved.tar >short.tar
        cp saved.tar climb.tar; tar -rPf climb.tar user-podman --transform s,^,../,
        for layer in in/*.tar; do echo >>$layer; done; tar -C in -cf wrong.tar .
        head -c 8M /dev/zero | gzip -9 >zeros; for n in $(seq 140); do cat zeros; done >bomb.tar.gz");
    for (file, cause) in [
        ("climb.tar", "leaves the archive"),
        ("wrong.tar", "does not match its digest"),
        ("short.tar", "docker save"),
        ("user.tar", "not `docker export`"),
        ("bomb.tar.gz", "grows to over 1024 MiB"),
    ] {
        assert_has(&drupe(&format!("push -n fresh --archive {file}")).fails(), cause);
    }
    assert_eq!(column("images -n fresh", 0), [""; 0]);
    let name = column("images", 0).remove(0);
    drupe("delete daemonset app").succeeds();
    eventually(|| drupe(&format!("delete image {name}")).outcome(), |it| it.0);
}
