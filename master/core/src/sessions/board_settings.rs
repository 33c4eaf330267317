//! Records how a board's trial of its BoardSettings has ended.

use drupe_model::config_versions::version;
use drupe_model::{BoardSettings, Key, Kind, Time};
use drupe_wire::board_settings::Outcome;
use drupe_wire::text::sanitize;

use crate::store::{NewEvent, Store};

pub fn record(store: &mut Store, node: &str, outcome: &Outcome, now: Time) {
    let found =
        store.find::<BoardSettings>("", node).filter(|it| version(&it.metadata) == outcome.id);
    // A failure is final, so a board cannot cause more than two writes.
    let Some(mut settings) = found.filter(|it| it.outcome().is_none_or(|it| it.is_ok())).cloned()
    else {
        return;
    };
    settings.status.observed_generation = settings.metadata.generation;
    settings.status.failure = sanitize(&outcome.failure);
    if !settings.status.failure.is_empty() {
        let event = NewEvent::warning("drupelet", "SettingsFailed", &settings.status.failure);
        store.record(&Key::new(Kind::Node, "", node), event, now);
    }
    store.put(settings);
}
