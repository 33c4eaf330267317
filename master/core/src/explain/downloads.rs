//! Finds the images that boards would download in a plan.

use std::collections::{BTreeMap, BTreeSet};

use drupe_model::api::failure::Failure;
use drupe_model::api::plan::Plan;
use drupe_model::pod_spec::container::Pull as Policy;
use drupe_model::{Node, Packed, Pod};
use drupe_wire::images::split;
use drupe_wire::level::Feature;

use crate::images::Pull;
use crate::store::Store;

/// Some boards of one platform that need an image, and have the same version of it.
pub struct Need {
    pub image: String,
    pub platform: String,
    pub pull: Result<Pull, Failure>,
    /// The digests of the version that they have.
    pub base: Vec<String>,
    pub boards: BTreeSet<String>,
}

/// `before` are the pods that ran before the plan, and `store` has its result.
pub(super) fn needs(
    plan: &Plan,
    before: &[Packed],
    store: &Store,
    own_hosts: &[String],
) -> Vec<Need> {
    let (mut by_node, mut needs) = (BTreeMap::<String, Vec<&Packed>>::new(), BTreeMap::new());
    for (pod, packed) in before.iter().filter_map(|it| Some((it.get::<Pod>()?, it))) {
        by_node.entry(pod.spec.node_name.to_string()).or_default().push(packed);
    }
    for start in &plan.pods {
        let Some(pod) = store.find::<Pod>(&start.namespace, &start.name) else { continue };
        let Some(node) = pod.node().and_then(|name| store.peek::<Node>("", name)) else { continue };
        let present = by_node.get(&*node.metadata.name).into_iter().flatten();
        let present = Vec::from_iter(present.filter_map(|it| it.get::<Pod>()));
        let present = || present.iter();
        for container in pod.spec.all_containers() {
            let (image, policy) = (&container.image, container.image_pull_policy);
            let has_it = present().any(|it| it.spec.all_containers().any(|it| it.image == *image));
            if policy == Some(Policy::Never) || has_it && policy != Some(Policy::Always) {
                continue;
            }
            let mut pins = present().flat_map(|it| it.status.rollout.pins.iter());
            let base =
                pins.find(|it| split(&it.image) == split(image) && node.supports(Feature::Deltas));
            let (base, platform) = (
                base.map(|it| it.digests.clone()).unwrap_or_default(),
                node.platform().unwrap_or_default(),
            );
            let need = needs
                .entry((image, &start.namespace, platform.clone(), base.clone()))
                .or_insert_with(|| Need {
                    image: image.clone(),
                    platform,
                    pull: store.pull_of(pod, image, false, own_hosts),
                    base,
                    boards: BTreeSet::new(),
                });
            need.boards.insert(node.metadata.name.to_string());
        }
    }
    needs.into_values().collect()
}
