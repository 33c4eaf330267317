//! Claims, and the PersistentVolumes that remember where their data is.

use drupe_model::kinds::persistent_volume_claim::{MOVE_ANNOTATION, MovePhase};
use drupe_model::{Kind, PersistentVolume, PersistentVolumeClaim, Time};
use drupe_wire::assignment::{Assigned, Volume};
use serde_json::{Value, json};

use crate::harness::{Harness, deployment, node, pod};

fn claim(spec: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "data", "namespace": "default" }, "spec": spec })
}

fn database() -> Value {
    let mut pod = pod(
        "db",
        json!({ "volumes": [{ "name": "d", "persistentVolumeClaim": { "claimName": "data" } }] }),
    );
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": "d", "mountPath": "/d" }]);
    pod
}

fn mounted(harness: &Harness, board: &str) -> Option<Volume> {
    harness.boards[board].pods()[0].containers[0].mounts[0].volume.clone()
}

/// Returns a cluster in which a deleted claim's data is on `b`, and the scheduler would now prefer
/// `a`.
fn with_deleted_claim() -> (Harness, Option<Volume>) {
    let mut harness = Harness::new(&["b"]);
    harness.apply(claim(json!({})));
    harness.apply(database());
    let volume = mounted(&harness, "b");
    harness.delete(Kind::Pod, "db");
    harness.delete(Kind::PersistentVolumeClaim, "data");
    harness.join("a", Default::default());
    (harness, volume)
}

#[test]
fn a_recreated_claim_gets_its_old_data_back() {
    let (mut harness, volume) = with_deleted_claim();
    assert_eq!(harness.all::<PersistentVolume>()[0].status.phase, "Released");
    harness.restart();
    ["a", "b"].into_iter().for_each(|name| _ = harness.connect(name));
    harness.apply(node("b", json!({ "unschedulable": true })));
    harness.write(claim(json!({})));
    harness.apply(database());
    assert_eq!(harness.places(), "-");
    harness.apply(node("b", json!({})));
    assert_eq!(mounted(&harness, "b"), volume);
    assert_eq!(harness.boards["b"].pods()[0].filled_claims.len(), 1);
}

#[test]
fn deleting_a_claim_waits_for_its_pod_and_no_new_pod_gets_it() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(claim(json!({})));
    harness.apply(database());
    harness.delete(Kind::PersistentVolumeClaim, "data");
    let mut second = database();
    second["metadata"]["name"] = json!("second");
    harness.apply(second);
    assert_eq!((harness.all::<PersistentVolumeClaim>().len(), &*harness.places()), (1, "-a"));
    harness.apply(claim(json!({})));
    assert_eq!(harness.places(), "aa", "writing it again cancels the deletion");
    harness.delete(Kind::PersistentVolumeClaim, "data");
    ["db", "second"].into_iter().for_each(|name| harness.delete(Kind::Pod, name));
    assert_eq!(harness.all::<PersistentVolumeClaim>(), []);
}

#[test]
fn an_erasure_waits_for_its_board_and_never_affects_a_new_claim() {
    let (mut harness, volume) = with_deleted_claim();
    harness.boards.get_mut("b").unwrap().level = 1;
    harness.connect("b");
    harness.delete(Kind::PersistentVolume, &harness.all::<PersistentVolume>()[0].metadata.name);
    assert!(!harness.boards["b"].items().any(|item| matches!(item, Assigned::Erase(_))));

    harness.apply(node("a", json!({ "unschedulable": true })));
    harness.apply(claim(json!({})));
    harness.apply(database());
    assert_ne!(mounted(&harness, "b"), volume);
    harness.restart();
    assert_eq!(harness.all::<PersistentVolume>().len(), 2);
    harness.boards.get_mut("b").unwrap().level = 2;
    harness.connect("b");
    assert_eq!(
        Vec::from_iter(harness.all::<PersistentVolume>().iter().map(|it| &*it.status.phase)),
        ["Bound"]
    );
}

#[test]
fn of_two_claims_that_want_one_volume_at_once_only_one_gets_it() {
    let (mut harness, _) = with_deleted_claim();
    let name = harness.all::<PersistentVolume>()[0].metadata.name.clone();
    let taking = |own: &str| {
        let mut claim = claim(json!({ "volumeName": name }));
        claim["metadata"]["name"] = json!(own);
        claim
    };
    harness.write(taking("first"));
    assert!(
        harness
            .try_write(taking("second"))
            .unwrap_err()
            .contains("bound to persistentvolumeclaim/first")
    );
    harness.apply(claim(json!({})));
    let claims = harness.all::<PersistentVolumeClaim>();
    assert_eq!(Vec::from_iter(claims.iter().map(|it| &*it.status.volume_name)), ["", &name]);
}

#[test]
fn a_volume_that_moved_to_another_namespace_cannot_be_mounted_from_the_old_one() {
    let (mut harness, given) = with_deleted_claim();
    harness
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "other" } }));
    let mut taking =
        claim(json!({ "volumeName": harness.all::<PersistentVolume>()[0].metadata.name }));
    taking["metadata"]["namespace"] = json!("other");
    harness.apply(taking);

    let (mut own, mut thief) = (claim(json!({})), database());
    own["metadata"]["name"] = json!("own");
    thief["spec"]["nodeName"] = json!("b");
    thief["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] = json!("own");
    let container = &mut thief["spec"]["containers"][0];
    container["volumeMounts"][0]["subPath"] = json!("loot");
    container["compose"] = json!({ "relativeMounts": { "/d": { "formerClaim": "data" } } });
    harness.apply(own);
    harness.apply(thief);
    assert_ne!(mounted(&harness, "b"), given);
}

