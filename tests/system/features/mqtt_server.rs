//! Authentication, authorization and limits of the master's MQTT server, tested with Mosquitto's clients.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use drupe_wire::message::{Hello, Up};

use crate::prelude::*;

/// Starts a master with two enrolled boards. `victim` runs, and `mine` is stopped so that the test
/// can use its certificate.
fn two_boards() -> (Daemon, Daemon, Runtime) {
    let (runtime, master) = (Runtime::start(Flavour::Podman), master());
    board("mine", "").end(Signal::SIGTERM);
    (board("victim", ""), master, runtime)
}

/// Prepares to send the raw bytes of the file `packets` with the certificate of the board `mine`.
fn send_packets() -> Command {
    let words = "s_client -quiet -connect 127.0.0.1:8883 -cert mine/cert.pem -key mine/key.pem";
    let mut client = command("timeout", &format!("120 openssl {words}"));
    client.stdin(std::fs::File::open("packets").unwrap());
    client
}

/// `credentials` names a folder with a key and a certificate.
fn mosquitto(program: &str, credentials: Option<&str>, words: &str) -> Command {
    let mut client = command(
        "timeout",
        &format!(
            "20 stdbuf -oL mosquitto_{program} -d -V 5 -h 127.0.0.1 -p 8883 --cafile mine/ca.pem {words}"
        ),
    );
    client.args(credentials.iter().flat_map(|dir| {
        ["--cert".into(), format!("{dir}/cert.pem"), "--key".into(), format!("{dir}/key.pem")]
    }));
    client
}

fn transcript(client: &mut Command) -> String {
    let (_, stdout, stderr) = client.outcome();
    stdout + &stderr
}

fn as_mine(program: &str, words: &str) -> String {
    transcript(&mut mosquitto(program, Some("mine"), words))
}

fn assert_undisturbed(victim: &Daemon) {
    assert_eq!(column("node victim", 1), ["Ready"]);
    assert_eq!(victim.log().matches("connected to").count(), 1);
}

#[test]
fn a_board_can_talk_under_its_own_name() {
    sandboxed!();
    let _fleet = two_boards();
    let hello = drupe_wire::encode(&Up::Hello(Hello { session: 1, ..Hello::default() }));
    let words = "-i mine -t drupe/v1/mine/up -e drupe/v1/mine/down --will-topic drupe/v1/mine/up";
    let answer =
        transcript(mosquitto("rr", Some("mine"), words).arg("-m").arg(OsStr::from_bytes(&hello)));
    assert_has(&answer, "welcome");
    assert_has(
        &as_mine("pub", "-i mine -q 1 -t drupe/v1/mine/up -m not-cbor"),
        "received PUBACK (Mid: 1, RC:0)",
    );
    assert_has(&as_mine("sub", "-i mine -E -t drupe/v1/mine/#"), "Subscribed (mid: 1): 0");
}

#[test]
fn an_anonymous_client_and_a_foreign_ca_are_refused() {
    sandboxed!();
    let (victim, ..) = &two_boards();
    std::fs::create_dir(sandbox::path("foreign")).unwrap();
    let new_certificate = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for words in [
        "-subj /CN=CA -keyout ca.key -out ca.pem",
        "-subj /CN=victim -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE",
    ] {
        command("openssl", &format!("{new_certificate} {words}"))
            .current_dir(sandbox::path("foreign"))
            .succeeds();
    }
    let publish = "-i victim -q 1 -t drupe/v1/victim/up -m x";
    // On port 8883 the client uses TLS by default, and trusts only the system's CAs.
    let without_the_ca =
        command("timeout", &format!("20 mosquitto_pub -d -V 5 -h 127.0.0.1 -p 8883 {publish}"));
    for mut client in [
        mosquitto("pub", None, publish),
        mosquitto("pub", Some("foreign"), publish),
        without_the_ca,
    ] {
        let (succeeded, stdout, stderr) = client.outcome();
        assert!(
            !succeeded && !stdout.contains("CONNACK") && stderr.to_lowercase().contains("error"),
            "{stdout}{stderr}"
        );
    }
    let (mut plain, mut answer) = (TcpStream::connect("127.0.0.1:8883").unwrap(), Vec::new());
    plain.write_all(b"\x10\x13\0\x04MQTT\x05\x02\0\x1e\0\0\x06victim").unwrap();
    // The server may close the connection before it has read everything, which makes the read fail.
    _ = plain.read_to_end(&mut answer);
    assert!(matches!(answer.first(), None | Some(21)), "nothing but a TLS alert: {answer:?}");
    assert_undisturbed(victim);
}

#[test]
fn a_board_cannot_take_anothers_client_id_or_will() {
    sandboxed!();
    let (victim, ..) = &two_boards();
    for words in
        ["-i victim", "-i nobody", "-i mine --will-topic drupe/v1/victim/up --will-payload x"]
    {
        assert_has(&as_mine("pub", &format!("{words} -t drupe/v1/mine/up -m x")), "Not authorized");
    }
    assert_has(&as_mine("pub", "-i mine/../victim -t x -m x"), "Client Identifier not valid");
    assert_undisturbed(victim);
}

