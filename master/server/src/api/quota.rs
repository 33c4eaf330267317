//! What one user may hold of the API at once, so that nobody can keep it from the others.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::http::Method;
use drupe_core::authorization::Permissions;
use drupe_core::fair_share::group_of;
use drupe_model::api::failure::Failure;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Copy)]
struct Limits {
    connections: usize,
    /// Of reads, and again of writes. It bounds the bodies in memory, and the jobs in one commit.
    requests: usize,
}

/// Far below the engine's queue, so that no user can fill it, nor take the sockets that boards need.
const USER: Limits = Limits { connections: 128, requests: 8 };
/// All service accounts of one namespace.
const GROUP: Limits = Limits { connections: 512, requests: 32 };
const ADMINISTRATOR: Limits = Limits { connections: Semaphore::MAX_PERMITS, requests: 64 };
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// By the user's or the group's name, and whether it is an administrator's. One lasts while it has a connection.
#[derive(Default)]
pub struct Quotas(Mutex<BTreeMap<(String, bool), Weak<Quota>>>);

pub struct Quota {
    /// For messages.
    holder: String,
    limits: Limits,
    connections: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    plan: Arc<tokio::sync::Mutex<()>>,
    /// What a service account takes, it also takes from here.
    group: Option<Arc<Quota>>,
}

/// A connection's place in an account.
pub struct ConnectionPermit {
    _account: Arc<Quota>,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Quotas {
    pub fn of(&self, permissions: &Permissions) -> Arc<Quota> {
        let (name, is_admin) = (&*permissions.name, permissions.is_admin());
        let group = Some(group_of(name)).filter(|group| *group != name && !is_admin);
        let group = group.map(|group| {
            let holder = format!("the namespace {}", group.trim_end_matches('/'));
            self.get_or_create((group.into(), false), holder, GROUP, None)
        });
        let limits = if is_admin { ADMINISTRATOR } else { USER };
        self.get_or_create((name.into(), is_admin), name.into(), limits, group)
    }

    fn get_or_create(
        &self,
        key: (String, bool),
        holder: String,
        limits: Limits,
        group: Option<Arc<Quota>>,
    ) -> Arc<Quota> {
        let mut all = self.0.lock().expect("nothing panics while holding it");
        if let Some(quota) = all.get(&key).and_then(Weak::upgrade) {
            return quota;
        }
        let [connections, reads, writes] = [limits.connections, limits.requests, limits.requests]
            .map(|permits| Arc::new(Semaphore::new(permits)));
        let plan = Arc::default();
        let quota = Arc::new(Quota { holder, limits, connections, reads, writes, plan, group });
        all.retain(|_, quota| quota.strong_count() > 0);
        all.insert(key, Arc::downgrade(&quota));
        quota
    }
}

impl Quota {
    fn with_group(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.group.as_deref()).collect()
    }

    pub fn acquire_connection(self: &Arc<Self>) -> Result<ConnectionPermit, Failure> {
        let permits =
            self.with_group().into_iter().map(|Self { holder, limits, connections, .. }| {
                connections.clone().try_acquire_owned().map_err(|_| {
                    let limit = limits.connections;
                    Failure::new(429, format!("{holder} has {limit} connections open; close some"))
                })
            });
        Ok(ConnectionPermit {
            _account: self.clone(),
            _permits: permits.collect::<Result<_, _>>()?,
        })
    }

    /// A request holds it until its answer begins, so a watch or a slow reader holds none.
    pub async fn acquire_request(
        &self,
        method: &Method,
    ) -> Result<Vec<OwnedSemaphorePermit>, Failure> {
        let (mut permits, deadline) = (Vec::new(), tokio::time::Instant::now() + QUEUE_TIMEOUT);
        for Self { holder, limits, reads, writes, .. } in self.with_group() {
            let semaphore = if method == Method::GET { reads } else { writes };
            let permit = tokio::time::timeout_at(deadline, semaphore.clone().acquire_owned()).await;
            permits.push(permit.ok().and_then(Result::ok).ok_or_else(|| {
                let limit = limits.requests;
                Failure::new(
                    429,
                    format!("{holder} has {limit} requests under way; send fewer at once"),
                )
            })?);
        }
        Ok(permits)
    }

    /// Each user has one plan at most in the shared `queue`, so users take turns.
    pub async fn lock_for_plan(
        &self,
        queue: &Arc<tokio::sync::Mutex<()>>,
    ) -> [OwnedMutexGuard<()>; 2] {
        let own = self.group.as_deref().unwrap_or(self).plan.clone().lock_owned().await;
        [own, queue.clone().lock_owned().await]
    }
}
