//! Paginated lists, and the memory that lists and edits take.

use drupe_harness::process::mib;

use super::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn create_maps(count: usize, value: &str) {
    let maps =
        (0..count).map(|number| (MAPS.into(), config_map(&format!("map-{number:02}"), value)));
    assert_all(&send_all(&admin_token(), "POST", maps), "201");
}

fn edit(name: &str, values: impl Iterator<Item = String>) {
    let edits = values.map(|value| (format!("{MAPS}/{name}"), json!({ "data": { "key": value } })));
    assert_all(&send_all(&admin_token(), "PATCH", edits), "200");
}

fn contents(page: &Value) -> Vec<String> {
    let items = page["items"].as_array().unwrap_or_else(|| panic!("{page}")).iter();
    items
        .map(|it| format!("{}={}", text(&it["metadata"]["name"]), text(&it["data"]["key"])))
        .collect()
}

fn next_page(page: &Value, query: &str) -> Value {
    read(&format!("{MAPS}?{query}&continue={}", text(&page["metadata"]["continue"])))
}

#[test]
fn the_pages_of_a_list_are_all_of_one_version() {
    sandboxed!();
    let mut first_master = master();
    create_maps(5, "old");
    let first = read(&format!("{MAPS}?limit=2"));
    assert_eq!(contents(&first), ["map-00=old", "map-01=old"]);
    assert_eq!(first["metadata"]["remainingItemCount"], 3);

    edit("map-02", ["new".into(), "newer".into()].into_iter());
    drupe("delete configmap map-03").succeeds();
    call("POST", MAPS, &config_map("map-025", "new"));
    let second = next_page(&first, "limit=2");
    assert_eq!(contents(&second), ["map-02=old", "map-03=old"]);
    let third = next_page(&second, "limit=2");
    assert_eq!(contents(&third), ["map-04=old"]);
    assert_eq!(
        third["metadata"],
        json!({ "resourceVersion": first["metadata"]["resourceVersion"] })
    );

    let selected = read(&format!("{MAPS}?limit=4&fieldSelector=metadata.name!=map-04"));
    assert_eq!((contents(&selected).len(), &selected["metadata"]["continue"]), (4, &Value::Null));
    assert_status(&read(&format!("{MAPS}?continue=nonsense")), 400, "BadRequest");
    assert_status(&next_page(&first, "resourceVersion=7"), 400, "BadRequest");

    for what in
        ["configmaps -A", "configmaps -o name", "configmaps -l !none -o name", "audit -o name"]
    {
        let names = |size| {
            let (_, table, log) =
                kubectl(&format!("get {what} -v 6 --chunk-size {size}")).outcome();
            let rows = table.lines().map(|row| row.split_whitespace().take(2).collect::<String>());
            (Vec::from_iter(rows), log.matches("continue=").count())
        };
        let ((whole, _), (in_pages, requests)) = (names(0), names(2));
        assert!(whole == in_pages && requests >= 2, "{whole:?} {in_pages:?} {requests}");
    }

    first_master.end(Signal::SIGKILL);
    let _second_master = master();
    let expired = next_page(&second, "limit=2");
    assert_status(&expired, 410, "Expired");
    assert_eq!(contents(&next_page(&expired, "limit=2")), ["map-04=old"]);
}

#[test]
fn events_are_listed_oldest_first_across_pages() {
    sandboxed!();
    let _master = master();
    for name in ["c", "a", "d", "b"] {
        apply(&pod(name, json!({})));
    }
    let table = kubectl("get events --no-headers --chunk-size 1").succeeds();
    let objects = Vec::from_iter(table.lines().filter_map(|row| row.split_whitespace().nth(3)));
    assert_eq!(objects, ["pod/c", "pod/a", "pod/d", "pod/b"]);
}

/// Starts a client that reads one byte of the answer, and then stalls while the file `go` is locked.
fn stalled_reader(path: &str, name: &str) -> Daemon {
    let script = format!(
        "curl -sk --oauth2-bearer {} 'https://{API}{path}' | {{ head -c 1 >{name}; echo begun; flock -s go cat >>{name}; echo ended; }}",
        admin_token()
    );
    Daemon::start(name, command("sh", "-c").arg(script))
}

#[test]
fn slow_readers_and_large_edits_take_little_memory_and_give_it_back() {
    sandboxed!();
    let master = master();
    let value = |number: usize| format!("{number:05}").repeat(100_000);
    create_maps(30, &value(0));
    let resident = || mib(master.pid(), "VmRSS");
    let before = resident();

    let go = std::fs::File::create("go").unwrap();
    go.lock().unwrap();
    let whole = stalled_reader(MAPS, "whole");
    let slowly = "--silent --insecure --limit-rate 1k --output /dev/null --oauth2-bearer";
    let readers = Vec::from_iter((0..30).map(|number| {
        let path = if number % 3 == 0 { format!("{MAPS}?watch=true") } else { MAPS.into() };
        let mut curl = command("curl", slowly);
        Daemon::start(
            "curl",
            curl.args([&admin_token(), "--verbose", &format!("https://{API}{path}")]),
        )
    }));
    readers.iter().for_each(|reader| _ = reader.wait_for_log("200 OK"));
    whole.wait_for_log("begun");
    let with_readers = resident() - before;
    assert!(with_readers < 60.0, "{with_readers} MiB");

    edit("map-29", (1..=100).map(value));
    let with_edits = resident() - before;
    drop((readers, go));
    // The watch cache no longer reaches back to this reader's list, but the reader must still get
    // every object once.
    whole.wait_for_log("ended");
    let list: Value = sh("cat whole").parse().unwrap();
    assert_eq!(contents(&list).len(), 30);
    let afterwards = eventually(|| resident() - before, |growth| *growth < 30.0);
    println!(
        "figure: MiB more with readers {with_readers:.0}, with edits {with_edits:.0}, afterwards {afterwards:.0}"
    );
}
