//! Generates the configuration files for a card's settings. Their paths are relative to `/run`.

use std::ops::Deref;
use std::path::Path;

use drupe_config::card::{Card, Interfaces, Network, Registry, Wifi};

use crate::host::image::DATA_MOUNT;

pub struct File {
    pub path: &'static str,
    pub text: String,
    pub is_secret: bool,
}

fn public(path: &'static str, text: impl Into<String>) -> File {
    File { path, text: text.into(), is_secret: false }
}

fn secret(path: &'static str, text: String) -> File {
    File { path, text, is_secret: true }
}

fn joined(items: &[impl Deref<Target = str>], separator: &str) -> String {
    items.iter().map(|item| item.trim_end()).collect::<Vec<_>>().join(separator)
}

/// Quotes a TOML string. A JSON string is also a valid TOML string.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns the files for the agent and the master. Their systemd units start only if these files
/// exist.
pub fn drupe(card: &Card, boot: &Path) -> Vec<File> {
    let mut settings = format!("facts-dir = {}\n", quoted(&boot.join("facts.d").to_string_lossy()));
    settings.extend(card.token.iter().map(|token| format!("token = {}\n", quoted(token))));
    settings.extend(card.name.iter().map(|name| format!("name = {}\n", quoted(name))));
    settings.extend(card.keep_alive.map(|seconds| format!("keep-alive = {}\n", seconds.0)));
    settings
        .extend(card.data_disk.iter().map(|_| format!("data-mount = {}\n", quoted(DATA_MOUNT))));
    if card.release_certificate.is_some() {
        settings += "release-certificate = \"/run/drupe/release.pem\"\n";
    }
    settings += "[labels]\n";
    settings.extend(
        card.labels.iter().map(|(key, value)| format!("{} = {}\n", quoted(key), quoted(value))),
    );

    let mut files = vec![
        secret("drupe/drupelet.toml", settings),
        public("drupe/drupelet.env", "DRUPE_CONFIG=/run/drupe/drupelet.toml\n"),
    ];
    files.extend(card.release_certificate.as_deref().map(|pem| public("drupe/release.pem", pem)));
    if card.master {
        files.push(public(
            "drupe/master.env",
            format!("DRUPE_ADVERTISE={}\n", joined(&card.advertise, ",")),
        ));
    }
    files
}

/// Returns the files for the system's services: network, time, SSH, Podman and the data disk.
pub fn system(card: &Card) -> Vec<File> {
    let mut files = podman(card);
    files.extend(card.wifi.as_ref().map(wifi));
    files.extend(card.network.as_ref().map(|network| static_address(network, card.wifi.is_some())));
    if !card.ntp.is_empty() {
        files.push(public(
            "systemd/timesyncd.conf.d/drupe.conf",
            format!("[Time]\nNTP={}\n", joined(&card.ntp, " ")),
        ));
    }
    files.extend(card.time_zone.as_deref().map(|zone| public("drupe/time-zone", zone)));
    files.extend(interfaces(&card.interfaces));
    if !card.ssh_keys.is_empty() {
        files.push(secret("drupe/authorized_keys", joined(&card.ssh_keys, "\n") + "\n"));
    }
    if card.console_login {
        files.push(public("drupe/console-login", ""));
    }
    // systemd-mount checks the filesystem first, and unmounts it when the disk is unplugged. It
    // never formats a disk.
    if let Some((by, name)) = card.data_disk.as_ref().and_then(|disk| disk.split_once('=')) {
        let rule = format!(
            "ACTION==\"add\", SUBSYSTEM==\"block\", ENV{{ID_FS_USAGE}}==\"filesystem\", ENV{{ID_FS_{by}}}==\"{name}\", \
             RUN{{program}}+=\"/usr/bin/systemd-mount --no-block --automount=no --collect --options=noatime $devnode {DATA_MOUNT}\"\n"
        );
        files.push(public("udev/rules.d/90-drupe-data.rules", rule));
    }
    files
}

