//! The datagrams with which boards find a file.

use drupe_wire::network::Key;

/// Queries go to this UDP port. A board serves its files on the same TCP port, if that is free.
pub const PORT: u16 = 41845;
pub const QUERY_BYTES: usize = 32;
pub const REPLY_BYTES: usize = 35;
const PROOF_BYTES: usize = 16;

/// Sixteen random bytes, and their proof.
pub type Query = [u8; QUERY_BYTES];

/// How far a board is with a file. A later stage has more weight.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Asking,
    Fetching,
    Sharing,
}

pub struct Reply {
    pub stage: Stage,
    /// A random number. Among boards that are asking, the one with the lowest downloads the file.
    pub rank: u64,
    /// How much of the file the board has.
    pub bytes: u64,
    pub port: u16,
}

fn proof(key: &Key, parts: &[&[u8]]) -> Vec<u8> {
    Key::derive(&key.0, parts).0[..PROOF_BYTES].into()
}

/// Comparing hashes takes a time that says nothing of the proof.
fn is_proof(shown: &[u8], key: &Key, parts: &[&[u8]]) -> bool {
    drupe_wire::sha256(shown) == drupe_wire::sha256(&proof(key, parts))
}

pub fn query(key: &Key) -> Query {
    let mut query: Query = drupe_wire::random();
    let (nonce, rest) = query.split_at_mut(QUERY_BYTES - PROOF_BYTES);
    rest.copy_from_slice(&proof(key, &[b"query 1", nonce]));
    query
}

pub fn is_query_for(query: &Query, key: &Key) -> bool {
    let (nonce, shown) = query.split_at(QUERY_BYTES - PROOF_BYTES);
    is_proof(shown, key, &[b"query 1", nonce])
}

impl Reply {
    pub fn encode(&self, key: &Key, query: &Query) -> Vec<u8> {
        let fields = [
            &[self.stage as u8][..],
            &self.rank.to_be_bytes(),
            &self.bytes.to_be_bytes(),
            &self.port.to_be_bytes(),
        ]
        .concat();
        [&fields[..], &proof(key, &[b"reply 1", query, &fields])].concat()
    }

    pub fn decode(datagram: &[u8; REPLY_BYTES], key: &Key, query: &Query) -> Option<Self> {
        let (fields, shown) = datagram.split_at(REPLY_BYTES - PROOF_BYTES);
        is_proof(shown, key, &[b"reply 1", query, fields]).then_some(())?;
        Some(Self {
            stage: *[Stage::Asking, Stage::Fetching, Stage::Sharing].get(usize::from(fields[0]))?,
            rank: u64::from_be_bytes(*fields[1..].first_chunk()?),
            bytes: u64::from_be_bytes(*fields[9..].first_chunk()?),
            port: u16::from_be_bytes(*fields.last_chunk()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_valid_only_with_its_key_and_for_its_query() {
        let (key, other) = (Key([1; 32]), Key([2; 32]));
        let asked = query(&key);
        assert!(is_query_for(&asked, &key) && !is_query_for(&asked, &other));
        let reply = Reply { stage: Stage::Fetching, rank: 1, bytes: 2, port: 3 };
        let datagram: [u8; REPLY_BYTES] = reply.encode(&key, &asked).try_into().unwrap();
        let read = Reply::decode(&datagram, &key, &asked).unwrap();
        assert!((read.stage, read.rank, read.bytes, read.port) == (Stage::Fetching, 1, 2, 3));
        assert!(Reply::decode(&datagram, &other, &asked).is_none());
        assert!(Reply::decode(&datagram, &key, &query(&key)).is_none());
        for index in 0..REPLY_BYTES {
            let mut changed = datagram;
            changed[index] ^= 1;
            assert!(Reply::decode(&changed, &key, &asked).is_none());
        }
    }
}
