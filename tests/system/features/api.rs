//! The HTTPS API, as any client sees it.

mod fairness;
mod lists;

use std::process::Command;

use crate::prelude::*;

const PODS: &str = "/api/v1/namespaces/default/pods";

fn curl(method: &str, path: &str, token: &str) -> Command {
    let mut curl = command("curl", "--silent --no-buffer --insecure --request");
    curl.args([
        method,
        "--header",
        &format!("Authorization: Bearer {token}"),
        &format!("https://{API}{path}"),
    ]);
    curl
}

fn admin_token() -> String {
    token_of("master/admin")
}

fn token_of(user: &str) -> String {
    let kubeconfig = std::fs::read_to_string(sandbox::path(&format!("{user}.kubeconfig"))).unwrap();
    kubeconfig.rsplit_once("token: ").unwrap().1.trim().into()
}

/// Sends each body to its path, several at once, and returns the answers' codes.
fn send_all(
    token: &str,
    method: &str,
    requests: impl Iterator<Item = (String, Value)>,
) -> Vec<String> {
    send_all_as(method, requests.map(|(path, body)| (token.into(), path, body)))
}

/// Works like `send_all`, but each request has its own token.
fn send_all_as(
    method: &str,
    requests: impl Iterator<Item = (String, String, Value)>,
) -> Vec<String> {
    let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
    let requests = requests.enumerate().map(|(number, (token, path, body))| {
        let body = sandbox::write(&format!("body-{number}"), body.to_string());
        format!(
            "url https://{API}{path}\nrequest {method}\ninsecure\noauth2-bearer {token}\ndata-binary @{body}
            header Content-Type:application/{kind}\noutput /dev/null\nwrite-out %{{http_code}},\n"
        )
    });
    let list = sandbox::write("requests", Vec::from_iter(requests).join("next\n"));
    let codes =
        command("curl", "--silent --parallel --parallel-max 16 --config").arg(list).succeeds();
    codes.split_terminator(',').map(Into::into).collect()
}

#[track_caller]
fn assert_all(codes: &[String], code: &str) {
    assert!(!codes.is_empty() && codes.iter().all(|each| each == code), "{codes:?}");
}

fn send(method: &str, path: &str, content_type: &str, body: &str) -> Value {
    let mut curl = curl(method, path, &admin_token());
    curl.args(["--header", &format!("Content-Type: application/{content_type}")]);
    curl.args(["--data-binary", &format!("@{}", sandbox::write("body", body))])
        .succeeds()
        .parse()
        .unwrap()
}

fn call(method: &str, path: &str, body: &Value) -> Value {
    send(method, path, "json", &body.to_string())
}

fn read(path: &str) -> Value {
    send("GET", path, "json", "")
}

#[track_caller]
fn assert_status(answer: &Value, code: u16, reason: &str) {
    assert_eq!(
        (&answer["kind"], &answer["code"], &answer["reason"]),
        (&json!("Status"), &json!(code), &json!(reason)),
        "{answer}"
    );
}

#[test]
fn only_the_admin_token_authenticates_and_it_can_be_replaced() {
    sandboxed!();
    let mut first = master();
    let (admin, for_boards) = (admin_token(), token(""));
    let with = |token: &str, path| curl("GET", path, token).succeeds().parse::<Value>().unwrap();
    for path in ["/api", "/version", "/api/v1/nodes", "/apis/drupe.io/v1/tokens", "/nonesuch"] {
        for token in ["", "wrong", &for_boards] {
            assert_status(&with(token, path), 401, "Unauthorized");
        }
    }

    first.end(Signal::SIGTERM);
    std::fs::remove_file(sandbox::path("master/admin.kubeconfig")).unwrap();
    let _second = master();
    assert_status(&with(&admin, "/api"), 401, "Unauthorized");
}

