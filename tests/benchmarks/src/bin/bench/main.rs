//! Measures Drupe beside Nomad and Docker Swarm, and its binding beside Kubernetes'. Usage: `bench DIR`
//!
//! Each system runs in a sandbox with no outside network. The sandbox holds a server, and one
//! worker with its own network namespace and the same Docker. All links use TLS, and all data is on
//! a real disk.

mod kubernetes;
mod systems;

use std::net::TcpListener;
use std::time::{Duration, Instant};

use drupe_benchmarks::{file_megabytes, mib, number, time_until};
use drupe_harness::eventually_eq;
use drupe_harness::network::{self, SWITCH};
use drupe_harness::process::{Run, command};
use drupe_harness::runtime::IMAGE;
use drupe_harness::sandbox::{self, shell};
use serde_json::json;
use systems::{System, WORKER};

/// `Drupe-12s` has a keep-alive of 12 s, with which it notices a dead node as soon as Swarm does.
const SYSTEMS: [&str; 4] = ["Drupe", "Drupe-12s", "Nomad", "Swarm"];
const ROWS: [&str; 12] = [
    "agent's file, MB",
    "server's file, MB",
    "agent's RSS, MiB",
    "worker's PSS, with Docker, MiB",
    "server's RSS, MiB",
    "idle traffic, MB in 30 days",
    "worker's idle writes, KiB a minute",
    "server's idle writes, KiB a minute",
    "submit to running, ms",
    "the same, over bare Docker's",
    "cut link to node down, s",
    "the longest of those, s",
];
/// The window holds a whole number of keep-alives, whether they are 12 s or 30 s apart.
const WINDOW: Duration = Duration::from_secs(120);

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Starts ten containers through the system, and ten directly with Docker, in turns. Returns the
/// median seconds of each kind.
fn start_ten(system: &dyn System) -> [f64; 2] {
    let listener = TcpListener::bind((SWITCH, 9999)).expect("the port is free");
    let words = json!(["sh", "-c", format!("echo | nc {SWITCH} 9999; exec sleep infinity")]);
    let time = |submit: &dyn Fn()| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            let heard = scope.spawn(|| listener.accept().map(|_| start.elapsed().as_secs_f64()));
            submit();
            heard.join().expect("it does not panic").expect("a connection")
        })
    };
    let bare = || {
        let body = json!({ "Image": IMAGE, "Cmd": words, "HostConfig": { "NetworkMode": "host" } });
        let ask = "--silent --fail --unix-socket /run/docker.sock -H content-type:application/json";
        let start = format!("--next {ask} -X POST http://docker/containers/bare/start");
        let mut curl =
            command("curl", &format!("{ask} http://docker/containers/create?name=bare -d"));
        curl.arg(body.to_string()).args(start.split(' ')).succeeds();
    };
    let pair = |number| {
        let alone = time(&bare);
        command("docker", "rm --force bare").succeeds();
        let managed = time(&|| drop(system.submit(&format!("app-{number}"), &words).succeeds()));
        // The pause keeps the background work of one start out of the time of the next.
        std::thread::sleep(Duration::from_secs(2));
        (managed, alone)
    };
    let (managed, alone): (Vec<_>, Vec<_>) = (0..10).map(pair).unzip();
    [managed, alone].map(median)
}

