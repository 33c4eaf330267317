//! Values for some of a DaemonSet's boards, and edits of configuration that are rolled out.

use drupe_model::{ConfigMap, Kind, Labels, Pod, Secret};
use drupe_wire::encode;
use serde_json::json;

use crate::harness::{Harness, daemon_set, deployment, yaml};

fn set_values(harness: &mut Harness, name: &str, spec: &str) {
    harness.apply(yaml(Kind::Override, name, &format!("spec: {{daemonSet: web, {spec}}}")));
}

fn set_secret(harness: &mut Harness, value: &str) {
    harness.apply(yaml(Kind::Secret, "keys", &format!("stringData: {{A: {value}}}")));
}

/// Returns the variable `A` of each pod, with `-` where it is not set.
fn values(harness: &Harness) -> String {
    let pods = harness.boards.values().flat_map(|board| board.pods());
    let value = |pod: drupe_wire::assignment::Pod| {
        let found = pod.containers[0].env.iter().find(|(name, _)| name == "A");
        found.map_or("-".into(), |(_, value)| value.clone())
    };
    Vec::from_iter(pods.map(value)).join(" ")
}

fn fleet() -> Harness {
    let mut harness = Harness::new(&["a", "b", "c"]);
    harness.label("a", json!({ "site": "oslo", "room": "lab" }));
    harness.label("b", json!({ "site": "oslo" }));
    harness.apply(daemon_set("v1", json!({})));
    harness
}

#[test]
fn a_board_beats_a_selector_and_a_narrow_selector_beats_a_wide_one() {
    let mut harness = fleet();
    set_values(
        &mut harness,
        "1",
        "nodeSelector: {matchLabels: {site: oslo, room: lab}}, env: {A: lab}",
    );
    set_values(&mut harness, "2", "nodeSelector: {matchLabels: {site: oslo}}, env: {A: oslo}");
    assert_eq!(values(&harness), "lab oslo -");
    set_values(&mut harness, "3", "nodeSelector: {}, env: {A: $(all)}");
    set_values(&mut harness, "0", "nodeName: b, env: {A: own}");
    assert_eq!(values(&harness), "lab own $(all)");

    harness.label("a", json!({ "room": null }));
    harness.delete(Kind::Override, "3");
    harness.apply(daemon_set("v2", json!({})));
    assert_eq!(values(&harness), "oslo own -");
    assert!(harness.progress(Kind::DaemonSet).is_done);
}

#[test]
fn a_change_reaches_only_its_board_and_has_a_trial() {
    let mut harness = fleet();
    for node in ["a", "b", "c"] {
        set_values(&mut harness, node, &format!("nodeName: {node}, env: {{A: {node}}}"));
    }
    harness.wait(3600);
    harness.boards.values_mut().for_each(|board| board.items_received = 0);
    set_values(&mut harness, "b", "nodeName: b, env: {A: crashing}");
    let told = harness.boards.iter().filter(|(_, board)| board.items_received > 0);
    assert_eq!(Vec::from_iter(told.map(|(name, _)| name)), ["b"]);
    let fallback = harness.boards["b"].pods().remove(0).trial.unwrap().fallback;
    assert_eq!(fallback.containers[0].env, [("A".into(), "b".into())]);

    // One board's mistake holds up no other board's values.
    set_values(&mut harness, "c", "nodeName: c, env: {A: new}");
    set_values(&mut harness, "b", "nodeName: b, env: {A: mended}");
    assert_eq!(values(&harness), "a mended new");
}

#[test]
fn a_shared_value_that_makes_one_board_roll_back_goes_to_no_other() {
    let mut harness = fleet();
    set_values(&mut harness, "all", "nodeSelector: {}, env: {A: crashing}");
    harness.wait(3600);
    harness.restart();
    ["a", "b", "c"].into_iter().for_each(|name| _ = harness.connect(name));
    harness.wait(3600);
    assert_eq!(values(&harness), "crashing - -");
    assert!(harness.progress(Kind::DaemonSet).is_halted);
    set_values(&mut harness, "all", "nodeSelector: {}, env: {A: good}");
    assert_eq!(values(&harness), "good good good");
}

