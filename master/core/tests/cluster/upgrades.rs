//! Whose turn it is in an upgrade.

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

/// For each board: `-` with no order, `f` if it may fetch, and `g` if it may go.
fn orders(fleet: &Harness) -> String {
    let sign =
        |node: &Node| node.orders().next().map_or('-', |it| if it.may_install { 'g' } else { 'f' });
    fleet.all::<Node>().iter().map(sign).collect()
}

fn tell(fleet: &mut Harness, names: &str, phase: Phase) {
    let id = fleet.all::<Upgrade>()[0].metadata.uid.clone();
    for name in names.split(' ') {
        let standing =
            UpgradeStatus { part: Part::Os, id: id.clone(), phase, ..UpgradeStatus::default() };
        fleet.boards.get_mut(name).unwrap().lies = vec![Reported::Upgrade(standing)];
    }
    fleet.settle();
}

fn counts(fleet: &Harness) -> [u32; 5] {
    let it = &fleet.all::<Upgrade>()[0].status;
    [it.updated, it.pending, it.failed, it.offline, it.skipped]
}

#[test]
fn boards_go_by_stages_and_no_more_reboot_than_allowed() {
    let mut fleet = fleet(&["a", "b", "c", "d", "e"]);
    fleet.label("c", json!({ "canary": "true" }));
    fleet.disconnect("e");
    start(&mut fleet, "canary=true", json!({ "maxUnavailable": 2 }));
    assert_eq!(orders(&fleet), "--f--");
    // It has not had its turn.
    tell(&mut fleet, "c", Phase::Done);
    assert_eq!(orders(&fleet), "--f--");
    tell(&mut fleet, "c", Phase::Fetched);
    tell(&mut fleet, "c", Phase::Done);
    assert_eq!(orders(&fleet), "ff-f-");

    tell(&mut fleet, "a b d", Phase::Fetched);
    fleet.disconnect("a");
    assert_eq!(orders(&fleet), "gg-f-");
    fleet.restart();
    for name in ["b", "c", "d"] {
        fleet.connect(name);
    }
    assert_eq!(orders(&fleet), "gg-f-");
    fleet.connect("a");
    tell(&mut fleet, "a b", Phase::Done);
    tell(&mut fleet, "d", Phase::Done);
    assert_eq!(counts(&fleet), [4, 0, 0, 1, 0]);
    fleet.connect("e");
    assert_eq!(orders(&fleet), "----f");
}

#[test]
fn a_board_that_fails_or_never_returns_halts_it() {
    let mut fleet = fleet(&["a", "b", "c"]);
    start(&mut fleet, "100%", json!({}));
    tell(&mut fleet, "a b c", Phase::Fetched);
    fleet.disconnect("a");
    fleet.wait(86_400);
    assert_eq!((orders(&fleet), counts(&fleet)), ("gff".into(), [0, 2, 1, 0, 0]));

    fleet.connect("a");
    tell(&mut fleet, "a", Phase::Done);
    tell(&mut fleet, "b", Phase::Failed);
    assert_eq!((orders(&fleet), counts(&fleet)), ("--f".into(), [1, 1, 1, 0, 0]));
    let writes = fleet.writes;
    for phase in [Phase::Fetching, Phase::Done, Phase::Trial] {
        tell(&mut fleet, "b", phase);
    }
    assert_eq!(fleet.writes, writes);
}

#[test]
fn a_deleted_upgrade_is_taken_back_from_every_board_that_has_not_begun() {
    let mut fleet = fleet(&["a", "b", "c"]);
    start(&mut fleet, "100%", json!({ "maxUnavailable": 2 }));
    tell(&mut fleet, "a b c", Phase::Fetched);
    tell(&mut fleet, "a", Phase::Installing);
    fleet.disconnect("b");
    fleet.delete(Kind::Upgrade, "os");
    assert_eq!(orders(&fleet), "g--");
}

#[test]
fn newer_boards_and_those_of_another_system_are_left_out_and_a_pause_holds() {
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
