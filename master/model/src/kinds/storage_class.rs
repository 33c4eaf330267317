//! StorageClass: says where the volumes of claims come from, and whether their data outlives them.

use drupe_macros::schema;
use serde::Serialize;

use super::persistent_volume::ReclaimPolicy;
use crate::Defaulted;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
    variant_name,
};
use crate::schema::string_enums;
use serde::Deserialize;
use serde_json::Value;

/// It is `true` on the class of the claims that name none.
pub const DEFAULT_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";
/// The provisioner of a class whose PersistentVolumes an administrator writes.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The provisioners that make a volume on the pod's board: Drupe's, and that of k3s.
const LOCAL_PROVISIONERS: [&str; 2] = ["drupe.io/local", "rancher.io/local-path"];

/// Says where the volumes of claims come from, and whether their data outlives them.
#[schema(kind, keep_empty)]
pub struct StorageClass {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// `drupe.io/local` makes a volume on the pod's board. `kubernetes.io/no-provisioner` makes none.
    #[field(proto = 2)]
    pub provisioner: String,
    /// What happens to a volume when its claim is deleted. The default is `Retain`.
    #[field(proto = 4)]
    pub reclaim_policy: Option<ReclaimPolicy>,
    /// With `WaitForFirstConsumer`, a claim gets a PersistentVolume on a board that suits its pod.
    #[field(proto = 7)]
    pub volume_binding_mode: Option<BindingMode>,
    /// It has no effect, because a volume can always use all of its disk.
    #[field(proto = 6)]
    pub allow_volume_expansion: Defaulted<bool>,

    #[field(proto = 3, unsupported = Refuse)]
    parameters: Value,
    #[field(proto = 5, unsupported = Refuse)]
    mount_options: Value,
    #[field(proto = 8, unsupported = Refuse)]
    allowed_topologies: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BindingMode {
    Immediate,
    WaitForFirstConsumer,
}

string_enums!(BindingMode);

impl Resource for StorageClass {
    const API: Api = Api::cluster(Access::Public);
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Provisioner", |it, _| it.provisioner.clone()),
        Column::new("ReclaimPolicy", |it, _| variant_name(it.reclaim_policy)),
        Column::new("VolumeBindingMode", |it, _| variant_name(it.volume_binding_mode)),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        (&self.provisioner, self.reclaim_policy, self.volume_binding_mode)
    }

    fn set_defaults(&mut self) {
        self.reclaim_policy.get_or_insert_default();
        self.volume_binding_mode.get_or_insert(BindingMode::Immediate);
    }

    fn validate(&self, findings: &mut Findings) {
        if self.provisioner != NO_PROVISIONER && !LOCAL_PROVISIONERS.contains(&&*self.provisioner) {
            let hint = format!(
                "write {}, or {NO_PROVISIONER} for PersistentVolumes of your own",
                LOCAL_PROVISIONERS[0]
            );
            findings.refuse(Problem::new("provisioner", "names none that Drupe has").hint(hint));
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        require_unchanged(self.provisioner == old.provisioner, "provisioner", "cannot change")?;
        require_unchanged(
            self.reclaim_policy == old.reclaim_policy,
            "reclaimPolicy",
            "cannot change",
        )?;
        require_unchanged(
            self.volume_binding_mode == old.volume_binding_mode,
            "volumeBindingMode",
            "cannot change",
        )
    }
}

impl StorageClass {
    pub fn is_default(&self) -> bool {
        self.metadata.annotations.get(DEFAULT_ANNOTATION).is_some_and(|value| value == "true")
    }
}
