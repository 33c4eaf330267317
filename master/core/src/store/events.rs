//! Records events. They are kept only in memory, and the oldest are evicted when there are too
//! many.

use std::collections::BTreeMap;

use drupe_model::kinds::event::EventSource;
use drupe_model::meta::{Metadata, ObjectReference};
use drupe_model::{Event, Key, Kind, Object, Time, Typed};
use smol_str::SmolStr;

use super::Store;
use crate::fair_share::{FairShare, Limits};

/// `each` applies to one namespace. Events about nodes and other cluster-scoped objects count as
/// one more namespace.
const LIMITS: Limits = Limits { each: 2000, all: 10_000 };

/// The most ordinary events that a namespace records in a second, and the most warnings. In a
/// rollout over a large fleet, more would only push each other out before anyone could read them.
const PER_SECOND: u32 = 200;

/// The number of events in the current second, by namespace and by whether they are warnings.
#[derive(Default)]
pub(super) struct Recent {
    second: Option<Time>,
    counts: BTreeMap<(SmolStr, bool), u32>,
}

impl Recent {
    fn admits(&mut self, namespace: &str, is_warning: bool, now: Time) -> bool {
        if self.second.replace(now) != Some(now) {
            self.counts.clear();
        }
        let count = self.counts.entry((namespace.into(), is_warning)).or_default();
        *count = count.saturating_add(1);
        *count <= PER_SECOND
    }
}

/// The contents of an event that is about to be recorded.
#[derive(Clone, Debug, PartialEq)]
pub struct NewEvent {
    pub warning: bool,
    pub source: &'static str,
    pub reason: String,
    pub message: String,
}

impl NewEvent {
    pub fn normal(source: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self { warning: false, source, reason: reason.into(), message: message.into() }
    }

    pub fn warning(source: &'static str, reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(source, reason, message) }
    }
}

impl Store {
    /// Returns whether an event about the node's pod with this uid would be within the rate.
    pub fn admits_event_on(&self, node: &str, uid: &str, is_warning: bool, now: Time) -> bool {
        let Recent { second, counts } = &self.recent_events;
        self.candidates_on(node, uid).any(|id| {
            let scope = (self.objects.entry(id).packed.namespace().into(), is_warning);
            *second != Some(now) || counts.get(&scope).is_none_or(|count| *count < PER_SECOND)
        })
    }

    /// Turns event recording off, for a simulation whose events nobody reads.
    pub fn without_events(self) -> Self {
        Self { keeps_events: false, ..self }
    }

    /// Records an event about an object. Repeating an identical event only increments its count.
    pub fn record(&mut self, about: &Key, event: NewEvent, now: Time) {
        if !self.keeps_events || !self.recent_events.admits(&about.namespace, event.warning, now) {
            return;
        }
        let Some(uid) = self.get(about).map(|object| object.metadata().uid.clone()) else { return };
        let hash =
            drupe_wire::sha256(format!("{uid}\n{}\n{}", event.reason, event.message).as_bytes());
        let name = format!(
            "{}.{}",
            &about.name[..about.name.floor_char_boundary(200)],
            hex::encode(&hash[..8])
        );
        let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
        if let Some(event) = self.find::<Event>(namespace, &name) {
            self.put(Event {
                count: event.count.saturating_add(1),
                last_timestamp: Some(now),
                ..event.clone()
            });
            return;
        }

        let mut event = Object::from(Event {
            metadata: Metadata {
                name: name.as_str().into(),
                namespace: namespace.into(),
                ..Metadata::default()
            },
            involved_object: ObjectReference::to(about, uid),
            r#type: if event.warning { "Warning" } else { "Normal" }.into(),
            reason: event.reason,
            message: event.message,
            source: EventSource { component: event.source.into() },
            count: 1,
            first_timestamp: Some(now),
            last_timestamp: Some(now),
        });
        self.init_metadata(&mut event, now);
        self.put(event);
        self.events.push_back(Key::new(Kind::Event, namespace, &name));
        if LIMITS.is_time_to_trim(self.events.len()) {
            self.trim_events();
        }
    }

    fn trim_events(&mut self) {
        // Skip the events that were already removed with their namespace.
        let (keys, namespaces): (Vec<_>, Vec<_>) = (std::mem::take(&mut self.events).into_iter())
            .filter_map(|key| {
                let event = self.get(&key).and_then(Event::of)?;
                Some((key, &*event.involved_object.namespace))
            })
            .unzip();
        let surplus = FairShare::of(namespaces).surplus(LIMITS);
        for (index, key) in keys.into_iter().enumerate() {
            if surplus.contains(&index) {
                self.remove(&key);
            } else {
                self.events.push_back(key);
            }
        }
    }
}
