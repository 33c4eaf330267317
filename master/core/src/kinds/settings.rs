//! The cluster's settings: warns about what a change would break.

use drupe_model::api::failure::Failure;
use drupe_model::pod_spec::enforced::plane;
use drupe_model::{Kind, Node, Problem, Settings, Time};
use drupe_scheduler::NodeConstraints;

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
        Ok(())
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
    let nodes: Vec<_> = store.all::<Node>().collect();
    let workloads =
        Kind::ALL.iter().filter(|kind| kind.is_workload()).flat_map(|&kind| store.list(kind, None));
    let stranded =
        workloads.filter(|object| object.metadata().controller().is_none()).filter_map(|object| {
            let (metadata, spec) = object.template()?;
            let has_board = |has_planes| {
                let constraints = NodeConstraints::new(metadata, spec, has_planes);
                nodes.iter().any(|node| constraints.admits(node))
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
