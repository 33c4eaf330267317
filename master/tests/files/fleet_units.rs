//! Tests of converting and scheduling CoreOS fleet units.

use super::*;

fn unit(rules: &str) -> String {
    format!(
        "[Service]\nExecStart=/usr/bin/docker run app\n[X-Fleet]\n{}\n",
        rules.replace(" / ", "\n")
    )
}

fn machines() -> Vec<u8> {
    list([
        node("a", "disk=SSD,region=east"),
        node("b", "region=east"),
        node("c", "disk=SSD,region=west"),
    ])
}

#[test]
fn metadata_is_and_across_keys_and_or_within_one() {
    let cases = [
        ("MachineMetadata=\"region=east\" \"disk=SSD\"", "a"),
        ("MachineMetadata=region=east / X-ConditionMachineMetadata=region=west", "abc"),
        ("MachineMetadata=\"region=east\" \"disk=SSD\" / MachineMetadata=region=west", "ac"),
        ("MachineMetadata=disk=ssd", ""),
        ("MachineMetadata=region=%i", "c"),
    ];
    for (rules, expected) in cases {
        let text = unit(&format!("{rules} / Global=no / Global=YES"));
        assert_eq!(
            places(&pods("", &[("m.json", &machines()), ("x@west.service", text.as_bytes())])),
            expected,
            "{rules}"
        );
    }
}

#[test]
fn instances_of_a_template_conflict_with_each_other_and_with_whoever_names_them() {
    let (template, plain) = (unit("X-Conflicts=web@*.service"), unit(""));
    let instances = " -f web@1.service -f web@2.service -f web@3.service -f web@4.service";
    assert_eq!(
        places(&pods(instances, &[("m.json", &machines()), ("web@.service", template.as_bytes())])),
        "-abc"
    );

    let conflicting = unit("Conflicts=monitor* other.service / MachineMetadata=region=west");
    let files = [
        ("m.json", &machines()[..]),
        ("a.service", conflicting.as_bytes()),
        ("monitoring.service", plain.as_bytes()),
    ];
    assert_eq!(pods("", &files)[1]["feasible"], json!(["a", "b"]));
}

#[test]
fn machine_of_places_a_unit_with_its_target_or_leaves_it_pending() {
    let (follower, target) =
        (unit("X-ConditionMachineOf=db@%i.service"), unit("X-ConditionMachineID=b"));
    let files = [
        ("m.json", &machines()[..]),
        ("a@1.service", follower.as_bytes()),
        ("a@2.service", follower.as_bytes()),
        ("db@1.service", target.as_bytes()),
    ];
    assert_eq!(places(&pods("", &files)), "-bb");
}

#[test]
fn a_docker_run_becomes_a_container() {
    let text = r#"[Service]
ExecStartPre=-/usr/bin/docker rm %p
ExecStartPre=/usr/bin/docker pull ${IMAGE}
ExecStart=/bin/sh -c 'exec docker run --rm -it --name %p -p 127.0.0.1:53:5353/udp -v /srv:/data:ro \
  -m128m --cpus=0.5 -e "A=b c" -e B --pid host ${IMAGE} serve --id %i'
ExecStop=/usr/bin/docker container stop -t 300 %p
Environment=IMAGE=app:1 B=2
"#;
    let spec = convert("dns@1.service", text).unwrap()["spec"]["template"]["spec"].take();
    let container = json!({
        "name": "dns-1", "image": "app:1", "imagePullPolicy": "Always", "args": ["serve", "--id", "1"],
        "env": [{ "name": "A", "value": "b c" }, { "name": "B", "value": "2" }],
        "ports": [{ "containerPort": 5353, "hostIP": "127.0.0.1", "hostPort": 53, "protocol": "UDP" }],
        "resources": { "limits": { "cpu": "0.5", "memory": "128Mi" }, "requests": { "cpu": "0", "memory": "0" } },
        "volumeMounts": [{ "name": "volume-1", "mountPath": "/data", "readOnly": true }],
    });
    let volumes = json!([{ "name": "volume-1", "hostPath": { "path": "/srv" } }]);
    assert_eq!(
        spec,
        json!({ "containers": [container], "hostPID": true, "terminationGracePeriodSeconds": 300, "volumes": volumes })
    );
}

#[test]
fn what_fleet_would_drop_or_drupe_cannot_do_is_refused_by_name() {
    for pair in ["a=1 b=2", "a=1,b=2", "a=", "=1", "a", "\"a=1\" b=2"] {
        assert_refused(
            convert("a.service", &unit(&format!("MachineMetadata={pair}"))),
            "a.service:4: MachineMetadata has",
        );
    }
    let rules = [
        ("MachineMetadata='a=1'", "MachineMetadata cannot be converted"),
        ("MachineMetadata=\"site=New York\"", "MachineMetadata cannot be converted"),
        ("MachineMetaData=a=1", "did you mean MachineMetadata?"),
        ("Replaces=b.service", "Replaces is not supported"),
        ("Global=ture", "must be true or false"),
        ("Conflicts=web[1", "has a [ with no ]"),
        ("MachineID=x / Global=true", "MachineID cannot be combined with"),
        ("MachineOf=b.service / Global=true", "MachineOf cannot be combined with Global"),
        ("MachineOf=b.service / Conflicts=b*", "that Conflicts keeps away"),
        ("MachineOf=b.service / MachineOf=c.service", "MachineOf is not supported a second time"),
        ("MachineOf=%n", "names the unit itself"),
    ];
    for (rules, part) in rules {
        assert_refused(convert("a.service", &unit(rules)), part);
    }
    let commands = [
        ("/bin/sleep 1", "must be the unit's one `docker run`"),
        ("docker run --link db app", "has --link, which is not supported"),
        ("docker run -p 80 app", "picks no port"),
        ("docker run -v data:/data app", "/HOST-PATH"),
        ("docker run -e IP=${COREOS_PUBLIC_IPV4} app", "uses $COREOS_PUBLIC_IPV4"),
        ("docker run -h %H app", "has %H"),
        ("/bin/sh -c 'docker run app; rm x'", "is a shell script"),
        ("/bin/sh -c 'docker run app # old'", "is a shell script"),
        ("docker run App", "once converted, spec.template.spec.containers[0].image"),
    ];
    for (command, part) in commands {
        assert_refused(convert("a.service", &format!("[Service]\nExecStart={command}")), part);
    }
    assert_refused(convert("a.service.decorator", "MachineMetadata=a=1"), "only a piece of a unit");
}