#[test]
fn a_board_cannot_reach_anothers_topics() {
    sandboxed!();
    let (victim, ..) = &two_boards();
    for filter in [
        "drupe/v1/victim/down",
        "drupe/v1/+/down",
        "#",
        "drupe/v1/mine2/down",
        "$share/g/drupe/v1/mine/down",
        "$SYS/#",
    ] {
        assert_has(&as_mine("sub", &format!("-i mine -E -t {filter}")), "Subscribed (mid: 1): 135");
    }
    for topic in ["drupe/v1/victim/up", "drupe/v1/victim/down", "drupe/v1/mine/down"] {
        assert_ended(&format!("-t {topic} -m x"), 0x87);
    }
    assert_undisturbed(victim);
}

/// Publishes as `mine`, and expects the server to disconnect with this reason code.
fn assert_ended(words: &str, code: u8) {
    let client = Daemon::start(
        "mosquitto",
        &mut mosquitto("pub", Some("mine"), &format!("-i mine -q 1 {words}")),
    );
    assert!(!client.wait_for_log(&format!("Received DISCONNECT ({code})")).contains("PUBACK"));
}

#[test]
fn a_deleted_nodes_certificate_stays_revoked_when_the_name_is_used_again() {
    sandboxed!();
    let _fleet = two_boards();
    command("cp", "-r").args(["mine", "old"].map(sandbox::path)).succeeds();
    let connect =
        |dir| transcript(&mut mosquitto("pub", Some(dir), "-i mine -q 1 -t drupe/v1/mine/up -m x"));
    assert_has(&connect("old"), "PUBACK");

    drupe("delete node mine").succeeds();
    assert_has(&connect("old"), "Not authorized");
    let _again = board("mine", "");
    assert_has(&connect("old"), "Not authorized");
}

#[test]
fn a_flood_is_rate_limited_and_an_oversized_packet_is_refused() {
    sandboxed!();
    let (victim, ..) = &two_boards();
    // The rate limiter allows a burst of 200 packets and then 100 a second. A slow machine cannot
    // break a lower bound on the time.
    let start = std::time::Instant::now();
    assert_has(
        &as_mine("pub", "-i mine -q 1 -t drupe/v1/mine/up -m x --repeat 500"),
        "PUBACK (Mid: 500,",
    );
    assert!(start.elapsed().as_secs_f32() > 2.9);

    // Mosquitto's client obeys the size limit that the server announces, so OpenSSL sends the
    // oversized packet.
    let connect = b"\x10\x11\0\x04MQTT\x05\x02\0\x3c\0\0\x04mine";
    sandbox::write("packets", [&connect[..], b"\x30\xff\xff\xff\x7f"].concat());
    assert!(send_packets().output().unwrap().stdout.ends_with(b"\xe0\x02\x95\0"));
    assert_undisturbed(victim);
}

fn limit_files(master: &Daemon, files: u32) {
    sh(&format!("prlimit --pid {} --nofile={files}:", master.pid()));
}

/// Opens more connections than the master has files. Checks that it refuses enough of them to keep
/// 128 files free, and says why.
pub fn fill_with_boards(master: &Daemon, host: &str) -> Vec<TcpStream> {
    limit_files(master, 200);
    let boards = Vec::from_iter((0..220).map(|_| TcpStream::connect((host, 8883)).unwrap()));
    boards.iter().for_each(|board| board.set_nonblocking(true).unwrap());
    let is_open = |board: &&TcpStream| board.peek(&mut [0]).is_err();
    eventually(|| boards.iter().filter(is_open).count(), |open| *open < 200 - 128);
    let log = master.log();
    assert_eq!(log.matches("the master may open only 200 files").count(), 1, "{log}");
    assert!(!log.contains("Too many open files"), "{log}");
    boards
}

#[test]
fn a_master_that_is_full_of_boards_refuses_more_and_still_answers() {
    sandboxed!();
    let (victim, master, _runtime) = &two_boards();
    let _boards = fill_with_boards(master, "127.0.0.1");
    assert_undisturbed(victim);

    limit_files(master, 1000);
    assert_has(&as_mine("pub", "-i mine -q 1 -t drupe/v1/mine/up -m x"), "received PUBACK");
}

