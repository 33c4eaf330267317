//! Which objects a list or a watch asks for.

use drupe_core::authorization::Permissions;
use drupe_model::api::failure::Failure;
use drupe_model::selector::LabelSelector;
use drupe_model::{Key, Kind, Object};

use super::target::Target;

type Field = fn(&Object) -> String;

#[derive(Clone)]
pub struct Filter {
    pub kind: Kind,
    pub namespace: Option<String>,
    permissions: Permissions,
    labels: LabelSelector,
    /// A field, whether it must equal the value or differ from it, and the value.
    fields: Vec<(Field, bool, String)>,
}

/// Each is tried on every object, on the engine's thread.
const MAX_LABEL_TERMS: usize = 256;
const MAX_FIELD_TERMS: usize = 16;

macro_rules! field {
    ($name:literal, $kind:ident, $object:ident => $value:expr) => {
        ($name, Some(Kind::$kind), |object| match object {
            Object::$kind($object) => $value.to_string(),
            _ => String::new(),
        })
    };
}

/// The fields that can be selected by, with their kind unless every kind has them.
const FIELDS: &[(&str, Option<Kind>, Field)] = &[
    ("metadata.name", None, |object| object.metadata().name.clone()),
    ("metadata.namespace", None, |object| object.metadata().namespace.clone()),
    ("metadata.controllerKind", None, |object| {
        object.metadata().controller().map(|it| it.kind.clone()).unwrap_or_default()
    }),
    field!("spec.nodeName", Pod, pod => pod.spec.node_name),
    field!("status.phase", Pod, pod => pod.status.phase.map(|p| format!("{p:?}")).unwrap_or_default()),
    field!("spec.subject", Grant, grant => grant.spec.subject),
    field!("spec.subject", Credential, credential => credential.spec.subject),
    field!("type", Secret, secret => secret.r#type),
    field!("spec.unschedulable", Node, node => node.spec.unschedulable),
    field!("status.hasReplacement", Node, node => !node.status.identity.replacement_keys.is_empty()),
    field!("status.phase", Namespace, namespace => namespace.status.phase),
    field!("involvedObject.kind", Event, event => event.involved_object.kind),
    field!("involvedObject.name", Event, event => event.involved_object.name),
    field!("involvedObject.namespace", Event, event => event.involved_object.namespace),
    field!("involvedObject.uid", Event, event => event.involved_object.uid),
    field!("involvedObject.apiVersion", Event, event => event.involved_object.api_version),
    field!("reason", Event, event => event.reason),
    field!("type", Event, event => event.r#type),
];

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
            labels,
            fields,
        })
    }

    /// Whether any object of this kind and namespace could match.
    pub fn covers(&self, kind: Kind, namespace: &str) -> bool {
        kind == self.kind
            && match &self.namespace {
                Some(own) => own == namespace,
                None => self.permissions.check_read(&Key::new(kind, namespace, "")).is_ok(),
            }
    }

    pub fn has_selector(&self) -> bool {
        !self.fields.is_empty() || self.labels != LabelSelector::default()
    }

    pub fn matches(&self, object: &Object) -> bool {
        let metadata = object.metadata();
        object.kind() == self.kind
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == metadata.namespace)
            && self.permissions.can_read(object)
            && self.labels.matches(&metadata.labels)
            && self.fields.iter().all(|(field, equal, value)| (field(object) == *value) == *equal)
    }
}

fn parse_term(kind: Kind, term: &str) -> Result<(Field, bool, String), Failure> {
    let known = || FIELDS.iter().filter(|(_, of, _)| of.is_none_or(|of| of == kind));
    let parsed = term.split_once('=').and_then(|(left, value)| {
        let name = left.strip_suffix('!');
        let (.., field) = known().find(|(known, ..)| *known == name.unwrap_or(left).trim())?;
        Some((*field, name.is_none(), value.strip_prefix('=').unwrap_or(value).trim().into()))
    });
    parsed.ok_or_else(|| {
        let names: Vec<_> = known().map(|(name, ..)| *name).collect();
        Failure::new(
            400,
            format!(
                "{term:?} is no field selector; write FIELD=VALUE with one of {}",
                names.join(", ")
            ),
        )
    })
}
