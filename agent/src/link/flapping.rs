//! Reports a link that keeps dropping. The master cannot tell, because the board is Ready between
//! the drops.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use drupe_wire::report::Condition;

const KIND: &str = "LinkFlapping";
/// The condition is true after this many drops within the window.
const DROPS: usize = 3;
const WINDOW: Duration = Duration::from_secs(3600);
/// The window is at least this many keep-alives, because it takes two of them to notice a drop.
const WINDOW_KEEP_ALIVES: u32 = 12;

#[derive(Default)]
pub struct Flapping {
    /// The end of the last connection. It counts as a drop only if the next welcome shows that the
    /// link was at fault.
    last_loss: Option<Loss>,
    /// The latest drops, oldest first.
    drops: VecDeque<Loss>,
}

struct Loss {
    cause: String,
    counts_until: Instant,
}

impl Flapping {
    pub fn lost(&mut self, cause: &str, keep_alive: Duration, now: Instant) {
        let counts_until = now + WINDOW.max(keep_alive * WINDOW_KEEP_ALIVES);
        self.last_loss = Some(Loss { cause: cause.into(), counts_until });
    }

    /// Records a welcome. If the master no longer has the board's report, the master restarted, and
    /// the link was not at fault.
    pub fn welcomed(&mut self, master_has_report: bool) {
        self.drops.extend(self.last_loss.take().filter(|_| master_has_report));
        if self.drops.len() > DROPS {
            self.drops.pop_front();
        }
    }

    /// Returns when the condition will become false, unless the link drops again.
    pub fn end(&self, now: Instant) -> Option<Instant> {
        let oldest = self.drops.front().filter(|_| self.drops.len() == DROPS)?;
        Some(oldest.counts_until).filter(|end| *end > now)
    }

    /// Returns the condition, or `None` if the link has never dropped often enough to report one.
    pub fn condition(&self, now: Instant) -> Option<Condition> {
        let latest = self.drops.get(DROPS - 1)?;
        let is_present = self.end(now).is_some();
        let message = is_present.then(|| {
            format!(
                "The connection to the master keeps dropping; the last cause: {}. Check the cable \
                 or the signal. If it drops only while idle, shorten `drupe node keep-alive`",
                latest.cause
            )
        });
        Some(Condition {
            kind: KIND.into(),
            present: Some(is_present),
            message: message.unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_drops_in_an_hour_count_and_restarts_of_the_master_do_not() {
        let (mut flapping, start) = (Flapping::default(), Instant::now());
        let at = |minutes: u64| start + Duration::from_secs(minutes * 60);
        let mut drop_at = |minutes, master_has_report| {
            flapping.lost("no answer", Duration::from_secs(30), at(minutes));
            flapping.welcomed(master_has_report);
            flapping.condition(at(minutes)).and_then(|condition| condition.present)
        };
        assert_eq!([0, 1, 2].map(|minutes| drop_at(minutes, false)), [None; 3]);
        assert_eq!(
            [10, 50, 80, 90].map(|minutes| drop_at(minutes, true)),
            [None, None, Some(false), Some(true)]
        );
        assert_eq!(flapping.end(at(90)), Some(at(110)));
        assert_eq!(flapping.condition(at(110)).unwrap().present, Some(false));
    }
}
