//! Makes a stock Raspberry Pi OS install Drupe at its first boot, through its own cloud-init.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use drupe_config::card::{Card, Interfaces};
use serde_json::{Value, json};

use super::fat::BootPartition;

const INSTALLER: &str = "drupe-install.sh";

/// Every Raspberry Pi OS release has these files. Releases with cloud-init also have `meta-data`.
pub fn detect(boot: &BootPartition) -> bool {
    boot.has("issue.txt") && boot.has("cmdline.txt")
}

/// Returns the files to write. Nothing is written here, so an error leaves the image unchanged.
pub fn files(
    boot: &BootPartition,
    card: &Card,
    packages: &[PathBuf],
) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    ensure!(
        boot.has("meta-data"),
        "this Raspberry Pi OS has no cloud-init\n  use a release based on Debian 13 (Trixie) or later"
    );
    ensure!(!card.console_login, "console-login works only with Drupe's own image");
    // Only the 32-bit system has a kernel for the Pi Zero.
    let arch = if boot.has("kernel.img") { "armhf" } else { "arm64" };
    let mut files = Vec::new();
    for program in ["drupelet"].into_iter().chain(card.master.then_some("drupe")) {
        let is_its_package = |name: &str| {
            name.starts_with(&format!("{program}_")) && name.ends_with(&format!("_{arch}.deb"))
        };
        let package = packages.iter().find(|path| {
            path.file_name().and_then(|name| name.to_str()).is_some_and(is_its_package)
        });
        let package = package.with_context(|| {
            format!(
                "this Raspberry Pi OS needs --package {program}_{}_{arch}.deb, from `make dist`",
                drupe_model::VERSION
            )
        })?;
        files.push((
            format!("{program}.deb"),
            std::fs::read(package).with_context(|| format!("cannot read {}", package.display()))?,
        ));
    }
    files.extend([
        (INSTALLER.into(), include_bytes!("install.sh").into()),
        (
            "user-data".into(),
            format!("#cloud-config\n{}", serde_saphyr::to_string(&user_data(boot, card)?)?).into(),
        ),
        ("cmdline.txt".into(), command_line(boot, card)?.into()),
        ("config.txt".into(), firmware_config(boot, &card.interfaces)?.into()),
    ]);
    if card.wifi.is_some() || card.network.is_some() {
        files.push((
            "network-config".into(),
            serde_saphyr::to_string(&network_config(card))?.into(),
        ));
    }
    Ok(files)
}

/// Adds the installer to the image's cloud-config, and keeps what is already there, such as a user
/// account.
fn user_data(boot: &BootPartition, card: &Card) -> anyhow::Result<Value> {
    let documents = drupe_import::file::parse(&boot.read("user-data")?)
        .map_err(|e| anyhow!(e.at(&"user-data")))?;
    let mut config = documents.into_iter().next().map_or(json!({}), |document| document.value);
    let Some(fields) = config.as_object_mut() else {
        bail!("the image's user-data is not a cloud-config")
    };
    // runcmd would run too late, because it waits for the prompt that asks for the first user's
    // name.
    let Value::Array(commands) = fields.entry("bootcmd").or_insert(json!([])) else {
        bail!("bootcmd in the image's user-data is not a list")
    };
    let install = json!(["sh", format!("/boot/firmware/{INSTALLER}")]);
    if !commands.contains(&install) {
        commands.push(install);
    }
    if !card.ssh_keys.is_empty() {
        fields.insert("disable_root".into(), false.into());
        fields.insert(
            "ssh_authorized_keys".into(),
            card.ssh_keys.iter().map(|key| key.trim_end()).collect(),
        );
    }
    Ok(config)
}

fn command_line(boot: &BootPartition, card: &Card) -> anyhow::Result<String> {
    const COUNTRY: &str = "cfg80211.ieee80211_regdom=";
    let text = drupe_config::text::decode(&boot.read("cmdline.txt")?)
        .context("cannot read cmdline.txt")?;
    let mut added = vec!["cgroup_enable=memory".to_owned()];
    added.extend(card.wifi.iter().map(|wifi| format!("{COUNTRY}{}", &*wifi.country)));
    let is_replaced = |word: &str| {
        word == added[0]
            || (card.wifi.is_some() && word.starts_with(COUNTRY))
            || (card.interfaces.uart && word.starts_with("console=serial0"))
    };
    let kept = text.split_whitespace().filter(|word| !is_replaced(word));
    Ok(kept.chain(added.iter().map(String::as_str)).collect::<Vec<_>>().join(" ") + "\n")
}

/// Returns the new `config.txt`. Drupe's lines come last, so they take precedence. They replace
/// those of an earlier run, and all other lines are kept.
fn firmware_config(boot: &BootPartition, interfaces: &Interfaces) -> anyhow::Result<String> {
    const START: &str = "# Start of the interfaces in drupe.toml\n";
    const END: &str = "# End of the interfaces in drupe.toml\n";
    let mut text =
        drupe_config::text::decode(&boot.read("config.txt")?).context("cannot read config.txt")?;
    if let Some((before, rest)) = text.split_once(START)
        && let Some((_, after)) = rest.split_once(END)
    {
        text = [before, after].concat();
    }
    let settings = [
        (interfaces.i2c == Some(true), "dtparam=i2c_arm=on\n"),
        (interfaces.i2c == Some(false), "dtparam=i2c_arm=off\n"),
        (interfaces.spi, "dtparam=spi=on\n"),
        // Without `uart0_console`, /dev/serial0 on a Pi 5 is the debug connector instead of the
        // GPIO pins.
        (interfaces.uart, "enable_uart=1\n[pi5]\ndtparam=uart0_console\n[all]\n"),
        (interfaces.one_wire, "dtoverlay=w1-gpio\n"),
    ];
    let lines: String =
        settings.iter().filter(|(is_on, _)| *is_on).map(|(_, line)| *line).collect();
    if lines.is_empty() {
        return Ok(text);
    }
    Ok(format!("{}\n{START}[all]\n{lines}{END}", text.trim_end()))
}

/// Returns the network settings in netplan's format, version 2.
fn network_config(card: &Card) -> Value {
    let dhcp = json!({ "dhcp4": true, "optional": true });
    let mut addressing = dhcp.clone();
    if let Some(network) = &card.network {
        addressing = json!({ "addresses": [&*network.address], "optional": true });
        if let Some(gateway) = network.gateway {
            addressing["routes"] = json!([{ "to": if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" }, "via": gateway }]);
        }
        if !network.name_servers().is_empty() {
            addressing["nameservers"] = json!({ "addresses": network.name_servers() });
        }
    }
    let mut config =
        json!({ "version": 2, "renderer": "NetworkManager", "ethernets": { "eth0": addressing } });
    if let Some(wifi) = &card.wifi {
        // With `hidden`, the board probes for the network by name, which works for visible networks
        // too.
        let mut point = json!({ "hidden": true });
        if let Some(password) = wifi.password.as_deref() {
            point["password"] = json!(password);
        }
        addressing["access-points"] = json!({ &*wifi.ssid: point });
        addressing["regulatory-domain"] = json!(&*wifi.country);
        config["wifis"] = json!({ "wlan0": addressing });
        config["ethernets"]["eth0"] = dhcp;
    }
    json!({ "network": config })
}
