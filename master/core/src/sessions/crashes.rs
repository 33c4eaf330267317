//! Keeps the last few crashes of each pod.

use drupe_model::hash::short_hash;
use drupe_model::meta::Metadata;
use drupe_model::{Crash, Kind, Object, Pod, Time, Typed};
use drupe_wire::report;
use drupe_wire::text::sanitize;

use super::untrusted::word;
use crate::store::Store;

/// It is more than a board reports, so that a crash which was dropped is not reported again.
const KEPT: usize = report::CRASHES_OF_POD + 2;
const MAX_LINES: usize = 10;

pub fn record(store: &mut Store, node: &str, mut reported: Vec<report::Crash>, now: Time) {
    reported.truncate(report::MAX_CRASHES);
    reported.sort_by(|a, b| a.exit.finished.cmp(&b.exit.finished));
    for crash in reported {
        let Some(pod) = store
            .pods_on(node)
            .find(|pod| pod.metadata.uid == crash.pod && !pod.metadata.is_deleted())
        else {
            continue;
        };
        let mut new = Object::from(convert(&crash, pod));
        if store.get(&new.key()).is_some()
            || crate::admission::require_room(store, &new.key()).is_err()
        {
            continue;
        }
        let mut earlier =
            Vec::from_iter(store.dependents(&pod.metadata).filter_map(Crash::from_object));
        earlier
            .sort_by_key(|it| std::cmp::Reverse((it.metadata.creation_timestamp, it.finished_at)));
        let dropped = Vec::from_iter(
            earlier.into_iter().skip(KEPT - 1).map(|it| it.metadata.key(Kind::Crash)),
        );
        dropped.iter().for_each(|key| store.remove(key));
        store.init_metadata(&mut new, now);
        store.put(new);
    }
}

fn convert(report::Crash { container, id, exit, .. }: &report::Crash, pod: &Pod) -> Crash {
    let own = &pod.metadata;
    let name = format!(
        "{}.{}",
        own.name[..own.name.floor_char_boundary(200)].trim_end_matches(['-', '.']),
        short_hash(id)
    );
    let metadata = Metadata {
        name: name.into(),
        namespace: own.namespace.clone(),
        labels: own.labels.clone(),
        owner_references: vec![own.as_controller(Kind::Pod)].into(),
        ..Metadata::default()
    };
    Crash {
        metadata,
        pod: own.name.to_string(),
        container: sanitize(container),
        node_name: pod.spec.node_name.to_string(),
        exit_code: exit.code,
        reason: word(&exit.reason).into(),
        finished_at: exit.finished.parse().ok().filter(|time| *time >= Time(0)),
        lines: exit.message.lines().take(MAX_LINES).map(sanitize).collect(),
    }
}