/// Returns the files that tell `card.sh` which kernel modules to load, and whether to take the
/// console off the UART.
fn interfaces(&Interfaces { i2c, spi, one_wire, uart }: &Interfaces) -> Vec<File> {
    let modules =
        [(i2c != Some(false), "i2c-dev\n"), (spi, "spi-bcm2835\n"), (one_wire, "w1-gpio\n")];
    let wanted = modules.iter().filter(|(is_on, _)| *is_on).map(|(_, module)| *module);
    let mut files = vec![public("drupe/modules", wanted.collect::<String>())];
    files.extend(uart.then(|| public("drupe/uart", "")));
    files
}

fn wifi(Wifi { ssid, password, country }: &Wifi) -> File {
    // The name and the key are written in hex, so that neither can be mistaken for syntax.
    let key = match password.as_deref() {
        None => "key_mgmt=NONE".into(),
        Some(key) if key.len() == 64 => format!("psk={key}"),
        Some(password) => format!("psk={}", hex::encode(wpa_key(ssid, password))),
    };
    let (country, ssid) = (&**country, hex::encode(&**ssid));
    secret(
        "drupe/wpa_supplicant.conf",
        format!("country={country}\nnetwork={{\n  ssid={ssid}\n  scan_ssid=1\n  {key}\n}}\n"),
    )
}

/// Derives the WPA key from the password, as IEEE 802.11 specifies.
fn wpa_key(ssid: &str, password: &str) -> [u8; 32] {
    const ROUNDS: std::num::NonZeroU32 = std::num::NonZeroU32::new(4096).expect("it is not zero");
    let mut key = [0; 32];
    ring::pbkdf2::derive(
        ring::pbkdf2::PBKDF2_HMAC_SHA1,
        ROUNDS,
        ssid.as_bytes(),
        password.as_bytes(),
        &mut key,
    );
    key
}

fn static_address(network: &Network, on_wifi: bool) -> File {
    let kind = if on_wifi { "wlan" } else { "ether" };
    let mut text =
        format!("[Match]\nType={kind}\nKind=!*\n\n[Network]\nAddress={}\n", &*network.address);
    text.extend(network.gateway.map(|gateway| format!("Gateway={gateway}\n")));
    text.extend(network.name_servers().iter().map(|server| format!("DNS={server}\n")));
    public("systemd/network/10-drupe.network", text)
}

/// Returns Podman's files. podman.service reads `podman.env`, which names the others.
fn podman(card: &Card) -> Vec<File> {
    let (Registry { mirror, insecure, ca }, mut files, mut env) =
        (&card.registry, Vec::new(), String::new());
    if let Some(proxy) = card.proxy.as_deref() {
        let direct = joined(&card.no_proxy, ",");
        env += &format!("HTTP_PROXY={proxy}\nHTTPS_PROXY={proxy}\nNO_PROXY={direct}\n");
        // By default, Podman would pass the proxy and its password to every container.
        env += "CONTAINERS_CONF_OVERRIDE=/run/drupe/containers.conf\n";
        files.push(public("drupe/containers.conf", "[containers]\nhttp_proxy = false\n"));
    }
    if let Some(ca) = ca.as_deref() {
        env += "SSL_CERT_DIR=/etc/ssl/certs:/run/drupe/certs\n";
        files.push(public("drupe/certs/registry.pem", ca));
    }
    if mirror.is_some() || !insecure.is_empty() {
        let mut text: String = insecure
            .iter()
            .map(|name| format!("[[registry]]\nlocation = {}\ninsecure = true\n", quoted(name)))
            .collect();
        if let Some(mirror) = mirror {
            let is_insecure = insecure
                .iter()
                .any(|name| mirror.split('/').next() == Some(name) || name == mirror);
            text += &format!(
                "[[registry]]\nlocation = \"docker.io\"\n[[registry.mirror]]\nlocation = {}\ninsecure = {is_insecure}\n",
                quoted(mirror)
            );
        }
        env += "CONTAINERS_REGISTRIES_CONF=/run/drupe/registries.conf\n";
        files.push(public("drupe/registries.conf", text));
    }
    files.push(secret("drupe/podman.env", env));
    files
}
