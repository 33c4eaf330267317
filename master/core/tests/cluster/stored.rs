//! A store of format 1 loses nothing when it is read and written again.

use std::collections::BTreeSet;

use drupe_model::api::backup;
use drupe_model::{Kind, Object, Packer};
use serde_json::{Value, json};

use crate::harness::{Harness, pod, yaml};

#[test]
fn every_stored_kind_is_read_whole_and_written_the_same() {
    let samples: [&[u8]; 10] = [
        include_bytes!("../../../../tests/golden/busy-1.backup"),
        include_bytes!("../../../../tests/golden/volumes-1.backup"),
        include_bytes!("../../../../tests/golden/network-1.backup"),
        include_bytes!("../../../../tests/golden/jobs-1.backup"),
        include_bytes!("../../../../tests/golden/stateful-sets-1.backup"),
        include_bytes!("../../../../tests/golden/budgets-1.backup"),
        include_bytes!("../../../../tests/golden/policies-1.backup"),
        include_bytes!("../../../../tests/golden/values-1.backup"),
        include_bytes!("../../../../tests/golden/move-1.backup"),
        include_bytes!("../../../../tests/golden/images-1.backup"),
    ];
    let mut objects = Vec::new();
    for sample in samples {
        let mut visit = |name: &str, json: &str| {
            objects.push((name.to_owned(), json.to_owned()));
            Ok(())
        };
        backup::read(sample, &mut visit).unwrap();
    }
    let (mut lacking, mut packer) =
        (BTreeSet::from_iter(Kind::ALL.iter().copied()), Packer::default());
    for (name, json) in &objects {
        let (kind, json) = (name.split('/').next().unwrap(), json.parse::<Value>().unwrap());
        let object = Object::deserialize(Kind::from_name(kind).unwrap(), &json).unwrap();
        assert_eq!(object.to_stored().unwrap().to_json(), json, "{name}");
        assert_eq!(packer.pack(&object).unpack().to_json(), object.to_json(), "{name}");
        lacking.remove(&object.kind());
    }
    // An Event is never stored. A new kind needs a new sample.
    assert_eq!(lacking, [Kind::Event].into());
}

#[test]
fn pods_of_an_older_store_do_not_get_the_grants_of_a_default_account() {
    let mut harness = Harness::new(&["a"]);
    harness.apply(yaml(Kind::Grant, "ci", "spec: {subject: default/default, role: admin}"));
    harness.apply(pod("p", json!({})));
    harness.restart();
    harness.connect("a");
    assert_ne!(harness.boards["a"].pods()[0].api_token, "");
    let classes =
        Vec::from_iter(harness.cluster.store.list(Kind::PriorityClass, None).map(Object::key));
    classes.iter().for_each(|key| harness.cluster.store.remove(key));
    harness.restart();
    harness.connect("a");
    assert_eq!(harness.boards["a"].pods()[0].api_token, "");
}
