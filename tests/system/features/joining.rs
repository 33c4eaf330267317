//! Tokens, enrolment and identity.

use std::os::unix::fs::PermissionsExt;

use crate::prelude::*;

fn refusal(name: &str, token: &str) -> String {
    drupelet(name, &format!("--token {token}")).fails()
}

/// Changes one hex digit of the token's id (1), secret (2) or fingerprint (3).
fn altered(token: &str, part: usize) -> String {
    let mut parts: Vec<String> = token.split('-').map(Into::into).collect();
    let other = if parts[part].starts_with('0') { "1" } else { "0" };
    parts[part].replace_range(..1, other);
    parts.join("-")
}

#[test]
fn token_create_prints_the_token_alone_and_the_line_to_run() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let (_, stdout, stderr) =
        drupe("token create --label drupe.io/site=barn --label ssd=true").outcome();
    assert_eq!(stdout.lines().count(), 1);
    assert_has(&stderr, &format!("sudo drupelet --token {stdout}"));

    let _agent = agent("pi", &format!("--token {stdout} --label ssd=false"));
    wait_for_node("pi", "Ready");
    let labels = get("node pi")["metadata"]["labels"].take();
    assert_eq!([&labels["drupe.io/site"], &labels["ssd"]], ["barn", "true"]);
}

#[test]
fn secrets_are_hashed_and_keys_are_private() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let token = token("");
    let secret = token.split('-').nth(2).unwrap();
    let store =
        String::from_utf8_lossy(&std::fs::read(sandbox::path("master/store.redb")).unwrap())
            .into_owned();
    assert_has(&store, token.split('-').nth(1).unwrap());
    assert!(!store.contains(secret) && !get("tokens").to_string().contains(secret));

    for dir in ["master", "pi"] {
        for entry in std::fs::read_dir(sandbox::path(dir)).unwrap().map(Result::unwrap) {
            assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{entry:?}");
        }
    }
    let mut openssl = command(
        "openssl",
        "x509 -noout -subject -ext extendedKeyUsage,subjectAltName,basicConstraints -in",
    );
    let certificate = openssl.arg(sandbox::path("pi/cert.pem")).succeeds().replace(' ', "");
    let key = get("node pi")["status"]["identity"]["publicKey"].take();
    let hash = sh(&format!("printf {key} | sha256sum | head -c 32"));
    let usage = "X509v3ExtendedKeyUsage:\nTLSWebClientAuthentication";
    assert_eq!(certificate, format!("subject=CN=pi_{hash}\n{usage}\n"));
}

#[test]
fn a_bad_token_says_what_is_wrong_and_what_to_do() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let (good, revoked, brief) = (token("--uses 1"), token(""), token("--ttl 1s"));
    drupe(&format!("token revoke {revoked}")).succeeds();
    eventually(|| drupe("token list").succeeds(), |list| list.contains("Expired"));
    let cases = [
        ("nonsense".into(), "no Drupe token"),
        (good[..60].to_owned(), "cut short"),
        (altered(&good, 2), "the token is wrong"),
        (altered(&good, 3), "does not match this fleet's fingerprint, so no secret was sent"),
        (revoked, "revoked"),
        (brief, "the token expired at"),
    ];
    for (token, cause) in cases {
        let error = refusal("pi", &token);
        assert_has(&error, cause);
        assert_has(&error, "`drupe token create`");
    }
    assert_has(&drupelet("pi", "").fails(), "pass the result as --token");
    assert_eq!(column("nodes", 0), [""; 0]);

    let _agent = agent("pi", &format!("--token {good}"));
    wait_for_node("pi", "Ready");
    assert_has(&refusal("second", &good), "the token is used up");
    assert_has(&drupe("token list").succeeds(), "1/1");
}

#[test]
fn a_token_cannot_take_the_name_of_another_board() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    std::fs::rename(sandbox::path("pi"), sandbox::path("original")).unwrap();
    assert_has(&refusal("pi", &token("")), "another board has joined as pi; choose another --name");
}

