//! Node groups. Each machine here is an agent that a provisioner script starts and stops.

use crate::prelude::*;

const PROVISIONER: &str = r#"#!/bin/sh
echo "$1 $2 $DRUPE_GROUP $DRUPE_NUMBER" >>calls
case $1 in
start)
    [ "$DRUPE_PARAMETER_SITE" != 'no; $power' ] || { echo the switch is off >&2; exit 3; }
    DRUPELET --name "$2" --state-dir "$2" --label "site=$DRUPE_PARAMETER_SITE" 2>"$2.log" &
    echo $! >"$2.pid" ;;
stop) [ ! -e "$2.pid" ] || { kill "$(cat "$2.pid")"; rm -r "$2.pid" "$2"; } ;;
esac
"#;

fn master_with_a_provisioner() -> Daemon {
    sh("mkdir provisioners");
    sandbox::write(
        "provisioners/agent",
        PROVISIONER.replace("DRUPELET", &drupelet("", "").get_program().to_string_lossy()),
    );
    sh("chmod +x provisioners/agent");
    master_with("--provisioner-dir provisioners")
}

fn group(site: &str) -> Value {
    json!({
        "apiVersion": "drupe.io/v1", "kind": "NodeGroup", "metadata": { "name": "spare" },
        "spec": {
            "max": 3, "idleSeconds": 2, "provisioner": "agent", "parameters": { "site": site },
            "nodeLabels": { "kind": "spare" }, "taints": [{ "key": "spare", "effect": "NoSchedule" }],
        },
    })
}

#[test]
fn a_group_grows_for_pods_that_would_fit_and_shrinks_when_idle_or_told_to() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master_with_a_provisioner());
    apply(&group("barn"));
    apply(&pod("intolerant", json!({})));
    let alone = json!([{ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": "kubernetes.io/hostname" }]);
    let spec = json!({
        "nodeSelector": { "kind": "spare" }, "tolerations": [{ "key": "spare", "operator": "Exists" }],
        "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": alone } },
    });
    apply(&deployment("web", 2, spec));
    wait_for_places("web", &["spare-1", "spare-2"]);
    assert_eq!(
        (column("nodes -l site=barn,drupe.io/group=spare", 0).len(), column("tokens", 0).len()),
        (2, 0)
    );
    assert_has(&drupe("delete nodegroup spare").fails(), "set its min and max to 0");

    assert_has(&drupe("scale nodegroup/spare --replicas 4").fails(), "must be from 0 to 3");
    kubectl("scale nodegroup/spare --replicas 1").succeeds();
    wait_for_places("web", &["Pending", "spare-1"]);
    kubectl(r#"patch nodegroup spare --type merge -p {"spec":{"replicas":null}}"#).succeeds();
    wait_for_places("web", &["spare-1", "spare-2"]);

    drupe("delete deployment web").succeeds();
    eventually_eq(|| [column("nodes", 0), column("nodegroups", 1)].concat(), ["0"]);
    let calls = "      1 start spare-1 spare 1\n      2 start spare-2 spare 2\n      1 stop spare-1 spare 1\n      2 stop spare-2 spare 2\n";
    assert_eq!(sh("sort calls | uniq -c"), calls);
    drupe("delete nodegroup spare").succeeds();
}

#[test]
fn a_provisioner_that_fails_says_why_and_is_not_called_again_at_once() {
    sandboxed!();
    let _master = master_with_a_provisioner();
    let mut broken = group("no; $power");
    broken["spec"]["min"] = json!(1);
    apply(&broken);
    eventually(
        || drupe("describe nodegroup spare").succeeds(),
        |page| page.contains("the switch is off"),
    );
    eventually_eq(|| column("nodegroups", 1), ["0"]);
    assert_eq!(sh("cut -d' ' -f1 calls"), "start\nstop\n");

    // A group with many failing machines must not keep another group from being provisioned.
    let mut lost = group("");
    lost["metadata"]["name"] = json!("lost");
    lost["spec"] = json!({ "min": 9, "max": 9, "provisioner": "nonesuch" });
    apply(&lost);
    broken["metadata"]["name"] = json!("next");
    apply(&broken);
    eventually_eq(|| sh("grep -c next-1 calls || true"), "2\n");

    broken["spec"]["provisioner"] = json!("../../bin/sh");
    assert_has(
        &drupe("apply -f").arg(sandbox::write("group.json", broken.to_string())).fails(),
        "no folder",
    );
    let ada = User::add("ada", "--role admin");
    assert_has(&ada.drupe("get nodegroups").fails(), "lacks the role admin");
    assert_has(&drupe("get events").succeeds(), "the switch is off");
    assert!(!ada.drupe("get events").succeeds().contains("the switch is off"));
}

#[test]
fn a_machine_that_keeps_its_card_joins_again_each_time_that_the_group_starts_it() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master_with_a_provisioner());
    // This provisioner only switches the power, which the test does for it.
    sandbox::write("provisioners/agent", "#!/bin/sh\n");
    let scale_to = |replicas: u32| {
        let mut group = group("");
        group["spec"]["replicas"] = json!(replicas);
        apply(&group);
    };
    let join_token = token("--label drupe.io/group=spare");
    let card = sandbox::write("settings.toml", format!("token = '{join_token}'\n"));
    for _ in 0..2 {
        scale_to(1);
        let _board = agent("spare-1", "--config settings.toml");
        wait_for_node("spare-1", "Ready");
        assert!(!std::fs::read_to_string(&card).unwrap().contains(&join_token));
        scale_to(0);
        eventually_eq(|| column("nodes", 0).len(), 0);
    }
}
