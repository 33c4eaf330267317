//! A board in QEMU, booted from its card through the real boot loader.

use std::process::Command;

use drupe_harness::fleet::drupe;
use drupe_harness::process::{Daemon, Run, command};
use drupe_harness::sandbox::{self, shell};
use drupe_harness::{TIMEOUT_SECONDS, eventually};

/// Writes `card.img` from the built image, with an SSH key and these settings. Returns stdout.
pub fn configure(arch: &str, flags: &str) -> String {
    TIMEOUT_SECONDS.store(900, std::sync::atomic::Ordering::Relaxed);
    shell("ssh-keygen -q -t ed25519 -N '' -f key");
    let mut configure =
        drupe(&format!("image configure --output-file card.img --ssh-key key.pub {flags}"));
    configure.arg(sandbox::project(&format!("target/drupe-{arch}.img"))).succeeds()
}

/// A running board. Dropping it cuts the power. Its card stays, and a guest with the same number
/// boots from it again.
pub struct Guest {
    pub console: Daemon,
    number: u16,
}

impl Guest {
    /// Boots a board. `arguments` go to QEMU.
    pub fn power_on(machine: &str, number: u16, arguments: &str) -> Self {
        let forwards = [22, 53, 8000, 6443]
            .map(|port| format!("hostfwd=tcp:127.0.0.1:{}-:{port}", forwarded(number, port)));
        let mut qemu = Command::new(sandbox::project("images/qemu.sh"));
        qemu.args(
            format!("{machine} card.img {number}.qcow2 {number} {arguments}").split_whitespace(),
        );
        qemu.env("NET", forwards.join(","));
        Self { console: Daemon::start("console", &mut qemu), number }
    }

    /// Runs a script as root over SSH, once the board answers.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let options = "-F /dev/null -i key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR -o ConnectTimeout=60";
        let ssh = || {
            let mut ssh = command(
                "ssh",
                &format!("{options} -p {} root@127.0.0.1", forwarded(self.number, 22)),
            );
            ssh.arg(script).output().unwrap()
        };
        // SSH exits with 255 when it cannot connect.
        let output = eventually(ssh, |output| output.status.code() != Some(255));
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Fetches the page that the board serves on its port 8000.
    pub fn page(&self) -> String {
        self.page_on(8000)
    }

    pub fn page_on(&self, port: u16) -> String {
        let port = forwarded(self.number, port);
        command("curl", &format!("--silent --max-time 5 127.0.0.1:{port}")).outcome().1
    }
}

/// Returns the sandbox's port for a port of a guest. Board 0 keeps its own port numbers, so that it
/// can be a master.
fn forwarded(number: u16, port: u16) -> u16 {
    number * 10_000 + port
}
