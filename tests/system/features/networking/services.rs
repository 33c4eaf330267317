//! The types and the options of Services.

use std::net::UdpSocket;

use super::*;

on_both_runtimes!(
    a_service_reaches_its_pods_on_every_board,
    node_ports_and_load_balancers_serve_outside_clients
);

fn two_boards(flavour: Flavour) -> ([Board; 2], Daemon) {
    let master = network::master();
    (
        [
            Board::join_with(flavour, "a", 2, "--label site=one"),
            Board::join("b", 3, "--label site=two"),
        ],
        master,
    )
}

fn a_service_reaches_its_pods_on_every_board(flavour: Flavour) {
    let _fleet = two_boards(flavour);
    let [client, near, _] =
        servers([("client", "client", "a"), ("near", "web", "a"), ("far", "web", "b")]);
    let address = service("web", "web", "");
    let pages = format!("for i in 1 2 3 4; do {}; done | sort -u", fetch("web"));
    eventually_eq(|| exec("client", &pages), format!("far {client}\nnear {client}\n"));
    eventually_eq(|| answers("far", &address, 4), ["far", "near"]);
    eventually_eq(|| answers("near", "web", 4), ["far", "near"]);
    assert_has(&kubectl("get services").succeeds(), &address);
    let slice = get("endpointslices")["items"][0].take();
    assert_eq!(
        (&slice["endpoints"][1]["addresses"], &slice["ports"][0]["port"]),
        (&json!([near]), &json!(8000))
    );

    // The board's own programs, and pods on its network, are clients and servers like any other.
    let mut on_host = server("on-host", "host", "b");
    on_host["spec"]["hostNetwork"] = json!(true);
    apply(&on_host);
    service("host", "host", "");
    address_of("on-host");
    eventually_eq(|| answers("on-host", "web", 4), ["far", "near"]);
    eventually(|| exec("client", &fetch("host")), |page| page.ends_with(&format!(" {client}\n")));

    // A connection that cannot succeed is refused at once.
    drupe("delete pod near far --grace-period 0").succeeds();
    eventually(|| exec("client", "timeout 2 wget -qO- web"), |error| error.contains("refused"));
    assert_has(&drupe("reach client web").outcome().1, "its selector matches no pod");
}

fn node_ports_and_load_balancers_serve_outside_clients(flavour: Flavour) {
    let _master = network::master();
    let [gate, b] =
        &[Board::join_with(flavour, "gate", 2, "--role public"), Board::join("b", 3, "")];
    network::make_host("outside", "10.9.0.50");
    let [pod] = servers([("web", "web", "b")]);
    let ports =
        |number: u16| format!("ports: [{{port: 80, targetPort: 8000, nodePort: {number}}}]");
    service("any", "web", &format!("type: NodePort, {}", ports(30080)));
    service(
        "local",
        "web",
        &format!("type: NodePort, externalTrafficPolicy: Local, {}", ports(30081)),
    );
    let page =
        |board: &Board, port: u16| curl_from("outside", &format!("{}:{port}", board.address));
    eventually(|| page(gate, 30080), |page| page.starts_with("web "));
    eventually_eq(|| page(b, 30081), "web 10.9.0.50");
    assert_eq!(page(gate, 30081), "none");
    for board in ["gate", "b"] {
        assert_has(&curl_from(board, "127.0.0.1:30080"), "web ");
    }

    service("public", "web", "type: LoadBalancer");
    service("second", "web", "type: LoadBalancer");
    eventually(|| page(gate, 80), |page| page.starts_with("web "));
    assert_eq!([page(b, 80), curl_from("gate", "127.0.0.1:80")], ["none"; 2]);
    let mut balancers = [column("service public", 3), column("service second", 3)].concat();
    balancers.sort();
    assert_eq!(balancers, [&*gate.address, "<pending>"]);
    assert_has(&drupe("status").outcome().1, "Load balancers that no public board serves");
    drupe("delete service second").succeeds();
    service("public", "web", "type: LoadBalancer, loadBalancerSourceRanges: [10.9.0.1/32]");
    eventually_eq(|| page(gate, 80), "none");
    assert_has(&sh(&format!("curl --silent {}", gate.address)), "web ");

    // A neighbour that routes through a board reaches no pod, on that board or through its tunnel.
    for board in [b, gate] {
        network::shell_in(
            "outside",
            &format!("ip route replace 240.0.0.0/5 via {}", board.address),
        );
        assert_eq!(curl_from("outside", &format!("{pod}:8000")), "none");
    }
    drupe("delete service any").succeeds();
    eventually_eq(|| page(gate, 30080), "none");
}

