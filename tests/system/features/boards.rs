//! `drupelet check`, changes of a board's hardware, and the builds and packages for boards.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use drupe_harness::process::under;

use crate::prelude::*;

/// Runs `drupelet check`. Returns whether the board is fit, and each check's outcome and message by name.
fn check(flags: &str) -> (bool, Value) {
    let (fit, stdout, _) = drupelet("pi", &format!("check -o json {flags}")).outcome();
    let report: Value = stdout.parse().unwrap();
    assert_eq!(report["fit"], fit);
    let checks = report["checks"].as_array().unwrap().iter();
    (
        fit,
        checks
            .map(|c| {
                (text(&c["name"]), format!("{}: {}", text(&c["outcome"]), text(&c["message"])))
            })
            .collect(),
    )
}

fn condition(kind: &str) -> Value {
    let conditions = get("node pi")["status"]["conditions"].take();
    conditions.as_array().unwrap().iter().find(|c| c["type"] == kind).cloned().unwrap_or_default()
}

#[test]
fn check_passes_on_a_fit_board_and_leaves_nothing_behind() {
    sandboxed!();
    let _master = master();
    let token = token("--uses 1");
    for flavour in [Flavour::Podman, Flavour::Docker] {
        let runtime = Runtime::start(flavour);
        let (fit, checks) = check(&format!("--token {token} --runtime {}", flavour.socket()));
        assert!(fit, "{checks:#}");
        for name in
            ["kernel", "cgroups", "runtime", "container", "network", "disk", "master", "clock"]
        {
            assert_has(text(&checks[name]), "pass: ");
        }
        assert_eq!(
            (runtime.list("ps --all --quiet"), runtime.list("images --quiet").lines().count()),
            (String::new(), 1)
        );
    }
    assert!(!sandbox::path("pi").exists());
    assert_has(&drupe("token list").succeeds(), "0/1");
}

#[test]
fn each_failed_check_comes_with_a_hint() {
    sandboxed!();
    // The master listens for MQTT on another address than the one that it advertises.
    let _master = master_with("--mqtt 127.0.0.2:8883");
    std::fs::create_dir(sandbox::path("pi")).unwrap();
    command("mount", "-t tmpfs -o ro tmpfs").arg(sandbox::path("pi")).succeeds();
    command("mount", "-t tmpfs tmpfs /sys/fs/cgroup").succeeds();

    let (fit, checks) = check(&format!("--token {}", token("")));
    assert!(!fit);
    let hints = [
        ("cgroups", "mount cgroup2"),
        ("runtime", "systemctl enable --now podman.socket"),
        ("disk", "choose another --state-dir"),
        ("master", "open that port in the firewall"),
    ];
    for (name, hint) in hints {
        assert_has(text(&checks[name]), "fail: ");
        assert_has(text(&checks[name]), hint);
    }
}

