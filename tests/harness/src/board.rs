//! A board that has its own network namespace and its own container runtime.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::eventually;
use crate::fleet::{drupelet, token, wait_for_node};
use crate::network::{inside, make_host, plug, shell_in};
use crate::process::{Daemon, Run, command, with_fake_clock};
use crate::runtime::{Flavour, IMAGE};
use crate::sandbox::{self, shell};

pub struct Board {
    pub name: String,
    pub address: String,
    flavour: Flavour,
    pub agent: Option<Daemon>,
    _runtime: Daemon,
}

fn socket(name: &str) -> String {
    format!("unix:///run/{name}.sock")
}

fn runtime(name: &str, flavour: Flavour, words: &str) -> Command {
    let (script, dir) =
        (sandbox::project("scripts/private-podman.sh"), sandbox::path(&format!("{name}-podman")));
    match flavour {
        Flavour::Podman => inside(name, &command(script, &format!("{} {words}", dir.display()))),
        Flavour::Docker => command("docker", &format!("--host {} {words}", socket(name))),
    }
}

impl Board {
    /// Starts a board with Podman on the switch, and waits until it is Ready. `flags` go to
    /// `drupe token create`.
    pub fn join(name: &str, number: u8, flags: &str) -> Self {
        Self::join_with(Flavour::Podman, name, number, flags)
    }

    pub fn join_with(flavour: Flavour, name: &str, number: u8, flags: &str) -> Self {
        let address = format!("10.9.0.{number}");
        make_host(name, &address);
        Self::start(flavour, name, &address, flags)
    }

    /// Starts a board with the busybox image, in the network namespace of the same name. If the
    /// sandbox has the file `NAME.clock`, the agent's clock is set from that.
    pub fn start(flavour: Flavour, name: &str, address: &str, flags: &str) -> Self {
        let mut service = match flavour {
            Flavour::Podman => {
                runtime(name, flavour, &format!("system service --time 0 {}", socket(name)))
            }
            Flavour::Docker => {
                let places = format!(
                    "--data-root {} --exec-root /run/{name} --pidfile /run/{name}.pid",
                    sandbox::path(&format!("{name}-docker")).display()
                );
                inside(
                    name,
                    &command(
                        "dockerd",
                        &format!("--storage-driver vfs {places} --host {}", socket(name)),
                    ),
                )
            }
        };
        let service = Daemon::start("runtime", &mut service);
        let ping = format!("--silent --fail --unix-socket /run/{name}.sock http://localhost/_ping");
        eventually(|| command("curl", &ping).outcome(), |(succeeded, ..)| *succeeded);
        shell(&format!("'{}' >{name}.tar", sandbox::project("scripts/busybox-image.sh").display()));
        runtime(name, flavour, &format!("import {name}.tar {IMAGE}")).succeeds();
        let mut board = Self {
            name: name.into(),
            address: address.into(),
            flavour,
            agent: None,
            _runtime: service,
        };
        board.start_agent(&format!("--token {}", token(flags)));
        wait_for_node(name, "Ready");
        board
    }

    pub fn start_agent(&mut self, flags: &str) {
        let (name, clock) = (&self.name, format!("{}.clock", self.name));
        let agent = drupelet(name, &format!("{flags} --runtime {} --keep-alive 5", socket(name)));
        let agent =
            if sandbox::path(&clock).exists() { with_fake_clock(&agent, &clock) } else { agent };
        self.agent = Some(Daemon::start(name, &mut inside(name, &agent)));
    }

    pub fn stop_agent(&mut self) {
        self.agent.take().expect("the agent runs").end(Signal::SIGTERM);
    }

    /// The pid of the board's network daemon.
    pub fn daemon_pid(&self) -> u32 {
        let pattern =
            format!("drupelet network .* --state-dir {} ", sandbox::path(&self.name).display());
        Command::new("pgrep")
            .args(["--full", &pattern])
            .succeeds()
            .trim()
            .parse()
            .expect("there is one daemon")
    }

    /// Ends every process of the board, and removes what its kernel would forget.
    pub fn power_off(&mut self) {
        self.agent = None;
        shell(&format!("kill -9 {}", self.daemon_pid()));
        self.runtime("kill --signal KILL").args(self.running().lines()).outcome();
        eventually(|| self.running(), String::is_empty);
        shell_in(
            &self.name,
            "for name in $(ip -brief link | grep -o '^drupe_[0-9a-f]*'); do nft delete table ip $name; ip link delete $name; done",
        );
    }

    pub fn plug(&self, is_in: bool) {
        plug(&self.name, is_in);
    }

    /// Fetches the page that the board serves on this port. The request comes from the board's own
    /// namespace, so it works while the board is unplugged.
    pub fn page(&self, port: u16) -> String {
        let curl = command("curl", &format!("--silent --max-time 2 {}:{port}", self.address));
        inside(&self.name, &curl).outcome().1
    }

    /// Prepares to run `podman` or `docker` against the board's runtime.
    pub fn runtime(&self, words: &str) -> Command {
        runtime(&self.name, self.flavour, words)
    }

    pub fn running(&self) -> String {
        eventually(|| self.runtime("ps --quiet").outcome(), |(succeeded, ..)| *succeeded).1
    }

    /// Runs a script in a running container whose pod's name starts with this text, and returns its output even if it
    /// fails. It needs no master.
    pub fn exec(&self, pod: &str, script: &str) -> String {
        let ids = self.runtime(&format!("ps --quiet --filter name=drupe_{pod}")).outcome().1;
        let (_, stdout, stderr) = self
            .runtime(&format!("exec {} sh -c", ids.lines().next().unwrap_or("none")))
            .arg(script)
            .outcome();
        stdout + &stderr
    }
}

/// The agent stops first, or it would start the removed containers again.
impl Drop for Board {
    fn drop(&mut self) {
        self.agent = None;
        let ids = self.runtime("ps --all --quiet").outcome().1;
        let force = if self.flavour == Flavour::Podman { "--force --time 0" } else { "--force" };
        self.runtime(&format!("rm {force} {ids}")).outcome();
    }
}
