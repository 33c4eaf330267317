//! Upgrade: rolls out a new agent or operating system.

use drupe_macros::schema;
use drupe_wire::level::Feature;
use drupe_wire::names;
use drupe_wire::upgrade::{MAX_FILE_BYTES, Part, is_older, is_sha256, is_version};
use serde::Serialize;

use crate::int_or_percent::IntOrPercent;
use crate::kind::Kind;
use crate::kinds::node::Node;
use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{
    Access, Api, Column, Resource, SelectableField, Storage, Workload, require_unchanged,
};
use crate::rollout::TRIAL_ANNOTATION;
use crate::selector::LabelSelector;
use crate::validate::label_selector;
use crate::workload::validate_rollout_annotations;

pub const MAX_FILES: usize = 8;
pub const MAX_DELTAS: usize = 8;
const MAX_SIGNATURE_BYTES: usize = 256;

/// Rolls out a new agent or operating system. There are at most two, named `agent` and `os`.
#[schema(kind, keep_empty)]
pub struct Upgrade {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The desired state.
    pub spec: UpgradeSpec,
    /// The observed state. Only the master writes it.
    pub status: UpgradeStatus,
}

/// A release, and the boards that should get it.
#[schema]
pub struct UpgradeSpec {
    /// The release's version. It cannot change.
    pub version: String,
    /// One file for each platform. They cannot change.
    pub files: Vec<ReleaseFile>,
    /// The boards to upgrade. Empty means all.
    pub selector: LabelSelector,
    /// How many boards install at once. The default is 1.
    pub max_unavailable: Option<IntOrPercent>,
    /// Also install on boards that have a newer version.
    pub allow_downgrade: bool,
    /// If true, the upgrade does not start on any more boards.
    pub paused: bool,
}

/// One file of a release.
#[schema]
pub struct ReleaseFile {
    /// The platform that the file is for: the `arch` of an agent, or the name of an SD image.
    pub platform: String,
    /// The file's hash.
    pub sha256: String,
    /// The file's size.
    pub bytes: u64,
    /// The signature of an agent binary, made with the release key. An OS bundle contains its own
    /// signature.
    pub signature: String,
    /// The deltas from earlier versions.
    pub deltas: Vec<ReleaseDelta>,
}

/// A delta from an earlier version, which a board that runs that version downloads instead.
#[schema]
pub struct ReleaseDelta {
    /// The earlier version.
    pub from: String,
    /// The delta's hash.
    pub sha256: String,
    /// The delta's size.
    pub bytes: u64,
    /// The hash of the file that it makes. For a system, that is the bundle without compression.
    pub result_sha256: String,
    /// The size of that file.
    pub result_bytes: u64,
}

impl ReleaseFile {
    pub fn delta_for(&self, node: &Node, part: Part) -> Option<&ReleaseDelta> {
        let delta = self.deltas.iter().find(|delta| delta.from == node.version(part));
        delta.filter(|_| node.supports(Feature::Deltas))
    }

    /// Returns the hash of each file that the master keeps for it.
    pub fn hashes(&self) -> impl Iterator<Item = &String> {
        [&self.sha256].into_iter().chain(self.deltas.iter().map(|delta| &delta.sha256))
    }
}

/// Counts of the boards that match an upgrade's selector.
#[schema]
pub struct UpgradeStatus {
    /// The number of boards that run the version.
    pub updated: u32,
    /// The number of boards that are waiting, downloading or installing.
    pub pending: u32,
    /// The number of boards on which the upgrade failed.
    pub failed: u32,
    /// The number of offline boards, which will be upgraded when they reconnect.
    pub offline: u32,
    /// The number of boards skipped, because the release has no file for them or they run a newer
    /// version.
    pub skipped: u32,
}

