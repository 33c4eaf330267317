//! Renders a pod with the objects that it uses.

use bytes::Bytes;
use drupe_model::{Key, Kind, Pod, Service, Typed, render};
use drupe_wire::assignment as wire;
use drupe_wire::level::Feature;

use crate::authorization::pod_token;
use crate::images;
use crate::store::Store;

const AUTHORITIES: &str = "kube-root-ca.crt";
/// The most variables that `enableServiceLinks` adds.
const MAX_LINK_VARIABLES: usize = 200;

pub fn render_pod(pod: &Pod, store: &Store, level: u32, blobs: &mut Vec<Bytes>) -> wire::Pod {
    let lookup = |key: &Key| {
        let is_for_authorities = key.kind == Kind::ConfigMap && key.name == AUTHORITIES;
        store.get(key).or(store.keys.authorities.as_ref().filter(|_| is_for_authorities))
    };
    let mut rendered = render::pod(
        pod,
        &lookup,
        &|account| pod_token(&store.keys.secret, pod, account),
        level,
        blobs,
    );
    if level >= Feature::MasterImages.level() {
        images::set_source(&mut rendered, pod, store);
    }
    if *pod.spec.enable_service_links {
        let services =
            store.list(Kind::Service, Some(&pod.metadata.namespace)).filter_map(Service::of);
        rendered.env.extend(services.flat_map(link_variables).take(MAX_LINK_VARIABLES));
    }
    rendered
}

/// Returns variables such as `WEB_SERVICE_HOST`, for a Service that has an address.
fn link_variables(service: &Service) -> Vec<(String, String)> {
    let (Some(address), ports @ [first, ..]) = (service.address(), &service.spec.ports[..]) else {
        return Vec::new();
    };
    let name = |rest: &str| {
        format!("{}_SERVICE_{rest}", service.metadata.name).to_uppercase().replace('-', "_")
    };
    let named = ports.iter().filter(|it| !it.name.is_empty());
    let named = named.map(|it| (name(&format!("PORT_{}", it.name)), it.port.to_string()));
    [(name("HOST"), address.to_string()), (name("PORT"), first.port.to_string())]
        .into_iter()
        .chain(named)
        .collect()
}
