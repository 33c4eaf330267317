//! Lease: a lock that programs take turns to hold, as in a leader election.

use drupe_macros::schema;
use serde::Serialize;

use crate::meta::Metadata;
use crate::problem::{Findings, Problem};
use crate::resource::{Api, Column, Resource, SelectableField, Storage, Workload};
use crate::time::MicroTime;

/// A lock that programs take turns to hold, as in a leader election.
#[schema(kind, keep_empty)]
pub struct Lease {
    /// The object's name, labels and annotations.
    #[field(proto = 1)]
    pub metadata: Metadata,
    /// Who holds the lease, and until when.
    #[field(proto = 2)]
    pub spec: LeaseSpec,
}

/// Who holds a lease, and until when.
#[schema]
pub struct LeaseSpec {
    /// The holder's name.
    #[field(proto = 1)]
    pub holder_identity: Option<String>,
    /// How long others wait after the last renewal.
    #[field(proto = 2)]
    pub lease_duration_seconds: Option<u32>,
    /// When the holder took the lease.
    #[field(proto = 3)]
    pub acquire_time: Option<MicroTime>,
    /// When the holder last renewed it. A restart of the master forgets this.
    #[field(proto = 4)]
    pub renew_time: Option<MicroTime>,
    /// How often the lease has changed hands.
    #[field(proto = 5)]
    pub lease_transitions: Option<u32>,

    #[field(proto = 6, unsupported = Refuse)]
    strategy: String,
    #[field(proto = 7, unsupported = Refuse)]
    preferred_holder: String,
}

impl Resource for Lease {
    const API: Api = Api::NAMESPACED;
    const STORAGE: Storage<Self> = Storage::Part(Self::without_renewal);
    const WORKLOAD: Option<Workload<Self>> = None;
    const COLUMNS: &[Column<Self>] = &[
        Column::NAME,
        Column::new("Holder", |it, _| it.spec.holder_identity.clone().unwrap_or_default()),
        Column::AGE,
    ];
    const SELECTABLE_FIELDS: &[SelectableField<Self>] = &[];

    fn spec(&self) -> impl PartialEq + Serialize {
        LeaseSpec { renew_time: None, ..self.spec.clone() }
    }

    fn set_defaults(&mut self) {}

    fn validate(&self, findings: &mut Findings) {
        if self.spec.lease_duration_seconds == Some(0) {
            findings.refuse(Problem::new("spec.leaseDurationSeconds", "must be at least 1"));
        }
    }

    fn prepare_update(&mut self, _: &Self) -> Result<(), Problem> {
        Ok(())
    }
}

impl Lease {
    /// A holder renews every few seconds, which would wear out the master's card. Clients time a
    /// lease from when they last saw it change, so they do not need this time after a restart.
    fn without_renewal(&self) -> Self {
        let mut lease = self.clone();
        lease.spec.renew_time = None;
        lease.metadata.managed_fields.clear();
        lease
    }
}
