//! Starts each system as a server on the switch and one worker.

use std::process::Command;
use std::time::Duration;

use drupe_harness::fleet::{column, drupelet, master_at, pod, token};
use drupe_harness::network::{SWITCH, inside};
use drupe_harness::process::{Daemon, Run, command};
use drupe_harness::runtime::IMAGE;
use drupe_harness::sandbox::{self, shell};
use drupe_harness::{eventually, eventually_eq};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

pub const WORKER: &str = "worker";

pub trait System {
    fn agent(&self) -> u32;
    fn server(&self) -> u32;
    /// Says whether the server reports the worker as up.
    fn is_up(&self) -> bool;
    fn heartbeat(&self) -> Duration;
    /// Prepares one request that makes the worker run this command, on the worker's own network.
    fn submit(&self, name: &str, words: &Value) -> Command;
}

pub fn start(name: &str) -> Box<dyn System> {
    let docker = Docker::start("docker", |dockerd| inside(WORKER, dockerd));
    shell(&format!(
        "'{}' | docker import - {IMAGE}",
        sandbox::project("scripts/busybox-image.sh").display()
    ));
    match name {
        "Drupe" => Box::new(Drupe::start(30, docker)),
        "Drupe-12s" => Box::new(Drupe::start(12, docker)),
        "Nomad" => Box::new(Nomad::start(docker)),
        _ => Box::new(Swarm::start(docker)),
    }
}

fn post(flags: &str, body: &Value) -> Command {
    let mut curl =
        command("curl", &format!("--silent --fail {flags} -H content-type:application/json -d"));
    curl.arg(body.to_string());
    curl
}

struct Docker {
    name: &'static str,
    daemon: Daemon,
}

impl Docker {
    fn start(name: &'static str, place: fn(&Command) -> Command) -> Self {
        let data = std::fs::canonicalize("disk").expect("it has been made").join(name);
        let flags = format!(
            "--storage-driver vfs --bridge none --data-root {} --exec-root /run/{name} --pidfile /run/{name}.pid -H unix:///run/{name}.sock",
            data.display()
        );
        let docker =
            Self { name, daemon: Daemon::start(name, &mut place(&command("dockerd", &flags))) };
        eventually(|| docker.cli("info").outcome(), |(succeeded, ..)| *succeeded);
        docker
    }

    fn cli(&self, words: &str) -> Command {
        command("docker", &format!("-H unix:///run/{}.sock {words}", self.name))
    }
}

/// Only Docker removes its containers' cgroups and mounts.
impl Drop for Docker {
    fn drop(&mut self) {
        self.cli("swarm leave --force").outcome();
        self.cli(&format!("rm --force {}", self.cli("ps --all --quiet").outcome().1)).outcome();
        self.daemon.end(Signal::SIGTERM);
    }
}

struct Drupe {
    agent: Daemon,
    master: Daemon,
    keep_alive: u64,
    admin_token: String,
    _docker: Docker,
}

impl Drupe {
    fn start(keep_alive: u64, docker: Docker) -> Self {
        shell("mkdir disk/master disk/pi; ln -s disk/master disk/pi .");
        let master = master_at("0.0.0.0:6443", &format!("--advertise {SWITCH}"));
        let agent = drupelet("pi", &format!("--token {} --keep-alive {keep_alive}", token("")));
        let admin_token = shell("awk '/token:/ { printf $2 }' master/admin.kubeconfig");
        Self {
            agent: Daemon::start("pi", &mut inside(WORKER, &agent)),
            master,
            keep_alive,
            admin_token,
            _docker: docker,
        }
    }
}

impl System for Drupe {
    fn agent(&self) -> u32 {
        self.agent.pid()
    }

    fn server(&self) -> u32 {
        self.master.pid()
    }

    fn is_up(&self) -> bool {
        column("nodes", 1) == ["Ready"]
    }

    fn heartbeat(&self) -> Duration {
        Duration::from_secs(self.keep_alive)
    }

    fn submit(&self, name: &str, words: &Value) -> Command {
        let url = "https://127.0.0.1:6443/api/v1/namespaces/default/pods";
        let body = pod(name, json!({ "hostNetwork": true, "containers": { "command": words } }));
        post(&format!("--insecure --oauth2-bearer {} {url}", self.admin_token), &body)
    }
}

struct Nomad {
    client: Daemon,
    server: Daemon,
    _docker: Docker,
}

