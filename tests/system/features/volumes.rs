//! Volumes behave as in Kubernetes and Compose, and data is never lost or replaced without a warning.

use crate::prelude::*;

on_both_runtimes!(
    a_sub_path_is_part_of_its_volume_and_no_symlink_escapes_it,
    an_fs_group_owns_the_volumes_and_the_files,
    containers_share_memory_for_the_life_of_their_pod,
    the_relative_paths_of_a_stack_are_one_tree_that_it_can_edit,
    the_data_of_a_deleted_namespace_is_hidden_and_can_be_given_or_erased,
);

fn claim(name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name }, "spec": spec })
}

/// Returns a pod that mounts the claim `data`, or a sub-path of it, at `/d`.
fn user(name: &str, sub_path: &str, first: &str) -> Value {
    let container = json!({ "command": script(first), "volumeMounts": [{ "name": "d", "mountPath": "/d", "subPath": sub_path }] });
    let volumes = json!([{ "name": "d", "persistentVolumeClaim": { "claimName": "data" } }]);
    pod(name, json!({ "containers": container, "volumes": volumes }))
}

fn a_sub_path_is_part_of_its_volume_and_no_symlink_escapes_it(flavour: Flavour) {
    let _fleet = one_board(flavour);
    apply(&claim("data", json!({})));
    apply(&user("backup", "", ""));
    wait_for_pods("backup", &["Running"]);
    apply(&user("db", "app/db", "echo row >/d/table"));
    eventually_eq(|| exec("backup", "cat /d/app/db/table"), "row\n");

    let outside = sandbox::path("").display().to_string();
    exec("backup", &format!("ln -s {outside} /d/out"));
    for (name, sub_path) in [("direct", "out"), ("below", "out/planted")] {
        apply(&user(name, sub_path, ""));
        eventually(
            || drupe(&format!("describe pod {name}")).succeeds(),
            |page| page.contains("out is a link"),
        );
    }
    assert!(!sandbox::path("planted").exists());

    // Another pod keeps swapping the folder with a symbolic link, while new pods try to mount the folder.
    let swap =
        "cd /d; mkdir racy; while :; do mv racy kept; mv out racy; mv racy out; mv kept racy; done";
    apply(&user("swapper", "", &format!("({swap}) 2>/dev/null &")));
    wait_for_pods("swapper", &["Running"]);
    for name in (0..6).map(|n| format!("racer-{n}")) {
        apply(&user(&name, "racy", "touch /d/planted; echo done"));
        eventually(
            || drupe(&format!("describe pod {name}")).succeeds() + &logs(&name),
            |it| it.contains("CreateContainerError") || it.ends_with("done\n"),
        );
    }
    assert!(!sandbox::path("planted").exists());
}