impl Resource for Upgrade {
    const API: Api = Api::cluster(Access::ClusterAdmins);
    const STORAGE: Storage<Self> =
        Storage::Part(|it| Self { status: Default::default(), ..it.clone() });
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Version", |it, _| it.spec.version.clone()),
        Column::new("Updated", |it, _| it.status.updated.to_string()),
        Column::new("Pending", |it, _| it.status.pending.to_string()),
        Column::new("Failed", |it, _| it.status.failed.to_string()),
        Column::new("Offline", |it, _| it.status.offline.to_string()),
        Column::new("Skipped", |it, _| it.status.skipped.to_string()),
        Column::AGE,
        Column::wide("Selector", |it, _| it.spec.selector.to_string()),
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        let Self { metadata, spec, .. } = self;
        validate_rollout_annotations(Kind::Upgrade, &metadata.annotations, findings);
        label_selector("spec.selector", &spec.selector, findings);
        let mut require = |holds: bool, path: &str, rule: &str| {
            if !holds {
                findings.refuse(Problem::new(path, rule));
            }
        };
        require(Part::named(&metadata.name).is_some(), "metadata.name", "must be agent or os");
        require(is_version(&spec.version), "spec.version", "must be as in 1.2.0 or 1.2.0-rc.1");
        require(
            !matches!(
                spec.max_unavailable,
                Some(IntOrPercent::Pods(0) | IntOrPercent::Percent(0 | 101..))
            ),
            "spec.maxUnavailable",
            "must be 1 or more, or from 1% to 100%",
        );
        let rule = format!("must have from 1 to {MAX_FILES} items");
        require((1..=MAX_FILES).contains(&spec.files.len()), "spec.files", &rule);
        for (index, file) in spec.files.iter().enumerate().take(MAX_FILES) {
            let is_first = spec.files[..index].iter().all(|other| other.platform != file.platform);
            let is_valid = names::dns_label(&file.platform).is_ok()
                && is_sha256(&file.sha256)
                && (1..=MAX_FILE_BYTES).contains(&file.bytes)
                && file.signature.len() <= MAX_SIGNATURE_BYTES
                && file.deltas.len() <= MAX_DELTAS
                && file.deltas.iter().all(|it| {
                    is_version(&it.from)
                        && is_sha256(&it.sha256)
                        && is_sha256(&it.result_sha256)
                        && [it.bytes, it.result_bytes]
                            .iter()
                            .all(|it| (1..=MAX_FILE_BYTES).contains(it))
                });
            let path = format!("spec.files[{index}]");
            require(is_first, &path, "is a second file for its platform");
            require(is_valid, &path, "is not a valid release file; use `drupe upgrade`");
        }
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        let is_same =
            (&self.spec.version, &self.spec.files) == (&old.spec.version, &old.spec.files);
        require_unchanged(is_same, "spec", "cannot change its version or files")
    }
}

impl Upgrade {
    pub fn part(&self) -> Part {
        Part::named(&self.metadata.name).unwrap_or_default()
    }

    pub fn trial_seconds(&self) -> u32 {
        let own = self.metadata.annotations.get(TRIAL_ANNOTATION).and_then(|it| it.parse().ok());
        own.unwrap_or(match self.part() {
            Part::Agent => 300,
            Part::Os => 600,
        })
    }

    /// Returns the reason to skip a node that the selector matches, if there is one.
    pub fn reason_to_skip(&self, node: &Node) -> Option<&'static str> {
        if self.file_for(node).is_none() {
            return Some("the release has no file for it");
        }
        let is_downgrade = is_older(&self.spec.version, node.version(self.part()));
        (is_downgrade && !self.spec.allow_downgrade)
            .then_some("its version is newer, and a downgrade needs --allow-downgrade")
    }

    pub fn file_for(&self, node: &Node) -> Option<&ReleaseFile> {
        let find = |platform: &str| self.spec.files.iter().find(|file| file.platform == platform);
        match (self.part(), node.status.attributes.detected.get("arch").map(String::as_str)) {
            (Part::Agent, Some("armv7")) => find("armv7").or_else(|| find("armv6")),
            (Part::Agent, arch) => find(arch?),
            (Part::Os, _) => find(&node.status.node_info.image),
        }
    }
}
