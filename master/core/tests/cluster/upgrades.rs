//! The order in which boards download and install an upgrade.

use drupe_model::{Kind, Node, Upgrade};
use drupe_wire::report::Reported;
use drupe_wire::upgrade::{Part, Phase, UpgradeStatus};
use serde_json::{Value, json};

use crate::harness::Harness;

fn fleet(names: &[&str]) -> Harness {
    let mut fleet = Harness::new(names);
    for board in fleet.boards.values_mut() {
        (board.facts.image, board.facts.image_version) = ("drupe-arm64".into(), "2".into());
    }
    fleet.settle();
    fleet
}

fn start(fleet: &mut Harness, stages: &str, mut spec: Value) {
    spec["version"] = json!("3");
    spec["files"] = json!([{ "platform": "drupe-arm64", "sha256": "a".repeat(64), "bytes": 1 }]);
    let metadata = json!({ "name": "os", "annotations": { "drupe.io/stages": stages } });
    fleet.apply(json!({ "apiVersion": "drupe.io/v1", "kind": "Upgrade", "metadata": metadata, "spec": spec }));
}

/// Returns one character for each board: `-` for no order, `f` if it may fetch, and `g` if it may
/// go ahead and install.
fn orders(fleet: &Harness) -> String {
    let sign =
        |node: &Node| node.orders().next().map_or('-', |it| if it.may_install { 'g' } else { 'f' });
    fleet.all::<Node>().iter().map(sign).collect()
}

fn report_phase(fleet: &mut Harness, names: &str, phase: Phase) {
    let id = fleet.all::<Upgrade>()[0].metadata.uid.clone();
    for name in names.split(' ') {
        let status =
            UpgradeStatus { part: Part::Os, id: id.to_string(), phase, ..UpgradeStatus::default() };
        fleet.boards.get_mut(name).unwrap().extra_items = vec![Reported::Upgrade(status)];
    }
    fleet.settle();
}

fn counts(fleet: &Harness) -> [u32; 5] {
    let it = &fleet.all::<Upgrade>()[0].status;
    [it.updated, it.pending, it.failed, it.offline, it.skipped]
}

#[test]
fn an_upgrade_follows_its_stages_and_respects_max_unavailable() {
    let mut fleet = fleet(&["a", "b", "c", "d", "e"]);
    fleet.label("c", json!({ "canary": "true" }));
    fleet.disconnect("e");
    start(&mut fleet, "canary=true", json!({ "maxUnavailable": 2 }));
    assert_eq!(orders(&fleet), "--f--");
    // The board has not been allowed to install yet, so this report is ignored.
    report_phase(&mut fleet, "c", Phase::Done);
    assert_eq!(orders(&fleet), "--f--");
    report_phase(&mut fleet, "c", Phase::Fetched);
    report_phase(&mut fleet, "c", Phase::Done);
    assert_eq!(orders(&fleet), "ff-f-");

    report_phase(&mut fleet, "a b d", Phase::Fetched);
    fleet.disconnect("a");
    assert_eq!(orders(&fleet), "gg-f-");
    fleet.restart();
    for name in ["b", "c", "d"] {
        fleet.connect(name);
    }
    assert_eq!(orders(&fleet), "gg-f-");
    fleet.connect("a");
    report_phase(&mut fleet, "a b", Phase::Done);
    report_phase(&mut fleet, "d", Phase::Done);
    assert_eq!(counts(&fleet), [4, 0, 0, 1, 0]);
    fleet.connect("e");
    assert_eq!(orders(&fleet), "----f");
}

