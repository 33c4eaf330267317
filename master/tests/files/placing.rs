//! Tests of scheduling, through `drupe plan`.

use super::*;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const HOST: &str = "kubernetes.io/hostname";

fn pod(name: &str, app: &str, mut spec: Value) -> Value {
    let resources = spec.as_object_mut().unwrap().remove("resources");
    spec["containers"] = json!([{ "name": "c", "image": "i", "resources": resources }]);
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "app": app } }, "spec": spec })
}

fn deployment(app: &str, replicas: usize, spec: Value) -> Value {
    let template =
        json!({ "metadata": { "labels": { "app": app } }, "spec": pod("", "", spec)["spec"] });
    let spec = json!({ "replicas": replicas, "selector": { "matchLabels": { "app": app } }, "template": template });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": app }, "spec": spec })
}

fn term(app: &str, key: &str) -> Value {
    json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": key })
}

fn plan(items: impl IntoIterator<Item = Value>) -> Vec<Value> {
    pods("", &[("all.json", &list(items))])
}

/// Returns the names of the cases in which Drupe's result differs from the recording.
fn disagreements(recording: &str, count: usize) -> Vec<String> {
    let path = format!("{}/tests/files/data/{recording}.jsonl.gz", env!("CARGO_MANIFEST_DIR"));
    let cases =
        String::from_utf8(Command::new("gzip").args(["-dc", &path]).output().unwrap().stdout)
            .unwrap();
    assert_eq!(cases.lines().count(), count);
    let differs = |case: &Value| {
        let given = ["namespaces", "nodes", "pods"]
            .map(|part| case[part].as_array().cloned().unwrap_or_default());
        let [ours] = &plan(given.concat().into_iter().chain([case["pod"].clone()]))[..] else {
            panic!("{case}")
        };
        let mut feasible = case["feasible"].as_array().unwrap().clone();
        feasible.sort_by_key(Value::to_string);
        let chosen = Some(&case["chosen"]).filter(|node| !node.is_null()).unwrap_or(&ours["node"]);
        // The sentences after the first are about preemption.
        let message = case["message"].as_str().and_then(|text| text.split(". ").next());
        json!([ours["feasible"], ours["node"], ours["message"]])
            != json!([feasible, chosen, message])
    };
    let cases = cases.lines().map(|line| line.parse().unwrap());
    cases.filter(differs).map(|case| case["name"].as_str().unwrap().into()).collect()
}

/// `data/README.md` says how both recordings were made.
#[test]
fn every_recorded_case_agrees_with_kube_scheduler() {
    assert_eq!(disagreements("placement", 400), [""; 0]);
}

#[test]
fn recorded_preferences_agree_except_for_negative_namespace_selectors() {
    let names = disagreements("preferences", 362);
    let is_known = |name: &String| name == "namespaces-017" || name.starts_with("minimal-ns-");
    assert!(names.len() == 9 && names.iter().all(is_known), "{names:?}");
}

#[test]
fn pods_without_requests_spread_in_a_fleet_of_any_size() {
    for size in [3, 250] {
        let nodes = || (0..size).map(|n| node(&format!("n{n}"), ""));
        let bare = (0..2 * size).map(|n| pod(&format!("p{n}"), "a", json!({})));
        for pods in
            [plan(nodes().chain(bare)), plan(nodes().chain([deployment("a", 2 * size, json!({}))]))]
        {
            let on = |node: Value| {
                pods.iter().filter(|pod| pod["node"] == node["metadata"]["name"]).count()
            };
            let counts: Vec<_> = nodes().map(on).collect();
            let slack = usize::from(size > 100);
            assert!(counts.iter().all(|count| count.abs_diff(2) <= slack), "{counts:?}");
            assert_eq!(pods[0].get("feasible").is_some(), size <= 100);
        }
    }
}

