//! NetworkPolicies, on one board and across two.

use super::*;

on_both_runtimes!(a_policy_limits_who_may_connect);

fn policy(name: &str, spec: &str) -> (bool, String, String) {
    let text = format!(
        "{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
    );
    drupe("apply -f").arg(sandbox::write("policy.yaml", text)).outcome()
}

/// Says for each client whether it gets the page at this host.
fn allowed<const N: usize>(clients: [&str; N], host: &str) -> [bool; N] {
    let attempt = |client| answers(client, host, 1) != ["none"];
    std::thread::scope(|scope| {
        clients.map(|client| scope.spawn(move || attempt(client))).map(|it| it.join().unwrap())
    })
}

fn a_policy_limits_who_may_connect(flavour: Flavour) {
    let _master = network::master();
    let _boards = [Board::join_with(flavour, "a", 2, ""), Board::join("b", 3, "")];
    let [db, _, near_other, _, far_other] = servers([
        ("db", "db", "a"),
        ("near-web", "web", "a"),
        ("near-other", "other", "a"),
        ("far-web", "web", "b"),
        ("far-other", "other", "b"),
    ]);
    service("db", "db", "");
    let clients = ["near-web", "near-other", "far-web", "far-other"];
    eventually_eq(|| allowed(clients, "db"), [true; 4]);

    let select = "podSelector: {matchLabels: {app: db}}";
    assert!(policy("db", &format!("{select}, ingress: [{{from: [{{podSelector: {{matchLabels: {{app: web}}}}}}], ports: [{{port: http}}]}}]")).0);
    eventually_eq(|| allowed(clients, "db"), [true, false, true, false]);
    assert_eq!(allowed(clients, &format!("{db}:8000")), [true, false, true, false]);
    assert_has(
        &drupe("reach far-other db").outcome().1,
        "no ingress rule of the NetworkPolicy default/db allows",
    );
    drupe("reach far-web db").succeeds();

    // A label decides, so a pod gains and loses access with it.
    kubectl("label pod far-other app=web --overwrite").succeeds();
    kubectl("label pod far-web app=other --overwrite").succeeds();
    eventually_eq(|| allowed(["far-web", "far-other"], "db"), [false, true]);

    let block = format!("{{ipBlock: {{cidr: 240.0.0.0/6, except: [{far_other}/32]}}}}");
    policy(
        "db",
        &format!(
            "{select}, ingress: [{{from: [{block}], ports: [{{port: 7000, endPort: 8000}}]}}]"
        ),
    );
    eventually_eq(|| allowed(clients, "db"), [true, true, true, false]);
    policy("db", select);
    eventually_eq(|| allowed(clients, "db"), [false; 4]);
    assert_eq!(allowed(["db"], "db.default"), [true]);
    // Neither the pod's link-local IPv6 address nor its host port leads around the policy.
    let find = "ip -6 -brief address show eth0 | grep -o 'fe80[0-9a-f:]*' || echo fe80::1";
    let link_local = network::shell_in(&namespace_of(&db), find);
    let url = format!("--globoff [{}%25eth0]:8000", link_local.trim());
    assert_eq!(curl_from(&namespace_of(&near_other), &url), "none");
    let mut published = server("published", "db", "a");
    published["spec"]["containers"][0]["ports"][0]["hostPort"] = json!(8080);
    apply(&published);
    let gateway = format!("{}.1", address_of("published").rsplit_once('.').unwrap().0);
    assert_eq!(allowed(["near-other"], &format!("{gateway}:8080")), [false]);
    drupe("delete pod published --grace-period 0").succeeds();
    drupe("delete networkpolicy db").succeeds();
    eventually_eq(|| allowed(clients, "db"), [true; 4]);
}

#[test]
fn a_policy_limits_where_a_pod_may_connect() {
    sandboxed!();
    let _master = network::master();
    let boards = [Board::join("a", 2, ""), Board::join("b", 3, "")];
    sh("mkdir site; echo lan >site/index.html");
    let httpd = || command("busybox", "httpd -f -p 8100 -h site");
    let _servers = [
        Daemon::start("lan", &mut httpd()),
        Daemon::start("board", &mut network::inside("a", &httpd())),
    ];
    // The policy comes first, so the pod is never without it, and its board has met no other.
    let to_db = "{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}, podSelector: {matchLabels: {app: db}}}], ports: [{port: http}]}";
    let select = "podSelector: {matchLabels: {app: web}}, policyTypes: [Egress]";
    policy("web", &format!("{select}, egress: [{to_db}]"));
    let [web, db, other, near] = servers([
        ("web", "web", "a"),
        ("db", "db", "b"),
        ("other", "other", "b"),
        ("near", "other", "a"),
    ]);
    service("db", "db", "");
    let hosts = [
        "db".into(),
        format!("{db}:8000"),
        format!("{other}:8000"),
        format!("{near}:8000"),
        format!("{}:8100", network::SWITCH),
        format!("{}:8100", boards[0].address),
    ];
    let reached = || {
        std::thread::scope(|scope| {
            hosts
                .each_ref()
                .map(|host| scope.spawn(|| allowed(["web"], host)[0]))
                .map(|it| it.join().unwrap())
        })
    };
    eventually_eq(reached, [true, true, false, false, false, false]);
    // A denied datagram must not make the other pod's datagram count as a reply to it.
    policy("closed", "podSelector: {matchLabels: {app: web}}");
    eventually_eq(|| answers("other", &format!("{web}:8000"), 1), ["none"]);
    let [own, theirs] = [&web, &other].map(|pod| {
        within(&namespace_of(pod), || std::net::UdpSocket::bind("0.0.0.0:7946")).unwrap()
    });
    own.send_to(b"denied", (&*other, 7946)).unwrap();
    theirs.send_to(b"unasked", (&*web, 7946)).unwrap();
    own.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    own.recv(&mut [0; 8]).unwrap_err();

    service("other", "other", "");
    assert_has(
        &drupe("reach web other").outcome().1,
        "no egress rule of the NetworkPolicy default/web allows",
    );

    policy("web", &format!("{select}, egress: [{{to: [{{ipBlock: {{cidr: 10.9.0.0/24}}}}]}}]"));
    eventually_eq(reached, [false, false, false, false, true, true]);
}

#[test]
fn a_board_that_cannot_enforce_a_policy_does_not_run_its_pods() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let _agent = board("plain", "--no-network");
    apply(&deployment("db", 1, json!({})));
    wait_for_places("db", &["plain"]);
    assert_has(&policy("db", "podSelector: {}").2, "evicts pod/db-");
    wait_for_places("db", &["Pending"]);
    assert_has(
        &drupe("why db").succeeds(),
        "is not on the network between boards, so it cannot enforce a NetworkPolicy",
    );
}
