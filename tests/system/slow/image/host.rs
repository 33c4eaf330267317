//! The image as a host for containers.

use super::*;

/// Boots one board that has no real-time clock. It pulls Docker Hub's images from the sandbox's registry.
fn power_on() -> Guest {
    Guest::power_on("virt", 1, "-rtc base=1970-01-02")
}

fn start(flags: &str) -> (Guest, Daemon, Daemon) {
    let (master, registry) = (master_for_guests(), registry_with_busybox("arm64"));
    let mirror = format!("[registry]\nmirror = '{HOST}:5000'\ninsecure = ['{HOST}:5000']\n");
    sandbox::write("card.toml", mirror);
    configure("arm64", &format!("--config card.toml --name pi {flags}"));
    (power_on(), master, registry)
}

pub fn a_stack_runs_unedited_and_its_data_outlasts_a_reboot() {
    let (guest, _master, _registry) = start("--time-zone Asia/Tokyo");
    wait_for_node("pi", "Ready");
    drupe("apply -f").arg(sandbox::project("tests/system/slow/image/stack.yaml")).succeeds();
    let inside = |service: &str, script: &str| {
        eventually_eq(|| column("pods", 2), ["Running"]);
        exec(&format!("{} -c {service}", column("pods", 0)[0]), script)
    };
    let assert_works = |starts: usize| {
        eventually_eq(|| guest.page(), "started\n".repeat(starts));
        eventually_eq(|| guest.page_on(53), "port 53\n");
        assert_eq!(guest.run("ss -Hlnu sport = :53 | awk '{ print $4 }'"), "0.0.0.0:53");
        let counts = "for folder in /opt /srv /DATA /config; do wc -l <$folder/index.html; done";
        eventually_eq(|| inside("recorder", counts), format!("{starts}\n").repeat(4));
        let files =
            "date +%Z; cat /etc/timezone; stat -c %F /var/run/docker.sock; cat /proc/1/comm";
        assert_eq!(inside("recorder", files), "JST\nAsia/Tokyo\nsocket\npodman-init\n");
        assert_eq!(inside("web", "stat -c %u /proc/1"), "1000\n");
    };
    assert_works(1);
    // The stack must not change the board's own DNS, mounts or time zone.
    let board = "grep ^nameserver /etc/resolv.conf | head -1; findmnt -no SOURCE --target /mnt/app; date +%Z";
    assert_eq!(guest.run(board), "nameserver 10.0.2.3\n/dev/vda4\nJST");

    drupe("node reboot pi").succeeds();
    assert_works(2);
}

pub fn an_idle_board_writes_nothing_and_keeps_its_time() {
    const MINUTES: u64 = 5;
    let (guest, master, _registry) = start("");
    apply(&web("busybox:1", 1));
    eventually_eq(|| guest.page(), "aarch64\n");
    // This is the kernel's count of the sectors written to the whole card.
    let written = || guest.run("awk '{ print $7 }' /sys/block/vda/stat").parse::<u64>().unwrap();
    let saved = || {
        guest.run("stat -c %Y /var/lib/systemd/timesync/clock || echo 0").parse::<u64>().unwrap()
    };

    // ext4 initialises a grown filesystem once, in the background. The test waits for that, and
    // then for the last write, which saves the time.
    eventually_eq(|| guest.run("grep -ls ext4lazyinit /proc/*/comm; true"), "");
    let last_write = guest.run("touch /var/data/last; sync; date +%s").parse::<u64>().unwrap();
    eventually(saved, |time| *time > last_write);
    guest.run("sync");

    let (before, start) = (written(), Instant::now());
    // This runs the daily and the weekly timer's jobs, so the count includes all that an idle week
    // would write.
    guest.run("systemctl start systemd-tmpfiles-clean.service fstrim.service");
    let timers = "systemctl list-timers --no-legend | grep -o '[a-z-]*\\.timer' | sort | xargs";
    assert_eq!(guest.run(timers), "fstrim.timer systemd-tmpfiles-clean.timer");
    // The test counts the writes in a fixed time, so it must sleep.
    std::thread::sleep(Duration::from_secs(60 * MINUTES));
    guest.run("sync");
    let sectors = written() - before;
    println!(
        "figure: {sectors} sectors written to an idle card in {} s",
        start.elapsed().as_secs()
    );
    assert_eq!(sectors, 0);
    assert_eq!(guest.run("systemctl show -P Persistent fstrim.timer"), "no");

    // With no master and no time server, the clock still starts after the last thing stored.
    drop((guest, master));
    let guest = power_on();
    assert!(guest.run("date +%s").parse::<u64>().unwrap() > last_write);
}
