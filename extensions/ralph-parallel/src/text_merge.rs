//! Three-way merges of plans and notes that never conflict. Git's would, since lanes add to the same place.

use std::hash::Hash;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

/// After this, the differences that are found are coarser than they could be.
const PATIENCE: Duration = Duration::from_secs(2);

/// Which pieces of the base are replaced, and with which.
type Change<T> = (Range<usize>, Vec<T>);

/// Where both sides insert at one place, ours comes first. Where they change the same text, ours wins.
pub(crate) fn plan(base: &str, ours: &str, theirs: &str) -> String {
    if base == theirs {
        return ours.to_owned();
    }
    let base: Vec<&str> = pieces(base);
    let (ours, mut theirs) = (changes(&base, &pieces(ours)), changes(&base, &pieces(theirs)));
    let overlap = |(a, _): &Change<&str>, (b, _): &Change<&str>| a.start < b.end && b.start < a.end;
    theirs.retain(|change| !ours.iter().any(|our| our == change || overlap(our, change)));
    applied(&base, [ours, theirs].concat()).concat()
}

/// A line that either side has removed or corrected is gone, and all that either has written is there.
pub(crate) fn notes(base: &[u8], ours: &[u8], theirs: &[u8]) -> Vec<u8> {
    let base: Vec<&[u8]> = lines(base);
    let (ours, mut theirs) = (changes(&base, &lines(ours)), changes(&base, &lines(theirs)));
    // The notes of a blocked item were taken then, and come again with its work.
    for (range, new) in theirs.iter_mut().filter(|(_, new)| !new.is_empty()) {
        let mut at_same_place =
            ours.iter().filter(|(other, _)| other.start <= range.end && range.start <= other.end);
        if at_same_place.any(|(_, other)| other.windows(new.len()).any(|part| part == new)) {
            new.clear();
        }
    }
    applied(&base, [ours, theirs].concat())
        .into_iter()
        .flat_map(|line| [line, b"\n"])
        .flatten()
        .copied()
        .collect()
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect()
}

/// Commas are pieces of their own, so that a new JSON item is no change to the one before it.
fn pieces(text: &str) -> Vec<&str> {
    let mut pieces: Vec<&str> = Vec::new();
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches(['\r', '\n']);
        let (words, end) = line.split_at(content.strip_suffix(',').unwrap_or(content).len());
        pieces.extend([words, end].into_iter().filter(|piece| !piece.is_empty()));
    }
    pieces
}

fn changes<T: Copy + Hash + Ord>(base: &[T], new: &[T]) -> Vec<Change<T>> {
    let steps = similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        base,
        new,
        Some(Instant::now() + PATIENCE),
    );
    let changed = steps.iter().filter(|step| step.tag() != DiffTag::Equal);
    changed.map(|step| (step.old_range(), new[step.new_range()].to_vec())).collect()
}

fn applied<T: Copy>(base: &[T], mut changes: Vec<Change<T>>) -> Vec<T> {
    changes.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut merged, mut next) = (Vec::<T>::new(), 0);
    for (range, new) in changes {
        merged.extend(base.get(next..range.start).unwrap_or_default());
        merged.extend(new);
        next = next.max(range.end);
    }
    merged.extend(base.get(next..).unwrap_or_default());
    merged
}
