//! Join tokens: records when one has expired.

use drupe_model::Token;

use crate::action::Action;
use crate::admission::no_admission_rules;
use crate::controller::{Context, Controller, Members, Runs, Watch};

no_admission_rules!(Token);

impl Controller for Token {
    type State = ();
    const WATCHES: &[Watch] = &[Watch::itself::<Self>()];
    const RUNS: Runs = Runs::BeforeScheduling;

    fn reconcile(&self, (): &mut (), _: Members, context: &mut Context) -> Vec<Action> {
        match self.expiry() {
            None => Vec::new(),
            Some(expiry) if context.now.wall < expiry => vec![Action::WakeAt(expiry)],
            Some(_) => {
                let mut expired = self.clone();
                expired.status.has_expired = true;
                vec![Action::Update(expired.into())]
            }
        }
    }
}
