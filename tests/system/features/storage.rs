//! ConfigMaps, Secrets, PersistentVolumeClaims and devices.

use crate::prelude::*;

on_both_runtimes!(
    config_arrives_changes_and_survives_an_offline_reboot,
    a_claim_keeps_its_data_and_its_pod,
    a_device_is_mounted_and_waited_for
);

fn config_arrives_changes_and_survives_an_offline_reboot(flavour: Flavour) {
    let (agent, master, runtime) = one_board(flavour);
    let bystander = board("other", "");
    let container = json!({
        "command": script("echo $MODE $X_password $(cat /config/MODE /secret/in/here) $(wc -c </config/big) $(stat -c %a /secret/in/here)"),
        "envFrom": [{ "prefix": "X_", "secretRef": { "name": "login" } }],
        "env": [{ "name": "MODE", "valueFrom": { "configMapKeyRef": { "name": "settings", "key": "MODE" } } }],
        "volumeMounts": [{ "name": "c", "mountPath": "/config" }, { "name": "s", "mountPath": "/secret" }],
    });
    let secret = json!({ "secretName": "login", "defaultMode": 0o400, "items": [{ "key": "password", "path": "in/here" }] });
    let volumes = json!([{ "name": "c", "configMap": { "name": "settings" } }, { "name": "s", "secret": secret }]);
    apply(&pod("p", json!({ "nodeName": "pi", "containers": container, "volumes": volumes })));
    wait_for_pods("p", &["CreateContainerConfigError"]);

    sh("head -c 300000 /dev/urandom >big");
    kubectl("create configmap settings --from-literal MODE=fast --from-file big").succeeds();
    kubectl("create secret generic login --from-literal password=hunter2").succeeds();
    eventually_eq(|| logs("p"), "fast hunter2 fasthunter2 300000 400\n");
    let starts = runtime.starts();
    kubectl(r#"patch configmap settings -p {"data":{"MODE":"slow"}}"#).succeeds();
    eventually_eq(|| exec("p", "cat /config/MODE; echo $MODE"), "slowfast\n");
    assert_eq!(runtime.starts(), starts);

    let said = [
        agent.log(),
        master.log(),
        bystander.log(),
        kubectl("describe pods,secrets").succeeds(),
        drupe("get audit,events -o json").succeeds(),
    ];
    assert!(
        said.iter().all(|text| !text.contains("hunter2") && !text.contains("aHVudGVyMg")),
        "{said:#?}"
    );
    assert_eq!(sh("grep -rl hunter2 pi other | cut -d/ -f1 | sort -u; stat -c %a pi"), "pi\n700\n");

    drop((agent, bystander, master));
    runtime.run(&format!("kill {}", starts[0].0));
    let _agent = drupe_harness::fleet::agent("pi", "");
    let id =
        eventually(|| runtime.running(), |ids| ids.len() == 1 && ids[0] != starts[0].0).concat();
    eventually_eq(|| runtime.run(&format!("logs {id}")), "slow hunter2 slowhunter2 300000 400\n");
}

fn a_claim_keeps_its_data_and_its_pod(flavour: Flavour) {
    let (_agent, _master, _runtime) = &one_board(flavour);
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let database = |version: &str| {
        let container = json!({ "command": script(&format!("echo {version} >>/data/log; cat /data/log")), "volumeMounts": [{ "name": "d", "mountPath": "/data" }] });
        let volumes = json!([{ "name": "d", "persistentVolumeClaim": { "claimName": "data" } }]);
        deployment(
            "db",
            1,
            json!({ "containers": container, "volumes": volumes, "securityContext": { "runAsUser": 999 } }),
        )
    };
    apply(&database("v1"));
    wait_for_pods("db", &["Pending"]);
    apply_text(claim);
    eventually_eq(|| logs("deployment/db"), "v1\n");
    assert_eq!(column("pvc", 1), ["Bound"]);

    let _empty = board("other", "");
    apply(&database("v2"));
    eventually_eq(|| logs("deployment/db"), "v1\nv2\n");
    rollout("deployment/db").succeeds();
    kubectl("drain pi").succeeds();
    wait_for_places("db", &["Pending"]);
    assert_has(&drupe("why db").succeeds(), "data");
    kubectl("uncordon pi").succeeds();
    wait_for_places("db", &["pi"]);
    eventually_eq(|| logs("deployment/db"), "v1\nv2\nv2\n");
}

fn a_device_is_mounted_and_waited_for(flavour: Flavour) {
    // The sandbox gets a /dev of its own, in which a copy of /dev/zero stands for a serial adapter.
    sh("mkdir dev; mount -t tmpfs tmpfs dev; cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /dev/fd dev
        for each in pts shm; do mkdir dev/$each; mount --bind /dev/$each dev/$each; done; mount --rbind dev /dev");
    let _fleet = one_board(flavour);
    let container = json!({ "command": script("head -c 4 /dev/ttyACM0 | wc -c"), "resources": { "limits": { "devices.drupe.io/ttyACM0": 1 } } });
    apply(&pod("first", json!({ "containers": container })));
    assert_has(&drupe("why first").succeeds(), "ttyACM0");

    let plug_in = || sh("mknod /dev/ttyACM0 c 1 5");
    plug_in();
    eventually_eq(|| logs("first"), "4\n");
    let page = drupe("describe node pi").succeeds();
    let row = page.lines().find(|line| line.contains("devices.drupe.io/ttyACM0")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().skip(1)), ["1", "1", "1"]);
    apply(&pod("second", json!({ "containers": container })));
    sh("rm /dev/ttyACM0");
    wait_for_pods("first", &["DeviceMissing"]);
    plug_in();
    wait_for_pods("first", &["Running"]);
    assert_eq!(
        (column("pods", 2), column("pods", 3)),
        (vec!["Running".into(), "Pending".into()], vec!["1".into(), "0".into()])
    );
}
