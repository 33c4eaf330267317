//! Ingresses, served by stock Traefik.

use drupe_harness::internet::{self, MASTER, Router, Site};

use super::*;

/// Makes an image of this machine's Traefik, since the test cannot pull one.
pub(super) fn import_traefik(board: &Board) {
    sh("mkdir traefik; program=$(readlink -f $(command -v traefik)); cp $program traefik/traefik
        for library in $({ ldd $program; ldd /bin/sh; } | grep -o '/[^ ]*'); do install -D $library traefik/$library; done
        tar -C traefik -cf traefik.tar .; rm -r traefik");
    board
        .runtime("import --change")
        .arg(r#"ENTRYPOINT ["/traefik"]"#)
        .args(["traefik.tar", "localhost/traefik:3"])
        .succeeds();
}

fn certificate(name: &str, subject: &str) {
    sh(&format!(
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext subjectAltName={subject} -keyout {name}.key -out {name}.pem 2>&1"
    ));
}

pub(super) fn ingress(name: &str, host: &str, path: &str, rest: &str) -> String {
    let route = format!(
        "{{path: '{path}', pathType: Prefix, backend: {{service: {{name: web, port: {{name: web}}}}}}}}"
    );
    format!(
        "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: {name}}}, spec: {{rules: [{{host: {host}, http: {{paths: [{route}]}}}}], {rest}}}}}\n---\n"
    )
}

#[test]
fn traefik_serves_a_board_behind_nat_with_certificates_and_with_no_master() {
    sandboxed!();
    sandbox::overlay("/var/lib");
    let master = internet::master();
    let mut gate = internet::public_board("gate", 9, "--role public");
    let _inner = Site::new(1, Router::RandomPort).board("inner", 2, "");
    import_traefik(&gate);
    certificate("pebble", &format!("IP:{MASTER}"));
    certificate("own", "DNS:own.test");
    let settings = json!({ "pebble": { "listenAddress": format!("{MASTER}:14000"), "managementListenAddress": "127.0.0.1:15000", "certificate": "pebble.pem", "privateKey": "pebble.key", "httpPort": 80 } });
    let names = format!(
        "--keep-in-foreground --no-resolv --no-hosts --user=root --pid-file= --port=5353 --local=/test/ --host-record=auto.test,{}",
        gate.address
    );
    let _dns = Daemon::start("dnsmasq", &mut command("dnsmasq", &names));
    let mut pebble = command(
        "pebble",
        &format!(
            "-dnsserver 127.0.0.1:5353 -config {}",
            sandbox::write("pebble.json", settings.to_string())
        ),
    );
    let _pebble = Daemon::start(
        "pebble",
        pebble.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0"),
    );

    servers([("web", "web", "inner")]);
    service("web", "web", "");
    kubectl("create secret tls own --cert own.pem --key own.key").succeeds();
    kubectl("create secret generic unrelated --from-literal password=hunter2").succeeds();
    apply_text(
        &[
            ingress("plain", "plain.test", "/", ""),
            ingress("own", "own.test", "/", "tls: [{hosts: [own.test], secretName: own}]"),
            ingress("auto", "auto.test", "/", "tls: [{hosts: [auto.test]}]"),
            // None of these may break the other routes.
            ingress("odd", "odd.test", r#"/{{ env "HOME" }}`") || PathPrefix("/"#, ""),
            ingress("control", "control.test", "PATH", "").replace("'PATH'", r#""/\x7f\x90é""#),
            ingress("lost", "lost.test", "/", "")
                .replace("name: web, port", "name: nonesuch, port"),
        ]
        .concat(),
    );
    assert_has(&drupe("status").outcome().1, "no proxy serves it; run `drupe ingress enable`");

    let acme = format!(
        "--acme-email a@example.com --acme-server https://{MASTER}:14000/dir --acme-ca pebble.pem"
    );
    drupe(&format!("ingress enable --image localhost/traefik:3 {acme}")).succeeds();
    let address = gate.address.clone();
    let curl = |flags: &str| {
        command("curl", &format!("--silent --max-time 5 --connect-to ::{address}: {flags}"))
            .outcome()
            .1
    };
    let serves = |flags: &str| {
        eventually(
            || (curl(flags), logs("-n kube-system daemonset/traefik --tail 9")),
            |(page, _)| page.starts_with("web "),
        )
    };
    serves("http://plain.test/");
    serves("--cacert own.pem https://own.test/");
    sh("curl --silent --insecure https://127.0.0.1:15000/roots/0 >acme.pem");
    serves("--cacert acme.pem https://auto.test/");
    assert_has(&curl("--head http://own.test/"), "Location: https://own.test/");
    assert_has(&curl("http://odd.test/"), "404");
    eventually_eq(|| column("ingress plain", 3), [&*address]);
    let status = drupe("status").outcome().1;
    assert!(
        status.contains("the Service nonesuch does not exist") && !status.contains("no proxy"),
        "{status}"
    );
    assert_eq!(sh("grep -rlE 'hunter2|aHVudGVyMg' gate || true"), "");

    eventually(|| sh("ls gate inner"), |files| files.matches("peers-1").count() == 2);
    drop(master);
    gate.power_off();
    gate.start_agent("");
    eventually(|| curl("--cacert acme.pem https://auto.test/"), |page| page.starts_with("web "));
}

#[test]
fn a_users_own_traefik_follows_an_application_across_boards() {
    sandboxed!();
    let _master = network::master();
    let [gate, ..] = &[
        Board::join("gate", 2, "--role public"),
        Board::join("a", 3, ""),
        Board::join("b", 4, ""),
    ];
    import_traefik(gate);
    drupe("user add default/traefik --role viewer").succeeds();
    let flags = format!("--server {}:6443 --output-file kubeconfig", network::SWITCH);
    drupe(&format!("user kubeconfig default/traefik {flags}")).succeeds();
    kubectl("create secret generic traefik --from-file kubeconfig").succeeds();
    let example = std::fs::read_to_string(sandbox::project("examples/proxy/traefik.yaml")).unwrap();
    apply_text(&example.replace("docker.io/library/", "localhost/"));

    for (pod, board) in [("first", "a"), ("second", "b")] {
        servers([(pod, "web", board)]);
        let page =
            || command("curl", &format!("--silent --max-time 2 {}", gate.address)).outcome().1;
        eventually(
            || (page(), logs("daemonset/traefik --tail 9")),
            |(page, _)| page.starts_with(pod),
        );
        drupe(&format!("delete pod {pod}")).succeeds();
    }
}

#[test]
fn a_user_cannot_take_another_namespaces_host_or_port() {
    sandboxed!();
    let _master = master();
    kubectl("create namespace other").succeeds();
    let user = drupe_harness::user::User::add("ada", "--role deployer -n other");
    let write = |text: String| {
        user.kubectl("-n other apply -f").arg(sandbox::write("theirs.yaml", text)).outcome()
    };
    let balancer = |port: u16| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: old}}, spec: {{type: LoadBalancer, ports: [{{port: {port}}}]}}}}"
        )
    };
    // The user's objects are the older ones.
    assert!(write(ingress("old", "own.test", "/", "") + &balancer(1)).0);
    apply_text(&(ingress("shop", "'*.shop.test'", "/", "") + &balancer(2)));
    assert_has(
        &write(ingress("old", "www.shop.test", "/", "")).2,
        "another namespace has www.shop.test",
    );
    assert_has(&write(balancer(2)).2, "another load balancer has the port 2");
    let long = format!("/{}", "a".repeat(140_000));
    assert_has(&write(ingress("old", "own.test", &long, "")).2, "128 KiB of rules");
}
