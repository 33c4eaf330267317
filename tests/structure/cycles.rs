//! Finds import cycles among sibling modules.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use crate::modules::{Crate, Names};

/// For each module, the siblings that it uses, each with one example of such a use.
type Graph = BTreeMap<Names, BTreeMap<Names, String>>;

/// Describes the cycles of the crate whose source is in this folder.
pub fn find(src: &Path) -> Vec<String> {
    let graph = sibling_graph(&Crate::read(src));
    let (mut reported, mut reports) = (BTreeSet::new(), Vec::new());
    for module in graph.keys() {
        if !reported.contains(module)
            && let Some(cycle) = shortest_cycle(&graph, module)
        {
            let mut report = Vec::from_iter(cycle.iter().map(|it| it.join("::"))).join(" -> ");
            for step in cycle.windows(2) {
                report += &format!("\n    {}", graph[step[0]][step[1]]);
            }
            reports.push(report);
            reported.extend(cycle);
        }
    }
    reports
}

/// A use of `x::b::inner` in `x::a::deep` counts as a use of `x::b` by `x::a`.
fn sibling_graph(source: &Crate) -> Graph {
    let mut graph = Graph::new();
    // Paths that name the sibling come first, because they make the clearest examples.
    let mut paths = Vec::from_iter(source.paths());
    paths.sort_by_key(|(_, path)| !path.first().is_some_and(|it| it == "crate" || it == "super"));
    for (user, path) in paths {
        for used in source.modules_on(user, path) {
            // If the two names never differ, one module contains the other, which is allowed.
            if let Some(level) = user.iter().zip(&used).position(|(a, b)| a != b) {
                let example = || format!("{} uses {}", user.join("::"), path.join("::"));
                let edges = graph.entry(user[..=level].to_vec()).or_default();
                edges.entry(used[..=level].to_vec()).or_insert_with(example);
            }
        }
    }
    graph
}

/// Searches breadth first for a way from the module back to itself.
fn shortest_cycle<'a>(graph: &'a Graph, start: &'a Names) -> Option<Vec<&'a Names>> {
    let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in graph.get(way[way.len() - 1]).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}
