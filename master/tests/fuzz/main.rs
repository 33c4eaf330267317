//! Feeds damaged samples to all that Drupe parses itself. None may panic.
//!
//! Each target gets 2,000, and more until `FUZZ_SECONDS` are over. `SEED` sets which ones.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::time::{Duration, Instant};

use drupe_core::cluster::{Cluster, Now};
use drupe_core::store::Store;
use drupe_import::compose::{ComposeContext, LocalFile};
use drupe_model::quantity::Quantity;
use drupe_model::selector::LabelSelector;
use drupe_model::steering;
use drupe_model::{Node, Object, Time};
use drupe_wire::message::{Down, Hello, Up};
use drupe_wire::sync::{Offer, Set};
use fastrand::Rng;

// The server keeps its codecs private, so this test compiles its own copies.
#[allow(dead_code, reason = "only decoding is fuzzed")]
#[path = "../../server/src/mqtt/codec.rs"]
mod mqtt_codec;

#[allow(dead_code, reason = "only decoding is fuzzed")]
#[path = "../../server/src/api/spdy.rs"]
mod spdy;

#[path = "../../server/src/mqtt/records.rs"]
#[allow(dead_code, reason = "closing is not fuzzed")]
mod records;
mod tls_records;

/// What parsers trip on.
const SPICE: &str = "é 😀 \u{feff} \n \0 - 0 -1 1e999 4294967295 18446744073709551616 % $ ${ $( \\ \" ' : , [ ] { } ( ) * & ! / .. = null";

fn mutate(bytes: &mut Vec<u8>, samples: &[Vec<u8>], rng: &mut Rng) {
    let mut span = |bytes: &[u8]| {
        let start = rng.usize(..=bytes.len());
        let most = rng.choice([1, 4, 40]).unwrap();
        start..bytes.len().min(start + rng.usize(..=most))
    };
    let (place, other) = (span(bytes), &samples[bytes.len() % samples.len()]);
    let piece = other[span(other)].to_vec();
    let new = match rng.u8(..5) {
        0 => Vec::new(),
        1 => vec![rng.u8(..)],
        2 => piece,
        _ => rng.choice(SPICE.split(' ').collect::<Vec<_>>()).unwrap().into(),
    };
    bytes.splice(place, new);
}

/// `target` says whether it took the input. What it takes is mutated further, so damage goes deep.
fn fuzz<T: AsRef<[u8]>>(
    samples: impl IntoIterator<Item = T>,
    mut target: impl FnMut(&[u8]) -> bool,
) {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let mut pool: Vec<_> = samples.into_iter().map(|sample| sample.as_ref().to_vec()).collect();
    assert!(pool.iter().all(|sample| target(sample)), "a sample is refused as it is");
    let (mut rng, originals) = (Rng::with_seed(number("SEED", 0)), pool.len());
    let (end, mut rounds) = (Instant::now() + Duration::from_secs(number("FUZZ_SECONDS", 0)), 0);
    while rounds < 2000 || Instant::now() < end {
        rounds += 1;
        let mut input = rng.choice(&pool).unwrap().clone();
        (0..rng.u8(1..4)).for_each(|_| mutate(&mut input, &pool, &mut rng));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| target(&input)));
        if outcome.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii())) {
            pool.push(input);
        }
        if pool.len() > 10 * originals + 50 {
            pool.swap_remove(rng.usize(originals..pool.len()));
        }
    }
    println!("{rounds} rounds");
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn golden(kind: &str) -> impl Iterator<Item = Vec<u8>> {
    let levels = [
        include_str!("../../../wire/tests/golden/level-1.txt"),
        include_str!("../../../wire/tests/golden/level-2.txt"),
    ];
    let lines = levels.into_iter().flat_map(str::lines).filter(move |line| line.starts_with(kind));
    lines.map(|line| hex::decode(line.rsplit(' ').next().unwrap()).unwrap())
}

/// From a file of any kind to what a board would be told.
fn is_valid_file(name: &str, bytes: &[u8]) -> bool {
    let around = ComposeContext {
        folder: "a".into(),
        environment: [("A".into(), "1".into())].into(),
        selector: None,
        namespace: "default".into(),
        overrides: Vec::new(),
        read: &|_| Ok(None),
    };
    let Ok(documents) = drupe_import::read(Some(name), bytes, &around) else {
        return false;
    };
    !documents.is_empty()
        && documents.iter().all(|document| match drupe_model::read(&document.value) {
            Ok(_) => true,
            Err(problems) => {
                problems.iter().all(|problem| document.note(problem).message.is_empty())
            }
        })
}

