//! Copies the data of the claims that move. The claim's controller decides when, and all that must
//! outlive this process is in the claim's status.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use drupe_core::authorization::Permissions;
use drupe_model::api::failure::Failure;
use drupe_model::kinds::persistent_volume_claim::{Move, MovePhase};
use drupe_model::{Node, PersistentVolumeClaim};
use drupe_wire::message::{Transfer, Transferred};
use drupe_wire::network::Key;
use drupe_wire::transfer::PIECE_BYTES;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{Instrument, debug};

use super::transfer::End;
use crate::api::Api;

/// Further moves wait. A board also takes part in only one at a time.
const MAX_COPIES: usize = 8;
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// When one end fails, the other has this long to give a better reason.
const LAST_WORD: Duration = Duration::from_secs(2);

/// Keeps one task for each claim that is to be copied. `changed` is notified when a claim changes.
pub async fn run(api: Arc<Api>, changed: Arc<Notify>) {
    // Dropping a set cancels its task.
    let mut tasks = HashMap::<String, (Move, JoinSet<()>)>::new();
    while let Ok(claims) = api
        .engine
        .call(|cluster, _| Ok(Vec::from_iter(cluster.store.claims_to_copy().cloned())))
        .await
    {
        let moves = claims.into_iter().filter_map(|it| Some((it.status.moving.clone()?, it)));
        let moves = Vec::from_iter(moves);
        tasks.retain(|uid, (old, _)| {
            moves.iter().any(|(new, claim)| claim.metadata.uid == *uid && new.id == old.id)
        });
        for (moving, claim) in moves {
            let shares_a_board = |(other, _): &(Move, _)| {
                [&other.from, &other.to].iter().any(|it| [&moving.from, &moving.to].contains(it))
            };
            if tasks.len() < MAX_COPIES && !tasks.values().any(shares_a_board) {
                let (uid, mut task) = (claim.metadata.uid.clone(), JoinSet::new());
                let job = Copier { api: api.clone(), claim, moving: moving.clone() };
                task.spawn(job.run().in_current_span());
                tasks.insert(uid.into(), (moving, task));
            }
        }
        changed.notified().await;
    }
}

struct Copier {
    api: Arc<Api>,
    claim: PersistentVolumeClaim,
    moving: Move,
}

impl Copier {
    async fn run(mut self) {
        let summary = loop {
            let Failure { code, message, .. } = match self.attempt().await {
                Ok(summary) => break summary,
                Err(failure) => failure,
            };
            debug!(claim = &*self.claim.metadata.name, cause = message, "a volume's copy stopped");
            let phase = if code == 400 { MovePhase::Undoing } else { MovePhase::Copying };
            _ = self.update(move |it| (it.phase, it.message) = (phase, message)).await;
            sleep(RETRY_DELAY).await;
        };
        let Self { api, claim, .. } = self;
        api.engine
            .update(move |cluster, now| cluster.store.complete_move(&claim, summary, now.wall))
            .await;
    }

    async fn update(&self, change: impl FnOnce(&mut Move) + Send + 'static) -> Result<(), Failure> {
        let claim = self.claim.clone();
        let job = self.api.engine.call(move |cluster, _| {
            let is_current = cluster.store.update_move(&claim, change);
            is_current.then_some(()).ok_or_else(|| Failure::new(409, "the move has ended"))
        });
        job.await
    }

    /// Returns the new board's address in the tunnels, if both boards are on that network.
    async fn tunnel_address(&self) -> Result<Option<Ipv4Addr>, Failure> {
        let names = [self.moving.from.clone(), self.moving.to.clone()];
        let job = self.api.engine.call(move |cluster, _| {
            let [from, to] = names.map(|name| {
                cluster.store.find::<Node>("", &name).filter(|it| it.is_on_network())?.subnet()
            });
            Ok(from.and(to).map(|subnet| subnet.gateway()))
        });
        job.await
    }

    fn job(&self, is_receiver: bool) -> Transfer {
        Transfer {
            claim: self.claim.status.handle.clone(),
            is_receiver,
            may_create: is_receiver || !self.claim.status.has_data,
            must_be_empty: is_receiver && !self.moving.has_copy,
            must_be_idle: true,
            ..Transfer::default()
        }
    }

    /// Saves that the new board's volume is this move's own, before any data goes there.
    async fn own_the_copy(&mut self) -> Result<(), Failure> {
        if !self.moving.has_copy {
            self.update(|it| it.has_copy = true).await?;
            self.moving.has_copy = true;
        }
        Ok(())
    }

    async fn attempt(&mut self) -> Result<String, Failure> {
        let (api, admin) = (self.api.clone(), Permissions::admin());
        let Move { from, to, .. } = self.moving.clone();
        if let receiver @ Some(_) = self.tunnel_address().await? {
            let ticket = Key(drupe_wire::random());
            let ends = async {
                let job = Transfer { ticket, receiver, ..self.job(true) };
                let receiving = End::start(&api, &admin, &to, job).await?;
                self.own_the_copy().await?;
                let job = Transfer { ticket, receiver, ..self.job(false) };
                Ok::<_, Failure>((End::start(&api, &admin, &from, job).await?, receiving))
            };
            match ends.await {
                Ok((sending, receiving)) => {
                    return self.copy(sending, receiving, "the tunnel").await;
                }
                // Only a board that could not listen or connect has a reason to avoid the tunnel.
                Err(failure) if failure.message.contains(drupe_wire::transfer::NO_CONNECTION) => {
                    debug!(cause = failure.message, "cannot copy a volume through the tunnel");
                }
                Err(failure) => return Err(failure),
            }
        }
        let (receiving, mut inlet) = End::start_here(&api, &admin, &to, self.job(true)).await?;
        self.own_the_copy().await?;
        let (sending, mut outlet) = End::start_here(&api, &admin, &from, self.job(false)).await?;
        let mut splice = JoinSet::new();
        splice.spawn(async move {
            copy_bidirectional_with_sizes(&mut inlet, &mut outlet, PIECE_BYTES, PIECE_BYTES).await
        });
        self.copy(sending, receiving, "the master").await
    }

    /// Only the receiver's word counts, because it has the data only if the sender finished.
    async fn copy(
        &self,
        mut sending: End,
        mut receiving: End,
        way: &str,
    ) -> Result<String, Failure> {
        let message = format!("the data goes through {way}");
        self.update(move |it| it.message = message).await?;
        let (failure, other) = tokio::select! {
            outcome = receiving.outcome() => match outcome {
                Ok(result) => return Ok(self.summary(&result, way)),
                Err(failure) => (failure, &mut sending),
            },
            Err(failure) = sending.outcome() => (failure, &mut receiving),
        };
        match timeout(LAST_WORD, other.outcome()).await {
            Ok(Err(refusal)) if refusal.code == 400 => Err(refusal),
            _ => Err(failure),
        }
    }

    fn summary(&self, Transferred { bytes, resumed_at, .. }: &Transferred, way: &str) -> String {
        let Move { from, to, .. } = &self.moving;
        let resumed = (*resumed_at > 0).then(|| format!(", resuming after {resumed_at} bytes"));
        format!(
            "Moved {bytes} bytes from {from} to {to} through {way}{}",
            resumed.unwrap_or_default()
        )
    }
}
