//! Tests of `drupe convert` on Compose files.

use super::*;

/// Converts a stack and returns its objects, with the DaemonSet last. `web` holds extra keys for
/// the service `web`, and `rest` is appended to the file.
fn stack(web: &str, rest: &str) -> Result<Value, String> {
    let file = format!("name: farm\nservices:\n  web: {{image: x, {web}}}\n{rest}");
    let list: Value =
        drupe("convert -o json", &[("compose.yaml", file.as_bytes())])?.parse().unwrap();
    Ok(list["items"].clone())
}

fn pod_spec(web: &str, rest: &str) -> Value {
    stack(web, rest).unwrap().as_array().unwrap().last().unwrap()["spec"]["template"]["spec"]
        .clone()
}

#[test]
fn each_syntax_has_the_same_meaning_as_in_compose() {
    let port = |host, inside| json!({ "hostPort": host, "containerPort": inside });
    let cases = [
        (
            "ports: [22:22, '81-82:91-92']",
            "/ports",
            json!([port(22, 22), port(81, 91), port(82, 92)]),
        ),
        (
            "ports: ['[::1]:53:54/udp']",
            "/ports/0",
            json!({ "hostIP": "::1", "hostPort": 53, "containerPort": 54, "protocol": "UDP" }),
        ),
        (
            "expose: [80, 10000-20000/udp, 53-54/UDP]",
            "/ports/2",
            json!({ "containerPort": 54, "protocol": "UDP" }),
        ),
        ("ports: [{target: 80, published: '8080'}]", "/ports/0", port(8080, 80)),
        (
            "environment: {A: no, B: 1, C: $$(B)}",
            "/env",
            json!([{ "name": "A", "value": "no" }, { "name": "B", "value": "1" }, { "name": "C", "value": "$$(B)" }]),
        ),
        ("environment: [A=b=c, UNSET]", "/env", json!([{ "name": "A", "value": "b=c" }])),
        (r#"command: a "b c" d\ e"#, "/args", json!(["a", "b c", "d e"])),
        ("entrypoint: '', command: [a]", "/command", json!(["a"])),
        (
            "volumes: ['/:/host:ro,rslave']",
            "/volumeMounts/0/mountPropagation",
            json!("HostToContainer"),
        ),
        (
            "volumes: [{type: bind, source: /, target: /h, bind: {propagation: rslave}}]",
            "/volumeMounts/0/mountPropagation",
            json!("HostToContainer"),
        ),
        (
            "volumes: [{type: volume, target: /d, volume: {}}]",
            "/volumeMounts/0/mountPath",
            json!("/d"),
        ),
        ("volumes: [../a/./b/../c/:/d]", "/volumeMounts/0/subPath", json!("files-up/a/c")),
        (
            "devices: [{source: /dev/ttyUSB0, target: /dev/zigbee, permissions: rwm}]",
            "/compose/devices",
            json!({ "/dev/zigbee": "/dev/ttyUSB0" }),
        ),
        (
            "command: 'login --as ada ${PASSWORD:-hunter}2'",
            "/args",
            json!(["login", "--as", "ada", "$(DRUPE_WORD_0)"]),
        ),
        ("restart: no", "/compose/restart", json!("Never")),
        ("privileged: yes", "/securityContext/privileged", json!(true)),
        (
            "healthcheck: {test: [CMD, a], interval: 1m30s}",
            "/readinessProbe/periodSeconds",
            json!(90),
        ),
        ("healthcheck: {disable: true}", "/readinessProbe", Value::Null),
        (
            "deploy: {resources: {limits: {cpus: 0.5, memory: 64M}}}",
            "/resources/limits",
            json!({ "cpu": "0.5", "memory": "64Mi" }),
        ),
        (
            "devices: [/dev/ttyUSB0:/dev/zigbee]",
            "/resources/limits",
            json!({ "devices.drupe.io/ttyUSB0": "1" }),
        ),
        (
            "container_name: a, networks: {default: {aliases: [b]}}",
            "/compose/aliases",
            json!(["web", "a", "b"]),
        ),
    ];
    for (web, path, expected) in cases {
        assert_eq!(
            pod_spec(web, "")["containers"][0].pointer(path).unwrap_or(&Value::Null),
            &expected,
            "{web}"
        );
    }
}

#[test]
fn the_selector_comes_from_the_file_or_the_flag() {
    assert_eq!(pod_spec("", "")["affinity"], Value::Null);
    assert_eq!(
        pod_spec("", "x-drupe: {selector: {ssd: true}}"),
        pod_spec("", "x-drupe: {selector: ssd=true}")
    );
    let file = b"{name: a, services: {a: {image: x}}, x-drupe: {selector: site=field}}";
    let fleet = list([
        node("a", "site=barn"),
        node("b", "site=field"),
        node("c", "site=barn"),
        node("d", "node-role.kubernetes.io/public="),
    ]);
    for (flag, expected) in
        [("", "b"), (" --node-selector site=barn", "ac"), (" --node-selector site!=barn", "b")]
    {
        assert_eq!(
            places(&pods(flag, &[("nodes.json", &fleet), ("compose.yaml", file)])),
            expected
        );
    }
}

#[test]
fn unsupported_settings_are_refused_by_name() {
    let cases = [
        ("ports: ['1-999:1-999']", "", "up to 256"),
        ("enviroment: {}", "", "did you mean environment?"),
        ("volumes_from: [a]", "", "services.web.volumes_from is not supported"),
        ("volumes: [data:/d]", "", "not under the file's volumes"),
        ("volumes: [./absent:/d:ro]", "", "where there is no file"),
        ("volumes: [~/a:/d]", "", "home folder"),
        ("volumes: ['${UNSET}:/d']", "", "SOURCE:/PATH"),
        ("env_file: absent", "", "does not exist"),
        ("depends_on: [wbe]", "", "did you mean web?"),
        ("depends_on: [db]", "  db: {image: x, network_mode: 'service:web'}", "in a cycle"),
        (
            "depends_on: {db: {condition: service_healthy}}",
            "  db: {image: x, healthcheck: {disable: true}}",
            "whose healthcheck is turned off",
        ),
        ("user: '${WHO:?say who}'", "", "needs WHO in the environment or in .env: say who"),
        ("networks: [n]", "", "is not one of the file's networks"),
        // Ignoring any of these mistakes would deploy the stack to every board.
        ("x-drupe: {selector: a=b}", "", "belongs at the top"),
        ("", "x-drup: {selector: a=b}", "did you mean x-drupe?"),
        ("", "x-drupe: {selecter: a=b}", "did you mean selector?"),
        ("", "x-drupe: {selector: '${UNSET}'}", "would be every board"),
        ("deploy: {placement: {constraints: [a]}}", "", "node.labels.NAME"),
    ];
    for (web, rest, part) in cases {
        assert_refused(stack(web, rest), part);
    }
}

#[test]
fn local_files_are_embedded_up_to_a_limit_and_an_empty_folder_is_a_volume() {
    let file =
        b"{name: a, services: {a: {image: x, volumes: ['${PWD}/key@.bin:/k:ro', './data:/data']}}}";
    let convert = |size| {
        drupe("convert -o json", &[("compose.yaml", file), ("key@.bin", &vec![0xff; size])])
            .map(|text| text.parse::<Value>().unwrap())
    };
    let items = convert(3).unwrap()["items"].take();
    assert_eq!(items[0]["data"], json!({ "0": "////" }));
    assert_eq!(items[1]["spec"]["storageClassName"], "each-board");
    assert_refused(convert(128 * 1024 + 1), "over 128 KiB");
}

#[test]
fn volumes_with_similar_names_get_different_claims() {
    let items = stack("volumes: [a_b:/1, a-b:/2, ./a/b:/3]", "volumes: {a_b: , a-b: }").unwrap();
    assert_eq!(items.as_array().unwrap().len(), 4);
    assert_eq!(items[1]["metadata"]["name"], "farm.a-b");
}

/// Changing these names would give existing stacks empty volumes instead of their data.
#[test]
fn the_names_of_claims_stay_as_they_are() {
    let items = stack("volumes: [a_b:/1, /2, ./a/b:/3]", "volumes: {a_b: }").unwrap();
    assert_eq!(
        [0, 1, 2].map(|i| &items[i]["metadata"]["name"]),
        ["farm.a-b-6ad2d193", "farm.a0b4c553", "farm.project.files"]
    );
    let container = &items[3]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["volumeMounts"][2]["subPath"], "files/a/b");
    assert_eq!(container["compose"]["relativeMounts"]["/3"]["formerClaim"], "farm.a-b-ef41b4f9");
}

