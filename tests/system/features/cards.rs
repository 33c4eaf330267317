//! `drupe image configure`, on small images. mtools and fsck check what it wrote.

use drupe_harness::sandbox::shell;

use crate::prelude::*;

/// Creates an image with one FAT partition at 4 MiB, which holds these files.
pub fn image(name: &str, files: &[(&str, &str)]) {
    let script = format!(
        "truncate -s 80M {name} && echo 4MiB,64MiB,c | sfdisk -q {name} && mkfs.vfat -F 32 -s 1 --offset 8192 {name} 65536"
    );
    shell(&script);
    for (file, contents) in files {
        sandbox::write("next", contents);
        shell(&format!("mcopy -i {name}@@4M next ::{file}"));
    }
}

/// Copies the partition's files into a folder of this name, after checking the filesystem.
fn mount(image: &str, dir: &str) {
    shell(&format!(
        "dd if={image} of=fat bs=1M skip=4 count=64 && fsck.vfat -n fat && mkdir {dir} && mcopy -i fat ::* {dir}"
    ));
}

fn read(path: &str) -> String {
    std::fs::read_to_string(sandbox::path(path)).unwrap()
}

#[test]
fn a_configured_card_joins_with_a_token_that_lasts_a_year() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    image("stock.img", &[("drupe-layout.txt", "")]);
    shell("xz -0 stock.img");
    sandbox::write(
        "base.toml",
        "\u{feff}ntp = ['ntp.example']\r\n[wifi]\r\nssid = 'Barn'\r\n[labels]\r\nsite = 'home'\r\n",
    );
    drupe("image configure stock.img.xz --output-file card.img --config base.toml --country GB --label site=barn --name pi").succeeds();
    assert_eq!(get("tokens")["items"][0]["spec"]["ttlSeconds"], 365 * 86_400);

    mount("card.img", "boot");
    drupelet("pi", "card --boot boot --root .").succeeds();
    assert_has(&read("run/drupe/wpa_supplicant.conf"), "key_mgmt=NONE");
    let _agent = agent("pi", "--config run/drupe/drupelet.toml");
    eventually_eq(|| column("nodes -l site=barn", 1), ["Ready"]);
}

#[test]
fn a_masters_kubeconfig_and_first_token_are_made_before_it_boots() {
    sandboxed!();
    let _runtime = Runtime::start(Flavour::Podman);
    image("card.img", &[("drupe-layout.txt", "")]);
    assert_has(
        &drupe("image configure card.img --master").fails(),
        "give it a static address, or a name with advertise",
    );
    let token = drupe("image configure card.img --master --advertise localhost").succeeds();
    assert_has(
        &drupe("image configure card.img --master --advertise localhost").fails(),
        "admin.kubeconfig exists",
    );
    assert_has(
        &drupe("image configure card.img --token").arg(&token).fails(),
        "holds a master's keys",
    );

    mount("card.img", "boot");
    shell(
        "mkdir master; cp boot/drupe-master.redb master/store.redb; cp boot/drupe-master.kubeconfig master/admin.kubeconfig",
    );
    let (_master, _agent) = (master(), agent("pi", &format!("--token {token}")));
    wait_for_node("pi", "Ready");
    assert_eq!(kubectl("--kubeconfig admin.kubeconfig get nodes -o name").succeeds(), "node/pi\n");
}

