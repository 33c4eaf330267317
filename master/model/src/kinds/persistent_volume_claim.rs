//! PersistentVolumeClaim: asks for a volume whose data outlives the pods that use it.

use drupe_macros::schema;
use drupe_wire::names;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::defaulted::Defaulted;
use crate::kinds::persistent_volume::{AccessMode, EACH_BOARD, NODE_ANNOTATION, phase_text};
use crate::meta::Metadata;
use crate::pod_spec::affinity::NodeTerm;
use crate::pod_spec::container::ResourceRequirements;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::schema::string_enums;
use crate::selector::LabelSelector;
use crate::validate::label_selector;

/// The annotation that names the node to which a claim and its data should move.
pub const MOVE_ANNOTATION: &str = "drupe.io/move-to";

/// Asks for a volume whose data outlives the pods that use it.
#[schema(kind, keep_empty)]
pub struct PersistentVolumeClaim {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// The desired state.
    #[field(proto = 2)]
    pub spec: ClaimSpec,
    /// The observed state. Only the master writes it.
    #[field(proto = 3)]
    pub status: ClaimStatus,
}

/// What a PersistentVolumeClaim asks for.
#[schema]
pub struct ClaimSpec {
    /// The access modes. Only an NFS volume can be on several boards at once.
    #[field(proto = 1)]
    pub access_modes: Vec<AccessMode>,
    /// The requested size. It is not enforced.
    #[field(proto = 2)]
    pub resources: ResourceRequirements,
    /// The storage class. `each-board` gives each board its own volume. A class that does not exist
    /// gives a volume on the pod's board.
    #[field(proto = 5)]
    pub storage_class_name: Defaulted<String>,
    /// The name of an existing PersistentVolume to bind to.
    #[field(proto = 3)]
    pub volume_name: String,
    /// Labels that the PersistentVolume must have.
    #[field(proto = 4)]
    pub selector: Option<LabelSelector>,

    #[field(proto = 6, unsupported = Refuse, default = "Filesystem")]
    volume_mode: String,
    #[field(proto = 7, unsupported = Refuse)]
    data_source: Value,
    #[field(proto = 8, unsupported = Refuse)]
    data_source_ref: Value,
    #[field(proto = 9, unsupported = Refuse)]
    volume_attributes_class_name: String,
}

/// Where a claim's data is. The fields that pods need are copied from the PersistentVolume.
#[schema]
pub struct ClaimStatus {
    /// `Pending` until a pod has used the claim, and then `Bound`.
    pub phase: String,
    /// The claim's PersistentVolume.
    pub volume_name: String,
    /// The volume's name on the board.
    pub handle: String,
    /// Whether a pod has run with the volume.
    pub has_data: bool,
    /// Set if the claim needs a PersistentVolume that an administrator wrote.
    pub reach: Option<VolumeReach>,
    /// Set while the annotation `drupe.io/move-to` names a node that does not have the data.
    pub moving: Option<Move>,
}

/// A claim's move to another board.
#[schema]
pub struct Move {
    /// The node that has the data.
    pub from: String,
    /// The node that is to get it.
    pub to: String,
    /// How far the move has come.
    pub phase: MovePhase,
    /// What the move waits for, or why it has failed.
    pub message: String,
    /// Tells this move from an earlier one between the same nodes.
    pub id: String,
    /// Whether the new board has a volume for this move, which is erased if the move is undone.
    pub has_copy: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum MovePhase {
    /// No move has this phase. It keeps every other phase from being left out as the default.
    #[default]
    Unknown,
    Waiting,
    /// The move cannot begin until a person changes something.
    Blocked,
    Stopping,
    Copying,
    Undoing,
    Failed,
}

string_enums!(MovePhase);

impl MovePhase {
    /// Whether the claim's pods are held back.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Stopping | Self::Copying | Self::Undoing)
    }
}

/// The boards that can use a claim's PersistentVolume, or any of those that it could get.
#[schema]
pub struct VolumeReach {
    /// Whether there is such a volume.
    pub exists: bool,
    /// A node must match one of these terms, if there are any.
    pub node_selector_terms: Vec<NodeTerm>,
    /// Whether pods on several boards can use the volume.
    pub shared: bool,
}

impl Resource for PersistentVolumeClaim {
    const API: Api = Api::NAMESPACED;
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Status", |it, _| {
            phase_text(&it.metadata, if it.is_moving() { "Moving" } else { &it.status.phase })
        }),
        Column::new("Node", |it, _| it.node().unwrap_or_default().into()),
        Column::new("StorageClass", |it, _| it.spec.storage_class_name.to_string()),
        Column::AGE,
        Column::wide("Volume", |it, _| it.status.volume_name.clone()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        if !self.spec.volume_name.is_empty() {
            findings.name("spec.volumeName", &self.spec.volume_name, names::dns_name);
        }
        if let Some(node) = self.destination() {
            findings.name(
                &format!("metadata.annotations.{MOVE_ANNOTATION}"),
                node,
                names::node_name,
            );
        }
        self.spec.selector.iter().for_each(|it| label_selector("spec.selector", it, findings));
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        // Keep the node annotation, so that replacing the manifest does not separate a pod from its
        // data.
        self.metadata
            .annotations
            .extend(old.node().map(|node| (NODE_ANNOTATION.into(), node.into())));
        // Writing a claim cancels its pending deletion. Otherwise a claim that the user still wants
        // would silently disappear later.
        self.metadata.deletion_timestamp = None;
        // The claim may have got the default class.
        if self.spec.storage_class_name.is_unset() && !old.is_on_each_board() {
            self.spec.storage_class_name = old.spec.storage_class_name.clone();
        }
        let is_same = self.is_on_each_board() == old.is_on_each_board();
        require_unchanged(is_same, "spec.storageClassName", "cannot change")
    }
}

impl PersistentVolumeClaim {
    pub fn is_on_each_board(&self) -> bool {
        *self.spec.storage_class_name == EACH_BOARD
    }

    pub fn destination(&self) -> Option<&str> {
        self.metadata.annotations.get(MOVE_ANNOTATION).map(String::as_str)
    }

    pub fn is_moving(&self) -> bool {
        self.status.moving.as_ref().is_some_and(|it| it.phase.is_under_way())
    }

    /// Whether the claim leaves its pods free to run on several boards.
    pub fn spans_boards(&self) -> bool {
        self.is_on_each_board() || self.status.reach.as_ref().is_some_and(|it| it.shared)
    }

    pub fn node(&self) -> Option<&str> {
        self.metadata
            .annotations
            .get(NODE_ANNOTATION)
            .filter(|_| !self.spans_boards())
            .map(String::as_str)
    }
}

impl VolumeReach {
    pub fn admits(&self, node: &Metadata) -> bool {
        self.node_selector_terms.is_empty()
            || self.node_selector_terms.iter().any(|term| term.matches(node))
    }
}
