//! `drupe node configure`, which writes a board's BoardSettings and waits for their trial.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use drupe_model::kinds::board_settings::{BoardSettingsSpec, Wifi};
use drupe_model::{BoardSettings, Key, Kind, Node, Object, Typed};
use drupe_wire::board_settings::TRIAL_SECONDS;
use drupe_wire::level::Feature;
use hyper::Method;

use crate::client::{Client, path};
use crate::output::{print_line, print_note};
use crate::values;

/// How long a board that has gone back may take to connect again.
const RETURN_SECONDS: u32 = 600;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:
  drupe node configure pi-1 --time-zone Europe/Oslo
  drupe node configure pi-1 --wifi Barn --wifi-password 'correct horse' --country NO
  drupe node configure pi-1 --address 192.168.1.20/24 --gateway 192.168.1.1",
    group(clap::ArgGroup::new("change").required(true).multiple(true).args(["wifi", "address", "time_zone"]))
)]
pub struct Options {
    /// The node's name
    #[arg(value_parser = values::node)]
    node: String,
    /// The Wi-Fi network to join
    #[arg(long, value_name = "SSID", requires = "country")]
    wifi: Option<String>,
    /// Its password [default: none, for an open network]
    #[arg(long, value_name = "PASSWORD", env = "DRUPE_WIFI_PASSWORD", hide_env_values = true)]
    wifi_password: Option<String>,
    /// The country whose radio rules apply, such as GB
    #[arg(long, value_name = "CODE", requires = "wifi")]
    country: Option<String>,
    /// A static address, such as 192.168.1.20/24, or dhcp
    #[arg(long, value_name = "CIDR|dhcp")]
    address: Option<String>,
    /// The router, for a static address
    #[arg(long, value_name = "IP", requires = "address")]
    gateway: Option<String>,
    /// The DNS servers, for a static address [default: the router]
    #[arg(long, value_name = "IP", requires = "address", value_delimiter = ',')]
    dns: Vec<String>,
    /// The board's time zone, such as Europe/London
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// How long the board has to reach the master, from 30 to 3600 [default: 300]
    #[arg(long, value_name = "SECONDS")]
    trial_seconds: Option<u32>,
    /// Do not wait for the end of the trial
    #[arg(long)]
    no_wait: bool,
}

impl Options {
    fn apply_to(self, spec: &mut BoardSettingsSpec) {
        if let Some((ssid, country)) = self.wifi.zip(self.country) {
            spec.wifi =
                Some(Wifi { ssid, password: self.wifi_password.unwrap_or_default(), country });
        }
        if let Some(address) = self.address {
            (spec.address, spec.gateway, spec.dns) =
                (address, self.gateway.unwrap_or_default(), self.dns);
        }
        self.time_zone.into_iter().for_each(|zone| spec.time_zone = zone);
        spec.trial_seconds = self.trial_seconds.or(spec.trial_seconds);
    }
}

pub async fn run(options: Options, mut client: Client) -> anyhow::Result<()> {
    let (key, no_wait) = (Key::new(Kind::BoardSettings, "", &options.node), options.no_wait);
    let node = client.get(&Key::new(Kind::Node, "", &key.name)).await?;
    let (node, feature) = (Node::of(&node).context("that is not a node")?, Feature::BoardSettings);
    ensure!(
        node.status.protocol_level >= feature.level(),
        "the agent of {} is too old for {feature}\n  upgrade the agent",
        key.name
    );

    let found = client.find(&key).await?;
    let mut settings = found.as_ref().and_then(BoardSettings::of).cloned().unwrap_or_default();
    let has_failed = settings.outcome().is_some_and(|it| it.is_err());
    settings.spec.attempt = settings.spec.attempt.wrapping_add(has_failed.into());
    settings.metadata.name.clone_from(&key.name);
    options.apply_to(&mut settings.spec);
    let seconds = settings.spec.trial_seconds.unwrap_or(TRIAL_SECONDS);
    let settings = Object::from(settings);
    match found {
        Some(_) => {
            _ = client.send(Method::PUT, &path(&key, &[]), Some(&settings.to_json())).await?
        }
        None => _ = client.create(settings).await?,
    }
    let how_to_follow = format!("`drupe get boardsettings {}` shows the outcome", key.name);
    if no_wait || !node.is_connected() {
        return Ok(print_line(&format!(
            "{} tries the settings once it is connected; {how_to_follow}",
            key.name
        ))?);
    }
    print_note(&format!("{} tries the settings for up to {seconds} s", key.name));
    for _ in 0..seconds + RETURN_SECONDS {
        if let Some(outcome) =
            BoardSettings::of(&client.get(&key).await?).and_then(BoardSettings::outcome)
        {
            outcome.map_err(|cause| anyhow!("{} does not have the settings: {cause}", key.name))?;
            return Ok(print_line(&format!("node/{} configured", key.name))?);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    bail!("{} has not answered\n  {how_to_follow}", key.name)
}
