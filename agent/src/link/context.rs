//! The state of the link, which lasts from one connection to the next.

use super::board::Board;
use crate::network::Network;
use std::sync::Arc;
use std::time::Instant;

use drupe_wire::message::{Down, Up};
use drupe_wire::token::Token;
use tokio::sync::{Mutex, watch};
use tracing::info;

use super::enrol;
use super::flapping::Flapping;
use super::session::Session;
use crate::config::Config;
use crate::runtime::Runtime;
use crate::state::{Assignment, Membership, Outbox, State};

pub struct Link {
    pub(super) state: Arc<State>,
    pub(super) membership: Membership,
    /// The join token, which lets a deleted node join again. It is dropped when the first
    /// connection ends, so that the token cannot undo the deletion of a running node.
    pub(super) token: Option<Token>,
    pub(super) own_keep_alive: u16,
    /// The keep-alive in use. It differs from `own_keep_alive` if the master has asked for another.
    pub(super) keep_alive: u16,
    pub(super) session: Session,
    pub(super) flapping: Flapping,
    pub(super) runtime: Arc<Runtime>,
    pub(super) outbox: Outbox,
    pub(super) network: Network,
    pub(super) transfer_lock: Arc<Mutex<()>>,
    assign: watch::Sender<Assignment>,
}

impl Link {
    pub(crate) fn new(
        config: &Config,
        membership: Membership,
        Board { runtime, network, outbox, state, transfer_lock }: Board,
        held: Option<Assignment>,
        assign: watch::Sender<Assignment>,
    ) -> Self {
        let (token, keep_alive) = (config.token.clone(), config.keep_alive);
        let session =
            Session::new(held, fastrand::Rng::with_seed(u64::from_le_bytes(drupe_wire::random())));
        Self {
            state,
            membership,
            token,
            own_keep_alive: keep_alive,
            keep_alive,
            session,
            flapping: Flapping::default(),
            runtime,
            outbox,
            network,
            transfer_lock,
            assign,
        }
    }

    pub(super) fn report_flapping(&self) {
        if let Some(condition) = self.flapping.condition(Instant::now()) {
            self.outbox.set_condition(&condition);
        }
    }

    pub(super) fn set_connected(&self, is_connected: bool) {
        self.outbox.set_connected(is_connected);
        self.network.set_connected(is_connected);
    }

    pub(super) fn has_broker(&self) -> bool {
        self.membership.mailbox.is_some()
    }

    /// Renews the certificate and the CAs. It enrols twice, because the second request confirms to
    /// the master that the first answer was saved.
    pub(super) async fn renew(&mut self) -> Result<(), enrol::Error> {
        for _ in 0..2 {
            self.membership = enrol::refresh(&self.state, &self.membership, None, false).await?;
        }
        info!("the board's certificate and CAs are up to date");
        Ok(())
    }

    /// Passes a message to the session, and returns the reply if there is one.
    pub(super) fn receive(&mut self, message: Down) -> Option<Up> {
        let reaction = self.session.receive(message);
        if let Some(assignment) = reaction.assignment {
            info!(items = assignment.set.items().count(), "received a new assignment");
            self.assign.send_replace(assignment);
        }
        reaction.reply
    }
}
