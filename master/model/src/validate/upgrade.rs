//! What makes an upgrade valid.

use drupe_wire::names;
use drupe_wire::upgrade::{MAX_FILE_BYTES, Part, is_sha256, is_version};

use super::label_selector;
use crate::apps::IntOrPercent;
use crate::upgrade::MAX_FILES;
use crate::{Findings, Problem, Upgrade};

const MAX_SIGNATURE_BYTES: usize = 256;

pub(super) fn upgrade(Upgrade { metadata, spec, .. }: &Upgrade, findings: &mut Findings) {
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
        let is_sound = names::dns_label(&file.platform).is_ok()
            && is_sha256(&file.sha256)
            && (1..=MAX_FILE_BYTES).contains(&file.bytes)
            && file.signature.len() <= MAX_SIGNATURE_BYTES;
        let path = format!("spec.files[{index}]");
        require(is_first, &path, "is a second file for its platform");
        require(is_sound, &path, "is no file of a release; use `drupe upgrade`");
    }
}
