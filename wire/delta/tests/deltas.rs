//! Deltas rebuild their targets, are small, and are refused when damaged.
#![allow(clippy::unwrap_used, reason = "the tests' helpers may panic too")]

use std::fs::File;
use std::io::{Seek, Write};

use drupe_delta::layer::{Builder, Listing};
use drupe_delta::{Patch, SourceFile};

fn file(data: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(data).and_then(|()| file.rewind()).unwrap();
    file
}

fn make(source: &File, files: &[SourceFile], target: &[u8]) -> Vec<u8> {
    let mut delta = Vec::new();
    drupe_delta::make(source, files, &mut &target[..], &mut delta).unwrap();
    delta
}

fn apply(source: &File, delta: &[u8], bytes: usize) -> std::io::Result<Vec<u8>> {
    let mut target = Vec::new();
    Patch::open(file(delta))?.apply(source, &mut target, bytes as u64).map(|()| target)
}

fn noise(rng: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| rng.u8(..)).take(length).collect()
}

#[test]
fn random_edits_are_rebuilt_and_cost_about_their_own_size() {
    let mut rng = fastrand::Rng::with_seed(1);
    for length in [0, 1, 63, 64, 5000, 70_000, 1_200_000, 5_000_000] {
        let old = noise(&mut rng, length);
        let mut new = old.clone();
        for _ in 0..20 {
            let start = rng.usize(..=new.len());
            let end = new.len().min(start + rng.usize(..3000));
            match rng.u8(..3) {
                0 => drop(new.splice(start..end, noise(&mut rng, 200))),
                1 => new[start..].rotate_left(end - start),
                _ => new[start..end].iter_mut().step_by(16).for_each(|it| *it = it.wrapping_add(4)),
            }
        }
        let source = file(&old);
        let delta = make(&source, &[], &new);
        assert!(apply(&source, &delta, new.len()).unwrap() == new, "{length}");
        assert!(delta.len() < 6000, "{length}: {}", delta.len());
    }
}

#[test]
fn a_damaged_delta_never_panics_or_writes_too_much() {
    let mut rng = fastrand::Rng::with_seed(2);
    let old = noise(&mut rng, 3000);
    let (source, new) = (file(&old), [&old[1000..], b"new", &old[..900]].concat());
    let delta = make(&source, &[], &new);
    for index in 0..delta.len() {
        let mut damaged = delta.clone();
        damaged[index] ^= 1 << rng.u8(..8);
        for bytes in [&damaged[..], &delta[..index]] {
            assert!(apply(&source, bytes, new.len()).iter().all(|it| it.len() == new.len()));
        }
    }
    assert!(apply(&source, &delta, 10).is_err() && apply(&source, &delta, 9000).is_err());
}

/// A file whose data starts with `=` is a hard link.
fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, data) in files {
        let mut header = tar::Header::new_gnu();
        if let Some(target) = data.strip_prefix(b"=") {
            header.set_entry_type(tar::EntryType::Link);
            header.set_size(0);
            tar.append_link(&mut header, path, str::from_utf8(target).unwrap()).unwrap();
        } else {
            header.set_size(data.len() as u64);
            tar.append_data(&mut header, path, *data).unwrap();
        }
    }
    tar.into_inner().unwrap()
}

#[test]
fn a_board_builds_the_masters_source_from_its_files_in_any_order() {
    let mut rng = fastrand::Rng::with_seed(3);
    let [a, b, c, d] = [(); 4].map(|()| [&b"x"[..], &noise(&mut rng, 20_000)].concat());
    let layers = [
        tar(&[("z", &a), ("link", b"=z"), ("lib-1.0/b", &b), ("gone/c", &c), ("etc/hosts", &d)]),
        tar(&[(".wh.gone", b""), ("data/d", &d)]),
    ];
    let new = tar(&[
        ("z", &a),
        ("lib-1.1/b", &b),
        ("gone/c", b"1"),
        ("etc/hosts", b"2"),
        ("data/d", b"3"),
    ]);
    let (mut old, mut listing) = (Listing::default(), Listing::default());
    layers.iter().for_each(|layer| old.add_layer(&mut &layer[..]).unwrap());
    listing.add_layer(&mut &new[..]).unwrap();
    let files = old.sources_for(&listing, &["/data"]);
    assert_eq!(
        Vec::from_iter(files.iter().map(|it| &it.path[..])),
        [&b"link"[..], b"z", b"lib-1.0/b"]
    );

    let source = |archives: &[Vec<u8>]| {
        let source = file(b"");
        let mut builder = Builder::new(&source);
        files.iter().for_each(|it| builder.add(it).unwrap());
        archives.iter().for_each(|it| builder.fill(&mut &it[..]).unwrap());
        source
    };
    let delta = make(&source(&layers), &files, &new);
    assert!(delta.len() < 500, "{}", delta.len());
    let mut patch = Patch::open(file(&delta)).unwrap();
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| patch.next_file().unwrap())), files);
    let on_board = source(&[tar(&[("lib-1.0/b", &b), ("link", &a), ("z", b"=link")])]);
    assert!(apply(&on_board, &delta, new.len()).unwrap() == new);
}

#[test]
fn a_header_of_any_length_is_refused_quickly() {
    let bomb = tar(&[(&"a/".repeat(1 << 20), b"x")]);
    let error = Listing::default().add_layer(&mut &bomb[..]).unwrap_err();
    assert!(error.to_string().contains("over 1 MiB"), "{error}");
}

/// An upgrade's deltas may wait on a master while it is upgraded, and boards keep older agents.
#[test]
fn a_delta_of_format_1_applies() {
    let old = Vec::from_iter((0..20_000_u32).flat_map(|it| (it * it).to_le_bytes()));
    let mut new = [&old[40_000..], b"inserted", &old[..30_000]].concat();
    new[1000..2000].iter_mut().step_by(8).for_each(|it| *it = it.wrapping_add(1));
    let files = [
        SourceFile { path: b"a/b".into(), bytes: Some(7) },
        SourceFile { path: b"a/c".into(), bytes: None },
    ];
    let delta = std::fs::read("tests/golden/delta-1").unwrap();
    assert!(apply(&file(&old), &delta, new.len()).unwrap() == new);
    let mut patch = Patch::open(file(&delta)).unwrap();
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| patch.next_file().unwrap())), files);
}
