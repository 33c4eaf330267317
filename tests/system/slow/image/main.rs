//! The SD image, booted in QEMU. `make test-image` runs these.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

mod guest;
mod hardware;
mod host;
mod remote;
mod update;
mod volumes;

use std::time::{Duration, Instant};

use drupe_harness::fleet::*;
use drupe_harness::process::{Daemon, Run};
use drupe_harness::runtime::{Flavour, REGISTRY, Runtime, registry};
use drupe_harness::sandbox::{self, shell};
use drupe_harness::{assert_has, eventually, eventually_eq, sandboxed};
use guest::{Guest, configure};
use serde_json::{Value, json};

/// A QEMU guest reaches the sandbox's loopback at this address.
const HOST: &str = "10.0.2.2";

fn master_for_guests() -> Daemon {
    master_with(&format!("--advertise {HOST}"))
}

/// Starts a registry that holds busybox for the architecture, as `library/busybox:1`.
fn registry_with_busybox(arch: &str) -> Daemon {
    let (podman, registry) =
        (Runtime::start(Flavour::Podman), registry(json!({ "addr": REGISTRY })));
    let [script, busybox] =
        ["scripts/busybox-image.sh".into(), format!("target/busybox-{arch}/usr/bin/busybox")]
            .map(|p| sandbox::project(&p));
    shell(&format!("'{}' '{}' > arm.tar", script.display(), busybox.display()));
    let platform = if arch == "arm64" { "--arch arm64" } else { "--arch arm --variant v7" };
    podman.run(&format!("import {platform} {} localhost/arm", sandbox::path("arm.tar").display()));
    podman.publish("localhost/arm", &format!("{REGISTRY}/library/busybox:1"));
    registry
}

/// Returns a workload that serves the name of its processor, and counts its starts in a host path.
fn web(image: &str, replicas: u32) -> Value {
    web_in("/var/data/web", image, replicas)
}

fn web_in(path: &str, image: &str, replicas: u32) -> Value {
    let serve = "uname -m >>/data/index.html; sync; exec httpd -f -p 80 -h /data";
    let container = json!({
        "image": image,
        "command": ["sh", "-c", serve],
        "ports": [{ "containerPort": 80, "hostPort": 8000 }],
        "resources": { "limits": { "memory": "32Mi" } },
        "volumeMounts": [{ "name": "data", "mountPath": "/data" }],
    });
    let volumes =
        json!([{ "name": "data", "hostPath": { "path": path, "type": "DirectoryOrCreate" } }]);
    deployment("web", replicas, json!({ "containers": container, "volumes": volumes }))
}

fn two_boards_join_serve_and_outlive_a_power_cut(arch: &str, machine: &str) {
    let (label, processor) =
        if arch == "arm64" { ("arm64", "aarch64\n") } else { ("armv7", "armv7l\n") };
    let (master, registry) = (master_for_guests(), registry_with_busybox(arch));
    sandbox::write("card.toml", format!("\u{feff}[registry]\r\ninsecure = ['{HOST}:5000']\r\n"));
    configure(arch, "--config card.toml");
    let ready = || column(&format!("nodes -l arch={label},ssd=false"), 1);

    let (start, first) = (Instant::now(), Guest::power_on(machine, 1, ""));
    eventually_eq(ready, ["Ready"]);
    println!("figure: {machine}: power-on to Ready in {} s", start.elapsed().as_secs());
    let second = Guest::power_on(machine, 2, "");
    eventually_eq(ready, ["Ready"; 2]);
    // The emulated Pi's network adapter does not always keep its MAC address, so node names are
    // checked only on `virt`.
    if machine == "virt" {
        assert_eq!(column("nodes", 0), ["drupe-00000001", "drupe-00000002"]);
    }

    apply(&web(&format!("{HOST}:5000/library/busybox:1"), 2));
    for guest in [&first, &second] {
        eventually_eq(|| guest.page(), processor);
    }
    assert_pods_reach_each_other();
    drop(second);
    println!(
        "figure: {machine}: agent {}",
        first.run("grep VmRSS /proc/$(systemctl show -P MainPID drupelet)/status")
    );
    assert_ready_for_deployment(&first, arch, machine);

    drop((first, master, registry));
    let again = Guest::power_on(machine, 1, "");
    eventually_eq(|| again.page(), processor.repeat(2));
}

