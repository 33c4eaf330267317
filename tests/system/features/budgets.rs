//! PodDisruptionBudgets, in drains.

use crate::prelude::*;

#[test]
fn a_drain_waits_for_the_budget() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let _boards = [board("a", ""), board("b", "")];
    apply(&deployment("web", 2, json!({})));
    wait_for_places("web", &["a", "b"]);
    kubectl("create pdb web --selector app=web --min-available 100%").succeeds();
    eventually_eq(|| get("pdb web")["status"]["currentHealthy"].take(), json!(2));
    let refusal = "the disruption budget web needs 2 ready pods, and has 2";
    assert_has(&kubectl("drain a --timeout 2s").fails(), refusal);
    assert_has(&kubectl("describe pdb web").succeeds(), "Allowed disruptions:  0");

    let mut drain = Daemon::start("drain", &mut drupe("drain a"));
    drain.wait_for_log(refusal);
    kubectl("patch pdb web --patch").arg(r#"{"spec": {"minAvailable": 1}}"#).succeeds();
    assert!(drain.wait());
    wait_for_places("web", &["b", "b"]);
}
