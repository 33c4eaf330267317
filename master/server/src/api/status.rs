//! Serves the part of `drupe status` that is about nodes and pods. It reads only the unsettled ones.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use drupe_core::authorization::Permissions;
use drupe_core::store::{Store, Term};
use drupe_model::api::status::{Problems, Status};
use drupe_model::{Key, Kind, Node, Packed, Pod};

use super::{Answer, Api, in_background};

/// The objects of a kind that a user may list.
pub struct Visible {
    pub settled: usize,
    pub unsettled: Vec<Packed>,
}

/// Returns the objects that have the term, of those that the user may list. Also returns how many
/// objects of the kind the user may list in all.
pub fn visible_with(
    store: &Store,
    kind: Kind,
    term: &Term,
    user: &Permissions,
) -> (Vec<Packed>, usize) {
    let may_list = |namespace: &str| user.check("list", &Key::new(kind, namespace, ""), "").is_ok();
    let counts =
        BTreeMap::from_iter(store.counts_by_namespace(kind).filter(|(it, _)| may_list(it)));
    let found = store.unsorted_with(kind, term).filter(|it| counts.contains_key(it.namespace()));
    (found.cloned().collect(), counts.values().sum())
}

impl Visible {
    pub fn new(store: &Store, kind: Kind, user: &Permissions) -> Self {
        let (unsettled, all) = visible_with(store, kind, &Term::Unsettled, user);
        Self { settled: all - unsettled.len(), unsettled }
    }

    /// Returns the unsettled objects, sorted by key.
    pub fn sorted(mut self) -> impl Iterator<Item = Packed> {
        self.unsettled.sort_by_cached_key(|it| it.unpack().key());
        self.unsettled.into_iter()
    }
}

pub async fn read(State(api): State<Arc<Api>>, Extension(user): Extension<Permissions>) -> Answer {
    user.check("list", &Key::new(Kind::Node, "", ""), "")?;
    let job = api.engine.call(move |cluster, _| {
        Ok([Kind::Node, Kind::Pod].map(|kind| Visible::new(&cluster.store, kind, &user)))
    });
    let [nodes, pods] = job.await?;
    Ok(Json(in_background(move || summarize(nodes, pods)).await?).into_response())
}

fn summarize(nodes: Visible, pods: Visible) -> Status {
    let (mut problems, mut down) = (Problems::default(), HashSet::new());
    let mut status = Status {
        nodes: nodes.settled + nodes.unsettled.len(),
        pods: pods.settled,
        pods_ready: pods.settled,
        ..Status::default()
    };
    for node in nodes.sorted().filter_map(|it| it.get::<Node>()) {
        problems.note_node(&node);
        down.extend((!node.is_ready()).then(|| node.metadata.name.clone()));
    }
    for pod in
        pods.sorted().filter_map(|it| it.get::<Pod>()).filter(|pod| !pod.metadata.is_deleted())
    {
        problems.note_pod(&pod, |name| !down.contains(name));
        status.pods += usize::from(!pod.is_finished() && !pod.is_idle());
        status.pods_ready += usize::from(pod.ready_since().is_some());
    }
    Status { nodes_ready: status.nodes - down.len(), problems: problems.into_sorted(), ..status }
}