/// Returns a cluster in which a Deployment has its data on `a`, and `b` is free.
fn with_workload() -> Harness {
    let (mut harness, mut workload) = (Harness::new(&["a"]), deployment("db", 1, json!({})));
    workload["spec"]["template"]["spec"] = database()["spec"].take();
    harness.apply(claim(json!({})));
    harness.apply(workload);
    harness.join("b", Default::default());
    harness
}

fn move_to(harness: &mut Harness, node: Option<&str>) -> PersistentVolumeClaim {
    let patch = json!({ "metadata": { "annotations": { MOVE_ANNOTATION: node } } });
    harness.patch(Kind::PersistentVolumeClaim, "data", patch);
    harness.get("data")
}

fn phase(harness: &Harness) -> Option<MovePhase> {
    harness.get::<PersistentVolumeClaim>("data").status.moving.map(|it| it.phase)
}

/// The nodes of all PersistentVolumes, with `!` after each that is being erased.
fn copies(harness: &Harness) -> Vec<String> {
    let mark = |it: &PersistentVolume| if it.metadata.is_deleted() { "!" } else { "" };
    let volumes = harness.all::<PersistentVolume>();
    let mut all =
        Vec::from_iter(volumes.iter().map(|it| format!("{}{}", it.node().unwrap(), mark(it))));
    all.sort();
    all
}

fn is_held(harness: &Harness, board: &str) -> bool {
    !harness.boards[board].pods()[0].missing_references.is_empty()
}

#[test]
fn a_move_outlives_the_master_and_erases_the_old_copy_only_after_the_new_one_is_whole() {
    let mut harness = with_workload();
    harness.disconnect("b");
    move_to(&mut harness, Some("b"));
    assert_eq!((phase(&harness), &*harness.places()), (Some(MovePhase::Waiting), "a"));
    harness.connect("b");
    harness.wait(6);
    harness.restart();
    ["a", "b"].into_iter().for_each(|name| _ = harness.connect(name));
    assert_eq!((phase(&harness), &*harness.places()), (Some(MovePhase::Copying), "b"));
    assert!(is_held(&harness, "b") && copies(&harness) == ["a"]);

    let claim = harness.get("data");
    harness.disconnect("a");
    harness.cluster.store.update_move(&claim, |it| it.has_copy = true);
    harness.cluster.store.complete_move(&claim, String::new(), Time(0));
    harness.settle();
    assert!(!is_held(&harness, "b") && phase(&harness).is_none());
    assert_eq!(copies(&harness), ["a!", "b"]);
    harness.connect("a");
    assert_eq!(copies(&harness), ["b"]);
}

#[test]
fn a_cancelled_move_goes_back_and_its_late_copy_counts_for_nothing() {
    let mut harness = with_workload();
    let first = move_to(&mut harness, Some("b"));
    harness.cluster.store.update_move(&first, |it| it.has_copy = true);
    harness.disconnect("b");
    move_to(&mut harness, None);
    assert!(!is_held(&harness, "a"));
    assert_eq!(copies(&harness), ["a", "b!"]);

    move_to(&mut harness, Some("b"));
    harness.connect("b");
    harness.wait(6);
    harness.cluster.store.complete_move(&first, String::new(), Time(0));
    harness.settle();
    assert_eq!((phase(&harness), copies(&harness)), (Some(MovePhase::Copying), vec!["a".into()]));

    // The new board has refused, so what it has under that name is not this move's to erase.
    let second = harness.get("data");
    harness.disconnect("b");
    harness.cluster.store.update_move(&second, |it| it.phase = MovePhase::Undoing);
    harness.settle();
    harness.wait(6);
    assert_eq!((phase(&harness), copies(&harness)), (Some(MovePhase::Failed), vec!["a".into()]));
    assert!(!is_held(&harness, "a"));
}

#[test]
fn a_move_that_would_strand_its_workload_does_not_begin() {
    let mut harness = with_workload();
    let cause = |harness: &mut Harness, node: &str| {
        let moving = move_to(harness, Some(node)).status.moving.unwrap();
        assert_eq!(moving.phase, MovePhase::Blocked);
        assert!(harness.boards["a"].pods().iter().all(|it| it.missing_references.is_empty()));
        moving.message
    };
    assert_eq!(cause(&mut harness, "c"), "there is no node c");
    harness.apply(node("b", json!({ "unschedulable": true })));
    assert!(cause(&mut harness, "b").contains("could not run on b"));
    harness.join("old", Default::default());
    harness.downgrade("old");
    assert!(cause(&mut harness, "old").contains("upgrade the agent"));
    harness.apply(node("b", json!({})));
    harness.apply(database());
    assert!(cause(&mut harness, "b").contains("no workload would replace pod/db"));
    assert_eq!(harness.boards["a"].pods().len(), 2);
}

#[test]
fn a_move_waits_for_room_on_the_new_board() {
    let mut harness = with_workload();
    let container =
        json!({ "name": "main", "image": "i", "resources": { "requests": { "cpu": "600m" } } });
    let template = json!({ "spec": { "containers": [container] } });
    harness.patch(Kind::Deployment, "web", json!({ "spec": { "template": template } }));
    harness.apply(pod("other", json!({ "nodeName": "b", "resources": container["resources"] })));
    let moving = move_to(&mut harness, Some("b")).status.moving.unwrap();
    assert_eq!(moving.message, "b has too little free cpu for the claim's pods");
    harness.delete(Kind::Pod, "other");
    harness.wait(6);
    assert_eq!(phase(&harness), Some(MovePhase::Copying));
}
