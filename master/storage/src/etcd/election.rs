//! Which master leads, and which there are.
//!
//! The leader is whoever's lease is on one key. Each of its writes has that as its condition, so a
//! master that has lost the lead cannot write, whatever it believes.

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
/// It holds nothing, and shows whether a cluster key is that of the store.
pub(super) const KEY_CHECK: &str = "drupe/key-check";
const MASTERS: &str = "drupe/masters/";
/// With an election of etcd's own before it, a new leader takes writes within ten seconds.
const LEASE_SECONDS: i64 = 4;
const RENEW_EVERY: Duration = Duration::from_millis(500);
/// A master that stays away for longer is forgotten.
const MEMBER_SECONDS: i64 = 7 * 86_400;

/// One master, and where boards and clients reach it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    pub hosts: Vec<String>,
    pub api_port: u16,
    pub mqtt_port: u16,
    /// Of the token in its `admin.kubeconfig`.
    pub admin_sha256: String,
}

/// What the leader tells the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leader {
    pub id: String,
    /// Where they pass connections on to.
    pub api: Vec<Endpoint>,
    pub mqtt: Vec<Endpoint>,
    /// In PEM, for their kubeconfigs. It is empty until the leader has read the store.
    pub authorities: String,
}

/// The right to write.
#[derive(Clone)]
pub struct Leadership {
    pub(super) etcd: Etcd,
    lease: i64,
    /// Until then, no other master can lead.
    safe_until: Arc<Mutex<Instant>>,
}

pub(super) fn put(etcd: &Etcd, key: String, value: &impl Serialize, lease: i64) -> Operation {
    let value = etcd.key.seal(&key, value);
    Operation { put: Some(Put { key, value, lease }), delete: None }
}

impl Etcd {
    /// Still sealed, since a wrong key is final and a failed call is not.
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

    /// Takes the lead, if nobody has it.
    pub async fn campaign(&mut self, leader: &Leader) -> anyhow::Result<Option<Leadership>> {
        let asked = Instant::now();
        let lease = self.client.grant(LEASE_SECONDS).await?;
        self.client.transact(Some((LEADER, 0)), put(self, LEADER.into(), leader, lease.id)).await?;
        // A try that seemed to fail may be the one that won.
        let has_won = self.leader().await?.is_some_and(|entry| entry.lease == lease.id);
        let safe_until =
            Arc::new(Mutex::new(asked + Duration::from_secs(lease.seconds.unsigned_abs())));
        let etcd = Self { client: self.client.with_new_connection(), key: self.key.clone() };
        Ok(has_won.then_some(Leadership { etcd, lease: lease.id, safe_until }))
    }
}

impl Leadership {
    fn safe_until(&self) -> std::sync::MutexGuard<'_, Instant> {
        self.safe_until.lock().expect("nothing panics while holding it")
    }

    /// The id of the etcd lease, which is different in each term.
    pub fn lease(&self) -> i64 {
        self.lease
    }

    pub(super) fn check_leader(&self) -> anyhow::Result<()> {
        ensure!(Instant::now() < *self.safe_until(), "its lease in etcd has run out");
        Ok(())
    }

    /// Renews the lease, and returns when that has failed for too long.
    pub async fn keep_alive(&self) -> anyhow::Result<Infallible> {
        let mut client: Client = self.etcd.client.with_new_connection();
        loop {
            let (asked, deadline) = (Instant::now(), *self.safe_until());
            let answer = timeout_at(deadline.into(), client.renew(self.lease)).await;
            if let Ok(lease) =
                answer.map_err(|_| anyhow!("etcd has not renewed its lease in time"))?
            {
                ensure!(lease.seconds > 0, "etcd has ended its lease");
                *self.safe_until() = asked + Duration::from_secs(lease.seconds.unsigned_abs());
            }
            sleep(RENEW_EVERY).await;
        }
    }

    /// Lets another take over at once.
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

    /// Returns etcd's revision.
    pub(super) async fn write(&mut self, operation: Operation) -> anyhow::Result<i64> {
        let response = self.etcd.client.transact(Some((LEADER, self.lease)), operation).await?;
        ensure!(
            response.succeeded,
            "etcd refused the write, because this master has lost its lease"
        );
        Ok(response.header.revision)
    }
}
