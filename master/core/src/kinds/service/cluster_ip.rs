//! Gives Services their cluster IPs.

use std::net::Ipv4Addr;

use drupe_model::kinds::service::ServiceType;
use drupe_model::{Problem, Service};
use drupe_wire::network::{Ipv4Net, dns_address};

use crate::network::addresses::search_order;
use crate::store::{Store, Term};

/// The master chooses none of the first addresses, which are left for Drupe and for manifests that
/// name one.
const LEFT_FREE: u32 = 32;

fn is_usable(range: Ipv4Net, ip: Ipv4Addr) -> bool {
    let is_reserved =
        ip.to_bits() - range.network().to_bits().min(ip.to_bits()) <= 1 || ip == dns_address(range);
    range.contains(&ip) && !is_reserved && ip != range.broadcast()
}

/// Whether the Service has the kind of address that it needs, in the current range.
pub fn is_current(service: &Service, store: &Store) -> bool {
    service.is(ServiceType::ExternalName)
        || service.is_headless()
        || service.address().is_some_and(|ip| store.settings().service_range().contains(&ip))
}

/// A Service keeps the address that it had, if the new manifest names none.
pub fn allocate(store: &Store, old: Option<&Service>, new: &mut Service) -> Result<(), Problem> {
    let (range, metadata) = (store.settings().service_range(), &new.metadata);
    let is_free = |ip: &Ipv4Addr| {
        let mut owners = store.find_all::<Service>(&Term::ClusterIp(*ip)).map(|it| &it.metadata);
        owners.all(|it| (&it.namespace, &it.name) == (&metadata.namespace, &metadata.name))
    };
    let problem = |cause: String| {
        Problem::new("spec.clusterIP", cause).hint("choose another, or leave it out")
    };
    let address = match new.address() {
        _ if new.is(ServiceType::ExternalName) => String::new(),
        _ if new.is_headless() => new.spec.cluster_ip.clone(),
        Some(ip) if !is_usable(range, ip) => {
            return Err(problem(format!("is not a usable address of the range {range}")));
        }
        Some(ip) if !is_free(&ip) => return Err(problem("is taken".into())),
        Some(ip) => ip.to_string(),
        None => {
            let first = range.network().to_bits() + LEFT_FREE;
            let seed = format!("{}/{}", metadata.namespace, metadata.name);
            let all = search_order(&seed, range.broadcast().to_bits() - first)
                .map(|it| Ipv4Addr::from_bits(first + it));
            let chosen = old.and_then(Service::address).into_iter().chain(all).find(is_free);
            let full = || {
                let problem = Problem::new(
                    "spec.clusterIP",
                    format!("cannot be chosen, because {range} is full"),
                );
                problem.hint("delete some Services, or widen the setting serviceRange")
            };
            chosen.ok_or_else(full)?.to_string()
        }
    };
    new.spec.cluster_ips = Vec::from_iter(Some(address.clone()).filter(|it| !it.is_empty()));
    new.spec.cluster_ip = address;
    Ok(())
}
