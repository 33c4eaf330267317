//! A HorizontalPodAutoscaler, with real measurements.

use crate::prelude::*;

#[test]
fn a_busy_deployment_grows_to_its_maximum() {
    sandboxed!();
    let _fleet = one_board(Flavour::Podman);
    let resources = json!({ "requests": { "cpu": "1m" } });
    apply(&deployment(
        "web",
        1,
        json!({ "containers": { "command": script("while usleep 50000; do ls -R /bin >/dev/null; done &"), "resources": resources } }),
    ));
    wait_for_pods("web", &["Running"]);
    kubectl("autoscale deployment web --max 2 --cpu 50%").succeeds();
    wait_for_pods("web", &["Running"; 2]);
    assert_has(&kubectl("get hpa").succeeds(), "%/50%");
    assert_has(&kubectl("describe hpa web").succeeds(), "New size: 2");
}
