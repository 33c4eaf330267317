//! Converts Marathon constraints to affinity and topology spread constraints.

use drupe_model::node_labels::HOSTNAME_LABEL;
use drupe_model::pod_spec::PodSpec;
use drupe_model::pod_spec::affinity::{
    Inclusion, NodeTerm, PodTerm, SpreadConstraint, Unsatisfiable,
};
use drupe_model::problem::quote;
use drupe_model::quantity::Quantity;
use drupe_model::rollout::TEMPLATE_HASH_LABEL;
use drupe_model::selector::{Operator, Requirement};
use drupe_wire::names;

use crate::{own_pods, pattern};

/// A `minDomains` that no fleet reaches. The lowest count is then taken as zero, so `maxSkew`
/// limits the number of pods in each domain.
const MAX_DOMAINS: u32 = i32::MAX.unsigned_abs();

/// Adds one constraint of the app `name` to the spec. An error is a phrase that completes a
/// sentence about the constraint.
pub fn convert(constraint: &[String], name: &str, spec: &mut PodSpec) -> Result<(), String> {
    let (field, operator, value) = match constraint {
        [field, operator] => (field, operator.to_uppercase(), None),
        [field, operator, value] => (field, operator.to_uppercase(), Some(&**value)),
        _ => return Err("must be [FIELD, OPERATOR] or [FIELD, OPERATOR, VALUE]".into()),
    };
    let key = match &**field {
        "hostname" | "@hostname" => HOSTNAME_LABEL,
        "@region" => "topology.kubernetes.io/region",
        "@zone" => "topology.kubernetes.io/zone",
        attribute => attribute,
    };
    names::label_key(key)
        .map_err(|rule| format!("has the field {}, but a label's key {rule}", quote(key)))?;

    // Count only instances of the same revision. Otherwise a rollout could never start on a full
    // fleet.
    let (label_selector, match_label_keys) =
        (Some(own_pods(name)), vec![TEMPLATE_HASH_LABEL.into()]);
    let peers = PodTerm {
        label_selector,
        match_label_keys,
        topology_key: key.into(),
        ..PodTerm::default()
    };
    let spread = |max_skew, min_domains| SpreadConstraint {
        max_skew,
        min_domains,
        topology_key: key.into(),
        when_unsatisfiable: Some(Unsatisfiable::DoNotSchedule),
        label_selector: peers.label_selector.clone(),
        match_label_keys: peers.match_label_keys.clone(),
        node_taints_policy: Some(Inclusion::Honor),
        node_affinity_policy: None,
    };
    let count = |text: &str| {
        let count = text.parse().ok().filter(|count| (1..=MAX_DOMAINS).contains(count));
        count.ok_or(format!("has {operator} with {}, which is not a number above 0", quote(text)))
    };
    let equal = |text: &str| {
        names::label_value(text)
            .map_err(|rule| format!("has {operator} with {}, but a label {rule}", quote(text)))?;
        Ok::<_, String>(Requirement::new(key, Operator::In, [text]))
    };

    // A node without the field fails every operator but UNLIKE.
    let mut on_node = Requirement::new(key, Operator::Exists, [""; 0]);
    match (&*operator, value) {
        ("UNIQUE", None) => spec.affinity.pod_anti_affinity.required.push(peers),
        ("CLUSTER", None | Some("")) => spec.affinity.pod_affinity.required.push(peers),
        ("CLUSTER", Some(text)) => on_node = equal(text)?,
        ("IS", Some(text)) => on_node = equal(&scalar(text).unwrap_or(text.into()))?,
        ("LIKE" | "UNLIKE", Some(regex)) => {
            on_node = pattern::regex(key, regex, operator == "LIKE")
                .map_err(|cause| format!("has {operator} with {}, which {cause}", quote(regex)))?;
        }
        ("MAX_PER", Some(most)) => {
            spec.topology_spread_constraints.push(spread(count(most)?, Some(MAX_DOMAINS)))
        }
        ("GROUP_BY", groups) => {
            let groups = groups.filter(|text| !text.is_empty()).map(count).transpose()?;
            spec.topology_spread_constraints.push(spread(1, groups));
        }
        ("UNIQUE", _) => return Err("has UNIQUE, which takes no value".into()),
        ("IS" | "LIKE" | "UNLIKE" | "MAX_PER", None) => {
            return Err(format!("has {operator}, which needs a value"));
        }
        _ => {
            return Err(format!(
                "has the operator {}; choose from UNIQUE, CLUSTER, GROUP_BY, LIKE, UNLIKE, MAX_PER, IS",
                quote(&operator)
            ));
        }
    }
    let affinity = &mut *spec.affinity.node_affinity;
    let earlier = affinity.required_terms().iter().flat_map(|term| term.match_expressions.clone());
    affinity.require(NodeTerm::of(earlier.chain([on_node])));
    Ok(())
}

/// Formats a number as Mesos does: rounded half to even at three decimals, with no trailing zeros.
fn scalar(text: &str) -> Option<String> {
    let is_number = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let billionths = format!("{text}M").parse::<Quantity>().ok().filter(|_| is_number)?.millis();
    let (millis, rest) = (billionths / 1_000_000, billionths % 1_000_000);
    let millis = millis + u64::from(rest + millis % 2 > 500_000);
    let decimal = format!("{}.{:03}", millis / 1000, millis % 1000);
    Some(decimal.trim_end_matches('0').trim_end_matches('.').into())
}