/// Each guest is behind a NAT of its own, and has one of the pods.
fn assert_pods_reach_each_other() {
    apply_text(
        "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}",
    );
    let reach = || drupe("reach deployment/web web").outcome();
    eventually(reach, |(reaches, steps, _)| *reaches && steps.contains("relayed by the master"));
    eventually(|| exec("deployment/web", "wget -qO- web"), |page| page.starts_with('a'));
}

fn assert_ready_for_deployment(guest: &Guest, arch: &str, machine: &str) {
    let expected = [
        ("systemctl is-system-running --wait || systemctl --failed", "running"),
        (
            "findmnt -no VFS-OPTIONS / | cut -c 1-2; findmnt -no VFS-OPTIONS /boot/firmware | cut -c 1-2",
            "ro\nro",
        ),
        (
            "findmnt -no FSTYPE /var/log; find /run/log/journal -name system.journal | wc -l",
            "tmpfs\n1",
        ),
        // The card has 8 GiB, of which the other partitions take 3.25 GiB.
        ("df --output=size -BG /var | tail -1", "5G"),
        (
            "cat /sys/fs/cgroup/machine.slice/libpod-*.scope/memory.max | sort -n | tail -1",
            "33554432",
        ),
        ("cut -d: -f2 /etc/shadow | grep -v '^[!*]' | wc -l", "0"),
        (
            "ss -Hlntu | awk '{print $5}' | grep -vE '^127|:68$|:546$' | sed 's/.*://' | sort -un | xargs",
            "22 8000 41820 41843 41853",
        ),
        ("systemctl show -P NRestarts drupelet", "0"),
        ("systemctl show -P RuntimeWatchdogUSec", "1min"),
    ];
    for (script, output) in expected {
        assert_eq!(guest.run(script), output, "{script}");
    }
    // Debian's armhf kernel has a driver for the Pi's watchdog, and none for QEMU's.
    if (arch, machine) == ("arm64", "virt") {
        assert_eq!(guest.run("cat /sys/class/watchdog/watchdog0/state"), "active");
    }
    if machine == "virt" {
        assert_has(&guest.run("drupelet check"), "This board is fit to be a node.");
    }
}

mod armhf {
    use super::*;

    #[test]
    fn virt() {
        sandboxed!();
        two_boards_join_serve_and_outlive_a_power_cut("armhf", "virt");
    }

    #[test]
    fn the_pins_of_a_pi_2() {
        sandboxed!();
        hardware::the_header_has_the_console_or_what_the_card_says("armhf", "raspi2b", "ttyAMA0");
    }

    #[test]
    fn the_drivers() {
        sandboxed!();
        hardware::the_kernel_has_the_drivers_that_the_manual_says("armhf");
    }
}

mod arm64 {
    use super::*;

    #[test]
    fn virt() {
        sandboxed!();
        two_boards_join_serve_and_outlive_a_power_cut("arm64", "virt");
    }

    #[test]
    fn raspi3b() {
        sandboxed!();
        two_boards_join_serve_and_outlive_a_power_cut("arm64", "raspi3b");
    }

    #[test]
    fn the_pins_of_a_pi_3() {
        sandboxed!();
        hardware::the_header_has_the_console_or_what_the_card_says("arm64", "raspi3b", "ttyS1");
    }

    #[test]
    fn the_drivers() {
        sandboxed!();
        hardware::the_kernel_has_the_drivers_that_the_manual_says("arm64");
    }

    #[test]
    fn a_stack_for_a_docker_host() {
        sandboxed!();
        host::a_stack_runs_unedited_and_its_data_outlasts_a_reboot();
    }

    #[test]
    fn volumes_and_rollback() {
        sandboxed!();
        volumes::pods_get_their_volumes_and_roll_back_to_their_old_image();
    }

    #[test]
    fn an_idle_card() {
        sandboxed!();
        host::an_idle_board_writes_nothing_and_keeps_its_time();
    }

