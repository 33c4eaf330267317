//! Leader election, and the list of masters.
//!
//! The leader is the master whose lease is attached to the leader key. Each of its writes is
//! conditional on that lease, so a master that has lost the leadership cannot write, even if it has
//! not noticed yet.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use drupe_wire::address::Endpoint;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout, timeout_at};

use super::Etcd;
use super::client::Client;
use super::messages::{Entry, Operation, Put, Range};

const LEADER: &str = "drupe/leader";
/// This key holds an empty encrypted value. Decrypting it checks that a master has the right
/// cluster key.
pub(super) const KEY_CHECK: &str = "drupe/key-check";
const MASTERS: &str = "drupe/masters/";
/// This is short enough for a new leader to accept writes within ten seconds, even if etcd must
/// hold its own election first.
const LEASE_SECONDS: i64 = 4;
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// A master that is down for longer than this is removed from the list.
const MEMBER_SECONDS: i64 = 7 * 86_400;

/// One master's entry in the list of masters, with the addresses at which it is reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    pub hosts: Vec<String>,
    pub api_port: u16,
    pub mqtt_port: u16,
    /// The hash of the token in this master's `admin.kubeconfig`.
    pub admin_sha256: String,
}

/// The record that the leader publishes for the followers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leader {
    pub id: String,
    /// The addresses to which followers forward connections.
    pub api: Vec<Endpoint>,
    pub mqtt: Vec<Endpoint>,
    /// The CA certificates in PEM, for the followers' kubeconfigs. This is empty until the leader
    /// has loaded the store.
    pub authorities: String,
}

/// One term as the leader. Only its holder can write to the store.
#[derive(Clone)]
pub struct Leadership {
    pub(super) etcd: Etcd,
    lease: i64,
    /// No other master can become the leader before this time.
    safe_until: Arc<Mutex<Instant>>,
}

pub(super) fn put(etcd: &Etcd, key: String, value: &impl Serialize, lease: i64) -> Operation {
    let value = etcd.key.seal(&key, value);
    Operation { put: Some(Put { key, value, lease }), delete: None }
}

impl Etcd {
    /// Returns the leader's entry still encrypted, so that the caller can tell a failed call, which
    /// it retries, from a wrong key, which is fatal.
    pub async fn leader(&mut self) -> anyhow::Result<Option<Entry>> {
        Ok(self.client.range(Range { key: LEADER.into(), ..Range::default() }).await?.entries.pop())
    }

    pub async fn key_check(&mut self) -> anyhow::Result<Option<Entry>> {
        let range = Range { key: KEY_CHECK.into(), ..Range::default() };
        Ok(self.client.range(range).await?.entries.pop())
    }

    pub async fn members(&mut self) -> anyhow::Result<Vec<Entry>> {
        let range = Range { key: MASTERS.into(), end: format!("{MASTERS}~"), ..Range::default() };
        Ok(self.client.range(range).await?.entries)
    }

    pub fn open<T: serde::de::DeserializeOwned>(&self, entry: Entry) -> anyhow::Result<T> {
        self.key.open(&entry.key, entry.value.into())
    }

    pub async fn register(&mut self, id: &str, member: &Member) -> anyhow::Result<()> {
        let lease = self.client.grant(MEMBER_SECONDS).await?.id;
        self.client
            .transact(None, put(self, format!("{MASTERS}{id}"), member, lease))
            .await
            .map(drop)
    }

    /// Becomes the leader, if there is none.
    pub async fn campaign(&mut self, leader: &Leader) -> anyhow::Result<Option<Leadership>> {
        let asked = Instant::now();
        let lease = self.client.grant(LEASE_SECONDS).await?;
        self.client.transact(Some((LEADER, 0)), put(self, LEADER.into(), leader, lease.id)).await?;
        // Read the key back, because an attempt that timed out may have succeeded.
        let has_won = self.leader().await?.is_some_and(|entry| entry.lease == lease.id);
        let safe_until =
            Arc::new(Mutex::new(asked + Duration::from_secs(lease.seconds.unsigned_abs())));
        let etcd = Self { client: self.client.with_new_connection(), key: self.key.clone() };
        Ok(has_won.then_some(Leadership { etcd, lease: lease.id, safe_until }))
    }
}

impl Leadership {
    fn safe_until(&self) -> std::sync::MutexGuard<'_, Instant> {
        self.safe_until.lock().expect("the lock is not poisoned")
    }

    /// The id of the etcd lease, which is different in each term.
    pub fn lease(&self) -> i64 {
        self.lease
    }

    pub(super) fn check_leader(&self) -> anyhow::Result<()> {
        ensure!(Instant::now() < *self.safe_until(), "this master's lease in etcd has expired");
        Ok(())
    }

    /// Renews the lease, and returns an error once the lease may have expired.
    pub async fn keep_alive(&self) -> anyhow::Result<Infallible> {
        let mut client: Client = self.etcd.client.with_new_connection();
        loop {
            let (asked, deadline) = (Instant::now(), *self.safe_until());
            let answer = timeout_at(deadline.into(), client.renew(self.lease)).await;
            if let Ok(lease) =
                answer.map_err(|_| anyhow!("etcd has not renewed this master's lease in time"))?
            {
                ensure!(lease.seconds > 0, "etcd has ended this master's lease");
                *self.safe_until() = asked + Duration::from_secs(lease.seconds.unsigned_abs());
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// Revokes the lease, so that another master can take over at once.
    pub async fn resign(&self) {
        *self.safe_until() = Instant::now();
        _ = timeout(
            Duration::from_secs(1),
            self.etcd.client.with_new_connection().revoke(self.lease),
        )
        .await;
    }

    pub async fn announce(&mut self, leader: &Leader) -> anyhow::Result<()> {
        self.write(put(&self.etcd, LEADER.into(), leader, self.lease)).await.map(drop)
    }

    /// Writes only if this master is still the leader. Returns etcd's revision.
    pub(super) async fn write(&mut self, operation: Operation) -> anyhow::Result<i64> {
        let response = self.etcd.client.transact(Some((LEADER, self.lease)), operation).await?;
        ensure!(
            response.succeeded,
            "this master has lost its lease, so etcd has refused its write"
        );
        Ok(response.header.revision)
    }
}
