//! Crash: how a container ended with an error, kept on the master.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::time::{Time, age};

/// How a container ended with an error, and what it wrote last. It can be read while the board is offline.
#[schema(kind, keep_empty)]
pub struct Crash {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The pod's name.
    pub pod: String,
    /// The container's name.
    pub container: String,
    /// The pod's node.
    pub node_name: String,
    /// The process's exit code.
    pub exit_code: i32,
    /// `Error`, `OOMKilled` or `StartError`.
    pub reason: String,
    /// When the container ended, by the board's clock.
    pub finished_at: Option<Time>,
    /// The last lines of the container's log.
    pub lines: Vec<String>,
}

impl Resource for Crash {
    const API: Api = Api { verbs: &["delete", "get", "list", "watch"], ..Api::NAMESPACED };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Node", |it, _| it.node_name.clone()),
        Column::new("Container", |it, _| it.container.clone()),
        Column::new("Code", |it, _| it.exit_code.to_string()),
        Column::new("Reason", |it, _| it.reason.clone()),
        Column::new("Age", |it, now| age(it.finished_at.or(it.metadata.creation_timestamp), now)),
        Column::new("Last Line", |it, _| it.lines.last().cloned().unwrap_or_default()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] =
        &[("pod", |it| it.pod.clone()), ("nodeName", |it| it.node_name.clone())];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.lines
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, _: &mut Findings) {}

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}
