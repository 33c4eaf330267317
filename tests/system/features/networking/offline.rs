//! What keeps working with no master.

use drupe_harness::control_plane::{Machine, machines};
use drupe_harness::internet::{self, Router, Site};

use super::*;

#[test]
fn services_work_through_reboots_with_no_master() {
    sandboxed!();
    let master = internet::master();
    let _gate = internet::public_board("gate", 9, "--role public");
    let lan = Site::new(2, Router::RandomPort);
    let mut boards = [
        Site::new(1, Router::RandomPort).board("a", 2, ""),
        lan.board("b", 2, ""),
        lan.board("c", 3, ""),
    ];
    servers([("client", "client", "a"), ("web-b", "web", "b"), ("web-c", "web", "c")]);
    service("web", "web", "");
    apply_text(
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web}, spec: {podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {app: client}}}]}]}}",
    );
    eventually_eq(|| answers("client", "web", 4), ["web-b", "web-c"]);
    // Each board has saved its peers.
    eventually(
        || sh("cat a/peers-1 | grep -ao 'node.[bc]' | wc -l; ls b c").replace('\n', " "),
        |it| it.starts_with("2 ") && it.matches("peers-1").count() == 2,
    );

    drop(master);
    let pages = |board: &Board| {
        board.exec(
            "client",
            &format!(
                "for i in 1 2 3 4; do {}; done | cut -d' ' -f1 | sort -u | xargs",
                fetch("web")
            ),
        )
    };
    assert_eq!(pages(&boards[0]), "web-b web-c\n");
    boards.iter_mut().for_each(Board::power_off);
    boards.iter_mut().for_each(|board| board.start_agent(""));
    eventually_eq(|| pages(&boards[0]), "web-b web-c\n");

    // Nobody can say that this board has gone, so its client must notice by itself.
    boards[2].power_off();
    eventually_eq(|| pages(&boards[0]), "web-b\n");
    boards[2].start_agent("");
    eventually_eq(|| pages(&boards[0]), "web-b web-c\n");
}

#[test]
fn a_restart_of_the_master_or_the_agents_drops_no_request() {
    sandboxed!();
    let master = internet::master();
    let site = Site::new(1, Router::Plain);
    let mut boards = [site.board("a", 2, ""), site.board("b", 3, "")];
    let mut probed = server("web", "web", "b");
    probed["spec"]["containers"][0]["readinessProbe"] =
        json!({ "tcpSocket": { "port": 8000 }, "initialDelaySeconds": 3 });
    apply(&probed);
    let clients = servers([("far", "client", "a"), ("near", "client", "b")]);
    let (address, clients) = (service("web", "web", ""), clients.map(|it| namespace_of(&it)));
    for client in ["far", "near"] {
        eventually_eq(|| answers(client, "web", 1), ["web"]);
    }

    let is_done = std::sync::atomic::AtomicBool::new(false);
    let failures = std::thread::scope(|scope| {
        let requests = scope.spawn(|| {
            let rounds = clients.iter().cycle().map(|client| curl_from(client, &address));
            let pause = |_: &String| std::thread::sleep(Duration::from_millis(50));
            rounds
                .inspect(pause)
                .take_while(|_| !is_done.load(std::sync::atomic::Ordering::Relaxed))
                .filter(|page| page == "none")
                .count()
        });
        drop(master);
        let _master = internet::restart_master();
        for board in &mut boards {
            wait_for_node(&board.name, "Ready");
            board.stop_agent();
            wait_for_node(&board.name, "NotReady");
            board.start_agent("");
            wait_for_node(&board.name, "Ready");
        }
        address_of("web");
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        requests.join().unwrap()
    });
    assert_eq!(failures, 0);
}

#[test]
fn a_relayed_connection_outlives_the_leader_of_several_masters() {
    sandboxed!();
    let mut machines = machines::<3>();
    machines.iter_mut().for_each(Machine::start_master);
    let use_master = |machine: &Machine| {
        machine.wait();
        sh(&format!("mkdir -p master; cp {}.kubeconfig master/admin.kubeconfig", machine.name));
    };
    machines.iter().for_each(use_master);
    let boards = [Board::join("a", 2, ""), Board::join("b", 3, "")];
    network::shell_in("a", &format!("ip route add blackhole {}", boards[1].address));
    let [client, server] = servers([("client", "client", "a"), ("server", "web", "b")]);
    let address = service("raw", "web", "ports: [{port: 9, targetPort: 9000}]");
    let connection = Connection::open(&client, &server, &format!("{address}:9"));
    connection.exchange(1000);

    let leader = machines.iter().position(Machine::leads).unwrap();
    machines[leader].master = None;
    let start = std::time::Instant::now();
    connection.exchange(1000);
    let seconds = start.elapsed().as_secs_f64();
    println!("figure: after the leader was killed, a connection resumed in {seconds:.1} s");
    use_master(&machines[(leader + 1) % 3]);
    service("web", "web", "");
    eventually_eq(|| exec("client", &fetch("web")), format!("server {client}\n"));
}