#[test]
fn a_change_of_the_hardware_reaches_the_node() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    // Empty folders cover parts of /sys in this sandbox, so that the test can add a disk and a voltage alarm.
    let put = |path: &str, text: &str| {
        std::fs::create_dir_all(std::path::Path::new(path).parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    for dir in ["/sys/block", "/sys/class"] {
        command("mount", "-t tmpfs tmpfs").arg(dir).succeeds();
    }
    let program = sandbox::path("facts.d/modem").display().to_string();
    put(&program, "#!/bin/sh\necho modem=lte\n");
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir(sandbox::path("pi")).unwrap();
    command("mount", "-t tmpfs -o size=10m tmpfs").arg(sandbox::path("pi")).succeeds();
    let _agent = board("pi", "--facts-dir facts.d");
    assert_eq!(column("nodes -l modem=lte,ssd=false,public_ip=false", 0), ["pi"]);
    assert_eq!(
        [&condition("UnderVoltage")["status"], &condition("DiskPressure")["status"]],
        ["Unknown", "False"]
    );
    let tolerations = json!([{ "key": "node.kubernetes.io/disk-pressure", "operator": "Exists" }]);
    apply(&pod(
        "db",
        json!({ "nodeSelector": { "ssd": "true", "public_ip": "true" }, "tolerations": tolerations }),
    ));

    put("/sys/block/nvme0n1/size", "1000\n");
    put("/sys/class/hwmon/hwmon0/in0_lcrit_alarm", "1\n");
    sandbox::write("pi/filler", vec![1; 9500 * 1024]);
    command("ip", "link add eth0 type veth peer name eth1").succeeds();
    command("ip", "address add 100.63.255.255/32 dev eth0").succeeds();
    wait_for_pods("db", &["Running"]);
    assert_eq!(
        [&condition("UnderVoltage")["status"], &condition("DiskPressure")["status"]],
        ["True", "True"]
    );
    assert_has(&drupe("get events").succeeds(), "UnderVoltage");

    put("/sys/class/hwmon/hwmon0/in0_lcrit_alarm", "0\n");
    eventually_eq(|| condition("UnderVoltage")["status"].take(), "False");
}

#[test]
fn without_the_memory_cgroup_a_limited_pod_runs_and_the_node_says_how_to_fix_it() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let agent = drupelet("pi", &format!("--token {}", token("")));
    let hide = "mount -t tmpfs tmpfs /sys/fs/cgroup; echo cpu pids >/sys/fs/cgroup/cgroup.controllers; exec \"$@\"";
    let _agent =
        Daemon::start("pi", under(command("unshare", "--mount sh -c").args([hide, "sh"]), &agent));
    apply(&pod(
        "limited",
        json!({ "containers": { "resources": { "limits": { "memory": "32Mi" } } } }),
    ));
    wait_for_pods("limited", &["Running"]);
    assert_eq!(runtime.inspect(&runtime.running()[0])["HostConfig"]["Memory"], 0);
    assert_has(text(&condition("LimitsNotEnforced")["message"]), "add cgroup_enable=memory");
}

#[test]
fn pods_that_use_the_data_disk_wait_while_it_is_missing() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let disk = sandbox::path("disk");
    std::fs::create_dir(&disk).unwrap();
    let _agent = board("pi", "--data-mount disk");
    let volume = json!([{ "name": "v", "hostPath": { "path": disk.join("db"), "type": "DirectoryOrCreate" } }]);
    apply(&pod(
        "db",
        json!({ "volumes": volume, "containers": { "volumeMounts": [{ "name": "v", "mountPath": "/v" }] } }),
    ));
    apply(&pod("other", json!({})));
    wait_for_pods("other", &["Running"]);
    wait_for_pods("db", &["DataDiskMissing"]);

    command("mount", "-t tmpfs tmpfs").arg(&disk).succeeds();
    wait_for_pods("db", &["Running"]);
    command("umount", "--lazy").arg(&disk).succeeds();
    wait_for_pods("db", &["DataDiskMissing"]);
    assert!(!disk.join("db").exists(), "nothing was written beside the disk");
}

#[test]
fn a_pull_takes_the_boards_own_variant_of_an_image() {
    sandboxed!();
    let (podman, _master) = (Runtime::start(Flavour::Podman), master());
    let (_registry, list) =
        (registry(json!({ "addr": REGISTRY })), format!("{REGISTRY}/variants:1"));
    podman.run("manifest create list");
    for variant in ["v7", "v6"] {
        let tar = sandbox::path("busybox.tar");
        podman.run(&format!("import --arch arm --variant {variant} --change LABEL=variant={variant} {} localhost/{variant}", tar.display()));
        podman.run(&format!(
            "manifest add --variant {variant} list containers-storage:localhost/{variant}"
        ));
    }
    podman.run(&format!("manifest push --all list docker://{list}"));

    let _agent = board("zero", "--label arch=armv6");
    apply(&pod("app", json!({ "containers": { "image": list } })));
    wait_for_pods("app", &["Running"]);
    assert_eq!(podman.inspect(&podman.running()[0])["Config"]["Labels"]["variant"], "v6");
}