const NOMAD_API: &str = "--insecure https://10.9.0.1:4646/v1";

impl Nomad {
    fn start(docker: Docker) -> Self {
        shell("nomad tls ca create; nomad tls cert create -server; nomad tls cert create -client");
        let settings = |role: &str, address: &str, own: &str| {
            let data = std::fs::canonicalize("disk").expect("it has been made").join(role);
            let text = format!(
                r#"data_dir = {data:?}
                name = "{role}"
                bind_addr = "{address}"
                disable_update_check = true
                consul {{
                  auto_advertise = false
                  server_auto_join = false
                  client_auto_join = false
                }}
                tls {{
                  http = true
                  rpc = true
                  ca_file = "nomad-agent-ca.pem"
                  cert_file = "global-{role}-nomad.pem"
                  key_file = "global-{role}-nomad-key.pem"
                }}
                {role} {{
                  enabled = true
                  {own}
                }}"#
            );
            command(
                "nomad",
                &format!("agent -config {}", sandbox::write(&format!("{role}.hcl"), text)),
            )
        };
        let quiet = r#"options = { "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault", "driver.allowlist" = "docker" }"#;
        let client = settings(
            "client",
            "10.9.0.2",
            &format!("servers = [\"{SWITCH}\"]\ncpu_total_compute = 4000\n{quiet}"),
        );
        let server =
            Daemon::start("server", &mut settings("server", SWITCH, "bootstrap_expect = 1"));
        server.wait_for_log("cluster leadership acquired");
        Self {
            client: Daemon::start("client", &mut inside(WORKER, &client)),
            server,
            _docker: docker,
        }
    }
}

impl Drop for Nomad {
    fn drop(&mut self) {
        self.client.end(Signal::SIGKILL);
        // Nomad leaves cgroups and mounts behind, which must be removed.
        shell(
            "grep -o \"$(realpath disk)/client/[^ ]*\" /proc/mounts | xargs -r umount
            find /sys/fs/cgroup -depth -type d -path '*/nomad*' -delete || true",
        );
    }
}

impl System for Nomad {
    fn agent(&self) -> u32 {
        self.client.pid()
    }

    fn server(&self) -> u32 {
        self.server.pid()
    }

    fn is_up(&self) -> bool {
        command("curl", &format!("--silent {NOMAD_API}/nodes"))
            .outcome()
            .1
            .contains(r#""Status":"ready""#)
    }

    fn heartbeat(&self) -> Duration {
        Duration::from_secs(15)
    }

    fn submit(&self, name: &str, words: &Value) -> Command {
        let config = json!({ "image": IMAGE, "args": words, "network_mode": "host" });
        let task = json!({ "Name": "main", "Driver": "docker", "Config": config, "Resources": { "CPU": 50, "MemoryMB": 32 } });
        let job = json!({ "ID": name, "TaskGroups": [{ "Name": "app", "Tasks": [task] }] });
        post(&format!("{NOMAD_API}/jobs"), &json!({ "Job": job }))
    }
}

struct Swarm {
    worker: Docker,
    manager: Docker,
}

impl Swarm {
    fn start(worker: Docker) -> Self {
        let manager = Docker::start("manager", |dockerd| {
            let mut same = Command::new(dockerd.get_program());
            same.args(dockerd.get_args());
            same
        });
        manager
            .cli(&format!("swarm init --availability drain --advertise-addr {SWITCH}"))
            .succeeds();
        let token = manager.cli("swarm join-token --quiet worker").succeeds();
        eventually_eq(
            || worker.cli(&format!("swarm join --token {token} {SWITCH}:2377")).outcome().0,
            true,
        );
        Self { worker, manager }
    }
}

impl System for Swarm {
    fn agent(&self) -> u32 {
        self.worker.daemon.pid()
    }

    fn server(&self) -> u32 {
        self.manager.daemon.pid()
    }

    fn is_up(&self) -> bool {
        self.manager.cli("node ls --filter role=worker --format {{.Status}}").outcome().1
            == "Ready\n"
    }

    fn heartbeat(&self) -> Duration {
        Duration::from_secs(5)
    }

    fn submit(&self, name: &str, words: &Value) -> Command {
        let template = json!({ "ContainerSpec": { "Image": IMAGE, "Command": words }, "Networks": [{ "Target": "host" }] });
        post(
            "--unix-socket /run/manager.sock http://docker/services/create",
            &json!({ "Name": name, "TaskTemplate": template }),
        )
    }
}
