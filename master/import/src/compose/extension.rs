//! Reads `x-drupe`, which has the stack's selector and the settings of its rollout.

use drupe_model::Labels;
use drupe_model::pod_spec::affinity::NodeTerm;
use drupe_model::pod_spec::enforced::{PLANE_ANNOTATION, ROLES_ANNOTATION};
use drupe_model::pod_spec::environment::Reference;
use drupe_model::problem::quote;
use drupe_model::rollout::{STAGES_ANNOTATION, TRIAL_ANNOTATION};
use drupe_model::selector::LabelSelector;
use drupe_model::steering::WINDOW_ANNOTATION;
use drupe_model::workload::{OVERRIDDEN_ANNOTATION, RollingUpdate, Strategy};
use serde_json::Value;

use super::deploy::Apart;
use super::field::{Field, Outcome};
use super::{EXTENSION, Stack};

const OPTIONS: &str = "selector roles plane stages trial-seconds max-unavailable max-failures update-lock update-window pull-secrets";
/// These options are about the boards of a DaemonSet, so a service with replicas goes without them.
const FOR_EACH_BOARD: [&str; 4] = ["stages", "max-unavailable", "max-failures", "update-window"];

impl Stack<'_> {
    pub(super) fn extension(
        &mut self,
        apart: Option<&Apart>,
        of_set: &mut Labels,
        of_pod: &mut Labels,
        strategy: &mut Strategy,
    ) -> Outcome {
        let (options, mut selector) = (self.root.get(EXTENSION), LabelSelector::default());
        for (key, field) in
            options.iter().map(Field::entries).next().transpose()?.unwrap_or_default()
        {
            match key {
                _ if FOR_EACH_BOARD.contains(&key)
                    && apart.is_some_and(|it| it.replicas.is_some()) => {}
                "selector" => selector = boards(&field)?,
                "roles" => _ = of_pod.insert(ROLES_ANNOTATION.into(), field.texts()?.join(",")),
                "plane" => _ = of_pod.insert(PLANE_ANNOTATION.into(), field.text()?),
                "stages" => _ = of_set.insert(STAGES_ANNOTATION.into(), field.texts()?.join("; ")),
                "trial-seconds" => _ = of_set.insert(TRIAL_ANNOTATION.into(), field.text()?),
                "update-window" => {
                    _ = of_set.insert(WINDOW_ANNOTATION.into(), field.texts()?.join("; "))
                }
                "max-failures" | "update-lock" => {
                    _ = of_set.insert(format!("drupe.io/{key}"), field.text()?)
                }
                "pull-secrets" => {
                    let reference = |name| Reference { name, optional: false.into() };
                    self.spec.image_pull_secrets =
                        field.texts()?.into_iter().map(reference).collect();
                }
                "max-unavailable" => {
                    let share = serde::Deserialize::deserialize(field.value).map_err(|_| {
                        field.wrong("a number of boards, or a percentage such as 10%")
                    })?;
                    strategy.rolling_update =
                        Some(RollingUpdate { max_unavailable: Some(share), max_surge: None });
                }
                _ => {
                    return Err(field
                        .problem("is an unknown field")
                        .hint(drupe_model::problem::choices(key, OPTIONS.split(' '))));
                }
            }
        }
        let own = apart.and_then(|it| it.selector.clone());
        if self.context.selector.is_some() && own.is_none() {
            of_set.insert(OVERRIDDEN_ANNOTATION.into(), selector.to_string());
        }
        let LabelSelector { match_labels, match_expressions } =
            own.or(self.context.selector.clone()).unwrap_or(selector);
        self.spec.node_selector.extend(match_labels);
        if !match_expressions.is_empty() {
            self.spec.affinity.node_affinity.require(NodeTerm::of(match_expressions));
        }
        Ok(())
    }
}

/// Parses the node selector. An empty one is refused, so that an unset variable cannot deploy the
/// stack to every board.
fn boards(field: &Field<'_>) -> Outcome<LabelSelector> {
    let text = match field.value {
        Value::Object(_) => Vec::from_iter(
            field
                .pairs()?
                .into_iter()
                .map(|pair| format!("{}={}", pair.name, pair.value.unwrap_or_default())),
        ),
        _ => field.texts()?,
    };
    match text.join(",").parse::<LabelSelector>() {
        Ok(selector) if selector != LabelSelector::default() => Ok(selector),
        Ok(_) => Err(field
            .problem(format!("is {}, which would be every board", quote(&text.concat())))
            .hint("leave it out, if you mean that")),
        Err(cause) => Err(field.problem(format!("is unreadable: {cause}"))),
    }
}
