//! Volumes, probes and pinned images on the image's own Podman, and under the agent's confined service.

use drupe_harness::runtime::publish_version;

use super::*;

pub fn pods_get_their_volumes_and_roll_back_to_their_old_image() {
    let (_master, _registry) = (master_for_guests(), registry_with_busybox("arm64"));
    sandbox::write("card.toml", format!("[registry]\ninsecure = ['{HOST}:5000']\n"));
    configure("arm64", "--config card.toml");
    let guest = Guest::power_on("virt", 1, "");
    eventually_eq(|| column("nodes", 1), ["Ready"]);

    let publish = |version: &str| {
        shell("cp arm.tar busybox.tar");
        publish_version(&format!("{REGISTRY}/app:latest"), version, "--arch arm64");
    };
    let image = format!("{HOST}:5000/app:latest");
    let mount = |name: &str, path: &str, sub_path: &str| json!({ "name": name, "mountPath": path, "subPath": sub_path });
    let containers = json!([
        { "name": "backup", "image": image, "command": script("touch /memory/shared"), "volumeMounts": [mount("data", "/all", ""), mount("memory", "/memory", "")] },
        {
            "name": "db", "image": image, "command": script("test $V != bad || exit 3; echo $V >>/db/log"),
            "readinessProbe": { "exec": { "command": ["test", "-e", "/memory/shared"] }, "periodSeconds": 2, "timeoutSeconds": 20 },
            "volumeMounts": [mount("data", "/db", "db"), mount("memory", "/memory", ""), mount("key", "/key", "")],
        },
    ]);
    let volumes = json!([
        { "name": "data", "persistentVolumeClaim": { "claimName": "data" } },
        { "name": "memory", "emptyDir": { "medium": "Memory", "sizeLimit": "1Mi" } },
        { "name": "key", "secret": { "secretName": "key", "defaultMode": 0o400 } },
    ]);
    let mut set = daemon_set(
        "app",
        json!({ "containers": containers, "volumes": volumes, "securityContext": { "runAsUser": 1000, "fsGroup": 2000 } }),
    );
    set["metadata"]["annotations"] = json!({ "drupe.io/trial-seconds": "900" });
    publish("one");
    apply_text("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}");
    kubectl("create secret generic key --from-literal key=hunter2").succeeds();
    apply(&set);
    let status = || drupe("rollout status daemonset/app --timeout 900s");
    status().succeeds();
    assert_eq!(
        exec("ds/app -c db", "stat -c '%g %a' /key/key /db /memory"),
        "2000 440\n2000 2777\n2000 3777\n"
    );

    publish("bad");
    drupe("rollout restart daemonset/app").succeeds();
    assert_has(&status().outcome().1, "keeps the last good version");
    assert_eq!(exec("ds/app -c backup", "cat /all/db/log"), "one\none\n");

    drupe("delete daemonset/app pvc/data --wait=false").succeeds();
    eventually_eq(|| column("pv", 1), ["Released"]);
    drupe("delete pv --all --wait=false").succeeds();
    eventually_eq(|| column("pv", 0), [""; 0]);
    assert_eq!(guest.run("podman ps --all --quiet; podman volume ls --quiet"), "");
}
