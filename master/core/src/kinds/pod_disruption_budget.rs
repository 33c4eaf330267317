//! PodDisruptionBudgets: keeps the counts in their status up to date.

use drupe_model::{Change, Kind, PodDisruptionBudget, Time};

use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::budgets::{budgets_for, is_healthy, replicas, status};
use crate::controller::{Context, Controller, Members, Runs, Watch, WorkQueue};
use crate::store::Store;

/// A count reads every pod, so a budget waits a second between counts for each this many pods.
const COUNTED_PER_SECOND: u32 = 500;

no_admission_rules!(PodDisruptionBudget);

impl Controller for PodDisruptionBudget {
    /// When the pods were last counted.
    type State = Option<Time>;
    const WATCHES: &[Watch] = &[
        Watch::itself::<Self>(),
        Watch::of(Kind::Pod, watch_pods),
        Watch::of(Kind::Deployment, watch_workloads),
        Watch::of(Kind::ReplicaSet, watch_workloads),
        Watch::of(Kind::StatefulSet, watch_workloads),
        Watch::of(Kind::DaemonSet, watch_workloads),
    ];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(
        &self,
        last_count: &mut Self::State,
        _: Members,
        context: &mut Context,
    ) -> Vec<Action> {
        let (now, pause) = (context.now.wall, self.status.expected_pods / COUNTED_PER_SECOND);
        let is_current = self.status.observed_generation == self.metadata.generation;
        if let Some(last) =
            last_count.filter(|it| is_current && (*it..it.plus(pause)).contains(&now))
        {
            return vec![Action::WakeAt(last.plus(pause))];
        }
        *last_count = Some(now);
        let status = status(self, context.store, is_healthy);
        vec![Action::Update(Self { status, ..self.clone() }.into())]
    }
}

fn watch_pods(change: &Change, store: &Store, queue: &mut WorkQueue) {
    for budget in change.each().flat_map(|pod| budgets_for(pod, store)) {
        queue.add(budget.metadata.key(Kind::PodDisruptionBudget));
    }
}

fn watch_workloads(change: &Change, store: &Store, queue: &mut WorkQueue) {
    if change.old.as_ref().map(replicas) != change.new.as_ref().map(replicas) {
        let budgets =
            store.list(Kind::PodDisruptionBudget, Some(&change.object().metadata().namespace));
        budgets.for_each(|budget| queue.add(budget.key()));
    }
}
