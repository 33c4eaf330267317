//! Boards that each have their own network namespace, address and Podman. A Linux bridge, called
//! the switch, joins them to the master.

use std::process::Command;

use crate::fleet::{drupelet, token, wait_for_node};
use crate::process::{Daemon, Run, command};
use crate::runtime::IMAGE;
use crate::sandbox::{self, shell};
use crate::{eventually, fleet};

/// The master's address on the switch.
pub const SWITCH: &str = "10.9.0.1";

pub struct Board {
    pub name: String,
    pub address: String,
    agent: Option<Daemon>,
    _podman: Daemon,
}

/// Creates the switch. It gets a fixed MAC address, because a bridge without one changes its
/// address when a board is added.
pub fn make_switch() {
    shell(&format!(
        "ip link add switch address 02:00:00:00:00:01 type bridge; ip address add {SWITCH}/24 dev switch; ip link set switch up"
    ));
}

/// Creates a network namespace of this name, and connects it to the switch.
pub fn make_host(name: &str, address: &str) {
    shell(&format!(
        "ip netns add {name}; ip link add name {name} type veth peer name eth0 netns {name}; ip link set dev {name} master switch up
        for step in 'link set lo up' 'link set eth0 up' 'address add {address}/24 dev eth0' 'route add default via {SWITCH}'; do ip -n {name} $step; done"
    ));
}

pub fn plug(name: &str, is_in: bool) {
    shell(&format!("ip link set dev {name} {}", if is_in { "up" } else { "down" }));
}

/// Makes the switch, and starts the master on it.
pub fn master() -> Daemon {
    make_switch();
    fleet::master_at("0.0.0.0:6443", &format!("--advertise {SWITCH}"))
}

pub fn inside(name: &str, inner: &Command) -> Command {
    // `ip netns exec` would also hide the cgroups.
    let mut outer = command("nsenter", &format!("--net=/run/netns/{name}"));
    outer.arg(inner.get_program()).args(inner.get_args());
    outer
}

fn podman(name: &str, words: &str) -> Command {
    let script = sandbox::project("scripts/private-podman.sh");
    inside(
        name,
        &command(
            script,
            &format!("{} {words}", sandbox::path(&format!("{name}-podman")).display()),
        ),
    )
}

impl Board {
    /// Starts a board with the busybox image, and waits until it is Ready. `flags` go to `drupe
    /// token create`.
    pub fn join(name: &str, number: u8, flags: &str) -> Self {
        let (address, socket) = (format!("10.9.0.{number}"), format!("/run/{name}.sock"));
        make_host(name, &address);
        shell(&format!(
            "'{}' >busybox.tar",
            sandbox::project("scripts/busybox-image.sh").display()
        ));
        podman(name, &format!("import busybox.tar {IMAGE}")).succeeds();
        let service = Daemon::start(
            "podman",
            &mut podman(name, &format!("system service --time 0 unix://{socket}")),
        );
        eventually(|| std::os::unix::net::UnixStream::connect(&socket), Result::is_ok).ok();
        let agent = drupelet(
            name,
            &format!("--token {} --runtime unix://{socket} --keep-alive 5", token(flags)),
        );
        let agent = Some(Daemon::start(name, &mut inside(name, &agent)));
        wait_for_node(name, "Ready");
        Self { name: name.into(), address, agent, _podman: service }
    }

    pub fn plug(&self, is_in: bool) {
        plug(&self.name, is_in);
    }

    /// Fetches the page that the board serves on this port. The request comes from the board's own
    /// namespace, so it works while the board is unplugged.
    pub fn page(&self, port: u16) -> String {
        inside(
            &self.name,
            &command("curl", &format!("--silent --max-time 2 {}:{port}", self.address)),
        )
        .outcome()
        .1
    }

    pub fn running(&self) -> String {
        podman(&self.name, "ps --quiet").succeeds()
    }
}

/// The agent stops first, or it would start the removed containers again.
impl Drop for Board {
    fn drop(&mut self) {
        self.agent = None;
        podman(&self.name, "rm --all --force --time 0").outcome();
    }
}
