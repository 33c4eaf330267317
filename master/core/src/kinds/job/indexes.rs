//! The indexes of an indexed Job: in its pods, and as the text in its status.

use std::collections::BTreeSet;

use drupe_model::kinds::job::INDEX_KEY;
use drupe_model::pod_spec::environment::EnvVar;
use drupe_model::{Job, Pod};

const VARIABLE: &str = "JOB_COMPLETION_INDEX";

pub fn of(pod: &Pod, job: &Job) -> Option<u32> {
    let index = pod.metadata.annotations.get(INDEX_KEY)?.parse().ok();
    index.filter(|_| index < job.spec.completions)
}

pub fn with_index(pod: &Pod, job: &Job, index: u32) -> Pod {
    let (mut pod, name) = (pod.clone(), format!("{}-{index}", job.metadata.name.replace('.', "-")));
    pod.metadata.labels.insert(INDEX_KEY.into(), index.to_string());
    pod.metadata.annotations.insert(INDEX_KEY.into(), index.to_string());
    pod.metadata.generate_name = format!("{name}-").into();
    pod.spec.hostname = name;
    for container in pod.spec.all_containers_mut() {
        if container.env.iter().all(|it| it.name != VARIABLE) {
            let variable =
                EnvVar { name: VARIABLE.into(), value: index.to_string(), ..EnvVar::default() };
            // It comes first, so that the other variables can refer to it.
            container.env.insert(0, variable);
        }
    }
    pod
}

/// Formats the indexes as in `0-3,7`.
pub fn format(indexes: &BTreeSet<u32>) -> String {
    let all = Vec::from_iter(indexes.iter().copied());
    let runs = all.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        short => Vec::from_iter(short.iter().map(u32::to_string)).join(","),
    });
    Vec::from_iter(runs).join(",")
}

/// Reads what [`format`] has written.
pub fn parse(text: &str) -> BTreeSet<u32> {
    let runs = text.split(',').filter_map(|run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    runs.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_of_three_or_more_becomes_a_range() {
        let indexes = BTreeSet::from([0, 1, 2, 4, 5, 7]);
        assert_eq!(format(&indexes), "0-2,4,5,7");
        assert_eq!([parse("0-2,4,5,7"), parse("")], [indexes, BTreeSet::new()]);
    }
}
