//! ResourceQuotas: copies the store's totals to their status.

use drupe_model::kinds::resource_quota::QuotaStatus;
use drupe_model::{Change, Kind, ResourceQuota};

use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::Store;

no_admission_rules!(ResourceQuota);

impl Controller for ResourceQuota {
    type State = ();
    const WATCHES: &[Watch] = &[Watch { kind: None, enqueue: watch_all }];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        let status =
            QuotaStatus { hard: self.spec.hard.clone(), used: context.store.quota_usage(self) };
        vec![Action::Update(Self { status, ..self.clone() }.into())]
    }
}

fn watch_all(change: &Change, store: &Store, queue: &mut WorkQueue) {
    store
        .quotas_of(change.object())
        .for_each(|quota| queue.add(quota.metadata.key(Kind::ResourceQuota)));
}
