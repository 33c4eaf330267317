//! Compose projects of several files. Each merged form is what `docker compose config` prints.

use super::*;

/// Converts the first `given` files. The others only lie beside them.
fn project(files: &[(&str, &str)], given: usize) -> Result<Value, String> {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        std::fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| std::fs::write(path, text))
            .unwrap();
    }
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_drupe"));
    command
        .current_dir(&dir)
        .args(["convert", "-o", "json", "-f"])
        .args(files[..given].iter().map(|(name, _)| name));
    let output = command.output().unwrap();
    serde_json::from_slice::<Value>(&output.stdout)
        .map(|mut it| it["items"].take())
        .or(Err(String::from_utf8(output.stderr).unwrap()))
}

#[track_caller]
fn assert_merges_to(files: &[(&str, &str)], given: usize, merged: &str) {
    let all = [&[("merged.yaml", merged)], files].concat();
    assert_eq!(project(files, given).unwrap(), project(&all, 1).unwrap());
}

#[test]
fn later_files_are_merged_over_the_first() {
    let base = "name: a
services:
  web:
    image: web:1
    command: [one, two]
    environment: {A: '1', B: '2', GONE: x}
    ports: ['80:80']
    volumes: ['/a:/data', '/b:/keep']
    cap_add: [CHOWN]
    dns: 1.1.1.1
    expose: ['7']
    depends_on: [db]
    healthcheck: {test: [CMD, a], interval: 5s}
  db: {image: db:1, ports: ['5432:5432']}
  debug: {image: debug:1}";
    let over = "services:
  web:
    image: web:2
    command: [three]
    environment: [B=3, C=4]
    ports: ['80:80', '443:443']
    volumes: [{type: bind, source: /c, target: /data}]
    cap_add: [CHOWN, KILL]
    dns: [8.8.8.8]
    expose: !override ['9']
    depends_on: {cache: {condition: service_started}}
    healthcheck: {test: [CMD, b]}
  db: {ports: !reset []}
  cache: {image: cache:1}
  debug: !reset null";
    let merged = "name: a
services:
  web:
    image: web:2
    command: [three]
    environment: {A: '1', B: '3', C: '4'}
    ports: ['80:80', '443:443']
    volumes: ['/c:/data', '/b:/keep']
    cap_add: [CHOWN, KILL]
    dns: [1.1.1.1, 8.8.8.8]
    expose: ['9']
    depends_on: [cache, db]
    healthcheck: {test: [CMD, b], interval: 5s}
  db: {image: db:1}
  cache: {image: cache:1}";
    let reset = "services: {web: {environment: {GONE: !reset null}}}";
    assert_merges_to(
        &[("compose.yaml", base), ("reset.yaml", reset), ("deploy/prod.yaml", over)],
        3,
        merged,
    );
    let error = project(
        &[("compose.yaml", base), ("bad.yaml", "services:\n  web:\n    restart: often")],
        2,
    );
    assert_refused(error, "bad.yaml:3: services.web.restart");
}

#[test]
fn files_of_different_stacks_stay_apart() {
    let stack = |name: &str| format!("name: {name}\nservices: {{web: {{image: x}}}}");
    let unnamed = "services: {web: {image: x}}";
    for files in [
        [("a.yaml", &*stack("a")), ("b.yaml", &stack("b"))],
        [("a/compose.yaml", unnamed), ("b/compose.yaml", unnamed)],
    ] {
        let items = project(&files, 2).unwrap();
        assert_eq!([&items[0]["metadata"]["name"], &items[1]["metadata"]["name"]], ["a", "b"]);
    }
}

#[test]
fn extended_and_included_files_keep_their_own_paths_and_variables() {
    let files = [
        (
            "compose.yaml",
            "name: a\ninclude: [db/compose.yaml]\nservices:\n  web: {extends: {file: lib/common.yaml, service: base}, environment: [B=2]}\n  worker: {extends: web, command: [work]}",
        ),
        (
            "lib/common.yaml",
            "services:\n  root: {image: 'base:1', environment: {A: '1', B: '1'}}\n  base: {extends: root, volumes: ['./conf:/conf:ro']}",
        ),
        ("lib/conf", "text"),
        (
            "db/compose.yaml",
            "services:\n  db: {image: 'db:${TAG}', env_file: db.env, volumes: ['data:/data']}\nvolumes: {data: }",
        ),
        ("db/.env", "TAG=17"),
        ("db/db.env", "PASSWORD=x"),
    ];
    let web = "image: 'base:1', environment: {A: '1', B: '2'}, volumes: ['./lib/conf:/conf:ro']";
    let merged = format!(
        "name: a\nvolumes: {{data: }}\nservices:\n  web: {{{web}}}\n  worker: {{{web}, command: [work]}}\n  db: {{image: 'db:17', env_file: db/db.env, volumes: ['data:/data']}}"
    );
    assert_merges_to(&files, 1, &merged);
}

