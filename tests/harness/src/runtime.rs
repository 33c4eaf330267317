//! Runs a real Podman or Docker, and an image registry, inside the sandbox.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::process::{Daemon, Run, command};
use crate::{eventually, sandbox};

/// The test image. It is busybox, with the entry point `echo entry` and the command `default`.
pub const IMAGE: &str = "localhost/busybox:1";
pub const REGISTRY: &str = "127.0.0.1:5000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    Podman,
    Docker,
}

pub struct Runtime {
    pub flavour: Flavour,
    pub daemon: Daemon,
}

impl Flavour {
    /// Returns the runtime's default socket, which the agent finds without a flag.
    pub fn socket(self) -> &'static str {
        match self {
            Self::Podman => "/run/podman/podman.sock",
            Self::Docker => "/run/docker.sock",
        }
    }

    /// Prepares to run `podman` or `docker` against this runtime.
    pub fn cli(self, words: &str) -> Command {
        if self == Self::Docker {
            return command("docker", words);
        }
        let mut podman = Command::new(sandbox::project("scripts/private-podman.sh"));
        podman.arg(sandbox::path("podman")).args(words.split_whitespace());
        podman
    }

    fn launch(self) -> Daemon {
        let socket = self.socket();
        let daemon = match self {
            Self::Podman => {
                std::fs::create_dir_all("/run/podman").expect("/run is the sandbox's");
                Daemon::start(
                    "podman",
                    &mut self.cli(&format!("system service --time 0 unix://{socket}")),
                )
            }
            Self::Docker => {
                let mut dockerd = command("dockerd", "--storage-driver vfs --data-root");
                Daemon::start("dockerd", dockerd.arg(sandbox::path("docker")))
            }
        };
        let ping = format!("--silent --fail --unix-socket {socket} http://localhost/_ping");
        eventually(|| command("curl", &ping).outcome(), |(succeeded, ..)| *succeeded);
        daemon
    }
}

impl Runtime {
    pub fn start(flavour: Flavour) -> Self {
        let runtime = Self { flavour, daemon: flavour.launch() };
        let tar = sandbox::path("busybox.tar");
        let file = std::fs::File::create(&tar).expect("the sandbox is writable");
        Command::new(sandbox::project("scripts/busybox-image.sh")).stdout(file).succeeds();
        let changes =
            ["--change", r#"ENTRYPOINT ["echo", "entry"]"#, "--change", r#"CMD ["default"]"#];
        flavour.cli("import").args(changes).arg(tar).arg(IMAGE).succeeds();
        runtime
    }

    pub fn run(&self, words: &str) -> String {
        self.flavour.cli(words).succeeds()
    }

    /// Runs `ps` or `images`, with retries. Podman's listing fails if the agent removes something
    /// at the same time.
    pub fn list(&self, words: &str) -> String {
        eventually(|| self.flavour.cli(words).outcome(), |(succeeded, ..)| *succeeded).1
    }

    /// Switches Podman to socket activation, as under systemd. It starts when a client connects,
    /// and exits after one idle second.
    pub fn on_demand(&mut self) {
        self.daemon.end(Signal::SIGTERM);
        _ = std::fs::remove_file(self.flavour.socket());
        let listener =
            UnixListener::bind(self.flavour.socket()).expect("the socket's path is free");
        let podman = self.flavour.cli("system service --time 1");
        std::thread::spawn(move || {
            while poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
                != Ok(0)
            {
                let mut service = Command::new("sh");
                service.args([
                    "-c",
                    r#"exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@""#,
                    "sh",
                ]);
                let socket = OwnedFd::from(listener.try_clone().expect("a second handle"));
                _ = service
                    .arg(podman.get_program())
                    .args(podman.get_args())
                    .stdin(socket)
                    .stderr(Stdio::null())
                    .status();
            }
        });
    }

    /// Starts Docker as the manager and only node of a swarm, with ten sleeping containers.
    pub fn swarm_of_ten() -> Self {
        let docker = Self::start(Flavour::Docker);
        docker.run("swarm init --advertise-addr 127.0.0.1 --listen-addr 127.0.0.1");
        let service = "service create --detach --no-resolve-image --network host --replicas 10 --entrypoint sleep";
        docker.run(&format!("{service} {IMAGE} infinity"));
        eventually(|| docker.running().len(), |&running| running == 10);
        docker
    }

    pub fn resume(&mut self) {
        self.daemon = self.flavour.launch();
    }

    /// Returns the sorted ids of the running containers.
    pub fn running(&self) -> Vec<String> {
        let mut ids: Vec<_> =
            self.list("ps --quiet --no-trunc").lines().map(String::from).collect();
        ids.sort();
        ids
    }

    pub fn inspect(&self, id: &str) -> Value {
        self.run(&format!("inspect {id}")).parse::<Value>().expect("JSON")[0].take()
    }

    /// Returns each running container's id and start time. Tests compare these to show that nothing
    /// restarted.
    pub fn starts(&self) -> Vec<(String, Value)> {
        self.running()
            .into_iter()
            .map(|id| (id.clone(), self.inspect(&id)["State"]["StartedAt"].take()))
            .collect()
    }

    /// Moves a local image into the registry under this name, so that the runtime no longer has it.
    pub fn publish(&self, image: &str, name: &str) {
        for step in
            [format!("tag {image} {name}"), format!("push {name}"), format!("rmi {name} {image}")]
        {
            self.run(&step);
        }
    }
}

/// Publishes busybox under this name, with `$V` set to `version`. No board's runtime takes part.
pub fn publish_version(name: &str, version: &str, import_flags: &str) {
    let podman = |words: &str| {
        let mut podman = Command::new(sandbox::project("scripts/private-podman.sh"));
        podman.arg(sandbox::path("builder")).args(words.split_whitespace());
        podman
    };
    podman(&format!("import {import_flags} busybox.tar {name} --change"))
        .arg(format!("ENV V={version}"))
        .succeeds();
    podman(&format!("push {name}")).succeeds();
}

/// Starts a registry that requires the user `me` with the password `hunter2`.
pub fn private_registry() -> Daemon {
    let users = sandbox::write(
        "users",
        "me:$2b$04$ACJFTdTITms9hHQqnWD1OOQBM.Jyj01ncFeaTiI6H18sySaGKEyOa\n",
    );
    registry_with(
        json!({ "http": { "addr": "0.0.0.0:5000" }, "auth": { "htpasswd": { "realm": "r", "path": users } } }),
    )
}

/// Starts a registry with this `http` section in its settings. All registries of a sandbox share
/// their images.
pub fn registry(http: Value) -> Daemon {
    registry_with(json!({ "http": http }))
}

/// Starts a registry with these parts of its configuration.
pub fn registry_with(mut settings: Value) -> Daemon {
    settings["version"] = json!("0.1");
    settings["storage"] = json!({ "filesystem": { "rootdirectory": sandbox::path("registry") } });
    let registry = Daemon::start(
        "registry",
        command("docker-registry", "serve")
            .arg(sandbox::write("registry.yml", settings.to_string())),
    );
    registry.wait_for_log("listening on");
    registry
}

/// The sandbox ends the containers' processes, but only the runtime removes their cgroups.
impl Drop for Runtime {
    fn drop(&mut self) {
        let ids = self.flavour.cli("ps --all --quiet").outcome().1;
        let force = if self.flavour == Flavour::Podman { "--force --time 0" } else { "--force" };
        if !ids.is_empty() {
            self.flavour.cli(&format!("rm {force} {ids}")).outcome();
        }
    }
}