fn an_fs_group_owns_the_volumes_and_the_files(flavour: Flavour) {
    let _fleet = one_board(flavour);
    apply(&claim("data", json!({})));
    kubectl("create secret generic key --from-literal key=one").succeeds();
    let mut expected = String::new();
    for (id, group) in [(1000, 2000), (1001, 2001)] {
        let mut pod = user(
            "p",
            "",
            "umask 077; mkdir -p /d/own; id -u >>/d/own/log; cat /d/own/log; stat -c '%g %a' /s/key",
        );
        let spec = &mut pod["spec"];
        spec["securityContext"] = json!({ "runAsUser": id, "runAsGroup": id, "fsGroup": group });
        spec["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "name": "s", "secret": { "secretName": "key", "defaultMode": 0o400 } }));
        spec["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "name": "s", "mountPath": "/s" }));
        drupe("delete pod p --ignore-not-found").succeeds();
        apply(&pod);
        expected += &format!("{id}\n");
        eventually_eq(|| logs("p"), format!("{expected}{group} 440\n"));
    }
    assert_eq!(exec("p", "touch /d/new; stat -c %g /d/new /d/own/log"), "2001\n2001\n");
    kubectl(r#"patch secret key -p {"stringData":{"key":"two"}}"#).succeeds();
    eventually_eq(|| exec("p", "cat /s/key; stat -c ' %g %a' /s/key"), "two 2001 440\n");

    let mut strict = user("strict", "", "stat -c %a /d/own");
    strict["spec"]["securityContext"] =
        json!({ "fsGroup": 2001, "fsGroupChangePolicy": "OnRootMismatch" });
    exec("p", "mv /d/own /d/old; mkdir -m 700 /d/own; chmod g-s /d/own");
    apply(&strict);
    eventually_eq(|| logs("strict"), "700\n");
}

fn containers_share_memory_for_the_life_of_their_pod(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let mounts = json!([{ "name": "m", "mountPath": "/m" }]);
    let init = json!([{ "name": "init", "image": IMAGE, "command": ["sh", "-c", "echo init >/m/log"], "volumeMounts": mounts }]);
    let container = json!({ "command": script("echo run >>/m/log; cat /m/log; test -e /m/again || { touch /m/again; exit 1; }"), "volumeMounts": mounts });
    let volumes = json!([{ "name": "m", "emptyDir": { "medium": "Memory", "sizeLimit": "1Mi" } }]);
    apply(&pod(
        "p",
        json!({ "initContainers": init, "containers": container, "volumes": volumes }),
    ));
    eventually_eq(|| logs("p"), "init\nrun\nrun\n");
    assert_eq!(exec("p", "df -k /m | awk '/tmpfs/ { print $2 }'; stat -c %a /m"), "1024\n1777\n");
    drupe("delete pod p").succeeds();
    assert_eq!([runtime.list("ps --all --quiet"), runtime.list("volume ls --quiet")], ["", ""]);
}

fn the_relative_paths_of_a_stack_are_one_tree_that_it_can_edit(flavour: Flavour) {
    let _fleet = one_board(flavour);
    sh("mkdir -p app/clips app/data; echo first >app/data/settings.yaml; echo mine >app/my.cnf");
    let deploy = |version: &str| {
        let service = |volumes: &[&str]| json!({ "image": IMAGE, "entrypoint": script(""), "user": "1234", "environment": { "V": version }, "volumes": volumes });
        let services = json!({
            "camera": service(&["./clips:/clips", "./data:/app/data", "./my.cnf:/etc/my.cnf"]),
            "viewer": service(&["./clips/:/clips:ro", "./data/settings.yaml:/settings.yaml:ro"]),
        });
        drupe("apply -f")
            .arg(sandbox::write("app/compose.yaml", json!({ "services": services }).to_string()))
            .succeeds();
        rollout("daemonset/app").succeeds();
    };
    let seen = || {
        exec(
            "ds/app -c viewer",
            "cat /clips/a /settings.yaml; touch /clips/b 2>/dev/null || echo read-only",
        )
    };
    deploy("one");
    let edit = "echo clip >/clips/a; echo edited >/app/data/settings.yaml; echo more >>/etc/my.cnf; stat -c %a /etc/my.cnf";
    assert_eq!(exec("ds/app -c camera", edit), "664\n");
    assert_eq!(seen(), "clip\nedited\nread-only\n");
    deploy("two");
    assert_eq!(seen(), "clip\nedited\nread-only\n");

    sh("echo second >app/data/settings.yaml");
    deploy("two");
    assert_eq!(seen(), "clip\nsecond\nread-only\n");
    assert_has(&drupe("get events").succeeds(), "FileReplaced");
    drupe("rollout undo daemonset/app").succeeds();
    rollout("daemonset/app").succeeds();
    assert_eq!(seen(), "clip\nedited\nread-only\n");
    assert_eq!(exec("ds/app -c camera", "cat /etc/my.cnf"), "mine\nmore\n");
}

fn the_data_of_a_deleted_namespace_is_hidden_and_can_be_given_or_erased(flavour: Flavour) {
    let (_agent, _master, runtime) = &one_board(flavour);
    let in_shop = |manifest: Value| {
        drupe("apply -n shop -f").arg(sandbox::write("shop.json", manifest.to_string())).succeeds()
    };
    let run = |expected: &str| {
        in_shop(user("p", "", "echo row >>/d/log; cat /d/log"));
        eventually_eq(|| logs("p -n shop"), expected);
        drupe("delete pod p -n shop").succeeds();
    };
    let start_over = || {
        drupe("delete namespace shop --ignore-not-found").succeeds();
        kubectl("create namespace shop").succeeds();
    };
    start_over();
    in_shop(claim("data", json!({})));
    run("row\n");
    start_over();
    assert_eq!(column("pv", 1), ["Released"]);
    let old = column("pv", 0).concat();
    let (ada, taking) =
        (User::add("ada", "--role admin -n shop"), claim("data", json!({ "volumeName": old })));
    assert_has(
        &ada.apply(&taking).args(["-n", "shop"]).fails(),
        "does not exist or is not available to this claim",
    );
    assert_eq!(ada.kubectl("get pv -o name").succeeds(), "");
    in_shop(claim("data", json!({})));
    run("row\n");

    in_shop(taking);
    run("row\nrow\n");
    assert_has(
        &drupe(&format!("delete pv {old}")).fails(),
        "it is bound to persistentvolumeclaim/data in shop",
    );
    start_over();
    assert_eq!(runtime.list("volume ls --quiet").lines().count(), 2);
    drupe("delete pv --all").succeeds();
    assert_eq!((column("pv", 0), runtime.list("volume ls --quiet")), Default::default());
}

#[test]
fn a_claim_returns_to_its_data_and_never_starts_on_an_empty_volume_in_its_place() {
    sandboxed!();
    let (_agent, _master, runtime) = &one_board(Flavour::Podman);
    let items = [claim("data", json!({})), user("db", "", "echo row >>/d/log; cat /d/log")];
    sandbox::write(
        "db.json",
        json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string(),
    );
    drupe("apply -f db.json").succeeds();
    eventually_eq(|| logs("db"), "row\n");
    drupe("delete pvc data --wait=false").succeeds();
    assert_eq!(column("pvc", 1), ["Terminating"]);
    drupe("delete -f db.json").succeeds();

    // This board sorts first by name and has no pods either, so only the data can draw the pod back to `pi`.
    let _other = board("a", "");
    drupe("apply -f db.json").succeeds();
    eventually_eq(|| logs("db"), "row\nrow\n");

    drupe("delete -f db.json").succeeds();
    runtime.run("volume prune --force");
    drupe("apply -f db.json").succeeds();
    eventually(
        || drupe("describe pod db").succeeds(),
        |page| page.contains("no longer on this board"),
    );
}

#[test]
fn a_container_restarts_with_what_it_had_of_a_deleted_config_map() {
    sandboxed!();
    let (mut first, _master, runtime) = one_board(Flavour::Podman);
    kubectl("create configmap settings --from-literal MODE=fast").succeeds();
    let container = json!({
        "command": script("echo $MODE $(cat /c/MODE)"),
        "envFrom": [{ "configMapRef": { "name": "settings" } }],
        "volumeMounts": [{ "name": "c", "mountPath": "/c" }],
    });
    apply(&pod(
        "p",
        json!({ "containers": container, "volumes": [{ "name": "c", "configMap": { "name": "settings" } }] }),
    ));
    wait_for_pods("p", &["Running"]);
    kubectl("delete configmap settings").succeeds();
    eventually(
        || drupe("status").succeeds(),
        |page| page.contains("the ConfigMap settings does not exist: default/p"),
    );

    first.end(Signal::SIGKILL);
    runtime.run(&format!("kill {}", runtime.running()[0]));
    let _second = agent("pi", "");
    eventually_eq(|| (column("pods", 3).concat(), logs("p")), ("1".into(), "fast fast\n".into()));
}
