//! The Services that the board asks the master for.
//!
//! The answers are in the assignment, which is on the disk. So the list needs no file of its own.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use drupe_wire::limits::LOOKUPS;
use drupe_wire::network::{Lookup, Name};

const MAX_UNANSWERED: usize = 32;
/// The master never answers a lookup of an address that no Service has.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Lookups {
    /// The names that have been answered, the oldest first.
    answered: VecDeque<Lookup>,
    unanswered: VecDeque<(Lookup, Instant)>,
}

impl Lookups {
    pub fn new(saved: &[Name]) -> Self {
        let answered = saved.iter().filter(|name| name.is_looked_up).map(Name::lookup);
        Self { answered: answered.collect(), unanswered: VecDeque::new() }
    }

    pub fn add(&mut self, lookup: Lookup, now: Instant) {
        let is_known =
            self.answered.contains(&lookup) || self.unanswered.iter().any(|(it, _)| *it == lookup);
        if !is_known && self.unanswered.len() < MAX_UNANSWERED {
            self.unanswered.push_back((lookup, now + ANSWER_TIMEOUT));
        }
    }

    /// Takes note of the answers in a new assignment.
    pub fn update(&mut self, names: &[Name], now: Instant) {
        self.unanswered.retain(|(lookup, expiry)| {
            let answer = names.iter().find(|name| name.is_looked_up && name.answers(lookup));
            self.answered.extend(answer.map(Name::lookup).filter(|it| !self.answered.contains(it)));
            answer.is_none() && now < *expiry
        });
        // Names that do not exist go first, so that a pod cannot push out the real ones with those.
        while self.answered.len() > LOOKUPS - MAX_UNANSWERED {
            let exists =
                |lookup: &Lookup| names.iter().any(|it| it.lookup() == *lookup && it.exists());
            let index = self.answered.iter().position(|lookup| !exists(lookup));
            self.answered.remove(index.unwrap_or(0));
        }
    }

    /// Returns the names, with those that the board has asked for marked as looked up.
    pub fn mark(&self, names: &[Name]) -> Vec<Name> {
        let is_asked = |name: &Name| self.unanswered.iter().any(|(it, _)| name.answers(it));
        let mark = |it: &Name| Name { is_looked_up: it.is_looked_up || is_asked(it), ..it.clone() };
        names.iter().map(mark).collect()
    }

    pub fn clear(&mut self) {
        self.answered.clear();
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.unanswered.front().map(|(_, expiry)| *expiry)
    }

    /// The list is sorted, so that the report stays the same when a name is answered.
    pub fn list(&self) -> Vec<Lookup> {
        let mut all = Vec::from_iter(
            self.answered.iter().chain(self.unanswered.iter().map(|(it, _)| it)).cloned(),
        );
        all.sort();
        all
    }
}

#[cfg(test)]
mod tests {
    use drupe_wire::network::Service;

    use super::*;

    fn name(name: &str, address: Option<[u8; 4]>) -> Name {
        let service = address.map(|ip| Service { address: Some(ip.into()), ..Service::default() });
        Name {
            namespace: "a".into(),
            name: name.into(),
            is_looked_up: true,
            service,
            ..Name::default()
        }
    }

    #[test]
    fn an_address_becomes_its_name_once_answered_and_is_dropped_if_it_never_is() {
        let (mut lookups, now) = (Lookups::new(&[]), Instant::now());
        lookups.add(Lookup::Address([244, 0, 0, 50].into()), now);
        lookups.add(Lookup::Address([244, 0, 0, 51].into()), now);
        let db = name("db", Some([244, 0, 0, 50]));
        lookups.update(std::slice::from_ref(&db), now + ANSWER_TIMEOUT);
        assert_eq!(lookups.list(), [db.lookup()]);
    }

    #[test]
    fn a_flood_of_missing_names_does_not_push_out_a_real_one() {
        let (mut names, now) = (vec![name("db", Some([244, 0, 0, 50]))], Instant::now());
        let mut lookups = Lookups::new(&names);
        for number in 0..1000 {
            names.push(name(&format!("n{number}"), None));
            lookups.add(names[number + 1].lookup(), now);
            lookups.update(&names, now);
        }
        assert!(lookups.list().contains(&names[0].lookup()));
        assert_eq!(lookups.list().len(), LOOKUPS - MAX_UNANSWERED);
    }
}
