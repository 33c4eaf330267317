//! The names and the networks of Compose stacks.

use super::*;

on_both_runtimes!(a_stacks_networks_keep_its_services_apart);

/// Applies a stack whose services all run [`SERVE`], on this board.
fn stack(name: &str, board: &str, services: &[(&str, &str)], rest: &str) {
    let command = json!(script(&SERVE.replace('$', "$$")));
    let services = services.iter().map(|(name, keys)| {
        format!("  {name}: {{image: {IMAGE}, hostname: {name}, command: {command}, {keys}}}\n")
    });
    let text = format!("name: {name}\nservices:\n{}{rest}", String::from_iter(services));
    drupe(&format!("apply --node-selector kubernetes.io/hostname={board} -f"))
        .arg(sandbox::write("compose.yaml", text))
        .succeeds();
    rollout(&format!("daemonset/{name}")).succeeds();
}

/// The first word of the page that a stack's service gets from this host.
fn page(stack: &str, service: &str, host: &str) -> String {
    let script = fetch(&format!("{host}:8000"));
    let page =
        drupe(&format!("exec daemonset/{stack} -c {service} -- sh -c")).arg(script).outcome().1;
    page.split_whitespace().next().unwrap_or_default().into()
}

fn a_stacks_networks_keep_its_services_apart(flavour: Flavour) {
    let _master = network::master();
    let boards = [Board::join_with(flavour, "a", 2, ""), Board::join("b", 3, "")];
    sh("mkdir site; echo lan >site/index.html");
    let _lan = Daemon::start("lan", &mut command("busybox", "httpd -f -p 8000 -h site"));
    let services = [
        ("proxy", "networks: [front]"),
        ("app", "networks: [front, back]"),
        ("db", "networks: {back: {ipv4_address: 172.28.0.9}}"),
    ];
    stack(
        "shop",
        "a",
        &services,
        "networks: {front: {}, back: {internal: true, ipam: {config: [{subnet: 172.28.0.0/24}]}}}",
    );
    stack("office", "b", &[("desk", "")], "");
    let addresses = get("pods -l app=shop")["items"][0]["status"]["addresses"].take();
    let db = text(
        &addresses.as_array().unwrap().iter().find(|it| it["container"] == "db").unwrap()["ip"],
    );
    let cases = [
        ("shop", "proxy", "app", "app"),
        ("shop", "app", "db", "db"),
        ("shop", "app", "172.28.0.9", "db"),
        ("shop", "db", "app", "app"),
        ("shop", "proxy", network::SWITCH, "lan"),
        ("office", "desk", "proxy.shop", "proxy"),
        ("shop", "app", "desk.office", "desk"),
        ("shop", "proxy", "db", "none"),
        ("shop", "proxy", db, "none"),
        ("shop", "proxy", "172.28.0.9", "none"),
        ("shop", "db", network::SWITCH, "none"),
        ("office", "desk", "db.shop", "none"),
    ];
    for (stack, service, host, expected) in cases {
        assert_eq!(page(stack, service, host), expected, "from {service} to {host}");
    }
    // Some programs ask only DNS, and never read the hosts file.
    assert_has(
        &drupe("exec daemonset/shop -c app -- nslookup -type=a db.").outcome().1,
        "172.28.0.9",
    );

    drupe("delete daemonset shop").succeeds();
    eventually(
        || boards[0].runtime("network ls").succeeds(),
        |networks| !networks.contains("drupe_"),
    );
}
