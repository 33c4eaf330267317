//! Metadata and planes, as in CoreOS fleet and Deis.

use super::*;

fn in_plane(plane: &str, replicas: u32) -> Value {
    annotated(deployment(plane, replicas, json!({})), "drupe.io/plane", plane)
}

#[test]
fn a_unit_runs_only_on_boards_with_its_metadata() {
    sandboxed!();
    let _fleet = fleet(&[
        ("a", "", "--label ssd=false"),
        ("b", "", "--label ssd=true"),
        ("c", "", "--label ssd=true"),
    ]);
    let run = format!(
        "/usr/bin/docker run --rm --entrypoint sh {IMAGE} -c 'trap exit TERM; sleep infinity & wait'"
    );
    sandbox::write(
        "db.service",
        format!(
            "[Service]\nExecStart={run}\n[X-Fleet]\nMachineMetadata=\"ssd=true\"\nGlobal=true\n"
        ),
    );
    assert_eq!(drupe("apply -f db.service").succeeds(), "daemonset.apps/db created\n");
    wait_for_places("db", &["b", "c"]);
    assert_eq!(drupe("apply -f db.service").succeeds(), "daemonset.apps/db unchanged\n");
    assert_has(&kubectl("rollout status daemonset/db").succeeds(), "successfully rolled out");
}

#[test]
fn a_board_is_in_the_planes_that_it_names_or_else_in_all() {
    sandboxed!();
    let _fleet = fleet(&[
        ("any", "", ""),
        ("both", "", "--label controlPlane=true --label dataPlane=true"),
        ("edge", "", "--label routerMesh=true"),
    ]);
    drupe("settings enablePlacementOptions=true").succeeds();
    for (plane, nodes) in
        [("control", ["any", "both"]), ("data", ["any", "both"]), ("router", ["any", "edge"])]
    {
        apply(&in_plane(plane, 2));
        wait_for_places(plane, &nodes);
    }
}

#[test]
fn planes_are_opt_in_and_turning_them_on_first_lists_what_would_have_no_board() {
    sandboxed!();
    let _fleet =
        fleet(&[("a", "", "--label controlPlane=true"), ("b", "", "--label dataPlane=true")]);
    apply(&deployment("plain", 2, json!({})));
    apply(&in_plane("router", 1));
    wait_for_places("plain", &["a", "b"]);

    let refusal = drupe("settings enablePlacementOptions=true").fails();
    assert_has(&refusal, "leaves deployment.apps/router in default with no board");
    assert!(!refusal.contains("plain"));
    assert_has(&drupe("settings").succeeds(), "enablePlacementOptions=false");

    drupe("settings enablePlacementOptions=true --force").succeeds();
    wait_for_places("plain", &["b", "b"]);
    wait_for_places("router", &["Pending"]);
    assert_eq!(get("deployment plain")["metadata"]["generation"], 1);
}
