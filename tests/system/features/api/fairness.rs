//! One user must not be able to use up what all users share on the master.

use super::*;

const SIGN_IN: &str = "/apis/drupe.io/v1/sign-in";

fn answer(method: &str, path: &str, token: &str, body: &Value) -> Value {
    let text = curl(method, path, token).args(["--json", &body.to_string()]).succeeds();
    text.parse().unwrap_or_default()
}

/// Creates service accounts, as a namespace's admin could, and returns their tokens.
fn service_accounts(count: usize) -> Vec<String> {
    let names = (0..count).map(|number| format!("default/robot-{number}"));
    let add = |name: String| {
        User::add(&name, "--role viewer");
        token_of(&name.replace('/', "-"))
    };
    names.map(add).collect()
}

#[test]
fn a_users_writes_evict_only_her_own_audit_records() {
    sandboxed!();
    let _master = master();
    User::add("ada", "--role deployer");
    User::add("bob", "--role deployer").apply(&config_map("bobs", "")).succeeds();
    let path = "/api/v1/namespaces/default/configmaps/bobs";
    let edits =
        (0..5200).map(|number| (path.into(), json!({ "data": { "key": number.to_string() } })));
    assert_all(&send_all(&token_of("ada"), "PATCH", edits), "200");

    let authors = column("audit", 1);
    let count = |user| authors.iter().filter(|author| *author == user).count();
    assert!(count("admin") >= 6 && count("bob") == 1, "{} and {}", count("admin"), count("bob"));
    assert!((4900..=5100).contains(&count("ada")), "{}", count("ada"));
}

#[test]
fn a_namespaces_events_evict_only_its_own() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let nowhere = json!({ "nodeSelector": { "fits": "nowhere" } });
    kubectl("create namespace quiet").succeeds();
    let mut waiting = pod("waiting", nowhere.clone());
    waiting["metadata"]["namespace"] = json!("quiet");
    apply(&waiting);
    // Events about nodes are listed in the default namespace, which is the one that this test floods.
    let others = ["-n quiet", "--field-selector involvedObject.kind=Node"];
    let reasons = || others.map(|which| kubectl(&format!("get events {which} -o name")).succeeds());
    let before = eventually(reasons, |lists| lists.iter().all(|list| !list.is_empty()));

    apply(&pod("first", nowhere.clone()));
    let of_first = || kubectl("get events --field-selector involvedObject.name=first -o name");
    eventually(|| of_first().succeeds(), |list| !list.is_empty());
    kubectl("delete pod first").succeeds();
    assert!(!of_first().succeeds().is_empty());

    // Only so many events are recorded in a second, so the flood comes in waves.
    let wave = || {
        for replicas in [200, 0] {
            apply(&deployment("many", replicas, nowhere.clone()));
            eventually_eq(|| column("replicasets", 2), [replicas.to_string()]);
        }
        of_first().succeeds()
    };
    eventually_eq(wave, "");
    assert_eq!(reasons(), before);
    let count = column("events", 0).len();
    assert!((1900..2200).contains(&count), "{count}");
}

#[test]
fn a_user_with_many_credentials_evicts_nobodys_sign_in_link() {
    sandboxed!();
    let _master = master();
    User::add("ada", "--role admin");
    User::add("default/robot", "--role viewer");
    let link = answer("POST", SIGN_IN, &admin_token(), &json!({}));
    let credential = json!({ "spec": { "subject": "default/robot" } });
    let mut making = curl("POST", "/apis/drupe.io/v1/credentials?n=[1-270]", &token_of("ada"));
    let made = making.args(["--json", &credential.to_string()]).succeeds();
    let links = serde_json::Deserializer::from_str(&made).into_iter::<Value>().flat_map(|made| {
        let token = text(&made.unwrap()["status"]["token"]).to_owned();
        std::iter::repeat_n((token, SIGN_IN.to_owned(), json!({})), 16)
    });
    assert_all(&send_all_as("POST", links), "200");
    let session = answer("POST", "/ui/session", "", &link);
    assert!(session["token"].is_string(), "{session}");
}

#[test]
fn a_namespaces_service_accounts_share_one_limit_on_connections() {
    sandboxed!();
    let _master = master();
    let (tokens, other) = (service_accounts(5), User::add("other", "--role viewer"));
    let watchers = tokens.iter().map(|token| {
        let mut watches = curl("GET", "/api/v1/pods?watch=true&n=[1-110]", token);
        Daemon::start(
            "curl",
            watches.args(["--parallel", "--parallel-immediate", "--parallel-max", "110"]),
        )
    });
    let watchers = Vec::from_iter(watchers);
    let refusal = "the namespace default has 512 connections open";
    eventually(
        || watchers.iter().map(Daemon::log).collect::<String>(),
        |logs| logs.contains(refusal),
    );
    other.drupe("get pods").succeeds();
}

#[test]
fn only_a_few_of_a_users_bodies_are_read_at_once() {
    sandboxed!();
    let _master = master();
    let [ada, bob] = ["ada", "bob"].map(|name| User::add(name, "--role deployer"));
    // With `Expect: 100-continue`, curl logs when the master begins to read each body.
    sandbox::write("large", " ".repeat(1 << 19));
    let mut uploads = curl("POST", &format!("{PODS}?n=[1-40]"), &token_of("ada"));
    let words = "--verbose --parallel --parallel-immediate --limit-rate 1k --expect100-timeout 90 --header Expect:100-continue --json @large";
    let uploads = Daemon::start("curl", uploads.args(words.split(' ')));
    let count = |part| uploads.log().matches(part).count();
    eventually(
        || [count("> POST"), count("100 Continue")],
        |[asked, read]| *asked == 40 && *read >= 8,
    );

    bob.apply(&config_map("bobs", "")).succeeds();
    ada.drupe("get configmap bobs").succeeds();
    assert_eq!(count("100 Continue"), 8);
}

#[test]
fn a_sessions_watches_end_with_it_and_its_users_others_go_on() {
    sandboxed!();
    let _master = master();
    apply(&pod("before", json!({})));
    User::add("ada", "--role viewer");
    let watch = |token: &str| {
        let watch = Daemon::start("watch", &mut curl("GET", &format!("{PODS}?watch=true"), token));
        watch.wait_for_log("before");
        watch
    };
    for (user, token) in [("admin", admin_token()), ("ada", token_of("ada"))] {
        let links = [(); 3].map(|()| answer("POST", SIGN_IN, &token, &json!({})));
        let sessions =
            links.each_ref().map(|link| answer("POST", "/ui/session", "", link)["token"].take());
        let [mut signed_out, mut withdrawn, kept] = sessions.each_ref().map(|it| watch(text(it)));
        answer("DELETE", "/ui/session", text(&sessions[0]), &json!({}));
        answer("DELETE", SIGN_IN, &token, &links[1]);

        let name = format!("after-{user}");
        apply(&pod(&name, json!({})));
        kept.wait_for_log(&name);
        for ended in [&mut signed_out, &mut withdrawn] {
            assert!(ended.wait() && !ended.log().contains(&name));
        }
    }
}