#[test]
fn a_missing_runtime_says_what_to_do_and_spends_no_token() {
    sandboxed!();
    let _master = master();
    let error = refusal("pi", &token("--uses 1"));
    assert_has(&error, "cannot reach /run/podman/podman.sock");
    assert_has(&error, "systemctl enable --now podman.socket");
    assert_has(&drupe("token list").succeeds(), "0/1");
}

#[test]
fn an_unreachable_master_is_explained_and_waited_for() {
    sandboxed!();
    let (_runtime, mut first) = (Runtime::start(Flavour::Podman), master());
    let token = token("");
    first.end(Signal::SIGTERM);
    assert_has(&drupe("get nodes").fails(), "check that `drupe serve` runs there");

    let agent = agent("pi", &format!("--token {token}"));
    assert_has(
        &agent.wait_for_log("cannot reach the master (127.0.0.1:6443: Connection refused"),
        "--advertise",
    );
    let _second = master();
    wait_for_node("pi", "Ready");
}

#[test]
fn a_board_follows_its_master_to_another_mqtt_port() {
    sandboxed!();
    let (agent, first, _runtime) = &mut one_board(Flavour::Podman);
    first.end(Signal::SIGTERM);
    let _second = Daemon::start(
        "master",
        &mut drupe(&format!("serve --data-dir master --api {API} --mqtt 127.0.0.1:9999")),
    );
    agent.wait_for_log("connected to 127.0.0.1:9999");
}

#[test]
fn a_deleted_node_is_disconnected_and_joins_again_only_as_new() {
    sandboxed!();
    let (first, _master, runtime) = &mut one_board(Flavour::Podman);
    apply(&pod("app", json!({})));
    drupe("label node pi site=barn").succeeds();
    wait_for_pods("app", &["Running"]);

    drupe("delete node pi").succeeds();
    first.wait_for_log("lost the master: it ended the");
    // The token on its command line is still valid, and must not bring it back.
    first.wait_for_log("its node was deleted");
    eventually_eq(|| runtime.list("ps --all --quiet"), "");
    assert_eq!((column("nodes", 0).len(), column("pods", 0).len()), (0, 0));

    first.end(Signal::SIGTERM);
    let _second = board("pi", "");
    assert_eq!(get("node pi")["metadata"]["labels"]["site"], Value::Null);
}

#[test]
fn a_board_that_lost_its_certificate_gets_another_by_its_key_even_if_it_cannot_save_it() {
    sandboxed!();
    let (first, _master, _runtime) = &mut one_board(Flavour::Podman);
    first.end(Signal::SIGTERM);
    wait_for_node("pi", "NotReady");
    sandbox::write("pi/cert.pem", "");
    sandbox::write("pi/cert.pem.copy", "");
    sh("mount --bind -o ro pi pi");
    let _second = agent("pi", "");
    wait_for_node("pi", "Ready");
}

const FROM_CARD: &str = "--config run/drupe/drupelet.toml";

/// Writes a card with this token, and does what its system does at a boot.
fn boot_card(token: &str) {
    sh("mkdir -p boot");
    sandbox::write("boot/drupe.toml", format!("# Mine.\r\ntoken = '{token}'\r\n"));
    drupelet("pi", "card --boot boot --root .").succeeds();
}

fn token_in(file: &str) -> String {
    sh(&format!("grep -o 'drupe1-[-0-9a-f]*@[0-9.:,]*' {file}")).trim().into()
}

/// Lists the board's files that hold the token's secret, in UTF-8 or UTF-16.
fn holders(token: &str) -> String {
    let secret = token.split('-').nth(2).unwrap();
    sh(&format!(
        "for file in $(find boot run var pi -type f); do tr -d '\\0' <$file | grep -q {secret} && echo $file; done; true"
    ))
}

