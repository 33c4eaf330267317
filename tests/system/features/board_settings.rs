//! Changing a board's address and time zone from the master. The image's tests cover Wi-Fi.

use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

/// Gives the sandbox the image's script, a card, and fakes of the systemd commands that it calls.
fn pretend_to_be_the_image() {
    ["/usr/lib", "/usr/local/bin", "/var/lib", "/boot"].into_iter().for_each(sandbox::overlay);
    let script = sandbox::project("images/root/usr/lib/drupe/reconfigure.sh");
    sh(&format!(
        "install -D '{}' /usr/lib/drupe/reconfigure.sh; mkdir -p /boot/firmware",
        script.display()
    ));
    let fakes = [
        (
            "systemd-run",
            r#"while [ "${1#--}" != "$1" ]; do shift; done; [ "$1" = /usr/lib/drupe/reconfigure.sh ] && exec "$@""#,
        ),
        (
            "networkctl",
            "ip address flush eth0; ip address add $(sed -n s/^Address=//p /run/systemd/network/10-drupe.network) dev eth0",
        ),
    ];
    for (name, script) in fakes {
        let path = format!("/usr/local/bin/{name}");
        std::fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
}

/// Writes the card and applies it, as a boot does. Returns the address that the board would get.
fn boot_with(token: &str, address: &str) -> String {
    std::fs::write(
        "/boot/firmware/drupe.toml",
        format!("token = '{token}'\n[network]\naddress = '{address}'\n"),
    )
    .unwrap();
    sh("rm -rf /run/drupe/settings-on-trial /run/systemd/network");
    with_programs("drupelet").arg("card").succeeds();
    sh("sed -n s/^Address=//p /run/systemd/network/10-drupe.network")
}

#[test]
fn a_board_keeps_an_address_that_works_and_undoes_one_that_loses_the_master() {
    sandboxed!();
    let _master = network::master();
    let mut pi = Board::join("pi", 2, "");
    assert_has(&drupe("node configure pi --time-zone Asia/Tokyo").fails(), "Drupe's image");
    assert_has(&drupe("node configure pi --time-zone Tokyo").fails(), "tz database");
    pretend_to_be_the_image();
    let token = token("");
    boot_with(&token, "10.9.0.2/24");
    let address = || network::shell_in("pi", "ip -4 -brief address show eth0");

    drupe("node configure pi --address 10.9.0.7/24 --time-zone Asia/Tokyo").succeeds();
    assert_has(&address(), "10.9.0.7/24");
    assert_eq!(sh("readlink /run/drupe/localtime"), "/usr/share/zoneinfo/Asia/Tokyo\n");
    assert_has(&User::add("ada", "--role viewer").drupe("get boardsettings").fails(), "forbidden");

    let error = drupe("node configure pi --address 10.77.0.7/24 --trial-seconds 30").fails();
    assert_has(&error, "did not reach the master within 30 s");
    assert_has(&address(), "10.9.0.7/24");

    drupe("node configure pi --address 10.77.0.8/24 --trial-seconds 3600 --no-wait").succeeds();
    eventually(address, |it| it.contains("10.77.0.8"));
    pi.stop_agent();
    pi.start_agent("");
    eventually(
        || drupe("get boardsettings").succeeds(),
        |it| it.contains("restarted during the trial"),
    );

    assert_eq!(boot_with(&token, "10.9.0.2/24"), "10.9.0.7/24\n");
    assert_eq!(boot_with(&token, "10.9.0.3/24"), "10.9.0.3/24\n", "an edit of the card wins");
}
