//! The record layer of the MQTT server, with rustls as the client.

use std::io::{Read, Write};
use std::sync::Arc;

use bytes::BytesMut;
use drupe_wire::tls;
use ring::aead::{self, Aad, LessSafeKey, UnboundKey};
use rustls::crypto::cipher::{Nonce, make_tls13_aad};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};
use rustls::{ClientConnection, ConnectionTrafficSecrets as Secrets, RootCertStore};

use super::fuzz;
use super::records::Records;

fn sent_by(client: &mut ClientConnection) -> Vec<u8> {
    let mut bytes = Vec::new();
    while client.write_tls(&mut bytes).unwrap() > 0 {}
    bytes
}

fn give(client: &mut ClientConnection, mut bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while !bytes.is_empty() {
        client.read_tls(&mut bytes).unwrap();
        client.process_new_packets().unwrap();
        _ = client.reader().read_to_end(&mut plain);
    }
    plain
}

fn connect() -> (ClientConnection, Records) {
    let own = rcgen::generate_simple_self_signed([tls::MASTER_NAME.into()]).unwrap();
    let (key, mut roots) =
        (PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()), RootCertStore::empty());
    roots.add(own.cert.der().clone()).unwrap();
    let mut server = tls::server()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.into()], key.into())
        .unwrap();
    server.enable_secret_extraction = true;
    let mut client = tls::client().with_root_certificates(roots).with_no_client_auth();
    client.enable_secret_extraction = true;
    let mut client =
        ClientConnection::new(Arc::new(client), tls::MASTER_NAME.try_into().unwrap()).unwrap();
    let (mut server, mut incoming) =
        (UnbufferedServerConnection::new(server.into()).unwrap(), Vec::new());
    loop {
        incoming.extend(sent_by(&mut client));
        let UnbufferedStatus { discard, state } = server.process_tls_records(&mut incoming);
        match state.unwrap() {
            ConnectionState::EncodeTlsData(mut data) => {
                let mut space = [0; 4096];
                let length = data.encode(&mut space).unwrap();
                give(&mut client, &space[..length]);
            }
            ConnectionState::TransmitTlsData(data) => data.done(),
            ConnectionState::WriteTraffic(_) => break,
            _ => {}
        }
        incoming.drain(..discard);
    }
    (client, Records::new(server).unwrap())
}

#[test]
fn data_arrives_whole_however_it_is_cut_and_whenever_the_keys_change() {
    let ((mut client, mut records), mut rng) = (connect(), fastrand::Rng::with_seed(1));
    for _ in 0..40 {
        let data = Vec::from_iter((0..rng.usize(1..40_000)).map(|_| rng.u8(..2)));
        if rng.bool() {
            client.refresh_traffic_keys().unwrap();
        }
        client.writer().write_all(&data).unwrap();
        let (mut incoming, mut plain, mut outgoing) = (Vec::new(), BytesMut::new(), Vec::new());
        for piece in sent_by(&mut client).chunks(rng.usize(1..9000)) {
            incoming.extend(piece);
            assert!(!records.open(&mut incoming, &mut plain).unwrap());
        }
        records.seal(&plain, &mut outgoing).unwrap();
        assert!(give(&mut client, &outgoing) == data);
    }
    client.send_close_notify();
    assert!(records.open(&mut sent_by(&mut client), &mut BytesMut::new()).unwrap());
}

#[test]
fn a_damaged_or_repeated_record_yields_no_data() {
    let mut rng = fastrand::Rng::with_seed(1);
    for place in 0..=27 {
        let ((mut client, mut records), mut plain) = (connect(), BytesMut::new());
        client.writer().write_all(b"hello").unwrap();
        let mut record = sent_by(&mut client);
        match record.get_mut(place) {
            Some(byte) => *byte ^= rng.u8(1..),
            None => _ = records.open(&mut record.clone(), &mut BytesMut::new()).unwrap(),
        }
        record.resize(1 << 16, 0);
        assert!(records.open(&mut record, &mut plain).is_err() && plain.is_empty());
    }
}

/// Returns what a client would send, if its records had these contents. Each ends in its type.
fn sealed<'a>(client: ClientConnection, contents: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (first, secrets) = client.dangerous_extract_secrets().unwrap().tx;
    let (algorithm, key, iv) = match secrets {
        Secrets::Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv),
        Secrets::Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv),
        Secrets::Chacha20Poly1305 { key, iv } => (&aead::CHACHA20_POLY1305, key, iv),
        _ => panic!("the cipher is unknown"),
    };
    let key = LessSafeKey::new(UnboundKey::new(algorithm, key.as_ref()).unwrap());
    let seal = |(content, number): (&[u8], u64)| {
        let (header, mut record) =
            (make_tls13_aad(content.len() + algorithm.tag_len()), content.to_vec());
        let nonce = aead::Nonce::assume_unique_for_key(Nonce::new(&iv, number).0);
        key.seal_in_place_append_tag(nonce, Aad::from(header), &mut record).unwrap();
        header.into_iter().chain(record)
    };
    contents.zip(first..).flat_map(seal).collect()
}

/// Damage to a sealed record never gets past its tag, so the contents are damaged before that.
#[test]
fn the_contents_of_records() {
    let samples: [&[u8]; 3] =
        [b"one\x17\n\x17\ntwo\x17\0\0", b"one\x17\n\x18\0\0\x01\x01\x16", b"\x01\0\x15"];
    fuzz(samples, |bytes| {
        let ((client, mut records), mut plain) = (connect(), BytesMut::new());
        let mut incoming = sealed(client, bytes.split(|byte| *byte == b'\n'));
        let opened = records.open(&mut incoming, &mut plain);
        opened.and_then(|_| records.seal(&plain, &mut Vec::new())).is_ok()
    });
}
