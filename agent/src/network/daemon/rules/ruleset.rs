//! The sets and chains of an nftables table, and the script that puts them in place.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use crate::network::daemon::conntrack::Flow;

#[derive(Default, PartialEq)]
pub struct Ruleset {
    /// The rules of each chain.
    chains: BTreeMap<String, Vec<String>>,
    /// The definition of each set.
    sets: BTreeMap<String, String>,
    /// The sets that the kernel fills, which keep their elements when the rules are replaced.
    dynamic_sets: BTreeSet<String>,
    /// The translations that the rules make for Services.
    pub flows: BTreeSet<Flow>,
    /// The script for the IPv6 table. It is apart, because a kernel may have no IPv6.
    pub ipv6_script: String,
}

/// Returns the items as an anonymous set, or `None` if there are none, which nftables cannot express.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let items = BTreeSet::from_iter(items.into_iter().map(|item| item.to_string()));
    (!items.is_empty()).then(|| format!("{{ {} }}", Vec::from_iter(items).join(", ")))
}

impl Ruleset {
    /// Adds rules to a chain. The chain exists even if there are none.
    pub fn chain(&mut self, name: &str, rules: impl IntoIterator<Item = String>) {
        self.chains.entry(name.into()).or_default().extend(rules);
    }

    pub fn replace_chain(&mut self, name: &str, rules: impl IntoIterator<Item = String>) {
        self.chains.insert(name.into(), rules.into_iter().collect());
    }

    pub fn set(&mut self, name: &str, definition: &str, elements: Option<String>) {
        let elements = elements.map(|list| format!("elements = {list};")).unwrap_or_default();
        self.sets.insert(name.into(), format!("{definition}; {elements}"));
    }

    pub fn dynamic_set(&mut self, name: &str, definition: &str) {
        self.set(name, definition, None);
        self.dynamic_sets.insert(name.into());
    }

    /// Returns a script that replaces the table's contents in one transaction. Without `old`, it
    /// works whatever the table holds, but empties the dynamic sets.
    pub fn script(&self, table: &str, old: Option<&Self>) -> String {
        let mut lines = vec![format!("add table ip {table}")];
        match old {
            None => lines.push(format!("delete table ip {table}")),
            Some(old) => {
                lines.push(format!("flush table ip {table}"));
                let chains = old.chains.keys().filter(|name| !self.chains.contains_key(*name));
                lines.extend(chains.map(|name| format!("delete chain ip {table} {name}")));
                for name in old.sets.keys().filter(|name| !self.dynamic_sets.contains(*name)) {
                    let verb = if self.sets.contains_key(name) { "flush" } else { "delete" };
                    lines.push(format!("{verb} set ip {table} {name}"));
                }
            }
        }
        lines.push(format!("table ip {table} {{"));
        lines.extend(
            self.sets.iter().map(|(name, definition)| format!("set {name} {{ {definition} }}")),
        );
        lines.extend(
            self.chains
                .iter()
                .map(|(name, rules)| format!("chain {name} {{\n{}\n}}", rules.join("\n"))),
        );
        lines.join("\n") + "\n}\n"
    }
}