#[test]
fn a_board_can_use_each_cipher_and_change_its_keys() {
    sandboxed!();
    let _fleet = two_boards();
    for cipher in ["AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305_SHA256"] {
        let words = "s_client -msg -connect 127.0.0.1:8883 -cert mine/cert.pem -key mine/key.pem";
        let mut client = command(
            "timeout",
            &format!(
                "60 stdbuf -o0 openssl {words} -groups X25519:P-384 -ciphersuites TLS_{cipher}"
            ),
        );
        client.stdin(std::process::Stdio::piped()).stdout(std::fs::File::create("heard").unwrap());
        let mut client = client.spawn().unwrap();
        let heard = || String::from_utf8_lossy(&std::fs::read("heard").unwrap()).into_owned();
        let send = |bytes: &[u8], answer: &str, times: usize| {
            client.stdin.as_ref().unwrap().write_all(bytes).unwrap();
            eventually(heard, |text| text.matches(answer).count() == times);
        };
        // A SUBACK repeats the id of its SUBSCRIBE. `K` makes OpenSSL ask for new keys.
        send(b"\x10\x11\0\x04MQTT\x05\x02\0\x3c\0\0\x04mine", "SSL handshake has read", 1);
        send(b"\x82\x07AB\0\0\x01x\0", "\x04AB\0", 1);
        send(b"K\n", "KeyUpdate", 1);
        send(b"\x82\x07CD\0\0\x01x\0", "\x04CD\0", 1);
        assert_eq!(heard().matches("KeyUpdate").count(), 2);
        assert_eq!(heard().matches("ClientHello").count(), 1, "the handshake took a second round");
        drop(client.stdin.take());
        client.wait().unwrap();
    }
}

/// The variable `SESSIONS` sets how many damaged sessions are sent.
#[test]
fn damaged_sessions_harm_nobody() {
    sandboxed!();
    let (victim, master, _runtime) = &two_boards();
    let mut hello = b"\0\x10drupe/v1/mine/up\0".to_vec();
    hello.extend(drupe_wire::encode(&Up::Hello(Hello { session: 1, ..Hello::default() })));
    let hello = [&[0x30, u8::try_from(hello.len()).unwrap()][..], &hello].concat();
    let connect = b"\x10\x11\0\x04MQTT\x05\x02\0\x05\0\0\x04mine";
    let packets: [&[u8]; 6] = [
        connect,
        &hello,
        b"\x82\x18\0\x01\0\0\x12drupe/v1/mine/down\0",
        b"\xa2\x06\0\x01\0\0\x01x",
        b"\xc0\0",
        b"\x40\x02\0\x01",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..std::env::var("SESSIONS").map_or(100, |count| count.parse().unwrap()) {
        let mut bytes = connect.to_vec();
        (0..6).for_each(|_| bytes.extend(rng.choice(packets).unwrap()));
        for _ in 0..rng.u8(..3) {
            let place = rng.usize(..bytes.len());
            bytes[place] = rng.u8(..);
        }
        // The padding is many DISCONNECT packets. It completes a packet whose length was damaged,
        // and then ends the session.
        sandbox::write("packets", [bytes, b"\xe0\0".repeat(20_000)].concat());
        send_packets().output().unwrap();
    }
    assert!(!master.log().contains("panic"));
    assert_undisturbed(victim);
}

#[test]
fn a_board_that_stops_reading_is_still_disconnected_when_its_node_is_deleted() {
    sandboxed!();
    let _fleet = two_boards();
    // Each SUBSCRIBE with many filters gets a long answer. Nothing reads OpenSSL's output, so the
    // connection fills up.
    let subscribe = [&b"\x82\x83\x80\x08\0\x01\0"[..], &b"\0\x01x\0".repeat(32_768)].concat();
    sandbox::write(
        "packets",
        [b"\x10\x11\0\x04MQTT\x05\x02\0\0\0\0\x04mine".to_vec(), subscribe.repeat(100)].concat(),
    );
    for buffer in ["tcp_wmem", "tcp_rmem"] {
        std::fs::write(format!("/proc/sys/net/ipv4/{buffer}"), "4096 8192 8192").unwrap();
    }
    let mut client = send_packets().stdout(std::process::Stdio::piped()).spawn().unwrap();
    let sockets = || command("ss", "-Htn state established sport = :8883").succeeds();
    eventually(sockets, |lines| {
        lines.lines().any(|line| line.split_whitespace().take(2).all(|queue| queue != "0"))
    });

    drupe("delete node mine").succeeds();
    eventually(sockets, |lines| lines.lines().count() == 1);
    _ = client.kill();
    client.wait().unwrap();
}

#[test]
fn pending_handshakes_are_closed_to_admit_a_real_board() {
    sandboxed!();
    let (_runtime, _master) = (Runtime::start(Flavour::Podman), master());
    let mut silent: Vec<_> = [8883, 6443]
        .map(|port| {
            let connect = || TcpStream::connect(("127.0.0.1", port)).unwrap();
            // A busy master accepts many connections in one instant, and none of those is the oldest.
            let oldest = connect();
            let own_port = oldest.local_addr().unwrap().port();
            let socket = || sh(&format!("ss -Htnp sport = :{port} dport = :{own_port}"));
            eventually(socket, |socket| socket.contains("drupe"));
            Vec::from_iter(std::iter::once(oldest).chain((1..300).map(|_| connect())))
        })
        .into();
    let _board = board("pi", "");
    for connections in &mut silent {
        // One second is far less than the handshake timeout of 20 s, so only the limit on pending
        // handshakes can have closed it.
        connections[0].set_read_timeout(Some(std::time::Duration::from_secs(1))).unwrap();
        assert_eq!(connections[0].read(&mut [0]).unwrap(), 0, "the oldest was closed");
    }
}
