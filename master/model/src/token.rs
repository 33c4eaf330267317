//! Tokens let boards join. The master keeps only the hash of a token's secret.

use drupe_wire::records;

use crate::meta::Metadata;
use crate::{Labels, Time, Token};

records! {
    pub struct TokenSpec {
        /// Given to each board that joins with it, as if by an operator.
        pub node_labels: Labels,
        /// Its life from creation. Absent means for ever.
        pub ttl_seconds: Option<u32>,
        /// How many boards may join with it. Absent means any number.
        pub max_uses: Option<u32>,
    }

    pub struct TokenStatus {
        pub secret_sha256: String,
        pub uses: u32,
        /// So that a clock that is set back does not revive it.
        pub has_expired: bool,
        /// The token itself. It appears once, in the answer to its creation.
        pub token: String,
    }
}

/// Whether a short-lived secret may have expired while a master with no clock was off. Those for
/// cards live longer, and must work on such a master.
pub fn is_of_unknown_age(metadata: &Metadata, ttl_seconds: Option<u32>, now: Time) -> bool {
    const SHORT_LIFE: u32 = 30 * 86_400;
    const CLOCK_SLACK: u32 = 600;
    ttl_seconds.is_some_and(|seconds| seconds < SHORT_LIFE)
        && metadata.creation_timestamp > Some(now.plus(CLOCK_SLACK))
}

impl Token {
    pub fn expiry(&self) -> Option<Time> {
        Some(self.metadata.creation_timestamp?.plus(self.spec.ttl_seconds?))
    }

    pub fn is_expired(&self, now: Time) -> bool {
        self.status.has_expired || self.expiry().is_some_and(|expiry| now >= expiry)
    }

    pub fn is_used_up(&self) -> bool {
        self.spec.max_uses.is_some_and(|max| self.status.uses >= max)
    }
}
