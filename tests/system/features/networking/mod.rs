//! The network between boards.

mod api_access;
mod dns;
mod ingress;
mod membership;
mod offline;
mod paths;
mod policy;
mod services;
mod stacks;
mod stateful_sets;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use drupe_harness::network::{namespace_of, within};

use crate::prelude::*;

/// A script that serves a page on port 8000. The page has the pod's name and the client's address.
const SERVE: &str = r#"mkdir -p /tmp/cgi-bin
    printf '#!/bin/sh\necho; echo $(hostname) $REMOTE_ADDR | tr -d "[]" | sed s/::ffff://' >/tmp/cgi-bin/index.cgi
    chmod +x /tmp/cgi-bin/index.cgi; httpd -p 8000 -h /tmp"#;

/// Returns a pod on this node that runs [`SERVE`], with the label `app`.
fn server(name: &str, app: &str, node: &str) -> Value {
    let container = json!({
        "command": script(SERVE),
        "ports": [{ "name": "http", "containerPort": 8000 }],
        "startupProbe": listens_on(8000),
    });
    let mut pod = pod(name, json!({ "nodeName": node, "containers": container }));
    pod["metadata"]["labels"]["app"] = json!(app);
    pod["metadata"]["annotations"] = json!({ "drupe.io/roles": "*,slave_public" });
    pod
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items) })
}

/// Starts a [`server`] for each name, app and node, and returns their addresses once they are ready.
fn servers<const N: usize>(pods: [(&str, &str, &str); N]) -> [String; N] {
    apply(&list(pods.map(|(name, app, node)| server(name, app, node))));
    pods.map(|(name, ..)| address_of(name))
}

/// Waits until the pod is ready, and returns its address.
fn address_of(pod: &str) -> String {
    eventually_eq(|| column(&format!("pod {pod}"), 1), ["1/1"]);
    text(&get(&format!("pod {pod}"))["status"]["podIP"]).into()
}

/// Applies a Service that leads from port 80 to the [`server`]s with this label. `spec` has further
/// fields, as YAML. Returns its cluster IP.
fn service(name: &str, app: &str, spec: &str) -> String {
    let ports = if spec.contains("ports:") {
        ""
    } else {
        "ports: [{name: web, port: 80, targetPort: http}],"
    };
    apply_text(&format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{selector: {{app: {app}}}, {ports} {spec}}}}}"
    ));
    text(&get(&format!("service {name}"))["spec"]["clusterIP"]).into()
}

/// A script that prints the page at this host, or `none`.
fn fetch(host: &str) -> String {
    format!("timeout 3 wget -qO- http://{host}/ 2>/dev/null || echo none")
}

/// The first word of each of `count` pages that the pod fetches, sorted and without repeats.
fn answers(pod: &str, host: &str, count: usize) -> Vec<String> {
    let pages = exec(
        pod,
        &format!("for i in $(seq {count}); do {}; done | cut -d' ' -f1 | sort -u", fetch(host)),
    );
    pages.lines().map(Into::into).collect()
}

/// Fetches a page from a network namespace, or returns `none`.
fn curl_from(namespace: &str, url: &str) -> String {
    let (succeeded, page, _) =
        network::inside(namespace, &command("curl", &format!("--silent --max-time 3 {url}")))
            .outcome();
    if succeeded { page.trim().into() } else { "none".into() }
}

/// A TCP connection between two pods, whose ends are both in this process.
struct Connection([TcpStream; 2]);

impl Connection {
    /// The client connects to `target`, which leads to port 9000 of the server.
    fn open(client: &str, server: &str, target: &str) -> Self {
        let listener = within(&namespace_of(server), || TcpListener::bind("0.0.0.0:9000")).unwrap();
        let client = namespace_of(client);
        let connect =
            || TcpStream::connect_timeout(&target.parse().unwrap(), Duration::from_secs(10));
        let near = eventually(|| within(&client, connect), Result::is_ok).unwrap();
        Self([near, listener.accept().unwrap().0])
    }

    /// Sends this many bytes each way, and checks that they arrive.
    fn exchange(&self, bytes: usize) {
        let data = Vec::from_iter((0..=250).cycle().take(bytes));
        for (mut from, mut to) in [(&self.0[0], &self.0[1]), (&self.0[1], &self.0[0])] {
            let mut received = vec![0; bytes];
            to.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| from.write_all(&data).unwrap());
                to.read_exact(&mut received).unwrap();
            });
            assert!(received == data);
        }
    }
}

/// Returns the path that `drupe reach` reports, without its address.
fn path(pod: &str, service: &str) -> String {
    let answer = drupe(&format!("reach {pod} {service} -o json")).outcome().1;
    let answer: Value = answer.parse().unwrap_or_default();
    let step = answer["steps"]
        .as_array()
        .and_then(|steps| steps.iter().find(|step| step["name"] == "path"));
    let words = step.map_or(answer.to_string(), |step| text(&step["message"]).into());
    let words = words.split_once(": ").map_or(&*words, |(_, path)| path);
    words
        .trim_end_matches(|c: char| !c.is_whitespace() && words.ends_with(char::is_numeric))
        .trim_end_matches(", to ")
        .trim()
        .into()
}
