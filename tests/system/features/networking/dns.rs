//! The names that pods look up.

use super::*;

/// Asks the board's DNS server from the pod's network, and returns the short answer.
fn dig(pod: &str, question: &str) -> String {
    let dig = command("dig", &format!("@244.0.0.10 +short +time=5 +tries=1 {question}"));
    let mut lines = Vec::from_iter(
        network::inside(&namespace_of(pod), &dig).outcome().1.lines().map(String::from),
    );
    lines.sort();
    lines.join(", ")
}

#[test]
fn services_pods_and_outside_names_resolve() {
    sandboxed!();
    let _master = network::master();
    sh(&format!(
        "echo 'nameserver {}\nsearch lan' >resolv.conf; mount --bind resolv.conf /etc/resolv.conf",
        network::SWITCH
    ));
    let outside = "--keep-in-foreground --no-resolv --no-hosts --user=root --pid-file= --log-queries --log-facility=- --local=/example/lan/";
    let upstream = Daemon::start(
        "dnsmasq",
        &mut command("dnsmasq", &format!("{outside} --host-record=www.example,nas.lan,192.0.2.7")),
    );
    let _boards = [Board::join("a", 2, ""), Board::join("b", 3, "")];
    let mut named = server("named", "db", "b");
    (named["spec"]["hostname"], named["spec"]["subdomain"]) = (json!("db-0"), json!("db"));
    apply(&named);
    let [client, plain] = servers([("client", "client", "a"), ("plain", "db", "a")]);
    let named = address_of("named");
    let web = service("web", "db", "");
    service("db", "db", "clusterIP: None");
    apply_text(
        "{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: www.example}}",
    );

    let (domain, mut both) = ("default.svc.cluster.local", [&*plain, &named]);
    both.sort();
    let dashed = plain.replace('.', "-");
    let cases = [
        (format!("web.{domain}"), web.clone()),
        (format!("+tcp WEB.{domain}"), web.clone()),
        (format!("db.{domain}"), both.join(", ")),
        (format!("db-0.db.{domain}"), named.clone()),
        (format!("SRV _web._tcp.web.{domain}"), format!("0 100 80 web.{domain}.")),
        (
            format!("SRV _web._tcp.db.{domain}"),
            format!("0 100 8000 {dashed}.db.{domain}., 0 100 8000 db-0.db.{domain}."),
        ),
        (format!("{dashed}.default.pod.cluster.local"), plain.clone()),
        (format!("-x {web}"), format!("web.{domain}.")),
        (format!("alias.{domain}"), "192.0.2.7, www.example.".into()),
        (format!("AAAA web.{domain}"), String::new()),
        ("www.example".into(), "192.0.2.7".into()),
        ("+tcp www.example".into(), "192.0.2.7".into()),
    ];
    for (question, expected) in cases {
        assert_eq!(dig(&client, &question), expected, "{question}");
    }
    assert_eq!(exec("named", "hostname -f"), format!("db-0.db.{domain}\n"));
    for (name, address) in [
        ("web.default", &*web),
        ("db-0.db", &named),
        ("nas", "192.0.2.7"),
        ("www.example", "192.0.2.7"),
    ] {
        assert_has(&exec("client", &format!("ping -c 1 -W 1 {name}")), &format!("({address})"));
    }
    assert!(!upstream.log().contains("cluster.local"), "{}", upstream.log());

    // A name that was missing appears when its Service does.
    assert_eq!(dig(&client, "late.shop.svc.cluster.local"), "");
    apply_text(
        "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n---\n{apiVersion: v1, kind: Service, metadata: {name: late, namespace: shop}, spec: {clusterIP: 244.0.0.20, ports: [{port: 1}]}}",
    );
    eventually_eq(|| dig(&client, "late.shop.svc.cluster.local"), "244.0.0.20");

    let policies = [
        (
            "own",
            json!({ "dnsPolicy": "None", "dnsConfig": { "nameservers": ["192.0.2.1"], "searches": ["a.b"] } }),
            "nameserver 192.0.2.1\nsearch a.b\n".to_owned(),
        ),
        (
            "board",
            json!({ "dnsPolicy": "Default" }),
            format!("nameserver {}\nsearch lan\n", network::SWITCH),
        ),
        (
            "tuned",
            json!({ "dnsConfig": { "options": [{ "name": "ndots", "value": "2" }, { "name": "edns0" }] } }),
            format!(
                "nameserver 244.0.0.10\nsearch {domain} svc.cluster.local cluster.local lan\noptions ndots:2 edns0\n"
            ),
        ),
    ];
    apply(&list(policies.iter().map(|(name, spec, _)| pod(name, spec.clone()))));
    for (name, _, expected) in policies {
        address_of(name);
        assert_eq!(exec(name, "grep -v '^#' /etc/resolv.conf"), expected);
    }
}
