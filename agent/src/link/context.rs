//! The state of the link, which lasts from one connection to the next.

use std::sync::Arc;
use std::time::Instant;

use drupe_wire::message::{Down, Up};
use drupe_wire::token::Token;
use tokio::sync::watch;
use tracing::info;

use super::enrol;
use super::flapping::Flapping;
use super::session::Session;
use crate::config::Config;
use crate::runtime::Engine;
use crate::state::{Held, Membership, Outbox, State};

pub struct Link {
    pub(super) state: Arc<State>,
    pub(super) membership: Membership,
    /// Lets a deleted node join as new, but only straight after a start: deleting a running
    /// node must not be undone by the token on its command line.
    pub(super) token: Option<Token>,
    pub(super) own_keep_alive: u16,
    /// The master may have asked for another.
    pub(super) keep_alive: u16,
    pub(super) session: Session,
    pub(super) flapping: Flapping,
    pub(super) engine: Arc<Engine>,
    pub(super) outbox: Outbox,
    assign: watch::Sender<Held>,
}

impl Link {
    pub(crate) fn new(
        config: &Config,
        state: Arc<State>,
        membership: Membership,
        engine: Arc<Engine>,
        outbox: Outbox,
        held: Option<Held>,
        assign: watch::Sender<Held>,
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
            engine,
            outbox,
            assign,
        }
    }

    pub(super) fn report_flapping(&self) {
        if let Some(condition) = self.flapping.condition(Instant::now()) {
            self.outbox.set_condition(&condition);
        }
    }

    pub(super) fn has_broker(&self) -> bool {
        self.membership.mailbox.is_some()
    }

    /// The second time shows the master that the first answer was saved.
    pub(super) async fn renew(&mut self) -> Result<(), enrol::Error> {
        for _ in 0..2 {
            self.membership = enrol::refresh(&self.state, &self.membership, None, false).await?;
        }
        info!("the board's certificate and CAs are up to date");
        Ok(())
    }

    /// Returns the reply, if there is one.
    pub(super) fn receive(&mut self, message: Down) -> Option<Up> {
        let reaction = self.session.receive(message);
        if let Some(assignment) = reaction.assignment {
            info!(items = assignment.set.items().count(), "received a new assignment");
            self.assign.send_replace(assignment);
        }
        reaction.reply
    }
}