#[test]
fn raspberry_pi_os_gets_an_installer_through_cloud_init() {
    sandboxed!();
    let _master = master();
    let stock = [
        ("issue.txt", "Raspberry Pi reference"),
        ("cmdline.txt", "console=tty1 rootwait\n"),
        ("kernel.img", ""),
    ];
    image("old.img", &stock);
    assert_has(&drupe("image configure old.img").fails(), "has no cloud-init");

    let user_data = "#cloud-config\nusers: [{name: me}]\nbootcmd: [date]\n";
    image("os.img", &[&stock[..], &[("meta-data", ""), ("user-data", user_data)]].concat());
    sandbox::write("drupelet_1_arm64.deb", "wrong");
    sandbox::write("drupelet_1_armhf.deb", "right");
    assert_has(
        &drupe("image configure os.img --package drupelet_1_arm64.deb").fails(),
        "_armhf.deb, from `make dist`",
    );
    assert_eq!(column("tokens", 0), [""; 0]);

    let flags = "--wifi no --wifi-password 12345678 --country NO --address 192.168.1.20/24 --gateway 192.168.1.1";
    for _ in 0..2 {
        drupe(&format!(
            "image configure os.img {flags} --package drupelet_1_arm64.deb drupelet_1_armhf.deb"
        ))
        .succeeds();
    }
    mount("os.img", "boot");
    assert_eq!(read("boot/drupelet.deb"), "right");
    assert_eq!(
        read("boot/cmdline.txt"),
        "console=tty1 rootwait cgroup_enable=memory cfg80211.ieee80211_regdom=NO\n"
    );
    assert!(read("boot/user-data").starts_with("#cloud-config\n"));
    // cloud-init reads the files with PyYAML, which takes an unquoted `no` for a boolean and
    // 12345678 for a number.
    let load = |file| {
        let script = "import json, sys, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1]))))";
        command("/usr/bin/python3", "-c")
            .arg(script)
            .arg(sandbox::path(file))
            .succeeds()
            .parse::<Value>()
            .unwrap()
    };
    assert_eq!(
        load("boot/user-data"),
        json!({ "users": [{ "name": "me" }], "bootcmd": ["date", ["sh", "/boot/firmware/drupe-install.sh"]] })
    );
    let wifi = load("boot/network-config")["network"]["wifis"]["wlan0"].take();
    assert_eq!(wifi["access-points"]["no"]["hidden"], true);
    assert_eq!(
        [
            &wifi["access-points"]["no"]["password"],
            &wifi["regulatory-domain"],
            &wifi["addresses"][0]
        ],
        ["12345678", "NO", "192.168.1.20/24"]
    );
}

/// Configures a stock Raspberry Pi OS, and copies its FAT partition to `boot`.
fn configure_raspberry_pi_os(settings: &str) {
    let token = format!("drupe1-01020304-{}-{}@a:1", "a".repeat(32), "b".repeat(64));
    if !sandbox::path("os.img").exists() {
        let stock = [
            ("issue.txt", ""),
            ("meta-data", ""),
            ("user-data", "#cloud-config\n"),
            ("cmdline.txt", "console=serial0,115200 console=tty1\n"),
            ("config.txt", "[cm5]\ndtoverlay=dwc2\n"),
        ];
        image("os.img", &stock);
    }
    sandbox::write("card.toml", settings);
    shell("rm -rf boot; touch drupelet_1_arm64.deb");
    drupe("image configure os.img --config card.toml --package drupelet_1_arm64.deb --token")
        .arg(token)
        .succeeds();
    mount("os.img", "boot");
}

#[test]
fn raspberry_pi_os_gets_the_cards_interfaces() {
    sandboxed!();
    let lines = || {
        Vec::from_iter(read("boot/config.txt").lines().filter(|line| !line.starts_with('#')))
            .join(" ")
    };
    configure_raspberry_pi_os(
        "interfaces = { i2c = true, spi = true, one-wire = true, uart = true }",
    );
    assert_eq!(
        lines(),
        "[cm5] dtoverlay=dwc2 [all] dtparam=i2c_arm=on dtparam=spi=on enable_uart=1 [pi5] dtparam=uart0_console [all] dtoverlay=w1-gpio"
    );
    assert_eq!(read("boot/cmdline.txt"), "console=tty1 cgroup_enable=memory\n");
    configure_raspberry_pi_os("interfaces.spi = true");
    assert_eq!(lines(), "[cm5] dtoverlay=dwc2 [all] dtparam=spi=on");
}

