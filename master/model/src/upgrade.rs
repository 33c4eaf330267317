//! Upgrades of the boards themselves. There are at most two, named `agent` and `os`.

use drupe_wire::records;
use drupe_wire::upgrade::{Order, Part, Phase, is_older};

use crate::apps::IntOrPercent;
use crate::rollout::TRIAL_ANNOTATION;
use crate::selector::LabelSelector;
use crate::{Node, Time, Upgrade};

/// On a node: the id of the boot that its board is to end.
pub const REBOOT_ANNOTATION: &str = "drupe.io/reboot";
pub const MAX_FILES: usize = 8;

records! {
    pub struct UpgradeSpec {
        pub version: String,
        pub files: Vec<ReleaseFile>,
        pub selector: LabelSelector,
        /// How many boards install at once. Absent means one.
        pub max_unavailable: Option<IntOrPercent>,
        pub allow_downgrade: bool,
        pub paused: bool,
    }

    pub struct ReleaseFile {
        /// Whom it is for: an agent's `arch`, or an image's name.
        pub platform: String,
        pub sha256: String,
        pub bytes: u64,
        pub signature: String,
    }

    pub struct UpgradeStatus {
        pub updated: u32,
        pub pending: u32,
        pub failed: u32,
        pub offline: u32,
        /// They match the selector, but the release has nothing for them.
        pub skipped: u32,
    }

    /// What a board was last ordered to do, and how far it has come.
    pub struct NodeUpgrade {
        pub order: Order,
        pub phase: Phase,
        pub percent: u8,
        pub message: String,
        /// Of the phase, or of its turn.
        pub since: Option<Time>,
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

    /// Why a node that the selector matches is left out.
    pub fn reason_to_skip(&self, node: &Node) -> Option<&'static str> {
        if self.file_for(node).is_none() {
            return Some("the release has no file for it");
        }
        let is_downgrade = is_older(&self.spec.version, node.version(self.part()));
        (is_downgrade && !self.spec.allow_downgrade)
            .then_some("its version is newer, and going back takes --allow-downgrade")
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

impl Node {
    pub fn version(&self, part: Part) -> &str {
        match part {
            Part::Agent => self.status.node_info.kubelet_version.trim_start_matches('v'),
            Part::Os => &self.status.node_info.image_version,
        }
    }

    pub fn upgrade(&self, part: Part) -> Option<&NodeUpgrade> {
        self.status.upgrades.iter().find(|upgrade| upgrade.order.part == part)
    }

    /// Those that its board has yet to carry out.
    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        self.status.upgrades.iter().filter(|it| it.phase < Phase::Done).map(|it| &it.order)
    }

    /// The id of its current boot, if that is to be ended.
    pub fn pending_reboot(&self) -> Option<&String> {
        let boot = &self.status.node_info.boot_id;
        self.metadata.annotations.get(REBOOT_ANNOTATION).filter(|id| !id.is_empty() && *id == boot)
    }
}