    #[test]
    fn a_stolen_card() {
        sandboxed!();
        let _master = master_for_guests();
        let token = token("");
        configure("arm64", &format!("--name pi --token {token}"));
        let guest = Guest::power_on("virt", 1, "");
        guest.console.wait_for_log("is now good only to replace pi");
        assert_eq!(guest.run("findmnt -no VFS-OPTIONS /boot/firmware | cut -c 1-2"), "ro");
        drop(guest);

        // The search covers every block of the FAT and data partitions, including the free ones.
        shell("qemu-img convert -O raw 1.qcow2 stolen; rm 1.qcow2");
        let secret = token.split('-').nth(2).unwrap();
        let blocks = "{ head -c 260M stolen; tail -c +3332M stolen; } | tr -d '\\0'";
        assert_eq!(shell(&format!("{blocks} | grep -ac {secret} || true")), "0\n");

        // With its data partition destroyed, the card must still ask to replace its old node.
        shell(
            "mv stolen card.img; dd if=/dev/zero of=card.img bs=1M seek=3332 count=256 conv=notrunc",
        );
        wait_for_node("pi", "NotReady");
        Guest::power_on("virt", 1, "").console.wait_for_log("drupe node accept pi");
    }

    /// The guest's clock starts in 1970 at each boot, as a Pi's does.
    #[test]
    fn ten_power_cuts_in_pulls_and_updates() {
        sandboxed!();
        let (_master, _registry) = (master_for_guests(), registry_with_busybox("arm64"));
        let podman = Runtime::start(Flavour::Podman);
        for version in 0..=10 {
            shell(&format!(
                "mkdir -p www; echo {version} >www/index.html; head -c 4M /dev/urandom >www/bulk; sha256sum www/* >sums; cp arm.tar new.tar; tar -rf new.tar www sums"
            ));
            podman.run("import --arch arm64 new.tar localhost/new");
            podman.publish("localhost/new", &format!("{REGISTRY}/app:{version}"));
        }
        sandbox::write("card.toml", format!("[registry]\ninsecure = ['{HOST}:5000']\n"));
        configure("arm64", "--config card.toml");
        let roll_out = |version: usize| {
            let container = json!({
                "image": format!("{HOST}:5000/app:{version}"),
                "command": script("sha256sum -c sums && httpd -p 80 -h /www || exit"),
                "ports": [{ "containerPort": 80, "hostPort": 8000 }],
            });
            apply(&daemon_set("web", json!({ "containers": container })));
        };
        let power_on = || Guest::power_on("virt", 1, "-rtc base=1970-01-02");
        let (mut guest, mut rng) = (power_on(), fastrand::Rng::with_seed(1));
        roll_out(0);
        eventually_eq(|| guest.page(), "0\n");
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
        let behind = now - guest.run("date +%s").parse::<i64>().unwrap();
        assert!(behind.abs() < 600, "the board's clock is {behind} s behind");

        for version in 1..=10 {
            roll_out(version);
            let moment =
                format!("{} image {HOST}:5000/app:{version}", ["Pulled", "Pulling"][version % 2]);
            eventually(|| drupe("get events").succeeds(), |events| events.contains(&moment));
            // This sleep only makes the moment of the power cut random.
            std::thread::sleep(Duration::from_millis(rng.u64(..[12_000, 4000][version % 2])));
            drop(guest);
            guest = power_on();
            eventually_eq(|| guest.page(), format!("{version}\n"));
            eventually_eq(|| column("nodes", 1), ["Ready"]);
            println!("figure: version {version} serves after its power cut");
        }
    }

    #[test]
    fn a_node_group_starts_a_board_for_a_pending_pod_and_stops_it_when_idle() {
        sandboxed!();
        let _registry = registry_with_busybox("arm64");
        drupe_harness::TIMEOUT_SECONDS.store(900, std::sync::atomic::Ordering::Relaxed);
        let script = sandbox::project("images/qemu-provisioner.sh");
        shell(&format!("mkdir bin; ln -s '{}' bin/qemu", script.display()));
        let _master = master_with(&format!("--advertise {HOST} --provisioner-dir bin"));

        let config = sandbox::write("card.toml", format!("registry.insecure = ['{HOST}:5000']\n"));
        let example = sandbox::project("examples/groups/qemu.yaml");
        drupe("apply -f").arg(example).succeeds();
        let image = sandbox::project("target/drupe-arm64.img");
        let parameters = json!({ "image": image, "dir": "machines", "config": config });
        let patch = json!({ "spec": { "idleSeconds": 5, "parameters": parameters } });
        kubectl("patch nodegroup virtual --type merge -p").arg(patch.to_string()).succeeds();

        let mut web = web(&format!("{HOST}:5000/library/busybox:1"), 1);
        web["spec"]["template"]["spec"]["nodeSelector"] = json!({ "kind": "virtual" });
        apply(&web);
        wait_for_places("web", &["virtual-1"]);
        drupe("delete deployment web").succeeds();
        eventually_eq(|| column("nodegroups", 1), ["0"]);
        assert_eq!(shell("ls machines; pgrep -c qemu-system || true"), "0\n");
    }