#[test]
fn compose_projects() {
    let samples = [
        "name: a\ninclude: [{path: [b/c.yaml], project_directory: d}]\nservices:\n  a: {extends: {file: b/c.yaml, service: z}, ports: !reset [], build: {context: ., args: [A], ssh: [default]}}",
        "name: a\nservices:\n  a: {image: x, ipc: host, gpus: all, ulimits: {nofile: {soft: 1, hard: 2}}, logging: {options: {max-size: 1m}}, ports: ['80']}\n  b: {extends: a, deploy: {replicas: 2, placement: {constraints: [node.labels.a != b]}}}",
    ];
    let other = "services:\n  z: {build: ., environment: {A: b}, ports: ['1:1'], volumes: ['./x:/x'], env_file: [{path: e, required: false}]}";
    fuzz(samples, |bytes| {
        // Every other file is a sample, and then the input itself.
        let outcomes = [other.as_bytes(), bytes].map(|data| {
            let file =
                || LocalFile { path: String::new(), is_executable: false, data: data.into() };
            let context = ComposeContext {
                folder: "a".into(),
                environment: Default::default(),
                namespace: "default".into(),
                overrides: vec![("over.yaml".into(), data.into())]
                    .into_iter()
                    .filter(|_| data == bytes)
                    .collect(),
                selector: None,
                read: &|path| Ok(path.ends_with("c.yaml").then(|| vec![file()])),
            };
            drupe_import::read(None, bytes, &context).is_ok()
        });
        outcomes[0]
    });
}

