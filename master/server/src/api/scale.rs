//! The `scale` subresource, which shows and sets a workload's replicas.

use drupe_model::Object;
use drupe_model::api::failure::Failure;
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

/// Returns the workload with the replicas from `view`, which is a Scale.
pub fn apply(workload: &Object, view: &Value) -> Result<Value, Failure> {
    let (mut full, spec) = (workload.to_json(), &view["spec"]);
    let has_other = spec.as_object().is_some_and(|spec| spec.keys().any(|key| key != "replicas"));
    if view["metadata"]["name"] != *workload.metadata().name || has_other {
        return Err(Failure::new(
            400,
            "a Scale must have its workload's metadata.name, and only replicas in its spec",
        ));
    }
    match spec.get("replicas") {
        // An autoscaled node group has no replica count.
        Some(Value::Null) => {}
        // Clients omit `replicas` when it is zero.
        count => full["spec"]["replicas"] = count.cloned().unwrap_or(0.into()),
    }
    full["metadata"]["resourceVersion"] = view["metadata"]["resourceVersion"].clone();
    Ok(full)
}
