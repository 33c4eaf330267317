//! The `scale` subresource, which is a view of a workload's replicas.

use drupe_model::Object;
use serde_json::{Value, json};

pub fn view(workload: &Object) -> Value {
    let (full, metadata) = (workload.to_json(), workload.metadata());
    json!({
        "apiVersion": "autoscaling/v1", "kind": "Scale",
        "metadata": { "name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid, "resourceVersion": metadata.resource_version },
        "spec": { "replicas": full["spec"]["replicas"] },
        "status": { "replicas": full["status"]["replicas"].as_u64().unwrap_or(0), "selector": workload.selector().map(ToString::to_string) },
    })
}

/// The workload, as a changed view of it says. Clients leave out a zero.
pub fn apply(workload: &Object, view: &Value) -> Value {
    let mut full = workload.to_json();
    full["spec"]["replicas"] = Some(&view["spec"]["replicas"])
        .filter(|count| !count.is_null())
        .cloned()
        .unwrap_or(0.into());
    full["metadata"]["resourceVersion"] = view["metadata"]["resourceVersion"].clone();
    full
}
