//! The everyday verbs on workloads, by kubectl and by drupe.

use std::process::Command;

use crate::prelude::*;

fn says(version: &str) -> Value {
    deployment("web", 1, json!({ "containers": { "command": script(&format!("echo {version}")) } }))
}

/// kubectl and drupe take the same arguments for all of these commands.
fn scales_and_rolls(client: fn(&str) -> Command) {
    let _fleet = one_board(Flavour::Podman);
    let settles_on = |version: &str| {
        client("rollout status deployment/web --timeout 90s").succeeds();
        let pod = wait_for_pods("web", &["Running"])[0]["metadata"]["name"].take();
        eventually_eq(|| logs("deployment/web"), format!("{version}\n"));
        pod
    };
    for version in ["v1", "v2"] {
        let mut web = says(version);
        web["metadata"]["annotations"] = json!({ "drupe.io/trial-seconds": "300" });
        apply(&web);
        settles_on(version);
    }
    assert_eq!(
        client("rollout undo deployment/web").succeeds(),
        "deployment.apps/web rolled back\n"
    );
    let pod = settles_on("v1");
    assert_eq!(get("deployment web")["metadata"]["annotations"]["drupe.io/trial-seconds"], "300");
    let history = client("rollout history deployment/web").succeeds();
    assert_eq!(
        history
            .lines()
            .filter_map(|line| line.split(' ').next()?.parse().ok())
            .collect::<Vec<u32>>(),
        [2, 3]
    );
    client("rollout restart deployment/web").succeeds();
    assert_ne!(settles_on("v1"), pod);

    client("rollout pause deployment/web").succeeds();
    apply(&says("v3"));
    assert_eq!(column("replicasets", 0).len(), 3);
    assert_has(&drupe("rollout status deployment/web").fails(), "drupe rollout resume");
    client("rollout resume deployment/web").succeeds();
    settles_on("v3");
    assert_eq!(
        client("scale deployment/web --replicas 2").succeeds(),
        "deployment.apps/web scaled\n"
    );
    wait_for_pods("web", &["Running"; 2]);

    for version in ["d1", "d2"] {
        apply(&daemon_set(
            "each",
            json!({ "containers": { "command": script(&format!("echo {version}")) } }),
        ));
        client("rollout status daemonset/each --timeout 90s").succeeds();
    }
    client("rollout undo daemonset/each --to-revision 1").succeeds();
    eventually_eq(|| logs("daemonset/each"), "d1\n");
    client("rollout status daemonset/each --timeout 90s").succeeds();
    client("rollout restart daemonset/each").succeeds();
    eventually_eq(|| column("pods -l app=each", 3), ["3"]);
}

#[test]
fn kubectl_scales_and_rolls() {
    sandboxed!();
    scales_and_rolls(kubectl);
}

#[test]
fn drupe_scales_and_rolls() {
    sandboxed!();
    scales_and_rolls(drupe);
}

#[test]
fn kubectl_creates_diffs_edits_patches_and_watches() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    kubectl("create namespace barn").succeeds();
    let watch = Daemon::start("watch", &mut kubectl("-n barn get pods -w"));
    kubectl(&format!(
        "-n barn create deployment made --image {IMAGE} --replicas 2 --port 80 -- sleep infinity"
    ))
    .succeeds();
    kubectl("-n barn wait deployment/made --for condition=Available --timeout 90s").succeeds();
    watch.wait_for_log("Running");
    kubectl("-n barn expose deployment made --type NodePort").succeeds();
    assert_has(&kubectl("-n barn describe service made").succeeds(), "app=made");
    kubectl(&format!("run once --image {IMAGE} --restart Never -- hello")).succeeds();
    kubectl("wait pod/once --for jsonpath={.status.phase}=Succeeded --timeout 90s").succeeds();
    assert_eq!(kubectl("logs once").succeeds(), "entry hello\n");

    sandbox::write("web.json", says("v1").to_string());
    assert_has(
        &kubectl("apply -f web.json --dry-run=server").succeeds(),
        "created (server dry run)",
    );
    assert!(column("deployments", 0).is_empty());
    kubectl("apply -f web.json").succeeds();
    kubectl("rollout status deployment/web --timeout 90s").succeeds();
    assert_eq!(kubectl("diff -f web.json").succeeds(), "");
    sandbox::write("web.json", says("v2").to_string());
    let (is_same, diff, _) = kubectl("diff -f web.json").outcome();
    assert!(
        !is_same && diff.lines().any(|line| line.starts_with('+') && line.contains("echo v2")),
        "{diff}"
    );

    kubectl("edit deployment web")
        .env("KUBE_EDITOR", "sed -i s/echo.v1$/echo\\ edited/")
        .succeeds();
    eventually_eq(|| logs("deployment/web"), "edited\n");
    let patches = [
        r#"--type strategic -p {"spec":{"template":{"spec":{"containers":[{"name":"main","workingDir":"/tmp"}]}}}}"#,
        r#"--type merge -p {"spec":{"minReadySeconds":2}}"#,
        r#"--type json -p [{"op":"replace","path":"/spec/replicas","value":0}]"#,
    ];
    patches
        .iter()
        .for_each(|patch| _ = kubectl(&format!("patch deployment web {patch}")).succeeds());
    kubectl("set image deployment/web main=other:2").succeeds();
    let fields = "{.spec.replicas},{.spec.minReadySeconds},{..workingDir},{..containers[*].image}";
    assert_eq!(
        kubectl(&format!("get deployment web -o jsonpath={fields}")).succeeds(),
        "0,2,/tmp,other:2"
    );
}
