//! A StatefulSet's names and data, across boards.

use super::*;

#[test]
fn each_pod_keeps_its_name_and_its_data_through_an_update_and_an_undo() {
    sandboxed!();
    let _master = network::master();
    let _boards = [Board::join("a", 2, ""), Board::join("b", 3, "")];
    let mut set = deployment(
        "db",
        2,
        json!({ "containers": {
        "command": script("echo $(hostname) $VERSION >>/data/index.html; httpd -p 8000 -h /data"),
        "env": [{ "name": "VERSION", "value": "one" }],
        "ports": [{ "name": "http", "containerPort": 8000 }],
        "volumeMounts": [{ "name": "data", "mountPath": "/data" }],
    } }),
    );
    set["kind"] = json!("StatefulSet");
    set["spec"]["serviceName"] = json!("db");
    set["spec"]["volumeClaimTemplates"] = json!([{
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "data" },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    }]);
    kubectl("apply -f").arg(sandbox::write("db.json", set.to_string())).succeeds();
    service("db", "db", "clusterIP: None");
    let settle = || kubectl("rollout status statefulset/db --timeout 80s").succeeds();
    settle();
    eventually_eq(|| exec("db-0", &fetch("db-1.db:8000")), "db-1 one\n");

    kubectl("set env statefulset/db VERSION=two").succeeds();
    settle();
    drupe("rollout undo statefulset/db").succeeds();
    rollout("statefulset/db").succeeds();
    eventually_eq(|| exec("db-1", &fetch("db-0.db:8000")), "db-0 one\ndb-0 two\ndb-0 one\n");
    assert_has(&kubectl("rollout history statefulset/db").succeeds(), "3");
    assert_has(&kubectl("describe statefulset db").succeeds(), "2 Running");
    assert_has(&drupe("why db").succeeds(), "db-");
    kubectl("scale statefulset db --replicas 1").succeeds();
    eventually_eq(|| column("pods", 0), ["db-0"]);
    assert_eq!(column("pvc", 0), ["data-db-0", "data-db-1"]);
}