#[test]
fn each_kind_of_preference_is_followed_and_blocks_nothing() {
    let weighed = |term| json!({ PREFERRED: [{ "weight": 10, "podAffinityTerm": term }] });
    let mut spread = term("db", "zone");
    (spread["maxSkew"], spread["whenUnsatisfiable"]) = (json!(1), json!("ScheduleAnyway"));
    let cases = [
        (json!({}), json!({ "affinity": { "podAffinity": weighed(term("db", HOST)) } }), "a"),
        (json!({}), json!({ "affinity": { "podAntiAffinity": weighed(term("db", "zone")) } }), "c"),
        (json!({}), json!({ "topologySpreadConstraints": [spread] }), "c"),
        (json!({}), json!({ "affinity": { "podAffinity": weighed(term("none", HOST)) } }), "b"),
        // The affinity rules of the existing pod apply too.
        (json!({ "podAffinity": weighed(term("web", HOST)) }), json!({}), "a"),
        (json!({ "podAffinity": { REQUIRED: [term("web", HOST)] } }), json!({}), "a"),
        (json!({ "podAntiAffinity": weighed(term("web", "zone")) }), json!({}), "c"),
    ];
    for (theirs, ours, expected) in cases {
        let nodes = [node("a", "zone=1"), node("b", "zone=1"), node("c", "zone=2")];
        let pods = [
            pod("db", "db", json!({ "nodeName": "a", "affinity": theirs })),
            pod("web", "web", ours.clone()),
        ];
        let mut nodes = nodes.map(|mut node| {
            node["status"] = json!({ "allocatable": { "cpu": 1, "memory": "1Gi" } });
            node
        });
        nodes.reverse();
        assert_eq!(places(&plan(nodes.into_iter().chain(pods))), expected, "{theirs} {ours}");
    }
}

#[test]
fn sampling_a_large_fleet_finds_the_one_preferred_node() {
    let nodes = (0..1000).map(|n| node(&format!("n{n}"), if n == 617 { "gpu=2" } else { "" }));
    let preference =
        json!({ "matchExpressions": [{ "key": "gpu", "operator": "Gt", "values": ["1"] }] });
    let likes_gpu = json!({ "affinity": { "nodeAffinity": { PREFERRED: [{ "weight": 1, "preference": preference }] } } });
    let likes_it = json!({ "affinity": { "podAffinity": { PREFERRED: [{ "weight": 1, "podAffinityTerm": term("a", HOST) }] } } });
    let work = [deployment("a", 3, likes_gpu), deployment("b", 3, likes_it)];
    assert_eq!(places(&plan(nodes.chain(work))), "n617".repeat(6));
}

#[test]
fn a_term_can_choose_namespaces_and_follow_the_pods_own_labels() {
    let mut other = pod("other", "web", json!({ "nodeName": "a" }));
    other["metadata"]["namespace"] = json!("shop");
    let cases = [
        (json!({}), json!(["a"])),
        (json!({ "namespaceSelector": {} }), json!([])),
        (
            json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": "shop" } } }),
            json!([]),
        ),
        (json!({ "namespaceSelector": { "matchLabels": { "team": "x" } } }), json!(["a"])),
        (json!({ "namespaces": ["shop"], "matchLabelKeys": ["app"] }), json!([])),
        (json!({ "namespaces": ["shop"], "mismatchLabelKeys": ["app"] }), json!(["a"])),
    ];
    for (mut term, feasible) in cases {
        (term["labelSelector"], term["topologyKey"]) = (json!({}), json!(HOST));
        let ours =
            pod("ours", "web", json!({ "affinity": { "podAntiAffinity": { REQUIRED: [term] } } }));
        assert_eq!(plan([node("a", ""), other.clone(), ours])[0]["feasible"], feasible, "{term}");
    }
}

#[test]
fn pod_affinity_can_match_a_pod_later_in_the_file() {
    let follower =
        pod("a", "a", json!({ "affinity": { "podAffinity": { REQUIRED: [term("b", HOST)] } } }));
    let leader = pod("b", "b", json!({ "nodeSelector": { "ssd": "true" } }));
    assert_eq!(places(&plan([node("x", ""), node("y", "ssd=true"), follower, leader])), "yy");
}

