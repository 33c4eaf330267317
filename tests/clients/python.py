"""Kubernetes' own Python client, on a fleet with the board `pi`. Its argument is an image."""

import sys

from kubernetes import client, config, dynamic, watch
from kubernetes.stream import stream

config.load_kube_config()
core, apps = client.CoreV1Api(), client.AppsV1Api()
assert client.VersionApi().get_code().minor == "34"
assert [node.metadata.name for node in core.list_node().items] == ["pi"]
node = core.patch_node("pi", {"metadata": {"labels": {"site": "barn"}}})
assert node.status.node_info.operating_system == "linux"
assert core.read_node_status("pi").metadata.labels["site"] == "barn"

core.create_namespace(client.V1Namespace(metadata={"name": "shop"}))
core.create_namespaced_secret("shop", client.V1Secret(metadata={"name": "key"}, string_data={"WORD": "hello"}))
core.create_namespaced_config_map("shop", client.V1ConfigMap(metadata={"name": "map"}, data={"a": "b"}))
labels = {"app": "web"}
container = client.V1Container(
    name="main",
    image=sys.argv[1],
    command=["sh", "-c", "trap exit TERM; echo $WORD; sleep infinity & wait"],
    env_from=[client.V1EnvFromSource(secret_ref=client.V1SecretEnvSource(name="key"))],
)
template = client.V1PodTemplateSpec(metadata={"labels": labels}, spec=client.V1PodSpec(containers=[container]))
spec = {"selector": client.V1LabelSelector(match_labels=labels), "template": template}
apps.create_namespaced_deployment("shop", client.V1Deployment(metadata={"name": "web"}, spec=client.V1DeploymentSpec(**spec)))
idle = {**spec, "selector": {"matchLabels": {"app": "idle"}}}
idle["template"] = {"metadata": {"labels": {"app": "idle"}}, "spec": {"containers": [container], "nodeSelector": {"no": "such"}}}
apps.create_namespaced_daemon_set("shop", {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "idle"}, "spec": idle})
core.create_namespaced_service("shop", client.V1Service(metadata={"name": "web"}, spec={"type": "NodePort", "selector": labels, "ports": [{"port": 80}]}))

events = watch.Watch().stream(core.list_namespaced_pod, "shop", label_selector="app=web", timeout_seconds=80)
pod = next(it["object"] for it in events if any(c.ready for c in it["object"].status.container_statuses or []))
name = pod.metadata.name
assert "hello" in core.read_namespaced_pod_log(name, "shop")
assert stream(client.CoreV1Api().connect_get_namespaced_pod_exec, name, "shop", command=["echo", "hi"], stdout=True) == "hi\n"

assert apps.patch_namespaced_deployment_scale("web", "shop", {"spec": {"replicas": 2}}).spec.replicas == 2
assert apps.read_namespaced_deployment_status("web", "shop").status.replicas == 2
deployment = apps.read_namespaced_deployment("web", "shop")
deployment.metadata.resource_version, deployment.spec.min_ready_seconds = None, 1
apps.replace_namespaced_deployment("web", "shop", deployment)

# The client checks each object against Kubernetes' schema as it reads it.
for lister in [
    core.list_event_for_all_namespaces,
    core.list_namespace,
    core.list_secret_for_all_namespaces,
    core.list_config_map_for_all_namespaces,
    core.list_service_for_all_namespaces,
    apps.list_replica_set_for_all_namespaces,
    apps.list_daemon_set_for_all_namespaces,
    apps.list_controller_revision_for_all_namespaces,
    client.DiscoveryV1Api().list_endpoint_slice_for_all_namespaces,
]:
    assert lister().items, lister
assert client.CustomObjectsApi().list_cluster_custom_object("drupe.io", "v1", "tokens")["items"]
nodes = dynamic.DynamicClient(client.ApiClient()).resources.get(api_version="v1", kind="Node")
assert nodes.get().items[0].metadata.name == "pi"

core.delete_namespaced_pod(name, "shop")
apps.delete_namespaced_deployment("web", "shop")
apps.delete_namespaced_daemon_set("idle", "shop")
core.delete_namespaced_secret("key", "shop")
core.delete_namespaced_service("web", "shop")
core.delete_namespace("shop")
try:
    apps.read_namespaced_deployment("web", "shop")
    raise AssertionError("it is still there")
except client.ApiException as error:
    assert error.status == 404
