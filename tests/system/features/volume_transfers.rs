//! Lists, saves, restores, moves and deletes volumes.

use std::time::Instant;

use crate::helm::import_postgres;
use crate::prelude::*;

on_both_runtimes!(a_backup_comes_back_with_its_owners_modes_times_and_links);

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}";
/// Fills a volume with what is easy to lose.
const FILL: &str = "cd /data; mkdir -p private/empty; echo secret >private/file; ln private/file hard
    head -c 3000000 /dev/urandom >big; cp big tool; mkfifo pipe; long=$(printf %0120d 0); echo x >$long
    ln -s /etc out; ln -s ../a//./b odd; ln -s /$long/./x far
    chown -hR 70:71 . ; chmod 6755 tool; chmod 2750 private; chmod 400 hard; chmod 710 .
    touch -h -d '2001-02-03 04:05:06' * private/* .";
const DESCRIBE: &str =
    "cd /data; find . | sort | xargs stat -c '%N %F %u:%g %a %h %Y'; sha256sum big hard";

fn workload(container: Value) -> Value {
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    let mut workload = deployment("app", 1, json!({ "volumes": volumes, "containers": container }));
    workload["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] =
        json!([{ "name": "data", "mountPath": "/data" }]);
    workload
}

fn start_on(node: &str, workload: &Value) {
    apply_text(CLAIM);
    drupe(&format!("volume move data {node}")).succeeds();
    apply(workload);
    rollout("deployment/app").succeeds();
}

fn scale(replicas: usize) {
    drupe(&format!("scale deployment app --replicas {replicas}")).succeeds();
    wait_for_pods("app", &vec!["Running"; replicas]);
}

fn in_app(script: &str) -> String {
    drupe("exec deployment/app -- sh -ec").arg(script).succeeds()
}

fn listed(mut command: std::process::Command) -> Vec<Value> {
    let list: Value = command.args(["-o", "json"]).succeeds().parse().unwrap();
    list["items"].as_array().unwrap().clone()
}

/// The bytes of the archive that is arriving on the board.
fn arrived(board: &str) -> u64 {
    let size =
        sh(&format!("find {board}-podman -path '*.incoming/archive' -printf %s 2>/dev/null || :"));
    size.trim().parse().unwrap_or(0)
}

/// Limits what the board sends and what it receives.
fn limit_link(board: &str, megabits: u32) {
    let limit = format!("root tbf rate {megabits}mbit burst 64kb latency 50ms");
    sh(&format!(
        "tc qdisc replace dev {board} {limit}; tc -n {board} qdisc replace dev eth0 {limit}"
    ));
}

fn a_backup_comes_back_with_its_owners_modes_times_and_links(flavour: Flavour) {
    let _fleet = one_board(flavour);
    start_on("pi", &workload(json!({})));
    in_app(FILL);
    let before = in_app(DESCRIBE);
    drupe("volume backup data saved.tar").succeeds();
    assert_eq!(sh("stat -c %a saved.tar; tar -tf saved.tar | grep -c ^./out"), "600\n1\n");
    assert_has(&drupe("volume backup data saved.tar").fails(), "--overwrite");
    sandbox::write("again.tar.partial", "the start of another archive");
    drupe("volume backup data again.tar").succeeds();
    sh("cmp saved.tar again.tar");

    let own = listed(drupe("volume list")).remove(0);
    assert!((6_000_000..6_200_000).contains(&own["bytes"].as_u64().unwrap()), "{own}");
    let (ada, eve) =
        (User::add("ada", "--role deployer"), User::add("eve", "--role admin -n kube-system"));
    assert_eq!(listed(ada.drupe("volume list")), [own]);
    assert_eq!(eve.kubectl("get --raw /api/v1/nodes/pi/volumes").succeeds(), r#"{"items":[]}"#);
    for line in ["backup data theirs.tar", "restore data saved.tar", "move data pi2", "delete data"]
    {
        ada.drupe(&format!("volume {line}")).fails();
    }
    let annotate = ada.kubectl("annotate pvc data --overwrite drupe.io/move-to=other").fails();
    assert_has(&annotate, "lacks the role admin");

    assert_has(&drupe("volume restore data saved.tar").fails(), "stop its workload first");
    assert_has(&drupe("volume delete data").fails(), "delete its workload first");
    scale(0);
    sh("mkdir outside; ln -s $PWD/outside link; echo x >file; head -c 100000 saved.tar >short.tar; gzip -k saved.tar
        tar -cf link.tar link file --transform s,^file,link/file,; tar -cPf climb.tar file --transform s,^,../,");
    for (file, cause) in [
        ("link.tar", "link/file is behind a link"),
        ("climb.tar", "../file leaves the volume"),
        ("short.tar", "it ends too early"),
        ("saved.tar.gz", "uncompressed tar file"),
    ] {
        assert_has(&drupe(&format!("volume restore data {file}")).fails(), cause);
    }
    assert_eq!(sh("ls outside"), "");
    scale(1);
    assert_eq!(in_app(DESCRIBE), before);

    scale(0);
    drupe("delete pvc data").succeeds();
    let released = listed(drupe("volume list")).remove(0);
    assert!(released["status"] == "Released" && released["bytes"].is_u64(), "{released}");
    assert_has(&drupe("volume delete data").succeeds(), "erased");
    assert_eq!(flavour.cli("volume ls --quiet").succeeds(), "");

    apply_text(CLAIM);
    assert_has(&drupe("volume restore data saved.tar").fails(), "drupe volume move data NODE");
    drupe("volume move data pi").succeeds();
    drupe("volume restore data saved.tar").succeeds();
    scale(1);
    assert_eq!(in_app(DESCRIBE), before);
    assert_has(&drupe("get auditrecords").succeeds(), "restore");

    // The board has lost the data. After a restore that fails, the pod must not start without it.
    eventually_eq(|| get("pvc data")["status"]["hasData"].take(), true);
    scale(0);
    eventually(
        || flavour.cli("volume prune --force").succeeds(),
        |_| flavour.cli("volume ls --quiet").succeeds().is_empty(),
    );
    drupe("volume restore data short.tar").fails();
    drupe("scale deployment app --replicas 1").succeeds();
    eventually(|| drupe("describe pods").succeeds(), |it| it.contains("no longer on this board"));
    assert_has(&drupe("volume backup data empty.tar").fails(), "has no data");
}

#[test]
fn postgresql_moves_with_its_rows_although_everything_is_killed_on_the_way() {
    sandboxed!();
    let mut master = network::master();
    let (mut old, mut new) = (Board::join("old", 2, ""), Board::join("new", 3, ""));
    import_postgres([&old, &new]);
    let serve = "[ -d $PGDATA ] || initdb --no-sync; exec postgres -k /tmp";
    let mut database = workload(json!({
        "image": "localhost/postgres:1", "command": ["sh", "-c", serve],
        "env": [{ "name": "PGDATA", "value": "/data/db" }, { "name": "PGHOST", "value": "127.0.0.1" }],
        "readinessProbe": { "exec": { "command": ["pg_isready"] }, "periodSeconds": 1 },
        "securityContext": { "runAsUser": 70 },
    }));
    database["spec"]["template"]["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "name": "tmp", "emptyDir": {} }));
    let mounts = &mut database["spec"]["template"]["spec"]["containers"][0]["volumeMounts"];
    mounts.as_array_mut().unwrap().push(json!({ "name": "tmp", "mountPath": "/tmp" }));
    start_on("old", &database);
    in_app(
        "psql -c 'create table notes as select n, md5(n::text) from generate_series(1, 100000) n'",
    );
    let rows =
        || in_app("psql -Atc \"select count(*), md5(string_agg(md5, '' order by n)) from notes\"");
    let before = rows();
    assert!(before.starts_with("100000|"), "{before}");

    limit_link("new", 20);
    let mut first = Daemon::start("move", &mut drupe("volume move data new"));
    let wait_for_more = || {
        let start = arrived("new");
        eventually(|| arrived("new"), |bytes| *bytes > start + 3_000_000)
    };
    wait_for_more();
    first.end(Signal::SIGKILL);
    master.end(Signal::SIGKILL);
    let _master = master_at("0.0.0.0:6443", &format!("--advertise {}", network::SWITCH));
    let mut saved = 0;
    for board in [&mut new, &mut old] {
        saved = wait_for_more();
        board.agent.take().unwrap().end(Signal::SIGKILL);
        board.start_agent("");
    }
    assert_eq!((old.running(), column("pvc data", 1)), (String::new(), vec!["Moving".to_owned()]));
    limit_link("new", 1000);

    drupe("volume move data new --timeout 3m").succeeds();
    assert_eq!(rows(), before);
    wait_for_places("app", &["new"]);
    let events = drupe("get events").succeeds();
    let (_, rest) = events.split_once("through the tunnel, resuming after ").expect(&events);
    assert!(rest.split(' ').next().unwrap().parse::<u64>().unwrap() >= saved, "{events}");
    eventually_eq(|| old.runtime("volume ls --quiet").succeeds(), "");
    eventually_eq(|| column("pv", 3), ["new"]);
}

#[test]
fn a_move_goes_through_the_master_without_a_tunnel_and_is_undone_if_it_cannot_succeed() {
    sandboxed!();
    let _master = network::master();
    let _old = Board::join("old", 2, "");
    let new = Board::join_with(Flavour::Docker, "new", 3, "");
    start_on("old", &workload(json!({})));
    in_app(FILL);
    let before = in_app(DESCRIBE);
    network::shell_in(
        "new",
        "nft 'add table ip test; add chain ip test in { type filter hook input priority -20; }; add rule ip test in tcp dport 41844 reject with tcp reset'",
    );

    sh("mknod $(find old-podman -name _data)/device c 1 3");
    assert_has(&drupe("volume move data new").fails(), "./device is a device");
    wait_for_places("app", &["old"]);
    eventually_eq(|| new.runtime("volume ls --quiet").succeeds(), "");
    in_app("rm /data/device; touch -r /data/big /data");

    drupe("volume move data new --timeout 2m").succeeds();
    assert_eq!(in_app(DESCRIBE), before);
    assert_has(&drupe("get events").succeeds(), "from old to new through the master");
    drupe("volume move data old --timeout 2m").succeeds();
    assert_eq!(in_app(DESCRIBE), before);
}

/// It prints each speed. `MEGABITS` sets that of the link.
#[test]
fn a_backup_and_a_restore_resume_after_a_cut() {
    sandboxed!();
    let _master = network::master();
    let (mut old, _new) = (Board::join("old", 2, ""), Board::join("new", 3, ""));
    let megabits = std::env::var("MEGABITS").map_or(40, |it| it.parse().unwrap());
    let megabytes = megabits.max(40) * 3 / 4;
    start_on("old", &workload(json!({})));
    let sum =
        in_app(&format!("head -c {megabytes}000000 /dev/urandom >/data/big; md5sum /data/big"));
    scale(0);
    limit_link("old", megabits);

    let mut backup = Daemon::start("backup", &mut drupe("volume backup data saved.tar"));
    eventually(
        || std::fs::metadata("saved.tar.partial").map_or(0, |it| it.len()),
        |bytes| *bytes > 0,
    );
    backup.end(Signal::SIGKILL);
    let resume = || drupe("volume backup data saved.tar").outcome();
    assert_has(&eventually(resume, |(succeeded, ..)| *succeeded).2, "Resumed after");

    let mut restore = Daemon::start("restore", &mut drupe("volume restore data saved.tar"));
    eventually(|| arrived("old"), |bytes| *bytes > 3_000_000);
    old.agent.take().unwrap().end(Signal::SIGKILL);
    let had = arrived("old");
    old.start_agent("");
    assert!(eventually(|| arrived("old"), |bytes| *bytes != had) > had, "it began again");
    assert!(restore.wait());
    assert_has(&restore.log(), "trying again");

    for line in ["backup data timed.tar", "restore data timed.tar"] {
        let start = Instant::now();
        drupe(&format!("volume {line}")).succeeds();
        let speed = f64::from(megabytes * 8) / start.elapsed().as_secs_f64();
        println!("figure: {line}: {speed:.1} Mbit/s on a link of {megabits}");
    }
    // A move also prepares the new board, so only the growth of its archive is timed.
    let mut moving = Daemon::start("move", &mut drupe("volume move data new"));
    let (first, start) = (eventually(|| arrived("new"), |bytes| *bytes > 0), Instant::now());
    let last = eventually(|| arrived("new"), |bytes| *bytes > u64::from(megabytes) * 600_000);
    let speed = (last - first) as f64 * 8e-6 / start.elapsed().as_secs_f64();
    println!("figure: move: {speed:.1} Mbit/s on a link of {megabits}");
    assert!(moving.wait());
    scale(1);
    assert_eq!(in_app("md5sum /data/big"), sum);
}
