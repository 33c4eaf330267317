//! Token: a join token, which lets boards enrol.

use drupe_macros::schema;
use drupe_wire::Labels;
use serde::Serialize;

use crate::meta::{Metadata, pairs};
use crate::node_labels::validate_operator_labels;
use crate::problem::{Findings, Problem};
use crate::resource::{Access, Api, Column, Names, Resource, SelectableField, Storage, Workload};
use crate::time::{Time, expires};
use crate::validate::labels;

/// A join token, which lets boards enrol.
#[schema(kind, keep_empty)]
pub struct Token {
    /// The object's name, labels and annotations.
    pub metadata: Metadata,
    /// The desired state.
    pub spec: TokenSpec,
    /// The observed state. Only the master writes it.
    pub status: TokenStatus,
}

/// What a join token allows.
#[schema]
pub struct TokenSpec {
    /// Labels for each board that joins with the token. They count as set by an operator.
    pub node_labels: Labels,
    /// The token's lifetime, counted from its creation. If unset, it never expires.
    pub ttl_seconds: Option<u32>,
    /// How many boards may join with the token. If unset, there is no limit.
    pub max_uses: Option<u32>,
}

/// The state of a join token.
#[schema]
pub struct TokenStatus {
    /// The hash of the token's secret. The master does not keep the token.
    pub secret_sha256: String,
    /// How many boards have joined with the token.
    pub uses: u32,
    /// Whether the token has expired. It stays true even if the clock is set back.
    pub has_expired: bool,
    /// The token. It appears only in the response to the create request.
    pub token: String,
}

impl Resource for Token {
    const API: Api = Api { names: Names::Generated, ..Api::cluster(Access::ClusterAdmins) };
    const STORAGE: Storage<Self> = Storage::Whole;
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Status", |it, now| token_status(it, now).into()),
        Column::new("Uses", |it, _| it.uses()),
        Column::new("Expires", |it, _| expires(it.expiry())),
        Column::new("Node-Labels", |it, _| pairs(&it.spec.node_labels).join(",")),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        &self.spec
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        labels("spec.nodeLabels", &self.spec.node_labels, findings);
        validate_operator_labels("spec.nodeLabels", &self.spec.node_labels, findings);
    }

    fn prepare_update(&mut self, old: &Self) -> Result<(), Problem> {
        // Changing the TTL revives an expired token, so flashed cards can join again.
        self.status.has_expired &= self.spec.ttl_seconds == old.spec.ttl_seconds;
        Ok(())
    }
}

impl Token {
    pub fn expiry(&self) -> Option<Time> {
        Some(self.metadata.creation_timestamp?.plus(self.spec.ttl_seconds?))
    }

    pub fn is_expired(&self, now: Time) -> bool {
        self.status.has_expired || self.expiry().is_some_and(|expiry| now >= expiry)
    }

    /// Formats the number of uses and any limit, as in `3` or `3/10`.
    fn uses(&self) -> String {
        let most = self.spec.max_uses.map(|most| format!("/{most}")).unwrap_or_default();
        format!("{}{most}", self.status.uses)
    }

    pub fn is_used_up(&self) -> bool {
        self.spec.max_uses.is_some_and(|max| self.status.uses >= max)
    }
}

pub fn token_status(token: &Token, now: Time) -> &'static str {
    match (token.is_expired(now), token.is_used_up()) {
        (true, _) => "Expired",
        (_, true) => "UsedUp",
        _ => "Valid",
    }
}
