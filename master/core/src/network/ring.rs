//! A consistent-hash ring. Each client uses the few backends that follow its own position, so load
//! spreads over all of them, and a change of one backend concerns only the clients just before it.

use std::collections::BTreeSet;

use drupe_wire::sync::Digest;
use smol_str::SmolStr;

#[derive(Default)]
pub struct Ring(BTreeSet<(u64, SmolStr)>);

fn position(name: &str) -> (u64, SmolStr) {
    (Digest::of(name.as_bytes()).0, name.into())
}

impl Ring {
    pub fn set(&mut self, name: &str, is_present: bool) {
        if is_present {
            self.0.insert(position(name))
        } else {
            self.0.remove(&position(name))
        };
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &SmolStr> {
        self.0.iter().map(|(_, name)| name)
    }

    /// All members, in order from the position of `name`.
    pub fn after(&self, name: &str) -> impl Iterator<Item = &SmolStr> + use<'_> {
        let start = position(name);
        self.0.range(start.clone()..).chain(self.0.range(..start)).map(|(_, name)| name)
    }

    /// The clients whose first `count` backends would include `backend`, whether it is in this
    /// ring or not.
    pub fn users<'a>(&self, backend: &str, count: usize, clients: &'a Self) -> Vec<&'a SmolStr> {
        let end = position(backend);
        let before = self.0.range(..end.clone()).rev();
        let wrapped = self.0.range(end.clone()..).rev().filter(|it| **it != end);
        let Some(start) = before.chain(wrapped).nth(count - 1) else {
            return clients.names().collect();
        };
        let is_within = |client: &&(u64, SmolStr)| match *start < end {
            true => (start..=&end).contains(client),
            false => *client >= start || **client <= end,
        };
        let from_start = clients.0.range(start.clone()..).chain(clients.0.range(..start.clone()));
        from_start.take_while(is_within).map(|(_, name)| name).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(prefix: &str, size: usize) -> Ring {
        Ring((0..size).map(|number| position(&format!("{prefix}{number}"))).collect())
    }

    #[test]
    fn the_users_of_a_backend_are_exactly_the_clients_that_choose_it() {
        let clients = ring("board-", 300);
        for size in [1, 4, 5, 6, 40] {
            let backends = ring("pod-", size);
            for backend in backends.names() {
                let chooses =
                    |client: &&SmolStr| backends.after(client).take(4).any(|it| it == backend);
                let expected = BTreeSet::from_iter(clients.names().filter(chooses));
                assert_eq!(BTreeSet::from_iter(backends.users(backend, 4, &clients)), expected);
            }
        }
    }
}