#[test]
fn a_project_that_cannot_be_resolved_is_refused_with_its_cause() {
    let cases = [
        ("services: {a: {extends: b}, b: {extends: a}}", "goes round in a circle"),
        ("services: {a: {extends: c}}", "which is not a service"),
        ("services: {a: {extends: {file: none.yaml, service: a}}}", "where there is no file"),
        ("include: [compose.yaml]", "goes round in a circle"),
        (
            "include: [other.yaml]\nservices: {b: {image: y}}",
            "services.b, which is defined here too",
        ),
        (
            "services: {a: {image: x, ipc: 'service:b'}, b: {image: x}}",
            "only together with the network",
        ),
        ("services: {a: {image: x, ulimits: {nofiles: 1}}}", "which is none of"),
        (
            "services: {a: {image: x, labels: [io.drupe.pod=x]}}",
            "must not be empty or start with io.drupe.",
        ),
        (
            "services: {a: {image: x, deploy: {placement: {constraints: ['node.labels.a == 1,b']}}}}",
            "with == or !=",
        ),
        (
            "services: {a: {image: x, networks: [n], deploy: {replicas: 2}}, b: {image: x}}\nnetworks: {n: }",
            "NetworkPolicy",
        ),
    ];
    for (text, cause) in cases {
        let files = [
            ("compose.yaml", &*format!("name: a\n{text}")),
            ("other.yaml", "services: {b: {image: x}}"),
        ];
        assert_refused(project(&files, 1), cause);
    }
}

#[test]
fn swarms_placement_and_a_gpu_become_rules_for_the_scheduler() {
    let text = "name: a
x-drupe: {selector: site=barn}
services:
  each: {image: x, deploy: {mode: global, placement: {constraints: [node.platform.arch == aarch64]}}}
  many: {image: x, deploy: {replicas: 3, placement: {max_replicas_per_node: 1, preferences: [spread: node.labels.rack]}}}
  own: {image: x, deploy: {resources: {reservations: {devices: [{driver: nvidia, count: 2, capabilities: [gpu]}]}}}}";
    let items = project(&[("compose.yaml", text)], 1).unwrap();
    let find = |kind: &str, name: &str| {
        items
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
            .unwrap()["spec"]
            .clone()
    };
    let selector = |spec: &Value| {
        let affinity = &spec["template"]["spec"]["affinity"]["nodeAffinity"];
        let terms =
            &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
        terms[0]["matchExpressions"].clone()
    };
    let only = |key, value| json!([{ "key": key, "operator": "In", "values": [value] }]);
    assert_eq!(selector(&find("DaemonSet", "a-each")), only("arch", "arm64"));
    let many = find("Deployment", "a-many");
    assert_eq!((&many["replicas"], selector(&many)), (&json!(3), only("site", "barn")));
    assert_eq!(many["template"]["spec"]["topologySpreadConstraints"][0]["topologyKey"], "rack");
    let own = find("DaemonSet", "a")["template"]["spec"]["containers"][0].clone();
    assert_eq!(
        (&own["compose"]["gpus"], &own["resources"]["limits"]),
        (&json!(["0", "1"]), &json!({ "devices.drupe.io/nvidiactl": "1" }))
    );
    assert_eq!(own["compose"]["links"], json!({ "each": "a-each", "many": "a-many" }));
}

#[test]
fn the_usual_name_of_a_network_changes_nothing() {
    let plain = "name: a\nservices: {web: {image: x}}";
    let named = format!("{plain}\nnetworks: {{default: {{name: a_default}}}}");
    assert_merges_to(&[("compose.yaml", &named)], 1, plain);
}
