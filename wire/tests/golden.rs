//! Released formats. A sample here is never changed; a new format gets a new sample.
//!
//! `golden/level-1.txt` was encoded by another CBOR library, Python's cbor2, and sets every field.
//! `golden/level-2.txt` was too, and sets those that level 2 has added.

use drupe_wire::assignment::{Assigned, File};
use drupe_wire::message::{Down, Hello, Up};
use drupe_wire::report::{History, Reported, Usage};
use drupe_wire::sync::{Digest, Set};
use drupe_wire::token::Token;
use drupe_wire::{decode, encode, enrol, images, tree};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Decodes and encodes the bytes again, once with each decoder.
fn rewritten<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> [String; 2] {
    [decode::<T>, tree::decode::<T>]
        .map(|read| hex::encode(encode(&read(bytes).expect("a sample"))))
}

#[test]
fn every_message_of_each_level_is_read_whole_and_written_the_same() {
    let samples = [include_str!("golden/level-1.txt"), include_str!("golden/level-2.txt")];
    for line in samples.into_iter().flat_map(str::lines) {
        let words: Vec<_> = line.split(' ').collect();
        let bytes = hex::decode(words[2]).unwrap();
        let again = match words[0] {
            "up" => rewritten::<Up>(&bytes),
            "down" => rewritten::<Down>(&bytes),
            "assigned" => rewritten::<Assigned>(&bytes),
            "folder" => rewritten::<Vec<File>>(&bytes),
            "history" => rewritten::<History>(&bytes),
            "image-request" => rewritten::<images::Request>(&bytes),
            "offer" => rewritten::<images::Offer>(&bytes),
            "reached" => rewritten::<drupe_wire::network::Reached>(&bytes),
            "usage" => rewritten::<Usage>(&bytes),
            _ => rewritten::<Reported>(&bytes),
        };
        assert_eq!(again, [words[2]; 2], "{}", words[1]);
    }
}

#[test]
fn an_unknown_field_is_skipped_and_an_unknown_kind_is_an_error() {
    let newer = encode(&json!({ "hello": { "session": 2, "novelty": [{ "a": 1 }] } }));
    for decode in [decode::<Up>, tree::decode::<Up>] {
        assert_eq!(decode(&newer).unwrap(), Up::Hello(Hello { session: 2, ..Hello::default() }));
        assert!(decode(&encode(&json!({ "novelty": {} }))).is_err());
    }
}

#[test]
fn digests_stay_as_they_are() {
    assert_eq!(Digest::of(b"abc"), Digest(0xba78_16bf_8f01_cfea));
    assert_eq!(Set::default().digest(), Digest(0xe3b0_c442_98fc_1c14));
    assert_eq!(Set::from_iter(["a".into(), "b".into()]).digest(), Digest(0xb19d_b7c9_bde6_e9a7));
}

#[test]
fn a_token_of_version_1_is_read_and_written_the_same() {
    let text = format!(
        "drupe1-01020304-{}-{}@pi.example:6443,[fd00::2]:443",
        "aa".repeat(16),
        "bb".repeat(32)
    );
    let token: Token = format!(" {text}\r\n").parse().unwrap();
    assert_eq!((token.id, token.secret, token.fingerprint), ([1, 2, 3, 4], [0xaa; 16], [0xbb; 32]));
    assert_eq!((&*token.masters[1].host, token.masters[1].port), ("fd00::2", 443));
    assert_eq!(token.to_string(), text);
    assert_eq!(format!("{token:?}"), "Token(01020304)");
}

/// OpenSSL made the key and the signature.
#[test]
fn an_enrolment_of_version_1_is_read_and_verified() {
    let sample: Value = include_str!("golden/enrol-1.json").parse().unwrap();
    let mut request: enrol::Request = serde_json::from_value(sample["request"].clone()).unwrap();
    let response: enrol::Response = serde_json::from_value(sample["response"].clone()).unwrap();
    assert_eq!(json!({ "request": request, "response": response }), sample);
    assert!(request.is_signed());
    request.name = "another".into();
    assert!(!request.is_signed());
}
