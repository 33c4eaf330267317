//! Network namespaces on one LAN. A Linux bridge, called the switch, joins them to the master.

use std::fs::File;
use std::process::Command;

use nix::sched::{CloneFlags, setns};

use crate::fleet;
use crate::process::{Daemon, Run, command, under};
use crate::sandbox::shell;

/// The master's address on the switch.
pub const SWITCH: &str = "10.9.0.1";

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
    under(&mut outer, inner);
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

/// Runs a script in the named network namespace, and returns what it printed.
#[track_caller]
pub fn shell_in(name: &str, script: &str) -> String {
    inside(name, Command::new("sh").args(["-ec", script])).succeeds()
}

/// Names the network namespace of the container that has this address, and returns that name.
pub fn namespace_of(address: &str) -> String {
    let name = format!("pod-{address}");
    let script = format!(
        "ip netns delete {name} 2>/dev/null || true
        for process in /proc/[0-9]*; do
            if grep -qs -- '-- {address}$' $process/net/fib_trie && ! grep -qs drupe $process/net/dev; then
                exec ip netns attach {name} ${{process#/proc/}}
            fi
        done
        exit 1"
    );
    crate::eventually(|| Command::new("sh").args(["-c", &script]).outcome(), |(found, ..)| *found);
    name
}

/// Runs `make` in the named network namespace. A socket stays in the namespace in which it was made.
pub fn within<T: Send>(name: &str, make: impl FnOnce() -> T + Send) -> T {
    let enter = || {
        let namespace = File::open(format!("/run/netns/{name}")).expect("the namespace exists");
        setns(namespace, CloneFlags::CLONE_NEWNET).expect("the test runs as root");
        make()
    };
    std::thread::scope(|scope| scope.spawn(enter).join().expect("the thread does not panic"))
}
