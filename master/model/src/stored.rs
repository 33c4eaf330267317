//! What is stored.

use crate::meta::Conditions;
use crate::pod::{Phase, PodStatus, READY, SCHEDULED};
use crate::rollout::PodRollout;
use crate::{DaemonSet, Deployment, Object, Pod, ReplicaSet, Upgrade};

/// What must survive a restart. Boards and controllers supply the rest again.
pub fn intent(object: &Object) -> Option<Object> {
    let mut kept = match object {
        Object::Event(_) | Object::EndpointSlice(_) => return None,
        Object::Pod(pod) if !pod.is_finished() => {
            let binding = pod.status.conditions.get(SCHEDULED).filter(|_| pod.node().is_some());
            // A restarted master must not wait again for a board that was gone when its pod was deleted.
            let cut_off = pod
                .status
                .conditions
                .get(READY)
                .filter(|_| pod.metadata.is_deleted() && pod.is_cut_off());
            let rollout = &pod.status.rollout;
            let status = PodStatus {
                phase: Some(if binding.is_some() { Phase::Unknown } else { Phase::Pending }),
                conditions: Conditions(binding.into_iter().chain(cut_off).cloned().collect()),
                rollout: PodRollout {
                    trial: rollout.trial.clone(),
                    next: rollout.next.clone(),
                    pins: rollout.pins.clone(),
                    // It is rare, and a master that forgot it would go on with a halted rollout.
                    fell_back: rollout.fell_back,
                    ..PodRollout::default()
                },
                ..PodStatus::default()
            };
            Pod { metadata: pod.metadata.clone(), spec: pod.spec.clone(), status }.into()
        }
        Object::ReplicaSet(set) => {
            ReplicaSet { status: Default::default(), ..(**set).clone() }.into()
        }
        Object::Deployment(deployment) => {
            Deployment { status: Default::default(), ..(**deployment).clone() }.into()
        }
        Object::DaemonSet(set) => {
            DaemonSet { status: Default::default(), ..(**set).clone() }.into()
        }
        Object::Upgrade(upgrade) => {
            Upgrade { status: Default::default(), ..(**upgrade).clone() }.into()
        }
        Object::Node(node) => {
            let mut node = (**node).clone();
            node.status.conditions = Conditions::default();
            for upgrade in &mut node.status.upgrades {
                upgrade.percent = 0;
                if upgrade.phase != drupe_wire::upgrade::Phase::Failed {
                    upgrade.message.clear();
                }
            }
            node.into()
        }
        _ => object.clone(),
    };
    kept.metadata_mut().resource_version.clear();
    Some(kept)
}
