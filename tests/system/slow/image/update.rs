//! Upgrades of a board that has booted from its card. `make test-update` runs these.

use drupe_harness::builder;
use drupe_harness::release::{self, version};

use super::*;

struct Fleet {
    guest: Option<Guest>,
    _master: Daemon,
    _registry: Daemon,
}

impl Fleet {
    /// Starts a fleet of one board, which serves a page. The board has no real-time clock, and its
    /// card trusts `release.key`.
    fn start() -> Self {
        let (_master, _registry) = (master_for_guests(), registry_with_busybox("arm64"));
        drupe("release key").succeeds();
        drupe("release key --output-file other.key").succeeds();
        sandbox::write("card.toml", format!("[registry]\ninsecure = ['{HOST}:5000']\n"));
        configure("arm64", "--config card.toml --name pi --release-certificate release.pem");
        let mut fleet = Self { guest: None, _master, _registry };
        fleet.cut_the_power();
        apply(&web(&format!("{HOST}:5000/library/busybox:1"), 1));
        fleet.serves("the first boot");
        fleet
    }

    fn guest(&self) -> &Guest {
        self.guest.as_ref().unwrap()
    }

    fn cut_the_power(&mut self) {
        self.guest = None;
        self.guest = Some(Guest::power_on("virt", 1, "-rtc base=1970-01-02"));
    }

    /// Waits until the board serves. Returns how often the container has started, which the page in
    /// its volume records.
    #[track_caller]
    fn serves(&self, after: &str) -> usize {
        wait_for_node("pi", "Ready");
        wait_for_pods("web", &["Running"]);
        let page = eventually(|| self.guest().page(), |page| page.contains("aarch64"));
        println!("figure: Ready and serving after {after}");
        page.lines().count()
    }
}

fn info(field: &str) -> Value {
    get("node pi")["status"]["nodeInfo"][field].take()
}

fn begin(words: &str) {
    drupe(&format!("upgrade {words} --watch=false")).succeeds();
}

/// Waits for the upgrade, and returns whether it succeeded and its last notes.
fn outcome(part: &str) -> (bool, String) {
    let (succeeded, stdout, _) =
        drupe(&format!("rollout status upgrade/{part} --timeout 30m -o json")).outcome();
    (succeeded, stdout)
}

#[track_caller]
fn succeeds(part: &str) {
    let (succeeded, notes) = outcome(part);
    assert!(succeeded, "{notes}\n{}", drupe("node logs pi").outcome().1);
}

#[track_caller]
fn fails(words: &str, cause: &str) {
    begin(words);
    let (succeeded, notes) = outcome(words.split(' ').next().unwrap());
    assert!(!succeeded && notes.contains(cause), "{notes}\n{}", drupe("node logs pi").outcome().1);
}

fn wait_for_note(part: &str, note: &str) {
    let status = || drupe(&format!("rollout status upgrade/{part} --watch=false")).outcome().1;
    assert_has(
        &eventually(status, |text| text.contains(note) || text.contains("has failed")),
        note,
    );
}

#[test]
fn agent() {
    sandboxed!();
    let mut fleet = Fleet::start();
    let program = sandbox::project("dist/aarch64-unknown-linux-musl/drupelet");
    let runs = |major| eventually_eq(|| info("kubeletVersion"), format!("v{}", version(major)));

    fails(&format!("agent {}", release::of_agent(&program, 2, "other")), "signature is not");
    begin(&format!("agent {}", release::of_agent(&program, 2, "release")));
    succeeds("agent");
    runs(2);
    fails(&format!("agent {}", release::of_script("exit 3", "arm64", 3)), "ended 3 times");
    runs(2);
    assert_eq!(fleet.serves("a wrong signature, a good agent and one that crashes"), 1);
    assert_has(&drupe("node logs pi").succeeds(), "ended with exit status: 3");

    begin(&format!("agent {}", release::of_agent(&program, 4, "release")));
    wait_for_note("agent", "is on trial");
    fleet.cut_the_power();
    succeeds("agent");
    runs(4);
    assert_eq!(fleet.serves("a power cut in an agent's upgrade"), 2);
    assert_eq!(fleet.guest().run("systemctl show -P NRestarts drupelet"), "0");

    let boot = info("bootID");
    drupe("node reboot pi").succeeds();
    eventually(|| info("bootID"), |now| *now != boot);
    assert_eq!(fleet.serves("a reboot"), 3);
    runs(4);
}

/// Makes `VERSION.raucb` of the built system, changed by these commands for debugfs.
fn bundle(version: &str, key: &str, changes: &str) -> String {
    let script = sandbox::project("images/bundle.sh");
    shell(&format!(
        "dd if=card.img of=root bs=1M skip=260 count=1536 conv=sparse
        truncate -s $(dumpe2fs -h root | awk '/^Block count/ {{ print $3 * 4096 }}') root
        debugfs -R 'cat /usr/lib/os-release' root | sed 's/^IMAGE_VERSION=.*/IMAGE_VERSION={version}/' >release
        printf 'cd /usr/lib\\nrm os-release\\nwrite release os-release\\n{changes}\\n' | debugfs -w -f - root
        '{}' root drupe-arm64 {version} {key}.key {version}.raucb",
        script.display()
    ));
    format!("{version}.raucb")
}