/// `make test` builds this agent first.
#[test]
fn the_armv6_agent_joins_and_starts_a_container_on_a_pi_zeros_processor() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let agent = sandbox::project("dist/arm-unknown-linux-musleabihf/drupelet");
    assert_has(&command("readelf", "--arch-specific").arg(&agent).succeeds(), "Tag_CPU_arch: v6");
    let mut emulated = command("qemu-arm-static", "-cpu arm1176");
    emulated.arg(agent).args(["--name", "zero", "--state-dir", "zero", "--token", &token("")]);
    let _agent = Daemon::start("zero", &mut emulated);

    apply(&pod(
        "app",
        json!({ "containers": { "command": ["sh", "-c", "echo up; exec sleep infinity"] } }),
    ));
    wait_for_pods("app", &["Running"]);
    assert_eq!(runtime.running().len(), 1);
    eventually_eq(|| logs("app"), "up\n");
}

#[test]
fn the_packages_install_with_valid_units_and_purge_cleanly() {
    sandboxed!();
    // dpkg and systemctl need the real folders. Overlays keep their changes inside the sandbox.
    for dir in ["etc", "usr", "var"] {
        let [upper, work] = ["upper", "work"].map(|kind| sandbox::path(&format!("{dir}-{kind}")));
        command("mkdir", "").args([&upper, &work]).succeeds();
        let options =
            format!("lowerdir=/{dir},upperdir={},workdir={}", upper.display(), work.display());
        command("mount", "-t overlay overlay -o").args([options, format!("/{dir}")]).succeeds();
    }
    let arch = command("dpkg", "--print-architecture").succeeds();
    for built in [drupelet("", ""), drupe("")] {
        let name = std::path::Path::new(built.get_program()).file_name().unwrap();
        Command::new(sandbox::project("images/deb.sh"))
            .args([name, arch.trim().as_ref(), built.get_program()])
            .arg(sandbox::path(""))
            // At xz's default level, the debug builds take a minute to compress.
            .env("DPKG_DEB_COMPRESSOR_LEVEL", "0")
            .succeeds();
    }
    sandbox::shell("dpkg --install *.deb");

    assert_has(&command("/usr/bin/drupelet", "--version").succeeds(), "drupelet 0.");
    let units = "drupelet.service drupe-card.service drupe.service";
    assert_eq!(
        command("systemctl", &format!("is-enabled {units}")).outcome().1,
        "enabled\nenabled\ndisabled\n"
    );
    // Before version 254, systemd does not know the settings for restart backoff, and warns about them.
    let (_, _, complaints) = command("systemd-analyze", &format!("verify {units}")).outcome();
    let is_known =
        |line: &&str| ["RestartSteps", "RestartMaxDelaySec"].iter().any(|key| line.contains(key));
    assert_eq!(
        complaints
            .lines()
            .filter(|line| line.contains("drupe") && !is_known(line))
            .collect::<Vec<_>>(),
        [""; 0]
    );

    command("dpkg", "--purge drupelet drupe").succeeds();
    assert_eq!(
        command("find", "/etc/systemd /usr/lib/systemd /usr/bin -name drupe*").succeeds(),
        ""
    );
}

#[test]
fn both_programs_tell_systemd_that_they_are_ready_and_alive() {
    sandboxed!();
    let _runtime = Runtime::start(Flavour::Podman);
    let supervised = |name: &str, program: Command| {
        let path = sandbox::path(&format!("{name}.socket"));
        let socket = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let mut shell = command("sh", "-c");
        shell
            .args(["WATCHDOG_PID=$$ exec \"$@\"", "sh"])
            .env("NOTIFY_SOCKET", path)
            .env("WATCHDOG_USEC", "300000");
        let daemon = Daemon::start(name, under(&mut shell, &program));
        let (mut heard, mut buffer) = (String::new(), [0; 100]);
        while heard.matches("WATCHDOG=1").count() < 3 {
            let length = socket.recv(&mut buffer).unwrap();
            heard += &String::from_utf8_lossy(&buffer[..length]);
        }
        assert_has(&heard, "READY=1");
        daemon
    };
    let _master = supervised("master", drupe(&format!("serve --data-dir master --api {API}")));
    supervised("agent", drupelet("pi", &format!("--token {}", token(""))));
}