#[test]
fn image_archives() {
    let config =
        format!(r#"{{"os":"linux","rootfs":{{"diff_ids":["sha256:{}"]}}}}"#, "0".repeat(64));
    let manifest = r#"[{"Config":"c","RepoTags":["a:1"],"Layers":["l"]}]"#;
    let (mut tar, file) = (tar::Builder::new(Vec::new()), tempfile::NamedTempFile::new().unwrap());
    for (name, text) in
        [("manifest.json", manifest), ("c", &config), ("a/.wh.b", ""), ("l", "layer")]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        tar.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    fuzz([tar.into_inner().unwrap()], |mut bytes| {
        std::fs::write(&file, bytes).unwrap();
        _ = drupe_delta::layer::Listing::default().add_layer(&mut bytes);
        drupe_images::archive::Archive::open(file.path()).and_then(|it| it.images()).is_ok()
    });
}

#[test]
fn mqtt_packets() {
    let samples = [
        &b"\x10\x1a\0\x04MQTT\x05\x06\0\x3c\0\0\x04mine\0\0\x03a/b\0\x01x"[..],
        b"\x82\x07\0\x01\0\0\x01x\0\xc0\0",
        b"\x32\x0d\0\x01a\0\x01\x05\x02\0\0\0\x01hi\xe0\0",
        b"\xa2\x06\0\x01\0\0\x01x\xe0\x02\x04\0",
    ];
    fuzz(samples, |bytes| {
        let mut unread = bytes.into();
        std::iter::from_fn(|| mqtt_codec::next(&mut unread).transpose())
            .take(100)
            .all(|packet| packet.is_ok())
    });
}

#[test]
fn messages_to_the_master() {
    let now = Now { wall: Time(1), steady: Instant::now() };
    let mut node = Node::default();
    node.metadata.name = "a".into();
    let mut cluster = Cluster::new(Store::new(0, 0), vec![Object::from(node)], now);
    let mut session = 0;
    fuzz(golden("up").chain(golden("reported")), |bytes| {
        session += 1;
        let set = Set::from_iter([bytes.to_vec().into()]);
        let digests = set.items().map(|item| drupe_wire::sync::Digest::of(item)).collect();
        let report =
            Offer { session, seq: 1, digests, items: set.items().cloned().collect(), stamp: None };
        let message = drupe_wire::decode::<Up>(bytes).ok();
        let is_read =
            message.is_some() || drupe_wire::decode::<drupe_wire::report::Reported>(bytes).is_ok();
        let now = Now { steady: now.steady + Duration::from_secs(60 * session), ..now };
        for message in [Up::Hello(Hello { session, ..Hello::default() }), Up::Report(report)]
            .into_iter()
            .chain(message)
        {
            cluster.receive("a", message, now);
        }
        cluster.settle(now);
        is_read
    });
}

#[test]
fn messages_to_a_board() {
    fuzz(golden("down").chain(golden("assigned")), |bytes| {
        drupe_wire::tree::decode::<Down>(bytes).is_ok()
            || drupe_wire::tree::decode::<drupe_wire::assignment::Assigned>(bytes).is_ok()
    });
}

#[test]
fn relay_frames() {
    use drupe_wire::network::relay::{self, Client, Frame, Server};
    use drupe_wire::network::{Key, Subnet};
    let (now, key, address) = (Instant::now(), Key([1; 32]), ([192, 0, 2, 1], 9).into());
    let mut server = Server::new(key, 20, 10, now);
    server.admit(Client::Udp(address), Subnet(1), now);
    let frames = [
        Frame::register(Subnet(1), key, &key, [0; 32]),
        Frame::Challenge([2; 32]),
        Frame::Registered(address),
        Frame::To(Subnet(1), b"packet"),
    ];
    fuzz(frames.map(|frame| frame.to_bytes()), |bytes| {
        Frame::parse(bytes).map(|frame| server.receive(Client::Udp(address), &frame, now)).is_some()
    });
    fuzz([relay::credential(Subnet(1), &key, &key)], |bytes| {
        relay::parse_credential(&text(bytes)).is_some()
    });
}

#[test]
fn spdy_frames() {
    // A stream opens with its id, six other bytes, and its headers in a stored block of zlib.
    let open = b"\x80\x03\0\x01\0\0\0\x23\0\0\0\x01\0\0\0\0\0\0\x78\x01\0\x12\0\xed\xff\0\0\0\x01\0\0\0\x04port\0\0\0\x0280";
    fuzz([&open[..], &spdy::data(1, b"hello", true), b"\x80\x03\0\x06\0\0\0\x04ping"], |bytes| {
        let mut decoder = spdy::Decoder::default();
        decoder.push(bytes);
        std::iter::from_fn(|| decoder.next_frame().transpose()).take(100).all(|frame| frame.is_ok())
    });
}

#[test]
fn managed_fields() {
    use drupe_model::ownership::{Apply, Writer};
    let writer = Writer { manager: "a", subresource: "", now: Time(0) };
    let owned = r#"{"f:spec":{"f:ports":{"k:{\"port\":80,\"protocol\":\"TCP\"}":{".":{},"f:port":{}}}},"f:metadata":{"f:finalizers":{"v:\"a/b\"":{}}}}"#;
    let service = format!(
        r#"{{"apiVersion":"v1","kind":"Service","metadata":{{"name":"a","managedFields":[{{"manager":"a","operation":"Apply","fieldsV1":{owned}}}]}},"spec":{{"ports":[{{"port":80}}]}}}}"#
    );
    fuzz([service], |bytes| {
        let Ok(Ok((old, _))) = serde_json::from_slice(bytes).map(|json| drupe_model::read(&json))
        else {
            return false;
        };
        let mut applied = old.to_json();
        (applied["metadata"]["managedFields"], applied["spec"]["ports"]) =
            (().into(), serde_json::json!([{ "port": 81 }]));
        let Ok(apply) = Apply::new(old.kind(), Some(&old), applied, &writer) else { return false };
        drupe_model::read(&apply.merged())
            .is_ok_and(|(mut new, _)| apply.record(&mut new, false).is_ok())
    });
}

#[test]
fn tokens() {
    let token = format!(
        "drupe1-01020304-{}-{}@pi.example:6443,[fd00::2]:443",
        "a".repeat(32),
        "b".repeat(64)
    );
    fuzz([token], |bytes| text(bytes).parse::<drupe_wire::token::Token>().is_ok());
}

#[test]
fn selectors_and_quantities() {
    fuzz(["a=b,!c,d in (e, f),g/h!=i", "x notin (y)"], |bytes| {
        text(bytes).parse::<LabelSelector>().is_ok()
    });
    fuzz(["1.5Gi", "250m", "12e3", "0.001"], |bytes| {
        text(bytes).parse::<Quantity>().is_ok_and(|it| it.units() <= it.millis())
    });
}

#[test]
fn windows_and_pins() {
    fuzz(["Mon-Wed,Sat 22:00-06:00; 12:00-24:00"], |bytes| {
        let windows = text(bytes).parse::<drupe_wire::schedule::window::Windows>();
        windows
            .is_ok_and(|it| (0..7).any(|day| (0..24 * 60).any(|minute| it.are_open(day, minute))))
    });
    fuzz(["site=oslo@3; a in (b, c),!d@14"], |bytes| {
        steering::pins(&[(steering::PINS_ANNOTATION.into(), text(bytes))].into()).is_ok()
    });
}

#[test]
fn manifests() {
    let samples = [
        include_str!("../../../examples/web.yaml"),
        include_str!("../../../examples/database.yaml"),
        include_str!("../../../examples/proxy/traefik.yaml"),
        "{apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {schedule: '*/5 1-3 * JAN,7 MON', timeZone: Asia/Tokyo, jobTemplate: {spec: {completions: 2, completionMode: Indexed, template: {spec: {restartPolicy: Never, containers: [{name: a, image: b}]}}}}}}",
        "{apiVersion: drupe.io/v1, kind: Override, metadata: {name: a}, spec: {daemonSet: a, nodeSelector: {matchLabels: {a: b}}, env: {A: b}, files: {/a: b}, secretName: a, secretEnv: [B]}}",
        "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a, annotations: {drupe.io/stages: 'a=b; wait 90m; 10%; wait', drupe.io/max-failures: 2%}}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: b}]}}}}",
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {requests.cpu: 2, count/jobs.batch: 1, a.storageclass.storage.k8s.io/requests.storage: 1Gi}}}",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: 'a:b'}, rules: [{apiGroups: [''], resources: [pods/log], verbs: ['*']}]}",
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}], ports: [{port: 1, endPort: 9}]}]}}",
    ];
    fuzz(samples, |bytes| is_valid_file("a.yaml", bytes));
}

