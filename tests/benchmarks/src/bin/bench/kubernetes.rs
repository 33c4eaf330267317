//! Kubernetes' etcd, API server and scheduler, with nodes that are only objects.

use drupe_benchmarks::{binding_rate, mib, on_disk, post_all};
use drupe_harness::eventually;
use drupe_harness::process::{Daemon, Run, command};
use drupe_harness::sandbox::{self, shell};
use serde_json::json;

const API_SERVER: &str = "--etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 192.0.2.1
    --cert-dir certificates --token-auth-file tokens --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24
    --service-account-issuer bench --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
    --disable-admission-plugins ServiceAccount,TaintNodesByCondition";

/// Returns the pods bound in a second, and the peak memory of the three programs in MiB.
pub fn bind() -> [f64; 2] {
    let _disk = on_disk("disk");
    shell("openssl genrsa -out accounts.key 2048; echo secret,admin,admin,system:masters >tokens");
    let cluster = json!({ "server": "https://127.0.0.1:6443", "certificate-authority": sandbox::path("certificates/apiserver.crt") });
    let access = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
        "clusters": [{ "name": "a", "cluster": cluster }], "users": [{ "name": "a", "user": { "token": "secret" } }],
    });
    let kubeconfig = sandbox::write("kubeconfig", access.to_string());
    let etcd = Daemon::start("etcd", &mut command("etcd", "--data-dir disk/etcd"));
    let server = Daemon::start("apiserver", &mut command("kube-apiserver", API_SERVER));
    eventually(
        || command("kubectl", "--kubeconfig kubeconfig get namespace default").outcome(),
        |(succeeded, ..)| *succeeded,
    );
    let node = |number| {
        let capacity = json!({ "cpu": "2", "memory": "24Gi", "pods": "110" });
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": format!("node-{number}") }, "status": { "capacity": capacity, "allocatable": capacity } })
    };
    post_all(kubeconfig.as_ref(), "/api/v1/nodes", &Vec::from_iter((0..1000).map(node)));
    // The scheduler's default limit of 50 requests a second is raised, or the benchmark would
    // measure only that limit.
    let flags = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 10000 --kube-api-burst 10000 -v 2";
    let scheduler = Daemon::start("scheduler", &mut command("kube-scheduler", flags));
    scheduler.wait_for_log("Caches populated");
    let rate = binding_rate(kubeconfig.as_ref());
    [rate, [etcd, server, scheduler].iter().map(|each| mib(each.pid(), "VmHWM")).sum()]
}
