//! What an operator does to a board from afar, under the agent's confined service.

use super::*;

pub fn a_wrong_wifi_password_is_undone_and_a_right_one_outlives_a_power_cut() {
    let _master = master_for_guests();
    configure("arm64", "--name pi --wifi Barn --wifi-password 12345678 --country GB");
    // The kernel simulates three radios: one for the board, and one for each access point.
    let start = || {
        let guest = Guest::power_on("virt", 1, "");
        wait_for_node("pi", "Ready");
        guest.run("modprobe mac80211_hwsim radios=3");
        for (radio, name) in [(1, "Barn"), (2, "Shed")] {
            let access_point = format!(
                r#"network={{\nssid="{name}"\nmode=2\nfrequency=2412\nproto=RSN\nkey_mgmt=WPA-PSK\npsk="12345678"\n}}"#
            );
            guest.run(&format!("printf '{access_point}\\n' >/run/{name} && wpa_supplicant -B -i wlan{radio} -c /run/{name}"));
        }
        guest
    };
    let network = |guest: &Guest| {
        guest.run("networkctl status wlan0 | sed -n 's/^ *Wi-.* point: \\([A-Za-z]*\\) .*/\\1/p'")
    };
    let guest = start();
    eventually_eq(|| network(&guest), "Barn");

    let change = "node configure pi --wifi Shed --country GB --time-zone Asia/Tokyo --trial-seconds 60 --wifi-password";
    assert_has(&drupe(&format!("{change} 87654321")).fails(), "did not join the Wi-Fi network");
    eventually_eq(|| network(&guest), "Barn");
    assert_eq!(guest.run("date +%Z"), "UTC");
    // This address cuts the board off, because it is on the Wi-Fi and takes the master's.
    let error = drupe(&format!("{change} 12345678 --address {HOST}/32")).fails();
    assert_has(&error, "did not reach the master");
    drupe(&format!("{change} 12345678 --address dhcp")).succeeds();
    drop(guest);

    wait_for_node("pi", "NotReady");
    let guest = start();
    eventually_eq(|| network(&guest), "Shed");
    assert_eq!(guest.run("date +%Z"), "JST");
}

pub fn a_downloaded_card_file_joins_and_the_host_and_its_volumes_can_be_reached() {
    let (_master, _registry) = (master_for_guests(), registry_with_busybox("arm64"));
    configure("arm64", "");
    with_programs("node").arg(sandbox::project("tests/web/download.js")).succeeds();
    shell("mcopy -o -i card.img@@4M drupe.toml ::");
    let _guest = Guest::power_on("virt", 1, "");
    eventually_eq(|| column("nodes -l site=barn", 1), ["Ready"]);
    let name = column("nodes", 0).remove(0);
    let on_host = |script: &str| drupe("node run -l site=barn -- sh -ec").arg(script).succeeds();
    assert_has(&on_host("id -un; systemctl is-active drupelet"), "active");
    assert_has(
        &on_host("touch /var/mark; chown 70 /var/mark; stat -c owner=%u /var/mark"),
        "owner=70",
    );
    on_host(&format!("podman pull --tls-verify=false {HOST}:5000/library/busybox:1"));

    let mounts = json!([{ "name": "data", "mountPath": "/data" }]);
    let container =
        json!({ "image": format!("{HOST}:5000/library/busybox:1"), "volumeMounts": mounts });
    let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    apply_text("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}");
    apply(&deployment("app", 1, json!({ "containers": container, "volumes": volumes })));
    wait_for_places("app", &[&name]);
    exec("deployment/app", "cd /data; echo rows >file; chown 70:71 file; chmod 2640 file");
    drupe("volume backup data saved.tar").succeeds();
    exec("deployment/app", "rm /data/file");
    drupe("scale deployment app --replicas 0").succeeds();
    wait_for_pods("app", &[]);
    drupe("volume restore data saved.tar").succeeds();
    drupe("scale deployment app --replicas 1").succeeds();
    wait_for_pods("app", &["Running"]);
    assert_eq!(
        exec("deployment/app", "stat -c '%u:%g %a' /data/file; cat /data/file"),
        "70:71 2640\nrows\n"
    );
}
