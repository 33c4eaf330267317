//! The board's side of the link: it dials the master, for ever, and carries messages both ways.

mod connection;
pub mod enrol;
mod flapping;
mod jobs;
mod mqtt;
pub mod session;
mod streams;

use std::sync::Arc;
use std::time::{Duration, Instant};

use drupe_wire::message::{Down, Up};
use drupe_wire::token::Token;
use tokio::sync::watch;
use tracing::{Instrument, info, info_span};

use self::connection::Ended;
use self::flapping::Flapping;
use self::session::Session;
use crate::backoff::{Backoff, Complaints, jitter};
use crate::config::Config;
use crate::outbox::Outbox;
use crate::runtime::Engine;
use crate::state::{Held, Membership, State};
use crate::tls;

/// Generous, for cellular links.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A board that the master has turned away asks this rarely, to spare a metered link.
const REFUSED_WAIT: Duration = Duration::from_secs(1800);
/// A connection that ends sooner counts as a failed attempt.
const STABLE: Duration = Duration::from_secs(10);

pub struct Link {
    state: Arc<State>,
    membership: Membership,
    /// Lets a deleted node join as new, but only straight after a start: deleting a running
    /// node must not be undone by the token on its command line.
    token: Option<Token>,
    own_keep_alive: u16,
    /// The master may have asked for another.
    keep_alive: u16,
    session: Session,
    flapping: Flapping,
    engine: Arc<Engine>,
    outbox: Outbox,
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

    /// No fault of the link ends this, because the pods must be looked after meanwhile.
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        let (mut failures, mut of_enrolment) = (0_u32, Complaints::default());
        loop {
            let ended = self.dial().await;
            let may_have_twin = match ended {
                Ended::Displaced => true,
                // Mosquitto 2.0 does not say that another connection has taken this one's place.
                Ended::Lost { was_closed, .. } => was_closed && self.has_broker(),
                _ => false,
            };
            let (complaint, refused) = match ended {
                Ended::Lost { cause, since, .. } => {
                    self.token = None;
                    failures = 0;
                    let keep_alive = Duration::from_secs(self.keep_alive.into());
                    self.flapping.lost(&cause, keep_alive, Instant::now());
                    if Instant::now() >= since + STABLE {
                        backoff.reset();
                    }
                    (format!("lost the master: {cause}"), false)
                }
                Ended::Adjusted => continue,
                Ended::Displaced => {
                    ("another connection has taken this board's place".into(), false)
                }
                Ended::Unreachable(cause) => (cause, false),
                Ended::Refused(cause) => (cause, true),
            };
            // Enrolling again renews a certificate, and tells where the broker has moved to.
            failures = failures.wrapping_add(1);
            if refused || failures.is_multiple_of(4) {
                match enrol::refresh(&self.state, &self.membership, self.token.as_ref(), false)
                    .await
                {
                    Ok(membership) => self.membership = membership,
                    Err(enrol::Error::Refused(cause)) => {
                        tracing::warn!("{cause}");
                        tokio::time::sleep(jitter(REFUSED_WAIT)).await;
                    }
                    Err(other) => of_enrolment.log(format!("cannot enrol again: {other}")),
                }
            }
            backoff.wait(complaint).await;
            // After the wait, by when the master has heard from a twin.
            if may_have_twin {
                self.wait_for_twin().await;
            }
        }
    }

    fn report_flapping(&self) {
        if let Some(condition) = self.flapping.condition(Instant::now()) {
            self.outbox.set_condition(&condition);
        }
    }

    fn has_broker(&self) -> bool {
        self.membership.mailbox.is_some()
    }

    /// Dialling again would throw the other board out, and it this one, for ever.
    async fn wait_for_twin(&self) {
        let mut backoff = Backoff::up_to(REFUSED_WAIT);
        while let Err(enrol::Error::Wait(cause)) =
            enrol::refresh(&self.state, &self.membership, None, true).await
        {
            backoff.wait(cause).await;
        }
    }

    /// The second time shows the master that the first answer was saved.
    async fn renew(&mut self) -> Result<(), enrol::Error> {
        for _ in 0..2 {
            self.membership = enrol::refresh(&self.state, &self.membership, None, false).await?;
        }
        info!("the board's certificate and CAs are up to date");
        Ok(())
    }

    /// Tries each broker in turn, and stays with the first that lets the board in.
    async fn dial(&mut self) -> Ended {
        let tls = match tls::member(&self.state, self.has_broker()) {
            Ok(tls) => tls,
            Err(error) => return Ended::Refused(format!("{error:#}")),
        };
        let mut causes = Vec::new();
        for broker in self.membership.brokers.clone() {
            let ended = connection::run(self, &broker, tls.clone())
                .instrument(info_span!("connection", %broker))
                .await;
            // A master that has failed may hang rather than refuse, so the others come first next time.
            if matches!(ended, Ended::Lost { .. }) {
                self.membership.brokers.sort_by_key(|each| *each == broker);
            }
            match ended {
                Ended::Unreachable(cause) => causes.push(format!("{broker}: {cause}")),
                ended => return ended,
            }
        }
        Ended::Unreachable(unreachable(&causes))
    }

    /// Returns the reply, if there is one.
    fn receive(&mut self, message: Down) -> Option<Up> {
        let reaction = self.session.receive(message);
        if let Some(assignment) = reaction.assignment {
            info!(items = assignment.set.items().count(), "received a new assignment");
            self.assign.send_replace(assignment);
        }
        reaction.reply
    }
}

fn unreachable(causes: &[String]) -> String {
    format!(
        "cannot reach the master ({}). Check that `drupe serve` runs, that no \
         firewall blocks the port, and that its --advertise is an address that this board can reach",
        causes.join("; ")
    )
}
