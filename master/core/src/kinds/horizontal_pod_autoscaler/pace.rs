//! Limits how fast an autoscaler changes the replicas.

use drupe_model::Time;
use drupe_model::kinds::horizontal_pod_autoscaler::{
    MAX_PERIOD_SECONDS, MAX_WINDOW_SECONDS, PolicyUnit, ScalingBehavior, ScalingPolicy,
    ScalingRules, SelectPolicy,
};

const SCALE_DOWN_WINDOW_SECONDS: u32 = 300;

#[derive(Default)]
pub struct History {
    uid: String,
    recommendations: Vec<(Time, u32)>,
    /// How many replicas each change has added.
    changes: Vec<(Time, i64)>,
}

impl History {
    /// Returns how far to go from `current` towards `recommended`. `uid` is the autoscaler's.
    pub fn pace(
        &mut self,
        uid: &str,
        behavior: Option<&ScalingBehavior>,
        current: u32,
        recommended: u32,
        now: Time,
    ) -> u32 {
        if self.uid != uid {
            // The earlier recommendations are unknown, so a restart must not cause a scale-down.
            *self = Self {
                uid: uid.into(),
                recommendations: vec![(now, current)],
                changes: Vec::new(),
            };
        }
        self.recommendations.retain(|(time, _)| !time.is_older_than(MAX_WINDOW_SECONDS, now));
        self.changes.retain(|(time, _)| !time.is_older_than(MAX_PERIOD_SECONDS, now));
        let within = |seconds| {
            let recent = self
                .recommendations
                .iter()
                .filter(move |(time, _)| !time.is_older_than(seconds, now));
            recent.map(|(_, replicas)| *replicas)
        };
        let ScalingBehavior { scale_up: up, scale_down: down } =
            &behavior.cloned().unwrap_or_default().with_defaults();
        let floor =
            within(up.stabilization_window_seconds.unwrap_or(0)).fold(recommended, u32::min);
        let ceiling =
            within(down.stabilization_window_seconds.unwrap_or(SCALE_DOWN_WINDOW_SECONDS))
                .fold(recommended, u32::max);
        self.recommendations.push((now, recommended));
        match current.clamp(floor, ceiling) {
            wanted if wanted > current => {
                wanted.min(current.saturating_add(self.allowance(up, current, 1, now)))
            }
            wanted => wanted.max(current.saturating_sub(self.allowance(down, current, -1, now))),
        }
    }

    /// Returns how many replicas may be added now, or removed if `sign` is -1.
    fn allowance(&self, rules: &ScalingRules, current: u32, sign: i64, now: Time) -> u32 {
        let of_policy = |policy: &ScalingPolicy| {
            let recent = self
                .changes
                .iter()
                .filter(|(time, _)| !time.is_older_than(policy.period_seconds, now));
            let added: i64 = recent.map(|(_, added)| added).sum();
            let (start, value) =
                ((i64::from(current) - added).unsigned_abs(), u64::from(policy.value));
            let whole = if policy.r#type == Some(PolicyUnit::Percent) {
                (start * value).div_ceil(100)
            } else {
                value
            };
            whole.saturating_add_signed(-sign * added).try_into().unwrap_or(u32::MAX)
        };
        let allowances = rules.policies.iter().map(of_policy);
        match rules.select_policy {
            Some(SelectPolicy::Disabled) => 0,
            Some(SelectPolicy::Min) => allowances.min().unwrap_or(0),
            Some(SelectPolicy::Max) | None => allowances.max().unwrap_or(0),
        }
    }

    pub fn record_change(&mut self, from: u32, to: u32, now: Time) {
        self.changes.push((now, i64::from(to) - i64::from(from)));
    }
}
