//! The real Helm 4 with no extra flags, and the chart in `tests/system/chart`.

use crate::prelude::*;

/// Makes an image of this machine's PostgreSQL, since the test cannot pull one.
pub fn import_postgres(boards: [&Board; 2]) {
    sh(&format!(
        "mkdir root; '{}' | tar -C root -x; home=$(ls -d /usr/lib/postgresql/* | tail -1)
        files=$(for name in initdb pg_ctl pg_isready postgres psql; do echo $home/bin/$name; done; ls $home/lib/plpgsql.so $home/lib/dict_snowball.so)
        for file in $files $(ldd $files | grep -o '/[^ :]*' | sort -u); do install -D $file root/$file; done
        for program in root/$home/bin/*; do ln -s ${{program#root/}} root/bin/; done
        cp -rL --parents /usr/share/postgresql/${{home##*/}} /usr/share/zoneinfo/UTC root
        mkdir -p root/etc; echo postgres:x:70:70::/tmp:/bin/sh >>root/etc/passwd
        tar -C root -cf postgres.tar .; rm -r root",
        sandbox::project("scripts/busybox-image.sh").display()
    ));
    boards
        .into_iter()
        .for_each(|board| _ = board.runtime("import postgres.tar localhost/postgres:1").succeeds());
}

fn helm(words: &str) -> String {
    let (mut helm, chart) = (with_programs("helm"), sandbox::project("tests/system/chart"));
    helm.env("HOME", sandbox::path("home"))
        .args(words.replace("CHART", &chart.to_string_lossy()).split(' '));
    let (succeeded, stdout, stderr) = helm.outcome();
    assert!(
        succeeded && stderr.is_empty(),
        "helm {words}: {stdout}{stderr}{}",
        drupe("describe pods").succeeds()
    );
    stdout
}

#[test]
fn a_chart_keeps_its_rows_through_an_upgrade_a_rollback_a_power_cut_and_a_new_install() {
    sandboxed!();
    let _master = network::master();
    let (mut disk, edge) =
        (Board::join("disk", 2, "--label ssd=true"), Board::join("edge", 3, "--label ssd=false"));
    import_postgres([&disk, &edge]);
    let page = || {
        command("curl", &format!("--silent --max-time 9 http://{}:30080/", edge.address))
            .outcome()
            .1
    };

    helm("install notes CHART --wait");
    assert_has(&helm("test notes --logs"), "version 1: migrated-1");
    exec("notes-db-0", r#"psql -c "insert into notes (text) values ('typed')""#);
    helm("upgrade notes CHART --set version=2 --wait");
    eventually_eq(page, "version 2: migrated-1 typed migrated-2\n");
    helm("rollback notes --wait");
    eventually_eq(page, "version 1: migrated-1 typed migrated-2\n");

    disk.power_off();
    assert_eq!(page(), "version 1:\n");
    disk.start_agent("");
    eventually_eq(page, "version 1: migrated-1 typed migrated-2\n");

    assert_has(&helm("history notes"), "Rollback to 1");
    helm("uninstall notes --wait");
    assert_eq!(column("deployments,statefulsets,services,secrets,jobs", 0), [""; 0]);
    helm("install notes CHART --set version=3 --wait");
    eventually_eq(page, "version 3: migrated-1 typed migrated-2 migrated-3\n");
}
