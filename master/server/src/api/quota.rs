//! Limits the connections and concurrent requests of each user, so that no user can starve the
//! others.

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
    /// The limit on concurrent reads, and separately on concurrent writes. It bounds the request
    /// bodies in memory and the jobs in one commit.
    requests: usize,
}

/// These limits are far below the size of the engine's queue, so one user can neither fill that
/// queue nor use up the sockets that boards need.
const USER: Limits = Limits { connections: 128, requests: 8 };
/// The combined limits of all service accounts in one namespace.
const GROUP: Limits = Limits { connections: 512, requests: 32 };
const ADMINISTRATOR: Limits = Limits { connections: Semaphore::MAX_PERMITS, requests: 64 };
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// The quotas of the connected users and groups. The key is a name, and whether it belongs to an
/// administrator. A quota is dropped with its last connection.
#[derive(Default)]
pub struct Quotas(Mutex<BTreeMap<(String, bool), Weak<Quota>>>);

pub struct Quota {
    /// The user or namespace, as error messages name it.
    holder: String,
    limits: Limits,
    connections: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    plan: Arc<tokio::sync::Mutex<()>>,
    /// For a service account, the quota of its namespace. Its usage counts against both.
    group: Option<Arc<Quota>>,
}

/// Counts one connection against a quota until it is dropped.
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
        // A workload's pods share their account, and each has a quota of its own.
        let holder =
            permissions.pod.as_ref().map_or(name.into(), |pod| format!("{name} in pod/{pod}"));
        self.get_or_create((holder.clone(), is_admin), holder, limits, group)
    }

    fn get_or_create(
        &self,
        key: (String, bool),
        holder: String,
        limits: Limits,
        group: Option<Arc<Quota>>,
    ) -> Arc<Quota> {
        let mut all = self.0.lock().expect("the lock is not poisoned");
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

    /// Waits until the user may start another request. The permits are held only until the response
    /// starts, so watches and slow readers hold none.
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
                    format!("{holder} has {limit} requests in progress; send fewer at once"),
                )
            })?);
        }
        Ok(permits)
    }

    /// Waits for the shared `queue`. Each user has at most one plan in that queue, so users take
    /// turns.
    pub async fn lock_for_plan(
        &self,
        queue: &Arc<tokio::sync::Mutex<()>>,
    ) -> [OwnedMutexGuard<()>; 2] {
        let own = self.group.as_deref().unwrap_or(self).plan.clone().lock_owned().await;
        [own, queue.clone().lock_owned().await]
    }
}
