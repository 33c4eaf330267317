//! Resolves and expands a container's environment variables.

use drupe_wire::Labels;
use drupe_wire::assignment::POD_IP_PLACEHOLDER;
use drupe_wire::limits::ITEM_BYTES;

use super::{Renderer, data};
use crate::pod_spec::container::Container;
use crate::pod_spec::environment::{EnvVar, POD_IP, ResourceReference, subscript};
use crate::quantity::Quantity;

impl Renderer<'_> {
    pub(super) fn variables(&mut self, container: &Container) -> Variables {
        let mut variables = Variables { defined: Vec::new(), budget: ITEM_BYTES };
        for from in &container.env_from {
            let Some((kind, reference)) = from.reference() else { continue };
            let Some(object) = self.look_up(kind, &reference.name, *reference.optional) else {
                continue;
            };
            for key in data::keys(object) {
                let Some(value) = self.copy(object, key, true) else { break };
                variables.set(&format!("{}{key}", from.prefix), text(&value));
            }
        }
        for variable in &container.env {
            if variable.value_from.is_none() {
                let value = variables.expand(&variable.value);
                variables.set(&variable.name, value);
            } else if let Some(value) = self.value(variable, container) {
                variables.set(&variable.name, value);
            }
        }
        variables
    }

    fn value(&mut self, variable: &EnvVar, container: &Container) -> Option<String> {
        if let Some((kind, reference)) = variable.key_reference() {
            let object = self.look_up(kind, &reference.name, *reference.optional)?;
            return self.copy(object, &reference.key, *reference.optional).as_deref().map(text);
        }
        let Some(path) = variable.field_path() else {
            return self
                .resource(variable.value_from.as_ref()?.resource_field_ref.as_ref()?, container);
        };
        Some(self.field(path))
    }

    /// Resolves a `fieldRef`.
    pub(super) fn field(&self, path: &str) -> String {
        let lines = |map: &Labels| {
            Vec::from_iter(map.iter().map(|(key, value)| format!("{key}={value:?}"))).join("\n")
        };
        let (metadata, tag) = (&self.pod.metadata, |map, name| Some((map, subscript(path, name)?)));
        let tag = tag(&*self.template.labels, "labels")
            .or(tag(&self.template.annotations, "annotations"));
        let value = match path {
            "metadata.name" => &metadata.name,
            "metadata.namespace" => &metadata.namespace,
            "metadata.uid" => &metadata.uid,
            "spec.nodeName" => &self.pod.spec.node_name,
            "spec.serviceAccountName" => self.spec.account(),
            "metadata.labels" => return lines(&self.template.labels),
            "metadata.annotations" => return lines(&self.template.annotations),
            POD_IP if !self.spec.host_network => POD_IP_PLACEHOLDER,
            _ if let Some((map, key)) = tag => {
                return text(map.get(key).map_or(&[], String::as_bytes));
            }
            _ => self.node().and_then(|node| node.ip()).unwrap_or_default(),
        };
        value.into()
    }

    /// Resolves a `resourceFieldRef`. A limit that is unset resolves to the node's allocatable
    /// amount.
    pub(super) fn resource(
        &self,
        reference: &ResourceReference,
        own: &Container,
    ) -> Option<String> {
        let resources = &self
            .spec
            .all_containers()
            .find(|c| c.name == reference.container_name)
            .unwrap_or(own)
            .resources;
        let amount = match reference.resource.split_once('.')? {
            ("limits", name) => {
                resources.limits.get(name).or_else(|| self.node()?.status.allocatable.get(name))
            }
            (_, name) => resources.requests.get(name),
        };
        let divisor = reference.divisor.as_ref().map(Quantity::millis).filter(|&millis| millis > 0);
        Some(amount.map_or(0, Quantity::millis).div_ceil(divisor.unwrap_or(1000)).to_string())
    }
}

/// Converts a value to text. NUL bytes are removed, because an environment variable cannot contain
/// them.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}

pub struct Variables {
    pub defined: Vec<(String, String)>,
    /// The bytes that expansion may still add. Variables that refer to each other can grow
    /// exponentially. A pod that uses up this budget is too large to pass validation.
    budget: usize,
}

impl Variables {
    fn set(&mut self, name: &str, value: String) {
        self.defined.retain(|(other, _)| other != name);
        self.defined.push((name.into(), value));
    }

    /// Replaces `$(NAME)` with the variable's value, if it is defined, and `$$` with `$`. All other
    /// text is unchanged.
    pub fn expand(&mut self, text: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), text);
        // Find the last `)` once, so that each unclosed `$(` does not scan to the end of the text.
        let after_last_close = text.rfind(')').map_or(text.len(), |at| text.len() - at - 1);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let open = after.strip_prefix('(').filter(|open| open.len() > after_last_close);
            let Some((name, tail)) = open.and_then(|open| open.split_once(')')) else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
                continue;
            };
            match self.defined.iter().find(|(defined, _)| defined == name && self.budget > 0) {
                Some((_, value)) => {
                    expanded += value;
                    self.budget = self.budget.saturating_sub(value.len());
                }
                None => expanded += &format!("$({name})"),
            }
            rest = tail;
        }
        expanded + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_kubernetes() {
        let defined = vec![("A".into(), "1".into()), ("B".into(), "$(A)".into())];
        let mut variables = Variables { defined, budget: 100 };
        let cases = [
            ("x$(A)y$(A)", "x1y1"),
            ("$(B)", "$(A)"),
            ("$(NONE) $A ${A} $", "$(NONE) $A ${A} $"),
            ("$$(A) $$$(A) $$", "$(A) $1 $"),
            ("$(A $() é$é", "$(A $() é$é"),
        ];
        for (text, expected) in cases {
            assert_eq!(variables.expand(text), expected);
        }
    }
}
