//! Tests of `drupe plan` and `drupe convert` on local files, with no master.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

mod compose;
mod compose_projects;
mod fleet_units;
mod marathon;
mod placing;

use std::process::Command;

use serde_json::{Value, json};

/// Runs drupe on these files. Returns its stdout on success, and its stderr on failure.
fn drupe(words: &str, files: &[(&str, &[u8])]) -> Result<String, String> {
    let dir = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_drupe"));
    command.args(words.split(' ')).current_dir(&dir).env("KUBECONFIG", "none");
    for (name, contents) in files {
        std::fs::write(dir.path().join(name), contents).unwrap();
        command.args(["-f", name].iter().filter(|_| !name.contains("@.") && *name != ".env"));
    }
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.code() {
        Some(0) => Ok(text(output.stdout)),
        Some(1) => Err(text(output.stderr)),
        _ => panic!("{output:?}"),
    }
}

fn list(items: impl IntoIterator<Item = Value>) -> Vec<u8> {
    json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items) }).to_string().into()
}

/// Builds a Node. `labels` has the form `ssd=true,rack=1`.
fn node(name: &str, labels: &str) -> Value {
    let labels: Value = labels.split(',').filter_map(|pair| pair.split_once('=')).collect();
    json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels } })
}

fn pods(words: &str, files: &[(&str, &[u8])]) -> Vec<Value> {
    let plan: Value = drupe(&format!("plan -o json{words}"), files).unwrap().parse().unwrap();
    plan["pods"].as_array().unwrap().clone()
}

/// Concatenates the pods' node names in sorted order, with `-` for a pending pod.
fn places(pods: &[Value]) -> String {
    let mut places: Vec<_> = pods.iter().map(|pod| pod["node"].as_str().unwrap_or("-")).collect();
    places.sort();
    places.concat()
}

fn convert(name: &str, text: &str) -> Result<Value, String> {
    let list: Value = drupe("convert -o json", &[(name, text.as_bytes())])?.parse().unwrap();
    Ok(list["items"][0].clone())
}

#[track_caller]
fn assert_refused(result: Result<Value, String>, part: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(part), "{part:?} is not in:\n{error}");
}

#[test]
fn encoding_and_line_endings_make_no_difference() {
    let samples = [
        ("compose.yaml", "name: a\nservices:\n  a:\n    image: x\n    environment:\n      - A=é\n"),
        (
            "a.service",
            "[Unit]\nDescription=Café\n\n[Service]\nExecStart=/bin/docker run \\\n -e A=é x\n[X-Fleet]\nMachineMetadata=\"a=1\" \"b=2\"\n",
        ),
        (
            "a.json",
            "{\n\"id\": \"a\",\n\"env\": {\"A\": \"é\\ud83d\\ude00\"},\n\"container\": {\"docker\": {\"image\": \"x\"}}\n}\n",
        ),
        (
            "a.yaml",
            "---\n# nothing\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  a: é\n---\n",
        ),
    ];
    for (name, plain) in samples {
        let windows = format!("\u{feff}{}", plain.replace('\n', "  \r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = drupe("convert", &[(name, plain.as_bytes())]).unwrap();
        assert!(expected.contains('é'));
        for bytes in [windows.as_bytes(), &utf16] {
            assert_eq!(drupe("convert", &[(name, bytes)]).unwrap(), expected);
        }
    }
}

#[test]
fn json_has_the_limits_and_the_line_numbers_of_yaml() {
    let pod = |rest: &str| {
        format!(
            "{{\"apiVersion\": \"v1\", \"kind\": \"Pod\",\n\"metadata\": {{\"name\": \"a\"}},\n{rest}}}"
        )
    };
    assert_refused(convert("a.json", &pod("\"spek\": {}")), "a.json:3: spek is an unknown field");
    assert_refused(convert("a.json", &pod("\"kind\": \"Pod\"")), "a.json:3: duplicate");
    assert_refused(
        convert("a.json", &pod(&format!("\"spec\": {}{}", "[".repeat(40), "]".repeat(40)))),
        "limit",
    );
}