    #[test]
    fn the_image_holds_no_identity() {
        sandboxed!();
        configure("arm64", "--master --advertise localhost");
        shell(
            "dd if=card.img of=slot bs=1M skip=260 count=1536 conv=sparse; dd if=card.img of=data bs=1M skip=3332 conv=sparse",
        );
        shell(
            "mkdir root; debugfs -R 'rdump /etc /root /var root' slot; debugfs -R 'rdump / root/var' data",
        );
        assert_eq!(
            shell(
                "cat root/etc/machine-id; grep -rl 'PRIVATE KEY' root || true; find root -name '*host_key*' -o -name '*random-seed'"
            ),
            ""
        );
    }

    #[test]
    fn a_master_on_a_slot_on_trial_rolls_back_when_its_attempts_run_out() {
        sandboxed!();
        configure(
            "arm64",
            "--master --address 10.0.2.15/24 --gateway 10.0.2.2 --advertise 127.0.0.1 --name boss",
        );
        shell("mkdir master; mv admin.kubeconfig master");
        // These steps do what RAUC does: copy a system into slot B, and allow one attempt to boot it.
        shell("dd if=card.img of=card.img bs=1M skip=260 seek=1796 count=1536 conv=sparse,notrunc");
        shell(
            "echo card.img 0x100000 0x1000 >env; fw_setenv -c env BOOT_ORDER 'B A'; fw_setenv -c env BOOT_B_LEFT 1",
        );

        for slot in ["B", "A"] {
            let guest = Guest::power_on("virt", 0, "");
            assert_has(&guest.run("cat /proc/cmdline"), &format!("rauc.slot={slot} "));
            eventually_eq(
                || column("nodes -l node-role.kubernetes.io/control-plane", 1),
                ["Ready"],
            );
            assert_eq!(guest.run("ls /boot/firmware | grep -c -e master -e errors; ip -o -4 address show eth0 | grep -c dynamic; true"), "0\n0");
        }
    }

    #[test]
    fn a_card_edited_into_a_master_hands_out_its_kubeconfig() {
        sandboxed!();
        configure(
            "arm64",
            &format!("--token drupe1-01020304-{}-{}@a:1", "a".repeat(32), "b".repeat(64)),
        );
        sandbox::write(
            "drupe.toml",
            format!(
                "master = true\nconsole-login = true\nadvertise = ['localhost']\nssh-keys = ['{}']\n",
                shell("cat key.pub").trim()
            ),
        );
        shell("mcopy -o -i card.img@@4M drupe.toml ::; mkdir master");
        let guest = Guest::power_on("virt", 0, "");
        let kubeconfig = eventually(
            || guest.run("cat /boot/firmware/admin.kubeconfig; true"),
            |text| text.contains("token: "),
        );
        assert_has(&kubeconfig, "https://localhost:6443");
        sandbox::write("master/admin.kubeconfig", kubeconfig);
        eventually_eq(|| column("nodes", 1), ["Ready"]);
        guest.console.wait_for_log("root@drupe");
    }