/// Fakes replace the system's programs, and only record how they are called.
#[test]
fn the_installer_turns_the_radio_on_before_it_fetches_podman_with_its_init() {
    sandboxed!();
    configure_raspberry_pi_os("wifi = { ssid = 'Barn', country = 'GB' }");
    drupelet("pi", "card --boot boot --root .").succeeds();
    shell("cp -r run/drupe /run");
    sandbox::overlay("/var/lib");
    let paths = ["apt-get", "dpkg", "nmcli", "rfkill", "sync", "systemctl"]
        .map(|name| sandbox::path_with_fake(name, &format!("echo {name} $* >>calls")));
    command("sh", "boot/drupe-install.sh now").env("PATH", &paths[0]).succeeds();
    assert_eq!(
        shell("grep -E '^(apt-get|nmcli|rfkill)' calls"),
        "rfkill unblock wifi\nnmcli radio wifi on\napt-get update --error-on=any\n\
         apt-get install --yes --no-install-recommends podman crun netavark nftables catatonit\n"
    );
}

#[test]
fn a_board_that_the_installer_set_up_fetches_a_missing_init_when_a_stack_needs_it() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    ["/var/lib", "/usr/bin"].into_iter().for_each(sandbox::overlay);
    shell("touch /var/lib/drupe-installed calls; rm -f /usr/bin/catatonit");
    let path = sandbox::path_with_fake("systemd-run", "echo $* >>calls");
    let _agent = Daemon::start("pi", drupelet("pi", "--token").arg(token("")).env("PATH", path));
    let stack = |init| {
        apply_text(&format!(
            "{{name: farm, services: {{hen: {{image: IMAGE, init: {init}, entrypoint: [sleep, infinity]}}}}}}"
        ))
    };
    stack(false);
    eventually_eq(|| column("pods", 2), ["Running"]);
    assert_eq!(read("calls"), "");
    stack(true);
    eventually(|| read("calls"), |calls| calls.ends_with("--no-install-recommends catatonit\n"));
}

#[test]
fn a_stack_gets_the_runtimes_socket_and_the_time_zone_where_the_board_has_no_such_files() {
    sandboxed!();
    sandbox::overlay("/etc");
    shell("rm -f /etc/timezone; ln -sf /usr/share/zoneinfo/Asia/Tokyo /etc/localtime");
    let _fleet = one_board(Flavour::Podman);
    apply_text(
        "{name: farm, services: {hen: {image: IMAGE, entrypoint: [sleep, infinity], volumes: [
            '/etc/timezone:/etc/timezone:ro', '/var/run/docker.sock:/docker.sock']}}}",
    );
    eventually_eq(|| column("pods", 2), ["Running"]);
    let found = exec(&column("pods", 0)[0], "cat /etc/timezone; stat -c %F /docker.sock");
    assert_eq!(found, "Asia/Tokyo\nsocket\n");
}

#[test]
fn a_refusal_says_why_and_leaves_no_file() {
    sandboxed!();
    image("card.img", &[("drupe-layout.txt", "")]);
    image("other.img", &[]);
    shell(
        "head -c 10M card.img > short.img; xz -0 -k card.img; head -c 999 card.img.xz > short.img.xz; sha256sum card.img > sum",
    );
    sandbox::write("bad.toml", "\n\nntp = 5\n");
    let token = format!("--token drupe1-01020304-{}-{}@a:1", "a".repeat(32), "b".repeat(64));
    let cases = [
        ("card.img".to_owned(), "pass --token or --master"),
        (format!("card.img.xz {token}"), "name the result with --output-file"),
        (format!("card.img {token} --config bad.toml"), "bad.toml:3: "),
        (format!("card.img {token} --wifi Barn"), "missing field `country`"),
        (format!("card.img {token} --output-file /dev/null"), "is no plain file"),
        (
            format!("other.img {token} --output-file out.img"),
            "neither Drupe's image nor Raspberry Pi OS",
        ),
        (format!("short.img {token} --output-file out.img"), "it is cut short"),
        (format!("short.img.xz {token} --output-file out.img"), "short.img.xz: "),
        (format!("bad.toml {token} --output-file out.img"), "no SD card image"),
    ];
    for (words, cause) in cases {
        assert_has(&drupe(&format!("image configure {words}")).fails(), cause);
    }
    shell("sha256sum -c sum && test ! -e out.img");
}
