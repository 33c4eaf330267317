//! Who is on the network, and what a board says when it cannot be.

use std::net::UdpSocket;

use super::*;

on_both_runtimes!(running_pods_join_the_network_without_a_restart);

#[test]
fn a_board_speaks_only_for_its_own_pods_and_a_deleted_one_not_at_all() {
    sandboxed!();
    let _master = network::master();
    let [a, b] = &mut [Board::join("a", 2, ""), Board::join("b", 3, "")];
    let [hostile, victim] = servers([("hostile", "hostile", "a"), ("victim", "victim", "b")]);
    let receiver = within(&namespace_of(&victim), || UdpSocket::bind("0.0.0.0:7")).unwrap();
    receiver.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    // The board's owner has root, and so can switch off its own firewall and use any address.
    let forged = if hostile.starts_with("240.") { "241.0.0.9" } else { "240.0.0.9" };
    let name = network::shell_in("a", "ip -brief link | grep -o '^drupe_[0-9a-f]*'");
    network::shell_in(
        "a",
        &format!(
            "nft insert rule ip {} nat_postrouting ip saddr {forged} accept; ip address add {forged} dev lo",
            name.trim()
        ),
    );
    let gateway_of = |pod: &str| format!("{}.1", pod.rsplit_once('.').unwrap().0);
    for (source, text) in [(forged, "forged"), (&*gateway_of(&hostile), "honest")] {
        within("a", || UdpSocket::bind((source, 0)))
            .unwrap()
            .send_to(text.as_bytes(), (&*victim, 7))
            .unwrap();
    }
    let mut buffer = [0; 6];
    receiver.recv(&mut buffer).unwrap();
    assert_eq!(&buffer, b"honest");

    // The tunnel does not lead to the board's own ports.
    let gateway = gateway_of(&victim);
    sh("mkdir site; echo private >site/index.html");
    let _ssh = Daemon::start(
        "private",
        &mut network::inside("b", &command("busybox", "httpd -f -p 22 -h site")),
    );
    eventually_eq(|| b.page(22), "private\n");
    assert_eq!(curl_from("a", &format!("{gateway}:22")), "none");

    // The deleted board never hears of it, and keeps its tunnel open.
    let reaches = || curl_from(&namespace_of(&hostile), &format!("{victim}:8000")) != "none";
    a.stop_agent();
    assert!(reaches());
    drupe("delete node a").succeeds();
    eventually_eq(reaches, false);
    b.power_off();
    b.start_agent("");
    eventually(|| curl_from("b", &format!("{victim}:8000")), |page| page.starts_with("victim"));
    assert!(!reaches());
}

fn running_pods_join_the_network_without_a_restart(flavour: Flavour) {
    let _master = network::master();
    network::make_host("a", "10.9.0.2");
    network::shell_in("a", "ip route add 241.0.0.0/8 dev eth0");
    let (a, _b) = (Board::start(flavour, "a", "10.9.0.2", ""), Board::join("b", 3, ""));
    let message = "240.0.0.0/6 overlaps its route to 241.0.0.0/8 on eth0; choose another range";
    eventually(|| drupe("describe node a").succeeds(), |page| page.contains(message));
    servers([("early", "early", "a"), ("far", "far", "b")]);
    for name in ["early", "far", "late"] {
        service(name, name, "");
    }
    assert_has(&drupe("reach early far").outcome().1, message);
    let containers = a.running();

    assert_has(&drupe("settings podRange=10.9.0.0/16").fails(), "contains 10.9.0.");
    drupe("settings podRange=10.42.0.0/16 serviceRange=10.43.0.0/16 --force").succeeds();
    eventually(
        || column("pods -o wide", 5),
        |addresses| addresses.iter().all(|it| it.starts_with("10.42.")),
    );
    let [early, far, late] =
        [address_of("early"), address_of("far"), servers([("late", "late", "a")])[0].clone()];
    let pairs = [
        ("early", &early, "far"),
        ("far", &far, "early"),
        ("late", &late, "early"),
        ("early", &early, "late"),
    ];
    for (client, address, server) in pairs {
        eventually_eq(|| exec(client, &fetch(server)), format!("{server} {address}\n"));
    }
    assert_eq!(exec("late", &fetch(&format!("{early}:8000"))), format!("early {late}\n"));
    assert_has(&a.running(), containers.trim());
}

#[test]
fn a_board_says_what_it_lacks_and_repairs_what_others_remove() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let path = sandbox::path_with_fake(
        "nft",
        "echo 'Error: Could not process rule: Operation not supported' >&2; exit 1",
    );
    let mut agent =
        Daemon::start("pi", drupelet("pi", &format!("--token {}", token(""))).env("PATH", path));
    eventually(
        || drupe("describe node pi").outcome().1,
        |page| page.contains("install nftables, and use a kernel that has it"),
    );
    assert_has(&drupe("status").outcome().1, "NetworkUnavailable");
    servers([("web", "web", "pi")]);

    sh("rm fakes/nft");
    service("web", "web", "");
    eventually_eq(|| answers("web", "web.default", 1), ["web"]);
    sh("nft delete table ip $(ip -brief link | grep -o '^drupe_[0-9a-f]*')");
    eventually_eq(|| answers("web", "web.default", 1), ["web"]);

    agent.end(Signal::SIGTERM);
    drupelet("pi", "leave").succeeds();
    let left = sh("ip link; ip route; nft list tables; pgrep --list-full drupelet || true")
        + &runtime.run("network ls");
    assert!(!left.contains("drupe") && !left.contains("240."), "{left}");
}
