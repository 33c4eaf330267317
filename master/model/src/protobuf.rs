//! The few objects that kubectl sends as protobuf, turned into JSON.
//!
//! It knows the fields that `kubectl create` and `kubectl debug` set, and refuses any other.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

/// Each message's fields, as `NUMBER:NAME:TYPE`. A `*` makes a list, and with no name the fields
/// are the parent's. A type is another message, or `text`, `int`, `bool`, `map`, `binary-map` or `port`.
const MESSAGES: &[(&str, &str)] = &[
    ("ConfigMap", "1:metadata:Metadata 2:data:map 3:binaryData:binary-map 4:immutable:bool"),
    (
        "Secret",
        "1:metadata:Metadata 2:data:binary-map 3:type:text 4:stringData:map 5:immutable:bool",
    ),
    ("Namespace", "1:metadata:Metadata"),
    ("ServiceAccount", "1:metadata:Metadata"),
    ("Service", "1:metadata:Metadata 2:spec:ServiceSpec"),
    ("Deployment", "1:metadata:Metadata 2:spec:DeploymentSpec"),
    ("Pod", "1:metadata:Metadata 2:spec:PodSpec"),
    (
        "Metadata",
        "1:name:text 2:generateName:text 3:namespace:text 11:labels:map 12:annotations:map",
    ),
    ("ServiceSpec", "1:ports:*ServicePort 2:selector:map 3:clusterIP:text 4:type:text"),
    ("ServicePort", "1:name:text 2:protocol:text 3:port:int 4:targetPort:port 5:nodePort:int"),
    ("DeploymentSpec", "1:replicas:int 2:selector:Selector 3:template:Pod"),
    ("Selector", "1:matchLabels:map"),
    (
        "PodSpec",
        "1:volumes:*Volume 2:containers:*Container 3:restartPolicy:text 10:nodeName:text \
         11:hostNetwork:bool 12:hostPID:bool 13:hostIPC:bool 22:tolerations:*Toleration",
    ),
    (
        "Container",
        "1:name:text 2:image:text 3:command:*text 4:args:*text 6:ports:*Port 7:env:*Variable \
         9:volumeMounts:*Mount 14:imagePullPolicy:text 15:securityContext:Security 16:stdin:bool \
         17:stdinOnce:bool 18:tty:bool 20:terminationMessagePolicy:text",
    ),
    ("Port", "3:containerPort:int"),
    ("Variable", "1:name:text 2:value:text"),
    ("Mount", "1:name:text 3:mountPath:text"),
    ("Volume", "1:name:text 2::Source"),
    ("Source", "1:hostPath:HostPath"),
    ("HostPath", "1:path:text"),
    ("Toleration", "1:key:text 2:operator:text 3:value:text 4:effect:text"),
    ("Security", "1:capabilities:Capabilities 2:privileged:bool"),
    ("Capabilities", "1:add:*text 2:drop:*text"),
];
const MAX_DEPTH: usize = 8;

/// A field's number, and its value as a number or as bytes.
type Field<'a> = (u64, u64, &'a [u8]);

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(
        bytes
            .split_off(..length)?
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)),
    )
}

fn fields(mut bytes: &[u8]) -> Result<Vec<Field<'_>>, String> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let field =
            varint(&mut bytes).zip(varint(&mut bytes)).and_then(|(tag, number)| match tag & 7 {
                0 => Some((tag >> 3, number, &[][..])),
                2 => Some((tag >> 3, 0, bytes.split_off(..number.try_into().ok()?)?)),
                _ => None,
            });
        fields.push(field.ok_or("it is no protobuf")?);
    }
    Ok(fields)
}

fn field(bytes: &[u8], wanted: u64) -> Result<Field<'_>, String> {
    Ok(fields(bytes)?.into_iter().find(|field| field.0 == wanted).unwrap_or_default())
}

/// Go writes every field that is no pointer, set or not.
fn is_empty((_, number, bytes): Field, depth: usize) -> bool {
    number == 0
        && depth < MAX_DEPTH
        && fields(bytes).is_ok_and(|inner| inner.into_iter().all(|each| is_empty(each, depth + 1)))
}

fn text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).or(Err("a text in it is not UTF-8".into()))
}

pub fn to_json(body: &[u8]) -> Result<Value, String> {
    let envelope =
        body.strip_prefix(b"k8s\0").ok_or("it does not start as Kubernetes' protobuf does")?;
    let (head, raw) = (field(envelope, 1)?.2, field(envelope, 2)?.2);
    let (api_version, kind) = (text(field(head, 1)?.2)?, text(field(head, 2)?.2)?);
    let mut object = message(kind, raw)?;
    object.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    Ok(object.into())
}

fn message(name: &str, bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let (_, known) = MESSAGES
        .iter()
        .find(|(known, _)| *known == name)
        .ok_or(format!("{name:?} is read only as JSON"))?;
    let mut object = Map::new();
    for each @ (tag, number, bytes) in fields(bytes)? {
        let found = known
            .split(' ')
            .find_map(|entry| entry.strip_prefix(&format!("{tag}:"))?.split_once(':'));
        let (key, kind) = match found {
            Some(("replicas", _)) => ("replicas", "int"),
            Some((key, kind)) if kind.starts_with('*') || number != 0 || !bytes.is_empty() => {
                (key, kind)
            }
            _ if is_empty(each, 0) => continue,
            _ => return Err(format!("field {tag} of {name} is read only as JSON")),
        };
        let value = match kind.trim_start_matches('*') {
            "text" => json!(text(bytes)?),
            "int" => json!(number),
            "bool" => json!(true),
            "port" if field(bytes, 1)?.1 == 0 => {
                json!(Some(field(bytes, 2)?.1).filter(|&port| port != 0))
            }
            "port" => json!(text(field(bytes, 3)?.2)?),
            "map" => json!(text(field(bytes, 2)?.2)?),
            "binary-map" => json!(BASE64_STANDARD.encode(field(bytes, 2)?.2)),
            inner if key.is_empty() => {
                object.extend(message(inner, bytes)?);
                continue;
            }
            inner => message(inner, bytes)?.into(),
        };
        match (
            kind,
            object.entry(key).or_insert(if kind.starts_with('*') {
                json!([])
            } else {
                Value::Null
            }),
        ) {
            (_, Value::Array(items)) => items.push(value),
            ("map" | "binary-map", map) => map[text(field(bytes, 1)?.2)?] = value,
            (_, single) => *single = value,
        }
    }
    Ok(object)
}
