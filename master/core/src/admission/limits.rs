//! Limits on the number and size of objects. All objects are kept in memory, and no single
//! namespace may use all of it.

use drupe_model::api::failure::Failure;
use drupe_model::{Key, Kind, Object};
use drupe_wire::limits::PODS;

use crate::store::{Store, usage};

/// The master may hold this many objects, and [`OBJECTS_PER_BOARD`] more for each board, up to
/// [`MAX_OBJECTS`]. So the limit also protects the small master of a small fleet.
const OBJECTS: usize = 250_000;
const OBJECTS_PER_BOARD: usize = 20;
const MAX_OBJECTS: usize = 2_500_000;
/// A namespace may have this many objects, and one more for each pod that the fleet can run.
const NAMESPACE_OBJECTS: usize = 20_000;
/// A namespace's objects may have this size, and [`BYTES_PER_BOARD`] more for each board.
const NAMESPACE_BYTES: usize = 128 * 1024 * 1024;
const BYTES_PER_BOARD: usize = 16 * 1024;
/// It is well above the limit on a request's body.
const LARGEST_OBJECT_BYTES: usize = 32 * 1024 * 1024;
/// A namespace may hold at most this multiple of the remaining free capacity, so that some is
/// always left for other namespaces.
const SHARE_OF_FREE: usize = 4;

pub fn max_objects(store: &Store) -> usize {
    (OBJECTS + OBJECTS_PER_BOARD * store.count(Kind::Node)).min(MAX_OBJECTS)
}

pub fn require_room(store: &Store, key: &Key) -> Result<(), Failure> {
    let most = max_objects(store);
    if store.object_count() >= most {
        let cause = format!("the master holds its limit of {most} objects");
        return Err(Failure::forbidden(key, &cause));
    }
    Ok(())
}

/// Checks that a write stays within the limits. `old` is `None` for a creation.
pub fn require(store: &Store, old: Option<&Object>, new: &Object) -> Result<(), Failure> {
    let refuse = |cause: String| Err(Failure::forbidden(&new.key(), &cause));
    let free = max_objects(store).saturating_sub(store.object_count());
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
    let most =
        BYTES_PER_BOARD.saturating_mul(store.count(Kind::Node)).saturating_add(NAMESPACE_BYTES);
    // Measuring an object takes long, and is needless while any would fit.
    let is_near = used.bytes.saturating_add(LARGEST_OBJECT_BYTES) > most;
    let growth =
        if is_near { usage::bytes(new).saturating_sub(old.map_or(0, usage::bytes)) } else { 0 };
    if growth > 0 && used.bytes.saturating_add(growth) > most {
        let most = most >> 20;
        return refuse(format!(
            "the objects of the namespace {namespace} would be over {most} MiB; delete some"
        ));
    }
    Ok(())
}