#[test]
fn a_board_that_fails_or_never_returns_halts_the_upgrade() {
    let mut fleet = fleet(&["a", "b", "c"]);
    start(&mut fleet, "100%", json!({}));
    report_phase(&mut fleet, "a b c", Phase::Fetched);
    fleet.disconnect("a");
    fleet.wait(86_400);
    assert_eq!((orders(&fleet), counts(&fleet)), ("gff".into(), [0, 2, 1, 0, 0]));

    fleet.connect("a");
    report_phase(&mut fleet, "a", Phase::Done);
    report_phase(&mut fleet, "b", Phase::Failed);
    assert_eq!((orders(&fleet), counts(&fleet)), ("--f".into(), [1, 1, 1, 0, 0]));
    let writes = fleet.writes;
    for phase in [Phase::Fetching, Phase::Done, Phase::Trial] {
        report_phase(&mut fleet, "b", phase);
    }
    assert_eq!(fleet.writes, writes);
}

#[test]
fn deleting_an_upgrade_cancels_it_on_every_board_that_is_not_installing_yet() {
    let mut fleet = fleet(&["a", "b", "c"]);
    start(&mut fleet, "100%", json!({ "maxUnavailable": 2 }));
    report_phase(&mut fleet, "a b c", Phase::Fetched);
    report_phase(&mut fleet, "a", Phase::Installing);
    fleet.disconnect("b");
    fleet.delete(Kind::Upgrade, "os");
    assert_eq!(orders(&fleet), "g--");
}

#[test]
fn an_upgrade_skips_newer_boards_and_other_systems_and_can_be_paused() {
    let mut fleet = fleet(&["a", "b", "c", "d"]);
    fleet.boards.get_mut("a").unwrap().facts.image_version = "10".into();
    fleet.boards.get_mut("b").unwrap().facts.image.clear();
    fleet.boards.get_mut("c").unwrap().facts.image_version = "3".into();
    fleet.settle();
    start(&mut fleet, "100%", json!({ "paused": true }));
    assert_eq!((orders(&fleet), counts(&fleet)), ("----".into(), [1, 1, 0, 0, 2]));
    fleet.patch(
        Kind::Upgrade,
        "os",
        json!({ "spec": { "paused": false, "allowDowngrade": true } }),
    );
    assert_eq!(orders(&fleet), "f--f");
}

#[test]
fn a_reboot_waits_for_the_disruption_budgets_of_the_boards_pods() {
    let mut fleet = fleet(&["a", "b", "c"]);
    fleet.apply(crate::harness::deployment("v1", 2, json!({})));
    assert_eq!(fleet.places(), "ab");
    let spec = json!({ "maxUnavailable": 1, "selector": {} });
    let metadata = json!({ "name": "web", "namespace": "default" });
    fleet.apply(json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec }));
    start(&mut fleet, "100%", json!({ "maxUnavailable": 3 }));
    report_phase(&mut fleet, "a b c", Phase::Fetched);
    assert_eq!(orders(&fleet), "gfg");
    let progress =
        fleet.cluster.progress(&drupe_model::Key::new(Kind::Upgrade, "", "os"), fleet.now);
    assert!(
        progress.unwrap().notes.contains(&"b waits for the disruption budget default/web".into())
    );
    report_phase(&mut fleet, "a", Phase::Done);
    assert_eq!(orders(&fleet).chars().nth(1), Some('g'));
}

#[test]
fn a_widened_upgrade_shows_no_old_counts_while_a_large_fleet_is_counted() {
    let names = Vec::from_iter((0..150).map(|number| format!("board-{number}")));
    let mut fleet = fleet(&Vec::from_iter(names.iter().map(String::as_str)));
    fleet.keeps_controller_state = true;
    fleet.label("board-0", json!({ "canary": "true" }));
    start(&mut fleet, "10%", json!({ "selector": { "matchLabels": { "canary": "true" } } }));
    assert_eq!(counts(&fleet), [0, 1, 0, 0, 0]);

    let mut changed = json!(fleet.all::<Upgrade>()[0]);
    (changed["apiVersion"], changed["kind"]) = (json!("drupe.io/v1"), json!("Upgrade"));
    changed["spec"]["selector"] = json!({});
    fleet.write(changed);
    fleet.cluster.settle(fleet.now);
    assert_eq!(counts(&fleet), [0; 5]);
    fleet.settle();
    assert_eq!(counts(&fleet), [0, 150, 0, 0, 0]);
}