#[test]
fn patches() {
    let web = drupe_import::file::parse(include_bytes!("../../../examples/web.yaml"))
        .unwrap()
        .remove(0)
        .value;
    let patch = r#"{"spec":{"strategy":{"$retainKeys":["type"],"type":"Recreate"},"template":{"spec":{"$setElementOrder/containers":[{"name":"web"}],"containers":[{"name":"web","env":[{"$patch":"delete","name":"B"}]}],"nodeSelector":null}}}}"#;
    fuzz([patch], |bytes| {
        let (Ok(patch), mut object) = (serde_json::from_slice(bytes), web.clone()) else {
            return false;
        };
        _ = drupe_model::schema::patch::strategic_merge(
            &mut object,
            &patch,
            drupe_model::Kind::Deployment.schema(),
        );
        _ = drupe_model::read(&object);
        true
    });
}

#[test]
fn protobuf_bodies() {
    let field =
        |tag: u8, bytes: &[u8]| [&[tag << 3 | 2, bytes.len().try_into().unwrap()], bytes].concat();
    let head = field(1, &[field(1, b"v1"), field(2, b"ConfigMap")].concat());
    let entry = field(2, &[field(1, b"key"), field(2, b"value")].concat());
    let body = field(2, &[field(1, &field(1, b"name")), entry].concat());
    fuzz([[&b"k8s\0"[..], &head, &body].concat()], |bytes| {
        drupe_model::api::protobuf::to_json(bytes).map(|json| drupe_model::read(&json)).is_ok()
    });
}

#[test]
fn fleet_units() {
    let unit = "[Service]\nEnvironment=A=1\nExecStart=/usr/bin/docker run -m 64m -p 80:80/udp -v /a:/b:ro -e B=${A} --name %p-%i x $A \"a b\"\n[X-Fleet]\nMachineMetadata=\"a=1\" \"b=2\"\nConflicts=web@*.service\n";
    fuzz([unit], |bytes| is_valid_file("web@1.service", bytes));
}

#[test]
fn marathon_apps() {
    let app = r#"{"id":"/a/b","cpus":0.5,"mem":64,"instances":2,"cmd":"echo $A","env":{"A":"1"},"container":{"docker":{"image":"x"}},"constraints":[["hostname","UNIQUE"],["rack","LIKE","r-[1-3]|a.*"],["site","GROUP_BY","2"]],"upgradeStrategy":{"minimumHealthCapacity":0.5}}"#;
    fuzz([app], |bytes| is_valid_file("a.json", bytes));
}

#[test]
fn compose_files() {
    let file = "services:\n  a: {image: 'x:${A:-2}', ports: ['1-3:4-6/udp'], volumes: ['v:/v:ro', './d:/d'], tmpfs: '/t:size=1m', command: a 'b c', depends_on: [b], devices: [/dev/i2c-1], extra_hosts: ['h:::1']}\n  b: {image: y, environment: [B=$A], mem_limit: 64m, healthcheck: {test: a, interval: 1m30s, retries: 3}}\nvolumes: {v: }\nx-drupe: {selector: a=b, stages: [10%], max-unavailable: 5%}\n";
    let networks = "services: {a: {image: x, networks: {n: {ipv4_address: 10.0.0.9}}}, b: {image: x, networks: [n]}}\nnetworks: {n: {internal: true, ipam: {config: [{subnet: 10.0.0.0/28}]}}}\n";
    fuzz([file, networks], |bytes| is_valid_file("compose.yaml", bytes));
}
