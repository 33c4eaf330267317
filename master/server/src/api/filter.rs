//! Selects the objects that a list or a watch asks for.

use drupe_core::authorization::Permissions;
use drupe_core::store::{Store, Term};
use drupe_model::api::failure::Failure;
use drupe_model::selector::{LabelSelector, Operator};
use drupe_model::{Kind, Object, Pod};

use super::target::Target;

#[derive(Clone)]
pub struct Filter {
    pub kind: Kind,
    pub namespace: Option<String>,
    permissions: Permissions,
    /// The verb with which the user must be allowed to read an object.
    verb: &'static str,
    labels: LabelSelector,
    /// The field selector's terms: the field, `true` for `=` or `false` for `!=`, and the value.
    fields: Vec<(&'static str, bool, String)>,
}

/// Selectors are limited, because each term is evaluated for every object on the engine's thread.
const MAX_LABEL_TERMS: usize = 256;
const MAX_FIELD_TERMS: usize = 16;

/// The fields that every kind can be selected by. Each kind adds its own.
const METADATA_FIELDS: [&str; 3] =
    ["metadata.name", "metadata.namespace", "metadata.controllerKind"];

fn field_value(object: &Object, path: &str) -> String {
    let metadata = object.metadata();
    match path {
        "metadata.name" => metadata.name.to_string(),
        "metadata.namespace" => metadata.namespace.to_string(),
        "metadata.controllerKind" => {
            metadata.controller().map(|it| it.kind.clone()).unwrap_or_default().into()
        }
        _ => object.field(path).unwrap_or_default(),
    }
}

impl Filter {
    pub fn new(target: &Target) -> Result<Self, Failure> {
        for (name, most) in [("labelSelector", MAX_LABEL_TERMS), ("fieldSelector", MAX_FIELD_TERMS)]
        {
            if target.text(name).split(',').count() > most {
                return Err(Failure::new(400, format!("{name} has over {most} terms and values")));
            }
        }
        let labels = target
            .text("labelSelector")
            .parse()
            .map_err(|cause: String| Failure::new(400, cause))?;
        let by_name = target.name.iter().map(|name| format!("metadata.name={name}"));
        let terms = target
            .text("fieldSelector")
            .split(',')
            .filter(|term| !term.is_empty())
            .map(String::from);
        let fields = terms
            .chain(by_name)
            .map(|term| parse_term(target.kind, &term))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            kind: target.kind,
            namespace: target.namespace.clone(),
            permissions: target.permissions.clone(),
            verb: target.verb,
            labels,
            fields,
        })
    }

    /// Whether any object of this kind and namespace could match.
    pub fn covers(&self, kind: Kind, namespace: &str) -> bool {
        kind == self.kind
            && match &self.namespace {
                Some(own) => own == namespace,
                None => self.permissions.can_read_some(self.verb, kind, namespace),
            }
    }

    pub fn has_selector(&self) -> bool {
        !self.fields.is_empty() || self.labels != LabelSelector::default()
    }

    /// Returns an index term that every matching object has, if the selectors give one.
    pub fn term(&self, store: &Store) -> Option<Term> {
        let by_field =
            self.fields.iter().find_map(|(field, equal, value)| match (*field, equal, &**value) {
                ("spec.nodeName", true, "") => Some(Term::Exceptional),
                ("status.isSettled", true, "false") => Some(Term::Unsettled),
                _ => None,
            });
        let required = self
            .labels
            .requirements()
            .filter(|it| it.operator == Some(Operator::In) && it.values.len() == 1);
        let required = Vec::from_iter(required);
        let by_label = || {
            let namespace = self.namespace.as_ref().filter(|_| self.kind == Kind::Pod)?;
            store.rarest_label(namespace, required.iter().map(|it| (&it.key, &it.values[0])))
        };
        let on_node = self
            .fields
            .iter()
            .find(|(field, equal, value)| *field == "spec.nodeName" && *equal && !value.is_empty());
        // A pod that names a node and waits for it is not among that node's pods.
        let is_indexed = |node: &String| {
            let mut waiting = store.scan_with::<Pod>(&Term::Exceptional);
            waiting.all(|pod| pod.spec.node_name != *node || pod.target_node() == Some(node))
        };
        let on_node = on_node.map(|(.., node)| node).filter(|node| is_indexed(node));
        on_node.map(|node| Term::Node(node.as_str().into())).or(by_field).or_else(by_label)
    }

    /// Returns the name that every matching object has, if there is one.
    pub fn name(&self) -> Option<&str> {
        self.fields
            .iter()
            .find(|(field, equal, _)| *field == "metadata.name" && *equal)
            .map(|it| &*it.2)
    }

    pub fn matches(&self, object: &Object) -> bool {
        let metadata = object.metadata();
        object.kind() == self.kind
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == metadata.namespace)
            && self.permissions.can_read(self.verb, object)
            && self.labels.matches(&metadata.labels)
            && self
                .fields
                .iter()
                .all(|(field, equal, value)| (field_value(object, field) == *value) == *equal)
    }
}

fn parse_term(kind: Kind, term: &str) -> Result<(&'static str, bool, String), Failure> {
    let known = [&METADATA_FIELDS[..], &kind.selectable_fields()].concat();
    let parsed = term.split_once('=').and_then(|(left, value)| {
        let name = left.strip_suffix('!');
        let field = known.iter().find(|known| **known == name.unwrap_or(left).trim())?;
        Some((*field, name.is_none(), value.strip_prefix('=').unwrap_or(value).trim().into()))
    });
    parsed.ok_or_else(|| {
        Failure::new(
            400,
            format!(
                "{term:?} is not a valid field selector; write FIELD=VALUE with one of {}",
                known.join(", ")
            ),
        )
    })
}