    #[test]
    fn mistakes_and_a_ruined_data_partition_are_reported_and_stop_no_boot() {
        sandboxed!();
        let _master = master_for_guests();
        configure("arm64", "");
        drupe(&format!("token revoke {}", column("tokens", 0)[0])).succeeds();
        let guest = Guest::power_on("virt", 1, "");
        let refusal =
            "error: the master refused this board: the token is wrong, or has been revoked";
        guest.console.wait_for_log(&format!("DRUPE: {refusal}"));
        eventually(
            || guest.run("cat /boot/firmware/drupe-errors.txt; true"),
            |text| text.starts_with(refusal),
        );
        drop(guest);

        // The card is now edited as Notepad would, and loses its data partition and one copy of the
        // boot state.
        sandbox::write("drupe.toml", "\u{feff}version = 1\r\ntokn = 'x'\r\n");
        shell("mcopy -o -i card.img@@4M drupe.toml ::; rm 1.qcow2");
        shell(
            "dd if=/dev/zero of=card.img bs=1M seek=3332 count=256 conv=notrunc; dd if=/dev/urandom of=card.img bs=1M seek=1 count=1 conv=notrunc",
        );
        let guest = Guest::power_on("virt", 1, "");
        let mistake = "/boot/firmware/drupe.toml:2: unknown field `tokn`";
        assert!(!guest.console.wait_for_log(mistake).contains("emergency"));
        let on_card = || {
            let read = "qemu-img dd -U -O raw bs=1M count=260 if=1.qcow2 of=head; mtype -i head@@4M ::drupe-errors.txt || true";
            shell(read)
        };
        assert_has(
            &eventually(on_card, |text| text.contains(mistake)),
            "the card's data partition is unusable",
        );
    }

    #[test]
    fn wifi_from_the_master() {
        sandboxed!();
        remote::a_wrong_wifi_password_is_undone_and_a_right_one_outlives_a_power_cut();
    }

    #[test]
    fn hands_on_a_board_from_the_page() {
        sandboxed!();
        remote::a_downloaded_card_file_joins_and_the_host_and_its_volumes_can_be_reached();
    }

    #[test]
    fn a_data_disk_a_mirror_with_a_private_ca_and_wifi() {
        sandboxed!();
        let (_master, _) = (master_for_guests(), registry_with_busybox("arm64"));
        let certify =
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=Barn";
        shell(&format!("{certify} -addext subjectAltName=IP:{HOST} -keyout tls.key -out tls.pem"));
        let tls =
            json!({ "certificate": sandbox::path("tls.pem"), "key": sandbox::path("tls.key") });
        let _mirror = registry(json!({ "addr": "127.0.0.1:5443", "tls": tls }));
        sandbox::write(
            "card.toml",
            format!(
                "ntp = ['{HOST}']\n[registry]\nmirror = '{HOST}:5443'\nca = '''\n{}'''\n",
                shell("cat tls.pem")
            ),
        );
        configure(
            "arm64",
            "--config card.toml --name pi --data-disk LABEL=barn --wifi Barn --wifi-password 12345678 --country GB",
        );
        shell("truncate -s 64M disk blank; mkfs.ext4 -q -L barn disk");
        let nvme = |file| {
            format!("-drive file={file},format=raw,if=none,id=d -device nvme,drive=d,serial=1")
        };

        // The board must neither use nor change a disk that its settings do not name.
        let guest = Guest::power_on("virt", 1, &nvme("blank"));
        eventually_eq(|| column("nodes -l ssd=false", 1), ["Ready"]);
        apply(&web_in("/mnt/web", "busybox:1", 1));
        wait_for_pods("web", &["DataDiskMissing"]);
        assert_eq!(
            guest.run("timedatectl show-timesync -P SystemNTPServers; find /var/data -name web"),
            HOST
        );

        // The kernel simulates two radios, one for the board and one for an access point.
        let access_point = r#"network={\nssid="Barn"\nmode=2\nfrequency=2412\nproto=RSN\nkey_mgmt=WPA-PSK\npsk="12345678"\n}"#;
        guest.run(&format!("modprobe mac80211_hwsim && printf '{access_point}\\n' >/run/ap && wpa_supplicant -B -i wlan1 -c /run/ap"));
        eventually_eq(|| guest.run("cat /sys/class/net/wlan0/operstate"), "up");
        drop(guest);
        shell("cmp -n 67108864 blank /dev/zero");

        let guest = Guest::power_on("virt", 1, &nvme("disk"));
        eventually_eq(|| guest.page(), "aarch64\n");
        eventually_eq(|| column("nodes -l ssd=true", 1), ["Ready"]);
        assert_eq!(guest.run("findmnt -no SOURCE --target /mnt/web"), "/dev/nvme0n1");
    }
}
