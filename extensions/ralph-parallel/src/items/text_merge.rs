//! A three-way merge of a plan's text that never conflicts. Git's would, since lanes add to the same place.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

/// After this, the differences that are found are coarser than they could be.
const PATIENCE: Duration = Duration::from_secs(2);

/// Which pieces of the base are replaced, and with what.
type Change = (Range<usize>, String);

/// Where both sides insert at one place, ours comes first. Where they change the same text, ours wins.
pub(super) fn merge(base: &str, ours: &str, theirs: &str) -> String {
    if base == theirs {
        return ours.to_owned();
    }
    let base: Vec<&str> = pieces(base);
    let (ours, mut theirs) = (changes(&base, ours), changes(&base, theirs));
    let overlap = |(a, _): &Change, (b, _): &Change| a.start < b.end && b.start < a.end;
    theirs.retain(|change| !ours.iter().any(|our| our == change || overlap(our, change)));
    let mut all: Vec<Change> = [ours, theirs].concat();
    all.sort_by_key(|(range, _)| (range.start, range.end));

    let (mut merged, mut next) = (String::new(), 0);
    for (range, text) in all {
        merged.extend(base.get(next..range.start).unwrap_or_default().iter().copied());
        merged += &text;
        next = range.end;
    }
    merged.extend(base[next..].iter().copied());
    merged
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

fn changes(base: &[&str], text: &str) -> Vec<Change> {
    let (new, deadline) = (pieces(text), Instant::now() + PATIENCE);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, base, &new, Some(deadline));
    let changed = steps.iter().filter(|step| step.tag() != DiffTag::Equal);
    changed.map(|step| (step.old_range(), new[step.new_range()].concat())).collect()
}