#[test]
fn new_values_do_not_make_a_broken_version_count_as_rolled_out() {
    let mut harness = fleet();
    let mut narrowed = daemon_set("broken", json!({}));
    narrowed["spec"]["template"]["spec"]["nodeSelector"] = json!({ "room": "lab" });
    harness.apply(narrowed);
    set_values(&mut harness, "a", "nodeName: a, env: {A: new}");
    assert_eq!((&*harness.places(), &*values(&harness)), ("abc", "new - -"));
}

#[test]
fn a_board_gets_no_secret_by_claiming_a_label() {
    let mut harness = Harness::new(&["liar"]);
    harness.join("real", Labels::from([("site".into(), "oslo".into())]));
    harness.boards.get_mut("liar").unwrap().facts.declared =
        [("site".into(), "oslo".into())].into();
    harness.apply(daemon_set("v1", json!({})));
    set_secret(&mut harness, "hunter2");
    set_values(
        &mut harness,
        "oslo",
        "nodeSelector: {matchLabels: {site: oslo}}, secretName: keys, secretEnv: [A], secretFiles: {/key: A}",
    );
    assert_eq!(values(&harness), "- hunter2");
    let sent =
        Vec::from_iter(harness.boards["liar"].items().flat_map(|item| encode(&item).to_vec()));
    assert!(!String::from_utf8_lossy(&sent).contains("hunter2"));

    harness.delete(Kind::Node, "liar");
    harness.join("liar", Labels::from([("site".into(), "oslo".into())]));
    assert_eq!(values(&harness), "hunter2 hunter2");
}

#[test]
fn the_old_secret_is_kept_for_a_rollback_and_no_longer() {
    let mut harness = fleet();
    set_secret(&mut harness, "old");
    set_values(
        &mut harness,
        "oslo",
        "nodeSelector: {matchLabels: {site: oslo}}, secretName: keys, secretEnv: [A]",
    );
    harness.wait(3600);
    set_secret(&mut harness, "crashing");
    assert_eq!(values(&harness), "crashing old -");
    let fallback = harness.boards["a"].pods().remove(0).trial.unwrap().fallback;
    assert_eq!(fallback.containers[0].env, [("A".into(), "old".into())]);

    set_secret(&mut harness, "new");
    harness.wait(3600);
    assert_eq!((&*values(&harness), harness.all::<Secret>().len()), ("new new -", 1));
}

#[test]
fn a_workload_can_ask_that_an_edit_of_its_config_map_is_rolled_out() {
    let pace = json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } });
    for mut workload in
        [daemon_set("v1", pace.clone()), deployment("v1", 3, json!({ "strategy": pace }))]
    {
        let mut harness = Harness::new(&["a", "b", "c"]);
        let edit = |harness: &mut Harness, value: &str| {
            harness.apply(yaml(Kind::ConfigMap, "settings", &format!("data: {{A: {value}}}")));
            harness.wait(3600);
        };
        workload["metadata"]["annotations"] = json!({ "drupe.io/roll-out-config": "true" });
        workload["spec"]["revisionHistoryLimit"] = json!(1);
        workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
            json!([{ "configMapRef": { "name": "settings" } }]);
        edit(&mut harness, "old");
        harness.apply(workload.clone());
        edit(&mut harness, "crashing");
        assert_eq!(values(&harness).matches("old").count(), 2, "{}", values(&harness));

        ["v1", "v2", "v3", "new"].into_iter().for_each(|value| edit(&mut harness, value));
        let pods = harness.all::<Pod>();
        harness.apply(workload);
        assert_eq!((&*values(&harness), harness.all::<Pod>()), ("new new new", pods));
        assert_eq!(harness.all::<ConfigMap>().len(), 2, "only the history's one version is kept");
    }
}

#[test]
fn a_plan_restarts_only_the_boards_whose_values_change() {
    let mut harness = fleet();
    set_secret(&mut harness, "hunter2");
    set_values(&mut harness, "1", "nodeName: a, secretName: keys, secretEnv: [A]");
    set_values(&mut harness, "2", "nodeName: b, env: {A: own}");
    let restarted = |changes: &[_]| {
        Vec::from_iter(harness.plan(changes).pods.into_iter().filter_map(|pod| pod.node)).join(" ")
    };
    assert_eq!(restarted(&[]), "");
    let change = yaml(Kind::Override, "2", "spec: {daemonSet: web, nodeName: b, env: {A: new}}");
    assert_eq!(restarted(&[change]), "b");
    assert_eq!(restarted(&[daemon_set("v2", json!({}))]), "a b c");
}