/// Makes a bundle with a kernel and nothing else, so that the kernel panics.
fn kernel_only_bundle(version: &str, key: &str) -> String {
    let script = sandbox::project("images/bundle.sh");
    shell(&format!(
        "dd if=card.img of=root bs=1M skip=260 count=1536 conv=sparse
        mkdir -p hollow/boot
        for file in kernel initramfs slot.env; do debugfs -R \"dump /boot/$file hollow/boot/$file\" root; done
        rm root; mkfs.ext4 -q -O ^has_journal -d hollow root 96M
        '{}' root drupe-arm64 {version} {key}.key {version}.raucb",
        script.display()
    ));
    format!("{version}.raucb")
}

fn slot(guest: &Guest) -> String {
    guest.run("grep -o 'rauc.slot=.' /proc/cmdline | cut -d= -f2")
}

#[test]
fn system() {
    sandboxed!();
    let mut fleet = Fleet::start();
    let (first, uid) = (info("imageVersion"), get("node pi")["metadata"]["uid"].take());

    fails(&format!("os {}", kernel_only_bundle("9001", "other")), "signature verification failed");
    assert_eq!(fleet.serves("a system with a wrong signature"), 1);

    begin(&format!("os {}", bundle("9002", "release", "")));
    wait_for_note("os", "is installing");
    let written = "awk '{ print int($7 / 2048) }' /sys/class/block/vda3/stat";
    eventually(|| fleet.guest().run(written), |mib| mib.parse::<u32>().unwrap() > 50);
    fleet.cut_the_power();
    assert_eq!(slot(fleet.guest()), "A");
    succeeds("os");
    assert_eq!((info("imageVersion"), slot(fleet.guest())), (json!("9002"), "B".into()));
    assert_eq!(fleet.serves("a power cut in a system's upgrade, which then went on"), 3);
    assert_ne!(first, "9002");

    fails(&format!("os {}", kernel_only_bundle("9003", "release")), "because it did not start");
    assert_eq!((info("imageVersion"), slot(fleet.guest())), (json!("9002"), "B".into()));
    assert_eq!(fleet.serves("a system that does not boot"), 4);
    assert_eq!(get("node pi")["metadata"]["uid"], uid);
    assert_eq!(drupe("get events").succeeds().matches("Pulled image").count(), 1);
}

#[test]
fn systems_that_boot_but_do_not_work() {
    sandboxed!();
    let fleet = Fleet::start();
    let first = info("imageVersion");
    let cases = [
        ("9001", "rm /usr/bin/crun", "it did not reach the"),
        ("9002", "rm /usr/bin/drupelet", "it did not start"),
    ];
    for (version, change, cause) in cases {
        fails(&format!("os {} --trial 1m", bundle(version, "release", change)), cause);
        assert_eq!((info("imageVersion"), slot(fleet.guest())), (first.clone(), "A".into()));
        fleet.serves(&format!("a system made with `{change}`"));
    }
}

#[test]
fn an_image_and_a_system_arrive_as_deltas() {
    sandboxed!();
    let mut fleet = Fleet::start();
    let bytes = |fleet: &Fleet| -> u64 {
        let sum = "sed 's/:/ /' /proc/net/dev | awk '$1 ~ /^e/ { print $2 + $10 }'";
        fleet.guest().run(sum).parse().unwrap()
    };

    let (podman, mut used) = (builder::start(), 0);
    for version in 1..=2 {
        shell(&format!(
            "echo {version} >version; cp arm.tar app.tar; tar -rf app.tar version
            {podman} import --arch arm64 app.tar app:{version}"
        ));
        let (image, before) =
            (drupe(&format!("push app:{version} --builder {podman}")).succeeds(), bytes(&fleet));
        apply(&daemon_set("app", json!({ "containers": { "image": image.trim() } })));
        drupe("rollout status daemonset/app --timeout 10m").succeeds();
        used = bytes(&fleet) - before;
    }
    assert_eq!(exec("ds/app", "cat /version"), "2\n");
    assert!(used < 100_000, "{used}");
    assert_has(&drupe("node logs pi").succeeds(), "rebuilt a layer from its delta");

    // Programs for other processors stand for an agent and packages that have changed completely.
    // The filesystem is made anew, as in any build, so every file moves.
    shell(&format!(
        "project='{}'; ln -s \"$project/dist/systems\" .; cp -a \"$project/target/image/arm64/root\" tree
        mkdir tree/usr/lib/changed
        cp \"$project/dist/arm-unknown-linux-musleabihf/drupelet\" $(ldd $(command -v openssl) | grep -o '/[^ ]*') tree/usr/lib/changed
        sed -i 's/^IMAGE_VERSION=.*/IMAGE_VERSION=9001/' tree/usr/lib/os-release
        mkfs.ext4 -q -b 4096 -O ^has_journal -d tree root $(($(du -sm tree | cut -f1) * 11 / 10 + 32))M
        \"$project/images/bundle.sh\" root drupe-arm64 9001 release.key 9001.raucb",
        sandbox::project("").display()
    ));
    let (whole, before) = (sandbox::path("9001.raucb").metadata().unwrap().len(), bytes(&fleet));
    begin("os 9001.raucb");
    wait_for_note("os", "is installing");
    let used = bytes(&fleet) - before;
    println!("figure: a system's upgrade took {} kB of its {} kB", used / 1000, whole / 1000);
    println!(
        "figure: agent {}",
        fleet.guest().run("grep VmHWM /proc/$(systemctl show -P MainPID drupelet)/status")
    );
    assert!(used < whole / 10);
    fleet.cut_the_power();
    succeeds("os");
    assert_eq!((info("imageVersion"), slot(fleet.guest())), (json!("9001"), "B".into()));
    fleet.serves("a system's delta, and a power cut");
}