/// Measures one system, and returns its figures in the order of `ROWS`.
fn figures(name: &str) -> Vec<f64> {
    let _disk = drupe_benchmarks::on_disk("disk");
    shell("sysctl -q net.ipv6.conf.default.disable_ipv6=1");
    network::make_switch();
    network::make_host(WORKER, "10.9.0.2");
    shell(&format!("ip netns exec {WORKER} sysctl -q net.ipv6.conf.all.disable_ipv6=1"));
    let system = systems::start(name);
    eventually_eq(|| system.is_up(), true);
    let [managed, alone] = start_ten(&*system);
    std::thread::sleep(Duration::from_secs(30));

    let (agent, server) = (system.agent(), system.server());
    let workers = format!(
        "$(for p in $(ip netns pids {WORKER}); do grep -qx sleep /proc/$p/comm || echo $p; done)"
    );
    let sum = |pids: &str, file: &str, field: &str| {
        number(&format!(
            "for p in {pids}; do cat /proc/$p/{file}; done | awk '/^{field}:/ {{ n += $2 }} END {{ print n }}'"
        ))
    };
    let counters = || {
        let traffic = number(&format!("awk '/{WORKER}:/ {{ print $2 + $10 }}' /proc/net/dev"));
        [traffic, sum(&workers, "io", "write_bytes"), sum(&server.to_string(), "io", "write_bytes")]
    };
    let before = counters();
    std::thread::sleep(WINDOW);
    let after = counters();
    let [traffic, writes, server_writes] =
        [0, 1, 2].map(|i| (after[i] - before[i]) * 60.0 / WINDOW.as_secs_f64());
    let mut figures = vec![
        file_megabytes(agent),
        file_megabytes(server),
        mib(agent, "VmRSS"),
        sum(&workers, "smaps_rollup", "Pss") / 1024.0,
        mib(server, "VmRSS"),
        traffic * 43_200.0 / 1e6,
        writes / 1024.0,
        server_writes / 1024.0,
        managed * 1000.0,
        managed / alone,
    ];

    let cut = |round: u32| {
        // The three rounds cut the link at evenly spaced moments between two heartbeats.
        std::thread::sleep(system.heartbeat() * (2 * round + 1) / 6);
        network::plug(WORKER, false);
        let seconds = time_until(Instant::now(), || !system.is_up());
        network::plug(WORKER, true);
        time_until(Instant::now(), || system.is_up());
        seconds
    };
    let cuts = Vec::from_iter((0..3).map(cut));
    figures.extend([median(cuts.clone()), cuts.into_iter().fold(0.0, f64::max)]);
    figures
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if sandbox::is_inside() {
        let figures = match &*drupe_benchmarks::begin()[0] {
            "Drupe's binding" => <[f64; 2]>::from(drupe_benchmarks::bind_on_drupe()).into(),
            "Kubernetes" => kubernetes::bind().into(),
            name => figures(name),
        };
        return println!("{}", json!(figures));
    }
    let dir = std::fs::canonicalize(arguments.first().expect("usage: bench DIR"))
        .expect("the folder exists");
    let run = |name: &str| {
        eprintln!("Measuring {name}.");
        let output = sandbox::run_again(&[&dir.to_string_lossy(), name]);
        serde_json::from_str::<Vec<f64>>(&output).expect("it prints its figures")
    };
    let table = |names: &[&str], rows: &[&str], columns: Vec<Vec<f64>>| {
        println!("{:36}{}", "", String::from_iter(names.iter().map(|name| format!("{name:>20}"))));
        for (index, row) in rows.iter().enumerate() {
            let cell = |(place, column): (usize, &Vec<f64>)| {
                let ratio = Some(column[index] / columns[0][index])
                    .filter(|ratio| place > 0 && ratio.is_finite());
                format!(
                    "{:>20}",
                    format!(
                        "{:.2}{}",
                        column[index],
                        ratio.map(|it| format!(" (x{it:.2})")).unwrap_or_default()
                    )
                )
            };
            println!("{row:36}{}", String::from_iter(columns.iter().enumerate().map(cell)));
        }
    };
    // Any further arguments name the systems to measure.
    let is_chosen = |name: &&str| arguments.len() == 1 || arguments.iter().any(|word| word == name);
    let chosen = Vec::from_iter(SYSTEMS.into_iter().filter(is_chosen));
    if !chosen.is_empty() {
        table(&chosen, &ROWS, chosen.iter().map(|name| run(name)).collect());
    }
    if is_chosen(&"Kubernetes") {
        let rows = ["pods bound a second, on 1,000 nodes", "control plane's peak RSS, MiB"];
        table(&["Drupe", "Kubernetes"], &rows, ["Drupe's binding", "Kubernetes"].map(run).into());
    }
}
