//! Who may give a claim the data of a PersistentVolume.

use drupe_model::api::failure::Failure;
use drupe_model::{
    Kind, Namespace, Object, PersistentVolume, PersistentVolumeClaim, Problem, Typed,
};

use crate::authorization::Permissions;
use crate::controllers::volume;
use crate::store::Store;

pub fn admit(
    store: &Store,
    permissions: &Permissions,
    old: Option<&PersistentVolumeClaim>,
    new: &PersistentVolumeClaim,
) -> Result<(), Failure> {
    let (key, name) = (new.metadata.key(Kind::PersistentVolumeClaim), &new.spec.volume_name);
    let refuse = |cause: String, hint: &str| {
        Err(Failure::invalid(&key, &[Problem::new("spec.volumeName", cause).hint(hint)]))
    };
    if name.is_empty() || old.is_some_and(|old| old.status.volume_name == *name) {
        return Ok(());
    }
    let home = volume::reference(&new.metadata, store).namespace_uid;
    // The refusal is the same for one that does not exist, so that it tells nothing of other namespaces.
    let found = store.find::<PersistentVolume>("", name).filter(|it| {
        !it.metadata.is_deleted()
            && (permissions.is_admin() || it.spec.claim_ref.namespace_uid == home)
    });
    let Some(found) = found else {
        let hint = "leave it out; or an administrator can pick one from `drupe get pv`";
        return refuse(format!("is {name}, which is no volume that this claim may have"), hint);
    };
    // Its name is fixed, so the stack would find it again.
    let owner = &found.spec.claim_ref;
    let is_owned = store
        .find::<Namespace>("", &owner.namespace)
        .is_some_and(|it| it.metadata.uid == owner.namespace_uid);
    if !owner.kind.is_empty() && is_owned && owner.namespace_uid != home {
        return refuse(
            format!("is {name}, which a stack's image declares"),
            "give it to a claim in its own namespace, or delete that namespace first",
        );
    }
    let names_it = |other: &&Object| {
        PersistentVolumeClaim::of(other).is_some_and(|it| it.spec.volume_name == *name)
    };
    let rival = || {
        store.list(Kind::PersistentVolumeClaim, None).filter(|it| it.key() != key).find(names_it)
    };
    if let Some(holder) = volume::holder(found, store).or_else(rival) {
        return refuse(format!("is {name}, which {} has", holder.key()), "delete that first");
    }
    match old.and_then(|old| volume::user(old, store)) {
        Some(pod) => refuse(
            format!("cannot change while pod/{} has the claim", pod.metadata.name),
            "stop its workload first",
        ),
        None => Ok(()),
    }
}
