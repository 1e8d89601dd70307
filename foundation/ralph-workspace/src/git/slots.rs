//! Passing a lane's directory on to a later lane. Virtual environments and build output hold absolute paths, so they are
//! only of use at the same place.
//!
//! A directory keeps the name of the lane that made it. Once that lane is over, one of two files lies beside it:
//! `NAME.spare`, or `NAME.lane` with the name of the lane that has it now. Renaming the first is how a lane takes it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ralph_support::fs::{if_found, remove_dir};

use crate::RunId;

const SPARE: &str = "spare";
const TAKEN: &str = "lane";
/// The files of the lane before, until the new one has taken what it needs.
pub(super) const OLD: &str = "old";
/// What the setup command has made in the directory.
pub(super) const RECORD: &str = "setup";

/// The `RALPH_LANE` of the directory's lanes. The setup may have written it down, as in the number of a port.
const SLOT: &str = "slot";

/// Whether `dir` is named for a lane of `run`.
pub(super) fn is_for_lanes_of(run: &RunId, dir: &Path) -> bool {
    let lane = dir.file_name().and_then(|name| name.to_str()?.parse::<RunId>().ok());
    lane.is_some_and(|lane| lane.lane_number().is_some_and(|number| run.lane(number) == lane))
}

/// The directories of the lanes of `run` that have a file with this ending beside them.
fn marked(worktrees: &Path, run: &RunId, ending: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(worktrees).into_iter().flatten().flatten().map(|entry| entry.path());
    let dirs = files.filter(|file| file.extension().is_some_and(|found| found == ending));
    dirs.map(|file| file.with_extension("")).filter(|dir| is_for_lanes_of(run, dir)).collect()
}

/// The directory that `lane` has now, if it has one.
pub(super) fn dir_of(worktrees: &Path, run: &RunId, lane: &RunId) -> Option<PathBuf> {
    let is_its = |dir: &PathBuf| {
        fs::read(dir.with_extension(TAKEN)).is_ok_and(|name| name == lane.as_str().as_bytes())
    };
    let own = worktrees.join(lane.as_str());
    // In this order, a lane that takes it meanwhile is not missed.
    let is_passed_on = [SPARE, TAKEN].iter().any(|ending| own.with_extension(ending).exists());
    if !is_passed_on && (own.exists() || own.with_extension("git").exists()) {
        return Some(own);
    }
    marked(worktrees, run, TAKEN).into_iter().find(is_its)
}

/// Where the new `lane` is to work. The files of an earlier lane are moved out of its way.
pub(super) fn take(
    worktrees: &Path,
    run: &RunId,
    lane: &RunId,
    slot: &[u8],
) -> io::Result<PathBuf> {
    if let Some(dir) = dir_of(worktrees, run, lane) {
        return Ok(dir);
    }
    for dir in marked(worktrees, run, SPARE) {
        if fs::read(dir.with_extension(SLOT)).is_ok_and(|found| found == slot)
            && fs::rename(dir.with_extension(SPARE), dir.with_extension(TAKEN)).is_ok()
        {
            keep(&dir, lane)?;
            discard(&dir, &dir.with_extension(OLD))?;
            if_found(fs::rename(&dir, dir.with_extension(OLD)))?;
            return Ok(dir);
        }
    }
    let own = worktrees.join(lane.as_str());
    fs::write(own.with_extension(SLOT), slot)?;
    Ok(own)
}

/// Notes that `lane` works in `dir`.
pub(super) fn keep(dir: &Path, lane: &RunId) -> io::Result<()> {
    if dir.ends_with(lane.as_str()) {
        Ok(())
    } else {
        fs::write(dir.with_extension(TAKEN), lane.as_str())
    }
}

/// Gives `dir` up, without its repository.
pub(super) fn release(dir: &Path) -> io::Result<()> {
    discard(dir, &dir.with_extension("git"))?;
    // The next lane must not find the name of this one, even for a moment.
    fs::write(dir.with_extension(TAKEN), "")?;
    fs::rename(dir.with_extension(TAKEN), dir.with_extension(SPARE))
}

/// Moves `old` into the trash of `dir`, and deletes what it can of that. [`remove_unused`] tells of the rest.
pub(super) fn discard(dir: &Path, old: &Path) -> io::Result<()> {
    if old.symlink_metadata().is_ok() {
        let trash = dir.with_extension("trash");
        fs::create_dir_all(&trash)?;
        fs::rename(old, trash.join(format!("{:x}", ralph_support::unguessable())))?;
        let _ = remove_dir(&trash);
    }
    Ok(())
}

/// Removes the directories that no lane of `run` has. Returns a sentence for each that has to stay.
pub(super) fn remove_unused(worktrees: &Path, run: &RunId) -> Vec<String> {
    let mut unused = marked(worktrees, run, TAKEN);
    // A crash has come between two lanes.
    unused.retain(|dir| fs::read(dir.with_extension(TAKEN)).is_ok_and(|name| name.is_empty()));
    unused.extend(marked(worktrees, run, SPARE));
    let remove = |dir: &Path| -> io::Result<()> {
        [dir.to_owned(), dir.with_extension(OLD)].iter().try_for_each(|old| discard(dir, old))?;
        // A kill during `replace_file` leaves the record's draft.
        for ending in [RECORD, &format!("{RECORD}.draft"), SLOT, TAKEN, SPARE] {
            if_found(fs::remove_file(dir.with_extension(ending)))?;
        }
        remove_dir(&dir.with_extension("trash"))
    };
    let complaint = |dir: &PathBuf| {
        let error = remove(dir).err()?;
        Some(format!(
            "cannot remove {}: {error}; remove it yourself",
            dir.with_extension("trash").display()
        ))
    };
    unused.iter().filter_map(complaint).collect()
}
