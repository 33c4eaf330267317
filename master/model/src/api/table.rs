//! Server-side tables. The server chooses the columns, so kubectl and `drupe get` print the same
//! output.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kind::Kind;
use crate::kinds::node::Node;
use crate::object::{Object, Typed};
use crate::time::Time;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    api_version: String,
    kind: String,
    metadata: Value,
    pub column_definitions: Vec<Column>,
    pub rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    r#type: String,
    format: String,
    description: String,
    /// A column whose priority is above zero is shown only with `-o wide`.
    pub priority: u8,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub cells: Vec<String>,
    pub object: Value,
    /// A node's faults, for the web page. They are not a column, because that would change what
    /// kubectl prints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    faults: Vec<String>,
}

/// Builds the table. With `has_objects`, each row includes the whole object instead of only its
/// metadata.
pub fn of(kind: Kind, has_objects: bool, objects: &[Object], version: &str, now: Time) -> Table {
    let column_definitions = kind.columns().into_iter().map(|(name, is_wide)| Column {
        name: name.into(),
        r#type: "string".into(),
        format: if name == "Name" { "name" } else { "" }.into(),
        description: String::new(),
        priority: is_wide.into(),
    });
    let mut objects: Vec<_> = objects.iter().collect();
    if kind == Kind::Event {
        objects.sort_by_key(|event| event.metadata().resource_version.parse::<u64>().ok());
    }
    let rows = objects.into_iter().map(|object| Row {
        cells: object.cells(now).into_iter().map(or_none).collect(),
        faults: Node::of(object).into_iter().flat_map(Node::faults).map(Into::into).collect(),
        object: match has_objects { true => object.to_json(), false => json!({ "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object.metadata() }),
        },
    });
    Table {
        api_version: "meta.k8s.io/v1".into(),
        kind: "Table".into(),
        metadata: json!({ "resourceVersion": version }),
        column_definitions: column_definitions.collect(),
        rows: rows.collect(),
    }
}

pub fn or_none(text: String) -> String {
    if text.is_empty() { "<none>".into() } else { text }
}
