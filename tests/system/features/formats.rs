//! Data that earlier releases stored must still open. `tests/golden/README.md` says what each sample holds.

use crate::prelude::*;

fn unpack(sample: &str) {
    let file = sandbox::project(&format!("tests/golden/{sample}.tar.gz"));
    command("tar", "--extract --gzip --file").arg(file).succeeds();
}

#[test]
fn a_fleet_stored_in_format_1_runs_on() {
    sandboxed!();
    unpack("fleet-1");
    let runtime = Runtime::start(Flavour::Podman);

    // The board starts before the master, so only its own stored state can have started the pods.
    let _agent = agent("pi", "");
    let running = eventually(|| runtime.running(), |ids| ids.len() == 2);
    let kubeconfig = std::fs::read(sandbox::path("master/admin.kubeconfig")).unwrap();
    let _master = master();
    wait_for_node("pi", "Ready");
    eventually_eq(|| column("pods -A", 3), ["Running", "Running", "Completed", "Pending"]);
    assert_eq!(runtime.running(), running);
    assert_eq!(std::fs::read(sandbox::path("master/admin.kubeconfig")).unwrap(), kubeconfig);
    assert_eq!(column("replicasets -n barn", 1), ["2"]);
    let node = get("node pi");
    assert_eq!(
        [&node["metadata"]["labels"]["site"], &node["spec"]["taints"][0]["key"]],
        ["barn", "slow"]
    );

    let token = std::fs::read_to_string(sandbox::path("token")).unwrap();
    let _newcomer = agent("new", &format!("--token {token}"));
    wait_for_node("new", "Ready");
}

#[test]
fn a_user_and_her_stack_stored_in_format_1_work_on() {
    sandboxed!();
    unpack("work-1");
    let _fleet = one_board(Flavour::Podman);
    let ada = |words: &str| drupe(&format!("--kubeconfig ada.kubeconfig {words}")).outcome().1;
    eventually_eq(|| ada("logs daemonset/farm"), "hello\nhunter2\n");
    assert_has(&ada("get services"), "80:30000/TCP");
    // A second revision would mean that upgrading Drupe rolls out every workload again.
    assert_eq!(column("controllerrevisions", 0).len(), 1);
}

#[test]
fn a_backup_in_format_1_brings_back_its_fleet() {
    sandboxed!();
    unpack("backup-1");
    let (runtime, _agent) = (Runtime::start(Flavour::Podman), agent("pi", ""));
    eventually_eq(|| runtime.running().len(), 2);
    drupe("restore backup --data-dir master").succeeds();
    let _master = master();
    wait_for_node("pi", "NotReady,AheadOfMaster");
    assert_has(&drupe("ca status").succeeds(), "Every board has the new CA");
    drupe("node accept pi").succeeds();
    wait_for_pods("saved", &["Running"]);
    eventually_eq(|| runtime.running().len(), 1);
}

/// Starts etcd with the sample's keys.
fn etcd_with(sample: &str) -> Daemon {
    unpack("fleet-1");
    unpack(sample);
    let etcd = Daemon::start("etcd", &mut command("etcd", "--data-dir etcd"));
    eventually_eq(|| command("etcdctl", "endpoint health").outcome().0, true);
    sh("rm -r master; for key in $(find drupe -type f); do etcdctl put $key <$key; done");
    etcd
}

fn master_on_etcd() -> Daemon {
    master_with("--etcd http://127.0.0.1:2379 --cluster-key-file cluster.key")
}

fn assert_is_the_fleet_in_etcd() {
    assert_eq!(column("nodegroups", 0), ["spare"]);
    let (_runtime, _agent) = (Runtime::start(Flavour::Podman), agent("pi", ""));
    eventually_eq(|| column("pods -A", 3), ["Running", "Running", "Completed", "Pending"]);
}

#[test]
fn a_store_in_etcd_in_format_1_opens_and_is_whole_after_its_first_snapshot() {
    sandboxed!();
    let (_etcd, first) = (etcd_with("etcd-1"), master_on_etcd());
    // Random data cannot be compressed, so it fills the log.
    let write_and_list = || {
        apply(&config_map("filler", &sh("head -c 30000 /dev/urandom | base64")));
        sh("etcdctl get --prefix --keys-only drupe/log/00000000000000000001/")
    };
    eventually(write_and_list, |keys| keys.trim().is_empty());
    apply(&config_map("kept", "after the snapshot"));
    kubectl("delete configmap filler").succeeds();
    drop(first);
    let _second = master_on_etcd();
    assert_eq!(column("configmaps", 0), ["kept"]);
    assert_is_the_fleet_in_etcd();
}

#[test]
fn a_store_in_etcd_in_format_2_opens() {
    sandboxed!();
    let (_etcd, _master) = (etcd_with("etcd-2"), master_on_etcd());
    assert_eq!(column("configmaps", 0), ["kept"]);
    assert_eq!(get("configmap kept")["data"]["a"], "after the snapshot");
    assert_is_the_fleet_in_etcd();
}

#[test]
fn a_release_in_format_1_is_sent_verified_and_started() {
    sandboxed!();
    unpack("release-1");
    let _fleet = (master(), Runtime::start(Flavour::Podman));
    let pi = board("pi", "--release-certificate release.pem");
    drupe("upgrade agent drupelet-999.0.0.release --watch=false").succeeds();
    pi.wait_for_log("the sample runs");
}