#[test]
fn advice_for_a_pending_pod_suggests_the_smallest_change() {
    let named = |names: &[&str]| {
        let fields: Vec<_> = names
            .iter()
            .map(|name| json!({ "key": "metadata.name", "operator": "In", "values": [name] }))
            .collect();
        json!({ "affinity": { "nodeAffinity": { REQUIRED: { "nodeSelectorTerms": [{ "matchFields": fields }] } } } })
    };
    let cases = [
        (
            json!({ "nodeSelector": { "sdd": "true" } }),
            "no node has the label `sdd`; did you mean `ssd`?",
        ),
        (
            json!({ "nodeSelector": { "site": "bran" } }),
            "no node has `site=bran`; did you mean `barn`?",
        ),
        (
            json!({ "nodeSelector": { "ssd": "true", "site": "barn" } }),
            "pi-4 would fit with ssd=true",
        ),
        (json!({ "nodeSelector": { "rack": "rack-2" } }), "pi-4 would fit with rack=rack-2"),
        (
            json!({ "nodeSelector": { "ssd": "true" }, "nodeName": "pi5" }),
            "no node is named `pi5`; did you mean `pi-5`?",
        ),
        (
            json!({ "resources": { "limits": { "memory": "1.5Gi" } } }),
            "pi-4 would fit with 512Mi more of memory free",
        ),
        (
            named(&["pi-5"]),
            "pi-5 would fit if it were uncordoned and with a toleration of slow:NoSchedule",
        ),
        (named(&["pi-4", "pi-5"]), "the pod's matchFields ask for two names at once"),
    ];
    let (mut four, mut five) =
        (node("pi-4", "ssd=false,site=barn,rack=rack-1"), node("pi-5", "ssd=true"));
    four["status"] = json!({ "capacity": { "memory": "1Gi" } });
    five["spec"] =
        json!({ "unschedulable": true, "taints": [{ "key": "slow", "effect": "NoSchedule" }] });
    for (spec, advice) in cases {
        assert_eq!(plan([four.clone(), five.clone(), pod("p", "p", spec)])[0]["advice"], advice);
    }
}

#[test]
fn a_misspelt_or_oversized_rule_is_refused() {
    let annotated = |annotations: Value| {
        let mut pod = pod("p", "p", json!({}));
        pod["metadata"]["annotations"] = annotations;
        pod
    };
    let mut on_the_workload = deployment("a", 1, json!({}));
    on_the_workload["metadata"]["annotations"] = json!({ "drupe.io/plane": "control" });
    let mut huge = deployment("a", 10_000, json!({}));
    huge["spec"]["template"]["metadata"]["annotations"] = json!({ "note": "x".repeat(10_000) });
    let cores =
        json!({ "matchExpressions": [{ "key": "cores", "operator": "Gt", "values": ["2", "5"] }] });
    let cases = [
        (annotated(json!({ "drupe.io/role": "public" })), "did you mean drupe.io/roles?"),
        (
            annotated(json!({ "drupe.io/roles": "slave-public" })),
            "has the unknown role \"slave-public\"",
        ),
        (
            annotated(json!({ "drupe.io/plane": "controlPlane" })),
            "choose from control, data, router",
        ),
        (
            annotated(json!({ "drupe.io/collections": "/a,".repeat(40) + "/b" })),
            "has over 32 paths",
        ),
        (huge, "is over 64 MiB in its 10000 copies"),
        (on_the_workload, "metadata.annotations.drupe.io/plane has no effect here"),
        (
            pod("p", "p", json!({ "affinity": { "podAntiAfinity": {} } })),
            "did you mean podAntiAffinity?",
        ),
        (
            pod("p", "p", json!({ "affinity": { "nodeAffinity": { REQUIRED: {} } } })),
            "needs at least one term",
        ),
        (
            pod(
                "p",
                "p",
                json!({ "affinity": { "nodeAffinity": { REQUIRED: { "nodeSelectorTerms": [cores] } } } }),
            ),
            "one whole number",
        ),
        (
            pod("p", "p", json!({ "topologySpreadConstraints": [term("p", HOST)] })),
            "maxSkew must be 1 or more",
        ),
    ];
    for (manifest, part) in cases {
        assert_refused(convert("a.json", &manifest.to_string()), part);
    }
}

#[test]
fn a_spread_that_honours_taints_ignores_cordoned_nodes() {
    let mut nodes = ["a", "b"].map(|name| node(name, &format!("site={name}")));
    nodes[1]["spec"]["unschedulable"] = json!(true);
    let mut spread = term("web", "site");
    (spread["maxSkew"], spread["whenUnsatisfiable"]) = (json!(1), json!("DoNotSchedule"));
    spread["nodeTaintsPolicy"] = json!("Honor");
    let web = deployment("web", 2, json!({ "topologySpreadConstraints": [spread] }));
    assert_eq!(places(&plan(nodes.into_iter().chain([web]))), "aa");
}