#[test]
fn a_stale_write_conflicts_even_across_a_restart() {
    sandboxed!();
    let mut first = master();
    let path = format!("{PODS}/p");
    call("POST", PODS, &pod("p", json!({})));
    assert_status(&call("POST", PODS, &pod("p", json!({}))), 409, "AlreadyExists");
    let mut stale = read(&path);
    stale["metadata"]["labels"]["edit"] = json!("1");
    let current = call("PUT", &path, &stale);
    assert_eq!(current["metadata"]["labels"]["edit"], "1");
    assert_status(&call("PUT", &path, &stale), 409, "Conflict");
    assert_status(
        &call("DELETE", &path, &json!({ "preconditions": { "uid": "other" } })),
        409,
        "Conflict",
    );

    first.end(Signal::SIGKILL);
    let _second = master();
    let version = |pod: &Value| text(&pod["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    assert!(version(&read(&path)) > version(&current));
    assert_status(&call("PUT", &path, &stale), 409, "Conflict");
    assert_status(
        &read(&format!("{PODS}?watch=true&resourceVersion={}", version(&current)))["object"],
        410,
        "Expired",
    );
}

#[test]
fn a_watch_follows_a_list_and_its_selector() {
    sandboxed!();
    let _master = master();
    apply(&pod("before", json!({})));
    let version = read(PODS)["metadata"]["resourceVersion"].take();
    for change in [
        "label pod before seen=1",
        "label pod before seen=2 --overwrite",
        "label pod before seen-",
        "delete pod before",
    ] {
        drupe(change).succeeds();
    }

    let path = format!("{PODS}?watch=1&labelSelector=seen&resourceVersion={}", text(&version));
    let watch = Daemon::start("watch", &mut curl("GET", &path, &admin_token()));
    apply(&pod("after", json!({})));
    drupe("label pod after seen=3").succeeds();
    let log = eventually(|| watch.log(), |log| log.matches('\n').count() == 4);
    let events = log.lines().map(|line| {
        let event: Value = line.parse().unwrap();
        format!("{} {}", text(&event["type"]), text(&event["object"]["metadata"]["labels"]["seen"]))
    });
    assert_eq!(events.collect::<Vec<_>>(), ["ADDED 1", "MODIFIED 2", "DELETED 2", "ADDED 3"]);
}

#[test]
fn lists_select_by_label_field_and_namespace() {
    sandboxed!();
    let _master = master();
    call("POST", PODS, &pod("a", json!({ "nodeName": "pi" })));
    call("POST", PODS, &pod("b", json!({})));
    call("POST", "/api/v1/namespaces/kube-system/pods", &pod("c", json!({})));
    let names = |path: &str| {
        read(path)["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|p| text(&p["metadata"]["name"]))
            .collect::<String>()
    };
    assert_eq!(names(PODS), "ab");
    assert_eq!(names("/api/v1/pods"), "abc");
    assert_eq!(names("/api/v1/pods?labelSelector=app+notin+(a)"), "bc");
    assert_eq!(
        names("/api/v1/pods?fieldSelector=spec.nodeName!=pi,metadata.namespace=default"),
        "b"
    );
}

#[test]
fn bad_requests_get_a_status_and_change_nothing() {
    sandboxed!();
    let _master = master();
    let path = format!("{PODS}/p");
    call("POST", PODS, &pod("p", json!({})));
    let before = read("/api/v1/pods");
    let doubling =
        json!(vec![json!({ "op": "copy", "from": "/spec", "path": "/spec/containers/-" }); 40]);
    let cases = [
        (read("/api/v1/podtemplates"), 404, "NotFound"),
        (read(&format!("{PODS}?labelSelector=a+b")), 400, "BadRequest"),
        (read(&format!("{PODS}?fieldSelector=spec.colour=red")), 400, "BadRequest"),
        (call("POST", "/api/v1/namespaces/nonesuch/pods", &pod("q", json!({}))), 404, "NotFound"),
        (call("POST", PODS, &deployment("q", 1, json!({}))), 400, "BadRequest"),
        (call("POST", PODS, &pod("Bad_Name", json!({}))), 422, "Invalid"),
        (call("PUT", &path, &pod("other", json!({}))), 400, "BadRequest"),
        (call("PUT", &path, &pod("p", json!({ "hostNetwork": true }))), 422, "Invalid"),
        (call("DELETE", PODS, &json!({})), 405, "MethodNotAllowed"),
        (call("DELETE", &path, &json!({ "propagationPolicy": "Sideways" })), 400, "BadRequest"),
        (call("DELETE", "/api/v1/namespaces/default", &json!({})), 403, "Forbidden"),
        (send("POST", PODS, "json", "{"), 400, "BadRequest"),
        (send("POST", PODS, "json", &"[".repeat(100_000)), 400, "BadRequest"),
        (send("POST", PODS, "json", &" ".repeat(1 << 20 | 1)), 413, "RequestEntityTooLarge"),
        (send("POST", PODS, "xml", "<pod/>"), 415, "UnsupportedMediaType"),
        (send("PATCH", &path, "json-patch+json", &doubling.to_string()), 400, "BadRequest"),
        (send("PATCH", &path, "merge-patch+json", "7"), 422, "Invalid"),
        (
            send(
                "POST",
                "/enrol/v1",
                "json",
                r#"{"name": "pi", "publicKey": "04", "signature": "00"}"#,
            ),
            400,
            "BadRequest",
        ),
    ];
    for (answer, code, reason) in cases {
        assert_status(&answer, code, reason);
    }
    call("POST", &format!("{PODS}?dryRun=All"), &pod("q", json!({})));
    call("DELETE", &path, &json!({ "dryRun": ["All"] }));
    assert_eq!(read("/api/v1/pods"), before);
}

#[test]
fn an_incomplete_or_dry_run_request_changes_nothing() {
    sandboxed!();
    let _master = master();
    apply(&deployment("web", 2, json!({})));
    let scale = "/apis/apps/v1/namespaces/default/deployments/web/scale";
    for body in [json!({}), json!({ "metadata": { "name": "web" }, "spec": { "replica": 3 } })] {
        assert_eq!(call("PUT", scale, &body)["code"], 400, "{body}");
    }
    assert_eq!(read(scale)["spec"]["replicas"], 2);

    for path in ["/apis/drupe.io/v1/authority?step=start&", "/api/v1/nodes/pi/accept?"] {
        assert_eq!(call("POST", &format!("{path}dryRun=All"), &json!({}))["code"], 400, "{path}");
    }
    assert_eq!(read("/apis/drupe.io/v1/authority")["isChanging"], false);
}

#[test]
fn an_upload_deletes_old_releases_but_not_one_that_was_just_queried() {
    sandboxed!();
    let _master = master();
    let name = |contents: &str| sh(&format!("printf {contents} | sha256sum"))[..64].to_owned();
    let path = |contents| format!("/apis/drupe.io/v1/releases/{}", name(contents));
    let upload = |contents| {
        curl("PUT", &path(contents), &admin_token())
            .args(["--fail", "--header", "Content-Range: bytes 0-0/1", "--data-binary", contents])
            .succeeds()
    };
    upload("a");
    upload("b");
    sh("touch -d '2 days ago' master/releases/*");
    assert_eq!(read(&path("a"))["isWhole"], true);
    upload("c");
    assert_eq!(["a", "b", "c"].map(|it| read(&path(it))["isWhole"].take()), [true, false, true]);
}

#[test]
fn a_plan_sees_the_config_maps_of_the_cluster() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    kubectl("create configmap settings").succeeds();
    let version = |number: &str| {
        let from = json!([{ "configMapRef": { "name": "settings" } }]);
        let env = json!([{ "name": "VERSION", "value": number }]);
        let mut web =
            deployment("web", 1, json!({ "containers": { "envFrom": from, "env": env } }));
        web["spec"]["strategy"] = json!({ "type": "Recreate" });
        web
    };
    apply(&version("1"));
    wait_for_pods("web", &["Running"]);
    sandbox::write("web.json", version("2").to_string());
    let plan: Value = drupe("plan -f web.json -o json").succeeds().parse().unwrap();
    assert_eq!([&plan["pods"][0]["node"], &plan["isComplete"]], [&json!("pi"), &json!(true)]);
}
