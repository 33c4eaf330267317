//! Connects to the master, and connects again whenever the connection ends.

use std::time::{Duration, Instant};

use tracing::{Instrument, info_span};

use super::connection::Ended;
use super::context::Link;
use super::enrol::{LONGEST_WAIT, unreachable};
use super::{connection, enrol};
use crate::backoff::{Backoff, DedupLog, jitter};
use crate::net::tls;

/// How long a rejected board waits before it asks again. It is long, to save data on a metered
/// link.
const REFUSED_WAIT: Duration = Duration::from_secs(1800);
/// A connection that ends sooner than this counts as a failed attempt.
const STABLE_CONNECTION: Duration = Duration::from_secs(10);

impl Link {
    /// Keeps the board connected. No failure of the link makes it return, because the agent must
    /// keep running its pods.
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        let (mut failures, mut enrolment_log) = (0_u32, DedupLog::default());
        loop {
            let ended = self.dial().await;
            let may_have_duplicate = match ended {
                Ended::Displaced => true,
                // Mosquitto 2.0 closes a connection without a reason when another client takes over
                // its id.
                Ended::Lost { was_closed, .. } => was_closed && self.has_broker(),
                _ => false,
            };
            let (problem, refused) = match ended {
                Ended::Lost { cause, since, .. } => {
                    self.token = None;
                    failures = 0;
                    let keep_alive = Duration::from_secs(self.keep_alive.into());
                    self.flapping.lost(&cause, keep_alive, Instant::now());
                    if Instant::now() >= since + STABLE_CONNECTION {
                        backoff.reset();
                    }
                    (format!("lost the master: {cause}"), false)
                }
                Ended::ToReconnect => continue,
                Ended::Displaced => {
                    ("another connection has taken this board's place".into(), false)
                }
                Ended::Unreachable(cause) => (cause, false),
                Ended::Refused(cause) => (cause, true),
            };
            // Enrolling again renews the certificate, and finds a broker that has moved.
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
                    Err(other) => enrolment_log.log(format!("cannot enrol again: {other}")),
                }
            }
            backoff.wait(problem).await;
            // Ask only after the back-off, so that a duplicate has had time to reach the master.
            if may_have_duplicate {
                self.wait_for_duplicate().await;
            }
        }
    }

    /// Waits while another board with the same identity is connected. If this board reconnected,
    /// the two would disconnect each other forever.
    async fn wait_for_duplicate(&self) {
        let mut backoff = Backoff::up_to(REFUSED_WAIT);
        while let Err(enrol::Error::Wait(cause)) =
            enrol::refresh(&self.state, &self.membership, None, true).await
        {
            backoff.wait(cause).await;
        }
    }

    /// Tries each broker in turn, and runs a connection with the first one that accepts the board.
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
            // Try this broker last next time, because a failed master may hang instead of refusing.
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
}
