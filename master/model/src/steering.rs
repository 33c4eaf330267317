//! The annotations that say when and where a workload is updated.

use drupe_wire::Labels;
use drupe_wire::schedule::window::Windows;

use crate::int_or_percent::IntOrPercent;
use crate::problem::quote;
use crate::selector::LabelSelector;

/// With `true`, the workload's containers get a folder for an update lock.
pub const LOCK_ANNOTATION: &str = "drupe.io/update-lock";
/// With `true`, an edit of one of the workload's ConfigMaps and Secrets is rolled out.
pub const ROLL_OUT_CONFIG_ANNOTATION: &str = "drupe.io/roll-out-config";
/// Who last changed the workload's template. The master sets it, and copies it to the revision.
pub const AUTHOR_ANNOTATION: &str = "drupe.io/author";
/// When that was.
pub const CHANGED_ANNOTATION: &str = "drupe.io/changed";

/// The times at which a DaemonSet's boards may update. The controller copies it to the pods.
pub const WINDOW_ANNOTATION: &str = "drupe.io/update-window";
/// With `true`, no further board is updated. The controller copies it to the pods that are on trial.
pub const PAUSED_ANNOTATION: &str = "drupe.io/paused";
/// The name of the last waiting stage that a person has let the rollout pass.
pub const PROMOTED_ANNOTATION: &str = "drupe.io/promoted";
/// Keeps boards on revisions, as in `site=oslo@3; site=bergen@4`. The last pin that selects a board counts.
pub const PINS_ANNOTATION: &str = "drupe.io/pins";
/// How many boards may roll back before the rollout halts, as a number or a percentage.
pub const MAX_FAILURES_ANNOTATION: &str = "drupe.io/max-failures";

/// On a pod, it makes the board ignore the lock and the window. The master removes it when nothing waits.
pub const OVERRULED_ANNOTATION: &str = "drupe.io/overruled";
/// On a pod or a template, the versions of its ConfigMaps and Secrets.
pub const VERSIONS_ANNOTATION: &str = "drupe.io/config-versions";
/// On a pod, the versions of the Overrides that its board shares with others.
pub const OVERRIDES_ANNOTATION: &str = "drupe.io/overrides";
/// On a pod, each such annotation has the text of an Override's file.
pub const FILE_ANNOTATION_PREFIX: &str = "files.drupe.io/";

pub const OF_WORKLOADS: [&str; 4] =
    [LOCK_ANNOTATION, ROLL_OUT_CONFIG_ANNOTATION, AUTHOR_ANNOTATION, CHANGED_ANNOTATION];
pub const OF_DAEMON_SETS: [&str; 5] = [
    WINDOW_ANNOTATION,
    PAUSED_ANNOTATION,
    PROMOTED_ANNOTATION,
    PINS_ANNOTATION,
    MAX_FAILURES_ANNOTATION,
];
pub const OF_TEMPLATES: [&str; 2] = [LOCK_ANNOTATION, VERSIONS_ANNOTATION];
pub const OF_PODS: [&str; 4] =
    [WINDOW_ANNOTATION, PAUSED_ANNOTATION, OVERRULED_ANNOTATION, OVERRIDES_ANNOTATION];

/// The value of [`LOCK_ANNOTATION`] in a template that has it from its workload.
pub const INHERITED: &str = "inherited";
/// Where a pod that has an update lock finds its folder.
pub const LOCK_PATH: &str = "/run/drupe";
const MAX_PINS: usize = 1000;

pub fn is_true(annotations: &Labels, key: &str) -> bool {
    annotations.get(key).is_some_and(|value| value == "true")
}

pub fn set_author(annotations: &mut Labels, author: &str, now: crate::Time) {
    annotations.extend([
        (AUTHOR_ANNOTATION.into(), author.into()),
        (CHANGED_ANNOTATION.into(), now.to_string()),
    ]);
}

/// Copies who last changed a workload's template, and when.
pub fn copy_author(from: &Labels, to: &mut Labels) {
    for key in [AUTHOR_ANNOTATION, CHANGED_ANNOTATION] {
        to.remove(key);
        to.extend(from.get(key).map(|value| (key.into(), value.clone())));
    }
}

/// Whether the pod or the template has an update lock.
pub fn has_lock(annotations: &Labels) -> bool {
    annotations.get(LOCK_ANNOTATION).is_some_and(|value| value != "false")
}

/// Whether this annotation of a pod decides what its containers read.
pub fn is_content(key: &str) -> bool {
    key == VERSIONS_ANNOTATION || key.starts_with(FILE_ANNOTATION_PREFIX)
}

/// Returns each pin's boards, and the number of their revision.
pub fn pins(annotations: &Labels) -> Result<Vec<(LabelSelector, u64)>, String> {
    let parts = annotations
        .get(PINS_ANNOTATION)
        .into_iter()
        .flat_map(|text| text.split(';'))
        .map(str::trim)
        .filter(|it| !it.is_empty());
    let pin = |(index, text): (usize, &str)| {
        let parts = text
            .rsplit_once('@')
            .and_then(|(boards, number)| Some((boards, number.trim().parse().ok()?)));
        match parts.filter(|(boards, _)| !boards.trim().is_empty()) {
            _ if index >= MAX_PINS => {
                Err(format!("has over {MAX_PINS} pins; give the boards a label, and pin that"))
            }
            Some((boards, number)) => Ok((boards.parse()?, number)),
            None => Err(format!(
                "has {}, which is not a selector and a revision, as in site=oslo@3",
                quote(text)
            )),
        }
    };
    parts.enumerate().map(pin).collect()
}

pub fn format_pins(pins: &[(LabelSelector, u64)]) -> String {
    Vec::from_iter(pins.iter().map(|(boards, number)| format!("{boards}@{number}"))).join("; ")
}

pub fn max_failures(annotations: &Labels) -> Result<IntOrPercent, String> {
    let text = annotations.get(MAX_FAILURES_ANNOTATION).map_or("0", |it| it.trim());
    let percent = text
        .strip_suffix('%')
        .and_then(|it| it.parse().ok())
        .filter(|it| *it <= 100)
        .map(IntOrPercent::Percent);
    percent
        .or(text.parse().ok().map(IntOrPercent::Pods))
        .ok_or("must be a number of boards, or a whole percentage such as 2%".into())
}

/// Returns each of these annotations whose value is wrong, with the cause.
pub(crate) fn faults(annotations: &Labels) -> impl Iterator<Item = (&'static str, String)> {
    let flags = [LOCK_ANNOTATION, ROLL_OUT_CONFIG_ANNOTATION, PAUSED_ANNOTATION].map(|key| {
        let is_valid = annotations.get(key).is_none_or(|it| {
            it == "true" || it == "false" || key == LOCK_ANNOTATION && it == INHERITED
        });
        (key, (!is_valid).then(|| "must be \"true\" or \"false\"".to_owned()))
    });
    let others = [
        (
            WINDOW_ANNOTATION,
            annotations
                .get(WINDOW_ANNOTATION)
                .and_then(|it| it.parse::<Windows>().err())
                .map(Into::into),
        ),
        (PINS_ANNOTATION, pins(annotations).err()),
        (MAX_FAILURES_ANNOTATION, max_failures(annotations).err()),
    ];
    flags.into_iter().chain(others).filter_map(|(key, cause)| Some((key, cause?)))
}
