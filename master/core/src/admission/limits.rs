//! Limits on the number and size of objects. All objects are kept in memory, and no single
//! namespace may use all of it.

use drupe_model::api::failure::Failure;
use drupe_model::{Key, Kind, Object};
use drupe_wire::limits::PODS;

use crate::store::{Store, usage};

pub const MAX_OBJECTS: usize = 250_000;
/// A namespace may have this many objects, and one more for each pod that the fleet can run.
const NAMESPACE_OBJECTS: usize = 20_000;
const NAMESPACE_BYTES: usize = 128 * 1024 * 1024;
/// A namespace may hold at most this multiple of the remaining free capacity, so that some is
/// always left for other namespaces.
const SHARE_OF_FREE: usize = 4;

pub fn require_room(store: &Store, key: &Key) -> Result<(), Failure> {
    if store.object_count() >= MAX_OBJECTS {
        let cause = format!("the master holds its limit of {MAX_OBJECTS} objects");
        return Err(Failure::forbidden(key, &cause));
    }
    Ok(())
}

/// Checks that a write stays within the limits. `old` is `None` for a creation.
pub fn require(store: &Store, old: Option<&Object>, new: &Object) -> Result<(), Failure> {
    let refuse = |cause: String| Err(Failure::forbidden(&new.key(), &cause));
    let free = MAX_OBJECTS.saturating_sub(store.object_count());
    if old.is_none() {
        require_room(store, &new.key())?;
    }
    store.check_quotas(old, new).or_else(refuse)?;
    let Some(namespace) = usage::account(new) else { return Ok(()) };
    let used = store.usage(&namespace);
    let most =
        (NAMESPACE_OBJECTS + PODS as usize * store.count(Kind::Node)).min(SHARE_OF_FREE * free);
    if old.is_none() && used.objects >= most {
        return refuse(format!(
            "the namespace {namespace} holds its limit of {most} objects; delete some, or lower a workload's replicas"
        ));
    }
    let growth = usage::bytes(new).saturating_sub(old.map_or(0, usage::bytes));
    if growth > 0 && used.bytes + growth > NAMESPACE_BYTES {
        let most = NAMESPACE_BYTES >> 20;
        return refuse(format!(
            "the objects of the namespace {namespace} would be over {most} MiB; delete some"
        ));
    }
    Ok(())
}
