//! The cluster's settings: warns about what a change would break.

use crate::network::addresses::subnet_count;
use drupe_model::api::failure::Failure;
use drupe_model::kinds::settings::SettingsSpec;
use drupe_model::pod_spec::enforced::plane;
use drupe_model::{Kind, Node, Problem, Settings, Time};
use drupe_scheduler::NodeConstraints;
use std::net::Ipv4Addr;

use crate::admission::{Admission, Deletion, Request};
use crate::controller::no_controller;
use crate::store::Store;

no_controller!(Settings);

impl Admission for Settings {
    fn admit(&mut self, _: Option<&Self>, request: &mut Request) -> Result<(), Failure> {
        if self.spec.enable_placement_options && !request.store.settings().enable_placement_options
        {
            request.warnings.extend(stranded_by_planes(request.store));
        }
        check_ranges(&self.spec, request)
            .map_err(|it| Failure::invalid(&self.metadata.key(Kind::Settings), &[it]))
    }

    fn admit_deletion(&self, _: &Store) -> Result<(), Failure> {
        Ok(())
    }

    fn deletion(&self, _: &Store, _: Option<u32>, _: Time) -> Deletion {
        Deletion::Remove
    }
}

/// Returns a warning for each workload that can run on some board now, but could not once planes
/// are enabled.
fn stranded_by_planes(store: &Store) -> Vec<Problem> {
    let stranded = store
        .workloads(None)
        .filter(|it| it.metadata().controller().is_none())
        .filter_map(|object| {
            let (metadata, spec) = object.template()?;
            let has_board = |has_planes| {
                let constraints = NodeConstraints::new(metadata, spec, has_planes);
                store.scan::<Node>(None).any(|node| constraints.admits(&node))
            };
            let cause =
                format!("leaves {} in {} with no board", object.key(), object.metadata().namespace);
            let label = plane(&metadata.annotations).ok()?;
            (!has_board(true) && has_board(false)).then(|| {
                Problem::new("spec.enablePlacementOptions", cause)
                    .hint(format!("label a node {label}=true"))
            })
        });
    stranded.collect()
}

/// Refuses a new range that is too small, or that would hide a board's own LAN from it.
fn check_ranges(new: &SettingsSpec, request: &mut Request) -> Result<(), Problem> {
    let (store, old) = (request.store, request.store.settings());
    let ranges = [
        ("spec.podRange", old.pod_range(), new.pod_range()),
        ("spec.serviceRange", old.service_range(), new.service_range()),
    ];
    for (path, _, range) in ranges.into_iter().filter(|(_, old, new)| old != new) {
        for node in store.scan::<Node>(None) {
            let mut addresses =
                node.status.addresses.iter().filter_map(|it| it.address.parse::<Ipv4Addr>().ok());
            if let Some(ip) = addresses.find(|ip| range.contains(ip)) {
                let cause = format!("contains {ip}, the address of {}", node.metadata.name);
                return Err(
                    Problem::new(path, cause).hint("choose a range that no board's LAN uses")
                );
            }
        }
        if store.count(Kind::Pod) > 0 {
            let problem = Problem::new(path, "changes addresses that running pods use");
            request.warnings.push(problem.hint("their open connections will break"));
        }
    }
    let (subnets, nodes) = (subnet_count(new.pod_range()), store.count(Kind::Node));
    if old.pod_range() != new.pod_range() && (subnets as usize) < nodes {
        return Err(Problem::new(
            "spec.podRange",
            format!("holds {subnets} boards, but the fleet has {nodes}"),
        ));
    }
    Ok(())
}
