//! The settings from the master that replace the card's Wi-Fi, address and time zone.
//!
//! Those on trial are only under `/run`, so a power cut brings the earlier ones back.

use std::fs;
use std::path::Path;

use anyhow::{Context, Error};
use drupe_config::card::Card;
use drupe_config::settings::Source;
use drupe_wire::board_settings::Order;
use drupe_wire::tree;

use super::apply::CARD_STATE_DIR;
use crate::state::State;

pub const ON_TRIAL: &str = "run/drupe/settings-on-trial";
const KEPT: &str = "remote";

/// Returns the settings that have passed their trial.
pub fn kept(root: &Path) -> Order {
    let state = State::inspect(&root.join(CARD_STATE_DIR));
    let bytes = state.and_then(|state| state.read(KEPT).ok().flatten());
    bytes.and_then(|bytes| tree::decode(&bytes).ok()).unwrap_or_default()
}

pub fn keep(order: &Order, root: &Path) -> anyhow::Result<()> {
    let state =
        State::inspect(&root.join(CARD_STATE_DIR)).context("the card's state is missing")?;
    state.write(KEPT, &drupe_wire::encode(order))
}

pub fn parse(order: &Order) -> anyhow::Result<Card> {
    let source = Source::new("the master's settings", order.toml.as_bytes());
    source.and_then(|source| Card::parse(&source)).map_err(Error::msg)
}

/// Puts the settings that are on trial, or else the kept ones, into the card's.
pub(super) fn overlay(card: &mut Card, root: &Path) {
    let on_trial = fs::read(root.join(ON_TRIAL)).ok().and_then(|bytes| tree::decode(&bytes).ok());
    let order = on_trial.unwrap_or_else(|| kept(root));
    // The agent has parsed the order before its trial.
    let remote = parse(&order).unwrap_or_default();
    card.time_zone = remote.time_zone.or(card.time_zone.take());
    card.wifi = remote.wifi.or(card.wifi.take());
    card.network = remote.network.or(card.network.take()).filter(|_| !order.uses_dhcp);
}
