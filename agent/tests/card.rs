//! Tests how the files on a card become the system's settings.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use drupelet::config::{Config, Flags};

/// A sample of version 1, with every setting except those in the master's sample.
const GOLDEN: &str = include_str!("golden/card-1.toml");
/// A second sample of version 1, with the settings that were added later.
const INTERFACES: &str = include_str!("golden/card-interfaces-1.toml");

struct Board(tempfile::TempDir);

impl Board {
    fn with(name: &str, contents: impl AsRef<[u8]>) -> Self {
        let board = Self(tempfile::tempdir().unwrap());
        board.put(name, contents);
        board.put("usr/share/zoneinfo/Europe/London", "");
        board
    }

    fn put(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Applies the card. Returns the error, if any, with the temporary folder removed from its
    /// paths.
    fn boot(&self) -> String {
        _ = fs::remove_dir_all(self.0.path().join("run"));
        let error = drupelet::card::apply(self.0.path(), self.0.path())
            .err()
            .map(|error| format!("{error:#}"));
        error.unwrap_or_default().replace(&format!("{}/", self.0.path().display()), "")
    }

    fn run(&self, path: &str) -> String {
        fs::read_to_string(self.0.path().join("run").join(path)).unwrap_or_default()
    }

    fn agent(&self) -> Config {
        Config::load(Flags {
            config: Some(self.0.path().join("run/drupe/drupelet.toml")),
            ..Flags::default()
        })
        .unwrap()
    }
}

#[test]
fn every_setting_reaches_its_service_however_the_file_was_saved() {
    let notepad = format!(
        "\u{feff}{}",
        GOLDEN.replace('\n', " \r\n").replace("\"\"\" \r", "\"\"\"\r").replace("- \r", "-\r")
    );
    let powershell: Vec<u8> = notepad.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [
        ("drupe.toml", GOLDEN.as_bytes()),
        ("drupe.toml.txt", notepad.as_bytes()),
        ("drupe.toml", &powershell),
    ] {
        let board = Board::with(name, bytes);
        assert_eq!(board.boot(), "");
        let agent = board.agent();
        assert_eq!(
            (agent.name.unwrap(), agent.keep_alive, agent.token.unwrap().id),
            ("barn-1".into(), 120, [1, 2, 3, 4])
        );
        assert_eq!(
            (&*agent.labels["public_ip"], agent.data_mount),
            ("true", Some("/var/data".into()))
        );
        let expected = [
            // This is IEEE 802.11's test vector for this name and password.
            (
                "drupe/wpa_supplicant.conf",
                "psk=f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e",
            ),
            ("drupe/wpa_supplicant.conf", "country=GB\nnetwork={\n  ssid=49454545\n"),
            ("systemd/network/10-drupe.network", "Type=wlan"),
            (
                "systemd/network/10-drupe.network",
                "Address=192.168.1.20/24\nGateway=192.168.1.1\nDNS=192.168.1.3\n",
            ),
            ("systemd/timesyncd.conf.d/drupe.conf", "NTP=a.example b.example\n"),
            (
                "drupe/podman.env",
                "HTTPS_PROXY=http://user:p%40ss@proxy.example:3128\nNO_PROXY=registry.example,192.168.0.0/16\n",
            ),
            (
                "drupe/registries.conf",
                "[[registry.mirror]]\nlocation = \"registry.example:5000/hub\"\ninsecure = true",
            ),
            ("drupe/certs/registry.pem", "-----BEGIN CERTIFICATE-----"),
            ("drupe/authorized_keys", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 laptop\n"),
            ("udev/rules.d/90-drupe-data.rules", "ENV{ID_FS_LABEL}==\"data\""),
        ];
        for (path, part) in expected {
            assert!(board.run(path).contains(part), "{path}:\n{}", board.run(path));
        }
        for secret in ["drupelet.toml", "wpa_supplicant.conf", "podman.env"] {
            assert_eq!(
                fs::metadata(board.0.path().join("run/drupe").join(secret))
                    .unwrap()
                    .permissions()
                    .mode()
                    & 0o077,
                0
            );
        }
    }
}

#[test]
fn the_example_on_the_card_is_good_with_every_line_switched_on() {
    let lines = include_str!("../../images/boot/drupe-example.toml").lines();
    let text: String = lines
        .map(|line| {
            line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line).to_owned()
                + "\n"
        })
        .collect();
    assert_eq!(Board::with("drupe.toml", text).boot(), "");
}

#[test]
fn a_mistake_is_named_with_its_line_and_no_secret() {
    let cases = [
        ("password = \"password\"", "password = \"secret\"", "18: a Wi-Fi password has 8 to 63"),
        ("password = \"password\"", "password = “secretsecret”", "18: this line has curly quotes"),
        ("country = \"GB\"", "country = \"UK\"", "19: write the country as two capitals"),
        ("country = \"GB\"", "", "16: missing field `country`"),
        ("name =", "nmae =", "3: unknown field `nmae`"),
        ("1.20/24", "1.20", "22: write the address with its prefix length"),
        ("LABEL=data", "LABEL=a\\\", RUN+=\\\"x", "10: name the disk's filesystem"),
        ("b.example", "b\\nExecStart=x", "5: write a DNS name"),
        ("\"registry.example:5000/hub", "\"https://registry.example", "27: write a registry as in"),
        ("-aaaa", "-secret", "2: the token is cut short"),
        ("version = 1", "master = true", " a master joins itself"),
    ];
    for (good, bad, start) in cases {
        let board = Board::with("drupe.toml", GOLDEN.replacen(good, bad, 1));
        let error = board.boot();
        assert!(
            error.starts_with(&format!("drupe.toml:{start}")) && !error.contains("secret"),
            "{error}"
        );
        assert_eq!(board.run("drupe/drupelet.env"), "");
    }
}

#[test]
fn a_cloud_config_adds_tags_and_a_later_mistake_keeps_the_last_good_settings() {
    let board = Board::with("drupe.toml", GOLDEN);
    board.put(
        "user-data",
        "#cloud-config\ncoreos:\n  fleet:\n    metadata: controlPlane=true,site=elsewhere\n",
    );
    let assert_configured = || {
        let labels = board.agent().labels;
        assert_eq!((&*labels["controlPlane"], &*labels["site"]), ("true", "barn"));
        assert!(board.run("drupe/wpa_supplicant.conf").contains("psk="));
    };
    assert_eq!(board.boot(), "");
    assert_configured();

    // These tags are within the limit alone, but not together with the card's labels.
    let tags: String = (0..64).map(|n| format!("tag{n}=x,")).collect();
    let crowded = format!("coreos: {{fleet: {{metadata: '{tags}'}}}}");
    for (name, broken, start) in [
        ("user-data", &*crowded, "drupe.toml: with the cloud-config's tags, a board can"),
        ("user-data", "coreos: {fleet: {metadata: ssd}}", "user-data:1:"),
        ("drupe.toml", "token =", "drupe.toml:1:"),
    ] {
        board.put(name, broken);
        let error = board.boot();
        assert!(
            error.starts_with(start) && error.ends_with("the board uses its last good settings"),
            "{error}"
        );
        assert_configured();
    }
}

#[test]
fn the_last_good_settings_of_format_1_are_read() {
    let board = Board::with("drupe.toml", "token =");
    board.put("var/lib/drupe-card/last-good", include_str!("golden/last-good-1"));
    assert!(board.boot().ends_with("the board uses its last good settings"));
    let agent = board.agent();
    assert_eq!((agent.name.unwrap(), &*agent.labels["controlPlane"]), ("barn-1".into(), "true"));
}

#[test]
fn a_masters_card_of_version_1_is_read_whole() {
    let sample = include_bytes!("golden/card-master-1.toml");
    let source = drupe_config::settings::Source::new("drupe.toml", sample).unwrap();
    let card: drupe_config::card::Card = source.parse().unwrap();
    assert_eq!((card.master, card.advertise.len()), (true, 2));
    assert!(card.release_certificate.is_some());
}

#[test]
fn the_time_zone_and_the_interfaces_reach_the_system() {
    let board = Board::with("drupe.toml", INTERFACES);
    assert_eq!(board.boot(), "");
    assert_eq!(board.run("drupe/time-zone"), "Europe/London");
    assert_eq!(board.run("drupe/modules"), "spi-bcm2835\nw1-gpio\n");
    assert!(board.0.path().join("run/drupe/uart").exists());

    board.put("drupe.toml", GOLDEN);
    assert_eq!(board.boot(), "");
    assert_eq!(board.run("drupe/modules"), "i2c-dev\n");
    assert!(!board.0.path().join("run/drupe/uart").exists());
}

#[test]
fn a_wrong_time_zone_or_interface_is_named() {
    let cases = [
        ("Europe/London", "../../etc/shadow", "3: write the time zone by its name"),
        ("one-wire", "onewire", "8: unknown field `onewire`"),
        ("version = 1", "console-login = true", " console-login and uart need the same pins"),
        ("Europe/London", "Europe", " there is no time zone Europe;"),
    ];
    for (good, bad, start) in cases {
        let board = Board::with("drupe.toml", INTERFACES.replacen(good, bad, 1));
        let error = board.boot();
        assert!(error.starts_with(&format!("drupe.toml:{start}")), "{error}");
        // An unknown zone alone does not keep a board from joining.
        assert_eq!(board.run("drupe/drupelet.env").is_empty(), bad != "Europe");
    }
}

#[test]
fn a_system_on_trial_does_not_overwrite_the_last_good_settings() {
    let board = Board::with("drupe.toml", GOLDEN);
    assert_eq!(board.boot(), "");
    board.put("drupe.toml", INTERFACES);
    let state = drupelet::state::State::open(&board.0.path().join("var/lib/drupelet")).unwrap();
    for (phase, is_saved) in [("Trial", false), ("Done", true)] {
        state.write("system-trial", format!(r#"{{"phase":"{phase}"}}"#).as_bytes()).unwrap();
        assert_eq!(board.boot(), "");
        assert_eq!(board.run("drupe/time-zone"), "Europe/London");
        assert_eq!(board.run("../var/lib/drupe-card/last-good").contains("London"), is_saved);
    }
}