#[test]
fn the_options_choose_among_the_pods() {
    sandboxed!();
    let _fleet = two_boards(Flavour::Podman);
    servers([
        ("client", "client", "a"),
        ("near", "web", "a"),
        ("far-1", "web", "b"),
        ("far-2", "web", "b"),
    ]);
    service("all", "web", "");
    eventually_eq(|| answers("client", "all", 6), ["far-1", "far-2", "near"]);
    let near_only = [
        "internalTrafficPolicy: Local",
        "trafficDistribution: PreferSameNode",
        "trafficDistribution: PreferClose",
    ];
    for (index, option) in near_only.iter().enumerate() {
        service(&format!("near-{index}"), "web", option);
        assert_eq!(answers("client", &format!("near-{index}"), 6), ["near"], "{option}");
    }
    service("sticky", "web", "sessionAffinity: ClientIP");
    let chosen = answers("client", "sticky", 6);
    // A change of another Service replaces the rules, and must keep the choice.
    for round in 0..3 {
        service(&format!("other-{round}"), "web", "");
        answers("client", &format!("other-{round}"), 1);
        assert_eq!((answers("client", "sticky", 1), chosen.len()), (chosen.clone(), 1));
    }

    drupe("delete pod near").succeeds();
    eventually_eq(|| answers("client", "near-1", 4), ["far-1", "far-2"]);
    assert_eq!(answers("client", "near-0", 1), ["none"]);

    let mut sick = server("sick", "sick", "b");
    sick["spec"]["containers"][0]["readinessProbe"] = json!({ "tcpSocket": { "port": 1 } });
    apply(&sick);
    service("patient", "sick", "publishNotReadyAddresses: true");
    service("strict", "sick", "");
    eventually_eq(|| answers("client", "patient", 1), ["sick"]);
    assert_eq!(answers("client", "strict", 1), ["none"]);
    assert_has(
        &drupe("reach client strict").outcome().1,
        "none of the pods that it selects is ready",
    );
}

#[test]
fn a_udp_flow_moves_on_when_its_pod_goes() {
    sandboxed!();
    let _fleet = two_boards(Flavour::Podman);
    let [client, old, new] =
        servers([("client", "client", "a"), ("old", "log", "b"), ("new", "spare", "b")]);
    let address = service("log", "log", "ports: [{port: 514, protocol: UDP}]");
    let bind = |pod: &str| {
        let socket = within(&namespace_of(pod), || UdpSocket::bind("0.0.0.0:514")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).map(|()| socket).unwrap()
    };
    let [sender, old, new] = [&client, &old, &new].map(|pod| bind(pod));
    // The board has never heard of this Service, and must not lose even its first datagram.
    sender.send_to(b"first", (&*address, 514)).unwrap();
    let (length, from) = old.recv_from(&mut [0; 16]).unwrap();
    assert_eq!((length, from.ip().to_string()), (5, client));

    service("log", "spare", "ports: [{port: 514, protocol: UDP}]");
    new.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    let arrives =
        || sender.send_to(b"later", (&*address, 514)).and_then(|_| new.recv(&mut [0; 16]));
    eventually(arrives, Result::is_ok).unwrap();
}

#[test]
fn hand_written_endpoints_lead_outside_the_fleet() {
    sandboxed!();
    let _master = network::master();
    let _board = Board::join("a", 2, "");
    sh("mkdir site; echo printer >site/index.html");
    let _printer = Daemon::start("printer", &mut command("busybox", "httpd -f -p 8100 -h site"));
    servers([("client", "client", "a")]);
    apply_text(&format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: one}}, spec: {{ports: [{{port: 80}}]}}}}\n---\n\
        {{apiVersion: v1, kind: Endpoints, metadata: {{name: one}}, subsets: [{{addresses: [{{ip: {0}}}], ports: [{{port: 8100}}]}}]}}\n---\n\
        {{apiVersion: v1, kind: Service, metadata: {{name: two}}, spec: {{ports: [{{port: 80}}]}}}}",
        network::SWITCH
    ));
    let slice = |address: &str| {
        let text = format!(
            "{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{{port: 8100}}],
            metadata: {{name: two-1, labels: {{kubernetes.io/service-name: two}}}}, endpoints: [{{addresses: [{address}]}}]}}"
        );
        kubectl("apply -f").arg(sandbox::write("slice.yaml", text)).outcome()
    };
    assert_eq!([answers("client", "one", 1), answers("client", "two", 1)], [["printer"], ["none"]]);
    assert_has(&slice("127.0.0.1").2, "cannot be a loopback");
    assert!(slice(network::SWITCH).0);
    eventually_eq(|| answers("client", "two", 1), ["printer"]);
}

#[test]
fn several_agents_share_one_machine() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let _agents = [board("a", ""), board("b", "")];
    let [first, second] = servers([("first", "first", "a"), ("second", "second", "b")]);
    let addresses = [service("first", "first", ""), service("second", "second", "")];
    eventually_eq(|| exec("second", &fetch(&addresses[0])), format!("first {second}\n"));
    eventually_eq(|| exec("first", &fetch("second")), format!("second {first}\n"));
}
