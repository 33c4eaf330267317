//! A master and its boards, driven through their command lines as a user would.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::process::{Daemon, Run};
use crate::runtime::IMAGE;
use crate::{eventually, eventually_eq, mosquitto, programs, sandbox};

pub const API: &str = "127.0.0.1:6443";

/// The folder that holds `drupe` and `drupelet`. By default it is the one that Cargo builds into.
pub static BINARIES: OnceLock<PathBuf> = OnceLock::new();

fn binaries() -> &'static PathBuf {
    BINARIES.get_or_init(programs::folder)
}

/// Prepares to run any program with `PATH` and `KUBECONFIG` set, so that it finds `drupe`,
/// `drupelet` and the master.
pub fn with_programs(name: impl AsRef<OsStr>) -> Command {
    let (mut command, path) = (Command::new(name), std::env::var("PATH").unwrap_or_default());
    command.env("PATH", format!("{}:{path}", binaries().display()));
    command.env("KUBECONFIG", sandbox::path("master/admin.kubeconfig"));
    command
}

fn program(name: &str, words: &str) -> Command {
    let mut command = with_programs(binaries().join(name));
    command.args(words.split_whitespace());
    command
}

pub fn drupe(words: &str) -> Command {
    program("drupe", words)
}

/// Prepares to run an agent. Its state folder is in the sandbox, and has the board's name.
pub fn drupelet(name: &str, words: &str) -> Command {
    program("drupelet", &format!("--name {name} --state-dir {name} {words}"))
}

pub fn kubectl(words: &str) -> Command {
    let mut command = with_programs("kubectl");
    command.args(words.split_whitespace());
    command
}

/// Starts the master, or starts it again, and waits until it answers.
pub fn master() -> Daemon {
    master_with("--mqtt 127.0.0.1:8883")
}

pub fn master_with(flags: &str) -> Daemon {
    master_at(API, flags)
}

pub fn master_at(api: &str, flags: &str) -> Daemon {
    let has_broker = mosquitto::is_wanted() && !flags.contains("--broker");
    let host = flags.split_whitespace().skip_while(|word| *word != "--advertise").nth(1);
    let broker = has_broker.then(|| format!("--broker mqtts://{}", host.unwrap_or("127.0.0.1")));
    let serve =
        format!("serve --data-dir master --api {api} {flags} {}", broker.unwrap_or_default());
    let daemon = Daemon::start("master", &mut drupe(&serve));
    eventually(|| drupe("get namespaces").outcome(), |(succeeded, ..)| *succeeded);
    if has_broker {
        mosquitto::start_shared();
        daemon.wait_for_log("connected to the broker");
    }
    daemon
}

pub fn token(flags: &str) -> String {
    drupe(&format!("token create {flags}")).succeeds().trim().into()
}

/// Starts an agent, and does not wait for it.
pub fn agent(name: &str, flags: &str) -> Daemon {
    Daemon::start(name, &mut drupelet(name, flags))
}

/// Joins a board, and waits until it is Ready.
pub fn board(name: &str, flags: &str) -> Daemon {
    let daemon = agent(name, &format!("--token {} {flags}", token("")));
    wait_for_node(name, "Ready");
    daemon
}

#[track_caller]
pub fn wait_for_node(name: &str, status: &str) {
    eventually_eq(|| column(&format!("node {name}"), 1), [status]);
}

/// Returns one column of `drupe get`. The result is empty if the object does not exist.
pub fn column(what: &str, index: usize) -> Vec<String> {
    let table = drupe(&format!("get {what} --no-headers")).outcome().1;
    table.lines().filter_map(|line| Some(line.split_whitespace().nth(index)?.into())).collect()
}

#[track_caller]
pub fn get(what: &str) -> Value {
    drupe(&format!("get {what} -o json")).succeeds().parse().expect("-o json prints JSON")
}

#[track_caller]
pub fn apply(manifest: &Value) -> String {
    drupe("apply -f").arg(sandbox::write("manifest.json", manifest.to_string())).succeeds()
}

/// Waits until `drupe get pods` shows the app's pods with exactly these statuses, and returns them.
#[track_caller]
pub fn wait_for_pods(app: &str, statuses: &[&str]) -> Vec<Value> {
    let what = format!("pods -l app={app}");
    eventually_eq(
        || {
            let mut found = column(&what, 2);
            found.sort();
            found
        },
        statuses,
    );
    get(&what)["items"].as_array().cloned().unwrap_or_default()
}

/// Waits until the app's pods run on exactly these nodes. A pod that is not running is listed by
/// its status, such as `Pending`, in place of its node.
#[track_caller]
pub fn wait_for_places(app: &str, places: &[&str]) {
    let look = || {
        let table = drupe(&format!("get pods -l app={app} -o wide --no-headers")).succeeds();
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let mut found: Vec<_> =
            rows.map(|row| row[if row[2] == "Running" { 6 } else { 2 }].to_owned()).collect();
        found.sort();
        found
    };
    eventually_eq(look, places);
}

pub fn logs(pod: &str) -> String {
    drupe(&format!("logs {pod}")).outcome().1
}

/// Merges `extra` into `base`, at any depth. An object that meets a list is merged into the list's
/// first item.
fn merged(mut base: Value, extra: Value) -> Value {
    match (&mut base, extra) {
        (Value::Object(fields), Value::Object(extra)) => {
            for (name, value) in extra {
                let field = fields.entry(name).or_insert(Value::Null);
                *field = merged(field.take(), value);
            }
            base
        }
        (Value::Array(items), extra @ Value::Object(_)) => json!([merged(items[0].take(), extra)]),
        (_, extra) => extra,
    }
}

/// Returns a pod spec with one container, which sleeps until it gets SIGTERM. `spec` is merged into it.
fn pod_spec(spec: Value) -> Value {
    let command = ["sh", "-c", "trap exit TERM; sleep infinity & wait"];
    merged(json!({ "containers": [{ "name": "main", "image": IMAGE, "command": command }] }), spec)
}

pub fn pod(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": { "name": name, "labels": { "app": name } },
        "spec": pod_spec(spec),
    })
}

pub fn deployment(name: &str, replicas: u32, spec: Value) -> Value {
    let labels = json!({ "app": name });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod_spec(spec) },
        },
    })
}

pub fn daemon_set(name: &str, spec: Value) -> Value {
    let mut set = deployment(name, 0, spec);
    set["kind"] = json!("DaemonSet");
    set["spec"].as_object_mut().and_then(|spec| spec.remove("replicas"));
    set
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": { "key": value } })
}

/// Returns a container command that runs the script, and then sleeps until it gets SIGTERM.
pub fn script(script: &str) -> Value {
    json!(["sh", "-c", format!("trap exit TERM; {script}\nsleep infinity & wait")])
}

/// Returns a startup probe that waits for this port. Without one, a container is ready as soon as it
/// starts, which on a busy machine is seconds before it listens.
pub fn listens_on(port: u16) -> Value {
    json!({ "tcpSocket": { "port": port }, "periodSeconds": 1, "failureThreshold": 90 })
}

/// Applies a YAML manifest, in which the word `IMAGE` stands for the test image.
#[track_caller]
pub fn apply_text(text: &str) -> String {
    drupe("apply -f").arg(sandbox::write("manifest.yaml", text.replace("IMAGE", IMAGE))).succeeds()
}

/// Runs a script in the pod, and returns its output even if it fails.
pub fn exec(pod: &str, script: &str) -> String {
    let (_, stdout, stderr) = drupe(&format!("exec {pod} -- sh -c")).arg(script).outcome();
    stdout + &stderr
}
