//! The real kubectl, with no extra flags.

use crate::prelude::*;

#[test]
fn it_lists_and_describes_nodes() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let table = kubectl("get nodes").succeeds();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(words[..8], ["NAME", "STATUS", "ROLES", "AGE", "VERSION", "pi", "Ready", "<none>"]);
    assert_has(&kubectl("get nodes -o wide").succeeds(), "podman://");
    assert_eq!(kubectl("get nodes -o name -l arch,!gpu,ssd!=maybe").succeeds(), "node/pi\n");
    assert_has(&kubectl("describe node pi").succeeds(), "kubernetes.io/hostname=pi");
    assert_has(&kubectl("get node nonesuch").fails(), "(NotFound): nodes \"nonesuch\" not found");
}

#[test]
fn it_applies_updates_and_deletes_and_takes_turns_with_drupe() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let manifest = |env: Value| {
        let command = ["sh", "-c", "echo ${A:-no} ${B:-no}; trap exit TERM; sleep infinity & wait"];
        deployment("web", 1, json!({ "containers": { "command": command, "env": env } }))
    };
    let by_kubectl = |manifest: &Value| {
        kubectl("apply -f").arg(sandbox::write("web.json", manifest.to_string())).succeeds()
    };
    let (a, b) = (json!({ "name": "A", "value": "a" }), json!({ "name": "B", "value": "b" }));

    assert_eq!(by_kubectl(&manifest(json!([a, b]))), "deployment.apps/web created\n");
    assert_eq!(by_kubectl(&manifest(json!([a, b]))), "deployment.apps/web unchanged\n");
    assert_eq!(apply(&manifest(json!([a, b]))), "deployment.apps/web unchanged\n");
    let says = |output: &str| {
        kubectl("rollout status deployment/web --timeout 90s").succeeds();
        wait_for_pods("web", &["Running"]);
        eventually_eq(|| kubectl("logs deployment/web").succeeds(), output);
    };
    says("a b\n");
    assert_eq!(by_kubectl(&manifest(json!([b]))), "deployment.apps/web configured\n");
    says("no b\n");
    apply(&manifest(json!([a])));
    says("a no\n");

    assert_has(&kubectl("describe deployment web").succeeds(), "ScalingReplicaSet");
    assert_has(&kubectl("describe pods").succeeds(), "Started container main");
    assert_has(&kubectl("get all").succeeds(), "replicaset.apps/web-");
    kubectl("delete -f web.json").succeeds();
    wait_for_pods("web", &[]);
}

#[test]
fn it_applies_the_examples_and_is_told_of_mistakes() {
    sandboxed!();
    let _master = master();
    let (succeeded, stdout, stderr) =
        kubectl("apply -f").arg(sandbox::project("examples")).outcome();
    assert_eq!((succeeded, stdout.matches("created").count(), &*stderr), (true, 4, ""));

    let file = |spec| sandbox::write("pod.json", pod("p", spec).to_string());
    let error = kubectl("apply -f").arg(file(json!({ "nodeselector": { "ssd": "true" } }))).fails();
    assert_has(&error, "spec.nodeselector: is an unknown field; did you mean nodeSelector?");
    let (_, _, warning) =
        kubectl("apply -f").arg(file(json!({ "os": { "name": "linux" } }))).outcome();
    assert_has(&warning, "Warning: spec.os has no effect");
}

#[test]
fn its_taints_repel_and_evict() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    kubectl("taint node pi dedicated=db:NoSchedule").succeeds();
    apply(&pod("other", json!({})));
    apply(&pod("db", json!({ "tolerations": [{ "key": "dedicated", "value": "db" }] })));
    wait_for_pods("db", &["Running"]);
    assert_has(
        &drupe("describe pod other").succeeds(),
        "pi would fit with a toleration of dedicated=db:NoSchedule",
    );

    kubectl("taint node pi dedicated-").succeeds();
    wait_for_pods("other", &["Running"]);
    kubectl("taint node pi dedicated=db:NoExecute").succeeds();
    eventually_eq(|| column("pods", 0), ["db"]);
}

#[test]
fn it_explains_fields_and_finds_written_defaults_unchanged() {
    sandboxed!();
    let _master = master();
    let page = kubectl("explain deployment.spec.template.spec.containers").succeeds();
    assert_has(&page, "Replaces the image's ENTRYPOINT.");
    assert_has(&page, "Drupe does not support this field");
    assert_has(&kubectl("explain nodegroups.spec.idleSeconds").succeeds(), "<integer>");

    let container = json!({ "securityContext": { "privileged": false }, "resources": {} });
    let file = sandbox::write(
        "web.json",
        deployment("web", 1, json!({ "containers": container })).to_string(),
    );
    kubectl("apply -f").arg(&file).succeeds();
    assert_eq!(kubectl("apply -f").arg(&file).succeeds(), "deployment.apps/web unchanged\n");
}

#[test]
fn what_it_creates_as_protobuf_is_what_it_would_write_as_json() {
    sandboxed!();
    let _master = master();
    let commands = [
        "ingress web --class traefik --rule barn.example/a*=web:80,tls=keys --default-backend web:http",
        "service nodeport web --tcp 80:8080,81:http --node-port 0",
        "deployment web --image app:1 --port 80 --replicas 0",
    ];
    for command in commands {
        let object =
            |words: String| serde_json::from_str::<Value>(&kubectl(&words).succeeds()).unwrap();
        let written = kubectl(&format!("create {command} --dry-run=client -o json")).succeeds();
        let as_json = object(format!(
            "create --dry-run=server -o json -f {}",
            sandbox::write("it.json", written)
        ));
        assert_eq!(
            object(format!("create {command} -o json"))["spec"],
            as_json["spec"],
            "{command}"
        );
    }
}

#[test]
fn it_applies_a_kustomization_forwards_ports_and_debugs_a_pod() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let container = json!({
        "command": script("httpd -p 8000 -h /site"),
        "startupProbe": listens_on(8000),
        "volumeMounts": [{ "name": "site", "mountPath": "/site" }],
    });
    let web = pod(
        "web",
        json!({ "containers": container, "volumes": [{ "name": "site", "configMap": { "name": "site" } }] }),
    );
    sh("mkdir app");
    sandbox::write("app/web.json", web.to_string());
    let page = "0123456789".repeat(50_000);
    sandbox::write("app/index.html", &page);
    sandbox::write(
        "app/kustomization.yaml",
        "{resources: [web.json], configMapGenerator: [{name: site, files: [index.html]}]}",
    );
    kubectl("apply --server-side -k app").succeeds();
    // kubectl stops forwarding after the first connection that the pod refuses.
    eventually_eq(|| column("pod web", 1), ["1/1"]);

    let forward = Daemon::start("forward", &mut kubectl("port-forward pod/web 8001:8000 8002:9"));
    forward.wait_for_log("127.0.0.1:8002");
    for _ in 0..2 {
        eventually(
            || command("curl", "--silent http://127.0.0.1:8001/").outcome().1.len(),
            |length| *length == page.len(),
        );
    }
    command("curl", "--silent http://127.0.0.1:8002/").fails();
    forward.wait_for_log("cannot connect to the pod's port 9");

    kubectl(&format!("debug web --image {IMAGE} --target main -c probe -- sh -c"))
        .arg("ps; wget -qO- localhost:8000 | wc -c")
        .succeeds();
    let seen = eventually(|| logs("web -c probe"), |log| log.ends_with("500000\n"));
    assert_has(&seen, "httpd -p 8000");
    assert_eq!([column("pod web", 1), column("pod web", 3)], [["1/1"], ["0"]]);
}
