//! The order in which the runs of a [`FileStore`](super::FileStore) were started.
//!
//! A run's place is the time of its first record. If the clock has been set back so that an earlier run
//! has a later place, the new run gets the place after that one, in a file of its own.

use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, SystemTime};

use ralph_support::fs::if_found;
use ralph_support::wire;

use crate::run::{Record, RunId};

pub(super) const JOURNAL: &str = "journal.jsonl";
pub(super) const PLACE: &str = "place";
/// Beside the runs: the name of the one that was started last.
const LATEST: &str = ".latest";

/// The runs of the store in `dir` with their places, oldest first.
pub(super) fn all(dir: &Path) -> io::Result<Vec<(SystemTime, RunId)>> {
    let mut runs = Vec::new();
    for entry in if_found(fs::read_dir(dir))?.into_iter().flatten() {
        if let Ok(run) = entry?.file_name().to_string_lossy().parse::<RunId>() {
            runs.extend(place_of(dir, &run)?.map(|place| (place, run)));
        }
    }
    runs.sort();
    Ok(runs)
}

/// The last of [`all`], which mostly needs no search.
pub(super) fn latest(dir: &Path) -> io::Result<Option<(SystemTime, RunId)>> {
    let named = fs::read_to_string(dir.join(LATEST)).ok();
    if let Some(run) = named.and_then(|name| name.parse::<RunId>().ok())
        && let Some(place) = place_of(dir, &run)?
    {
        return Ok(Some((place, run)));
    }
    Ok(all(dir)?.pop().inspect(|(_, run)| name_as_latest(dir, run)))
}

/// The name only spares a search, so a failure to write it does no harm.
pub(super) fn name_as_latest(dir: &Path, run: &RunId) {
    let _ = fs::write(dir.join(LATEST), run.as_str());
}

/// Puts `run`, whose first record is about to be written, after all others. With `has_siblings`, those of
/// the stores beside `dir` count too, since the directories of one repository have a store each.
pub(super) fn put_last(
    dir: &Path,
    has_siblings: bool,
    run: &RunId,
    started: SystemTime,
) -> io::Result<()> {
    let siblings = dir.parent().filter(|_| has_siblings).and_then(|dir| fs::read_dir(dir).ok());
    let siblings = siblings.into_iter().flatten().flatten().map(|entry| entry.path());
    // Another run that cannot be read must not keep this one from starting.
    let places = siblings.chain([dir.to_owned()]).filter_map(|dir| Some(latest(&dir).ok()??.0));
    let Some(last) = places.max().filter(|last| *last >= started) else { return Ok(()) };
    let place = wire::timestamp(wire::later(last, Duration::from_millis(1)));
    fs::write(dir.join(run.as_str()).join(PLACE), serde_json::to_vec(&place)?)
}

/// `None` for a lane, and for a run that has no record.
fn place_of(dir: &Path, run: &RunId) -> io::Result<Option<SystemTime>> {
    let dir = dir.join(run.as_str());
    let file = match File::open(dir.join(JOURNAL)) {
        Ok(file) => file,
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
        // It is listed, so that whoever reads it gets the error.
        Err(_) => return dir.metadata()?.modified().map(Some),
    };
    let mut first = Vec::new();
    BufReader::new(&file).read_until(b'\n', &mut first)?;
    let record = Record::from_json(&first);
    if !first.ends_with(b"\n") || record.as_ref().is_ok_and(Record::opens_lane) {
        return Ok(None);
    }
    let given = fs::read(dir.join(PLACE)).unwrap_or_default();
    wire::time::deserialize(&mut serde_json::Deserializer::from_slice(&given))
        .or_else(|_| record.map(|record| record.at()))
        .or_else(|_| file.metadata()?.modified())
        .map(Some)
}
