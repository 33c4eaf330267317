//! Tests of converting and scheduling Marathon apps.

use super::*;

fn app(mut fields: Value) -> String {
    fields["id"] = json!("/prod/web");
    fields["container"]["docker"]["image"] = json!("app:1");
    format!("{fields:#}")
}

fn place(nodes: &[(&str, &str)], fields: Value) -> Vec<Value> {
    let nodes = list(nodes.iter().map(|(name, labels)| node(name, labels)));
    pods("", &[("nodes.json", &nodes), ("app.json", app(fields).as_bytes())])
}

#[test]
fn each_operator_has_its_documented_meaning() {
    let nodes =
        [("a", "rack=rack-1,level=0.8"), ("b", "rack=rack-1"), ("c", "rack=rack-10"), ("d", "")];
    let cases = [
        (5, json!(["hostname", "UNIQUE"]), "-abcd"),
        (3, json!(["rack", "unique"]), "-ac"),
        (3, json!(["rack", "CLUSTER", "rack-10"]), "ccc"),
        (4, json!(["rack", "CLUSTER"]), "aabb"),
        (3, json!(["@hostname", "CLUSTER"]), "aaa"),
        (4, json!(["rack", "LIKE", "rack-[1-3]"]), "aabb"),
        (3, json!(["rack", "LIKE", "rack.*"]), "abc"),
        (2, json!(["rack", "UNLIKE", "rack-[1-3]"]), "cd"),
        (5, json!(["rack", "MAX_PER", "2"]), "-abcc"),
        (4, json!(["rack", "GROUP_BY"]), "abcc"),
        (4, json!(["rack", "GROUP_BY", "3"]), "--ac"),
        (1, json!(["level", "IS", "0.8001"]), "a"),
        (1, json!(["level", "IS", "0.8005"]), "a"),
        (1, json!(["level", "CLUSTER", "0.80"]), "-"),
    ];
    for (instances, constraint, expected) in cases {
        let pods = place(&nodes, json!({ "instances": instances, "constraints": [constraint] }));
        assert_eq!(places(&pods), expected, "{constraint}");
    }
}

#[test]
fn a_public_agent_requires_the_public_role() {
    let nodes = [("a", ""), ("p", "node-role.kubernetes.io/public=,public_ip=true")];
    let cases = [
        (json!({}), json!(["a"])),
        (json!({ "acceptedResourceRoles": ["*"] }), json!(["a"])),
        (json!({ "acceptedResourceRoles": ["slave_public"] }), json!(["p"])),
        (json!({ "acceptedResourceRoles": ["*", "slave_public"] }), json!(["a", "p"])),
        (json!({ "constraints": [["public_ip", "IS", "true"]] }), json!([])),
    ];
    for (fields, feasible) in cases {
        assert_eq!(place(&nodes, fields)[0]["feasible"], feasible);
    }
}

#[test]
fn an_app_becomes_a_deployment() {
    let text = app(json!({
        "cmd": "serve $PORT0 $(date)", "cpus": 0.25, "mem": 64.5, "instances": 2,
        "networks": [{ "mode": "container/bridge" }],
        "container": { "portMappings": [{ "containerPort": 8080, "hostPort": 80 }] },
        "healthChecks": [{ "protocol": "HTTP", "port": 80, "path": "/up", "gracePeriodSeconds": 5 }],
        "upgradeStrategy": { "minimumHealthCapacity": 0.5, "maximumOverCapacity": 0 },
    }));
    let deployment = convert("a.json", &text).unwrap();
    let (spec, container) =
        (&deployment["spec"], &deployment["spec"]["template"]["spec"]["containers"][0]);
    let liveness = json!({
        "httpGet": { "path": "/up", "port": 8080 },
        "initialDelaySeconds": 5, "periodSeconds": 60, "timeoutSeconds": 20, "failureThreshold": 3,
    });
    let expected = [
        (&deployment["metadata"]["name"], json!("prod-web")),
        (&spec["replicas"], json!(2)),
        (&spec["strategy"]["rollingUpdate"], json!({ "maxSurge": "0%", "maxUnavailable": "50%" })),
        (&container["command"], json!(["/bin/sh", "-c", "serve $$PORT0 $$(date)"])),
        (&container["env"][1], json!({ "name": "PORT0", "value": "80" })),
        (
            &container["ports"],
            json!([{ "containerPort": 8080, "hostPort": 80, "protocol": "TCP" }]),
        ),
        (
            &container["resources"],
            json!({ "requests": { "cpu": "250m", "memory": "66048Ki" }, "limits": { "memory": "66048Ki" } }),
        ),
        (&container["livenessProbe"], liveness),
    ];
    for (actual, expected) in expected {
        assert_eq!(*actual, expected);
    }
    let single =
        convert("a.json", &text.replace(r#""instances": 2"#, r#""instances": 1"#)).unwrap();
    assert_eq!(single["spec"]["strategy"]["rollingUpdate"]["maxSurge"], 1);
}

#[test]
fn what_cannot_be_converted_exactly_is_refused_by_name() {
    let cases = [
        (
            json!({ "constraints": [["hostname", "UNIQUE", "x"]] }),
            "a.json:3: constraints[0] has UNIQUE, which takes no value",
        ),
        (json!({ "constraints": [["rack", "MAX_PER"]] }), "needs a value"),
        (json!({ "constraints": [["rack", "IS", "{a,b}"]] }), "has IS with \"{a,b}\""),
        (json!({ "constraints": [["rack", "LIKE", "r\\d+"]] }), "matches too many values"),
        (json!({ "constraints": [["rack", "NEAR", "a"]] }), "has the operator \"NEAR\""),
        (json!({ "constraint": [] }), "did you mean constraints?"),
        (
            json!({ "acceptedResourceRoles": ["dev"] }),
            "acceptedResourceRoles has the unknown role \"dev\"",
        ),
        (
            json!({ "portDefinitions": [{ "port": 0 }] }),
            "portDefinitions[0] asks for a random port",
        ),
        (
            json!({ "container": { "docker": { "network": "BRIDGE", "portMappings": [{ "containerPort": 80 }] } } }),
            "hostPort asks for a random port",
        ),
        (
            json!({ "container": { "volumes": [{ "persistent": { "size": 1 } }] } }),
            "volumes[0].persistent is not supported",
        ),
        (json!({ "env": { "A": { "secret": "a" } } }), "env.A must be text"),
        (json!({ "cmd": "ls $MESOS_SANDBOX" }), "uses $MESOS_SANDBOX"),
        (json!({ "healthChecks": [{ "portIndex": 0 }] }), "names no port"),
        (
            json!({ "healthChecks": [{ "protocol": "COMMAND", "command": { "value": "ping $HOST" } }] }),
            "command uses $HOST",
        ),
        (json!({ "gpus": 1 }), "gpus is not supported"),
    ];
    for (fields, part) in cases {
        assert_refused(convert("a.json", &app(fields)), part);
    }
}
