//! How long pushed images stay.

use drupe_model::meta::Metadata;
use drupe_model::{Image, Kind};
use serde_json::json;

use crate::harness::{Harness, daemon_set};

#[test]
fn a_built_image_stays_while_a_revision_has_it_and_a_pushed_one_for_good() {
    let mut harness = Harness::new(&["a"]);
    let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
    let reference = |digit| format!("drupe.internal/default/good@{}", digest(digit));
    for (digit, built) in [("1", true), ("2", true), ("3", true), ("4", false)] {
        let metadata = Metadata {
            name: digit.into(),
            namespace: "default".into(),
            uid: digit.into(),
            creation_timestamp: Some(harness.now.wall),
            ..Metadata::default()
        };
        let (repository, digest) = ("good".into(), digest(digit));
        harness.cluster.store.put(Image {
            metadata,
            repository,
            digest,
            built,
            ..Image::default()
        });
    }
    for digit in ["1", "2"] {
        harness.apply(daemon_set(&reference(digit), json!({})));
        harness.wait(600);
    }
    let names = |it: &Harness| {
        String::from_iter(it.all::<Image>().into_iter().map(|it| it.metadata.name.to_string()))
    };
    assert_eq!(names(&harness), "1234");
    harness.wait(3600);
    assert_eq!(names(&harness), "124");
    harness.delete(Kind::DaemonSet, "web");
    harness.wait(3700);
    assert_eq!(names(&harness), "4");
}