#[test]
fn what_stays_on_a_card_that_has_joined_is_good_only_to_replace_its_board() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let shared = token("--ttl 365d");
    boot_card(&shared);
    // A hard link keeps a file's old blocks readable, which shows whether they were overwritten.
    sh(
        "iconv -t UTF-16 boot/drupe.toml >boot/drupe.toml.txt; ln boot/drupe.toml run/blocks; ln var/lib/drupe-card/last-good var/blocks",
    );
    let mut first = agent("pi", FROM_CARD);
    wait_for_node("pi", "Ready");
    eventually_eq(|| holders(&shared), "");
    let left = token_in("boot/drupe.toml");
    assert_eq!(sh("cat boot/drupe.toml"), format!("# Mine.\r\ntoken = '{left}'\r\n"));
    assert_eq!(token_in("var/lib/drupe-card/last-good.copy"), left);
    assert_has(
        &refusal("other", &left),
        "is from the card of a board that joined under another name",
    );
    assert_eq!(column("nodes", 0), ["pi"]);

    // The card's data partition is lost, and then the board boots with a mistake on the card.
    first.end(Signal::SIGTERM);
    wait_for_node("pi", "NotReady");
    sh("rm -r pi run; echo mistake >>boot/drupe.toml");
    assert_has(&drupelet("pi", "card --boot boot --root .").fails(), "uses its last good settings");
    let again = agent("pi", FROM_CARD);
    again.wait_for_log("drupe node accept pi");
    drupe("node accept pi").succeeds();
    wait_for_node("pi", "Ready");
    assert_eq!(get("tokens")["items"][0]["status"]["uses"], 1);

    let _sibling = agent("other", &format!("--token {shared}"));
    wait_for_node("other", "Ready");
}

#[test]
fn a_card_whose_node_is_gone_gets_nothing_until_an_operator_accepts_it() {
    sandboxed!();
    let (runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let shared = token("--label site=barn");
    sandbox::write("settings.toml", format!("token = '{shared}'\n"));
    let mut first = agent("pi", "--config settings.toml");
    wait_for_node("pi", "Ready");
    first.end(Signal::SIGTERM);
    drupe("delete node pi").succeeds();
    apply(&daemon_set("work", json!({})));

    let mut second = agent("pi", "--config settings.toml");
    second.wait_for_log("pi was deleted, or joined after the master's backup");
    assert_has(&column("node pi", 1)[0], "Replacement");
    assert_eq!(runtime.list("ps --all --quiet"), "");
    drupe("node accept pi").succeeds();
    wait_for_places("work", &["pi"]);
    assert_eq!(column("nodes -l site=barn", 0), ["pi"]);

    second.end(Signal::SIGTERM);
    drupe("delete node pi").succeeds();
    drupe(&format!("token revoke {shared}")).succeeds();
    sh("rm -r pi");
    assert_has(&refusal("pi", &token_in("settings.toml")), "has been revoked");
    assert_eq!(column("nodes", 0), [""; 0]);
}

/// A joined board still has a join token on its card if the power failed while it joined, or if an
/// older agent joined it.
#[test]
fn a_member_that_finds_a_join_token_on_its_card_replaces_it_or_says_that_it_cannot() {
    sandboxed!();
    let (first, _master, _runtime) = &mut one_board(Flavour::Podman);
    first.end(Signal::SIGTERM);
    let shared = token("");
    boot_card(&shared);
    sh("mount --bind -o ro boot boot");
    let path = sandbox::path_with_fake("systemd-run", "echo no room >&2; exit 1");
    let mut second = Daemon::start("pi", drupelet("pi", FROM_CARD).env("PATH", &path));
    let described = || drupe("describe node pi").succeeds();
    assert_has(&eventually(described, |text| text.contains("no room")), "JoinTokenOnCard");
    assert_eq!(holders(&shared), "boot/drupe.toml\nrun/drupe/drupelet.toml\n");

    second.end(Signal::SIGTERM);
    sh("umount boot");
    drupelet("pi", "card --boot boot --root .").succeeds();
    let _third = agent("pi", FROM_CARD);
    eventually_eq(|| holders(&shared), "");
    eventually_eq(|| column("node pi", 1), ["Ready"]);
}