#[test]
fn a_stack_can_name_its_pull_secrets() {
    assert_eq!(
        pod_spec("", "x-drupe: {pull-secrets: [ghcr]}")["imagePullSecrets"],
        json!([{ "name": "ghcr" }])
    );
}

#[test]
fn the_daemon_set_does_not_depend_on_secret_values() {
    let with = |value: &str| {
        let file =
            b"{name: a, services: {a: {image: x, env_file: a@.env, volumes: ['./a@.env:/e:ro']}}}";
        let list = drupe(
            "convert -o json",
            &[("compose.yaml", file), ("a@.env", format!("A={value}").as_bytes())],
        );
        list.unwrap().parse::<Value>().unwrap()["items"][2].take()
    };
    assert_eq!(with("hunter2")["kind"], "DaemonSet");
    assert_eq!(with("hunter2"), with("hunter3"));
}

#[test]
fn a_stack_for_armv7_does_not_select_a_pi_zero() {
    assert_eq!(pod_spec("platform: linux/arm/v7", "")["nodeSelector"]["arch"], "armv7");
    assert_eq!(pod_spec("platform: linux/arm/v6", "")["nodeSelector"]["arch"], Value::Null);
}

#[test]
fn the_namespace_flag_applies_to_a_converted_stack() {
    let file = b"{name: a, services: {a: {image: x}}}";
    let list = drupe("convert -o json -n shop", &[("compose.yaml", file)]).unwrap();
    assert_eq!(list.parse::<Value>().unwrap()["items"][0]["metadata"]["namespace"], "shop");
}

#[test]
fn a_password_that_equals_another_argument_goes_in_the_secret() {
    for command in
        ["'login --user admin --password ${PW}'", "[login, --user, admin, --password, '${PW}']"]
    {
        for password in ["admin", "min"] {
            let file = format!("{{name: a, services: {{a: {{image: x, command: {command}}}}}}}");
            let variables = format!("PW={password}");
            let files = [("compose.yaml", file.as_bytes()), (".env", variables.as_bytes())];
            let list: Value = drupe("convert -o json", &files).unwrap().parse().unwrap();
            let args = &list["items"][1]["spec"]["template"]["spec"]["containers"][0]["args"];
            assert_eq!(*args, json!(["login", "--user", "admin", "--password", "$(DRUPE_WORD_0)"]));
        }
    }
}
