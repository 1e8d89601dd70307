//! Turns a layout into [Landlock](https://landlock.io) rules, which can only grant.

use std::fs;
use std::path::{Path, PathBuf};

use super::layout::{Layout, lies_in};
use crate::platform::Grants;

/// The rest of `/dev` is hidden, since root could read the disk itself there.
const DEVICES: &[&str] = &[
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

/// Blocks.
pub(super) fn grants(layout: &Layout) -> Grants {
    let mut hidden = layout.hidden.clone();
    hidden.push("/dev".into());
    let mut grants = Grants { read: Vec::new(), write: layout.write.clone() };
    grants.write.extend(DEVICES.iter().map(PathBuf::from));
    let readable = layout.read.iter().filter(|path| !lies_in(path, &layout.write));
    for path in readable.filter_map(|path| path.canonicalize().ok()).chain(["/".into()]) {
        grant_around(path, &hidden, &mut grants.read);
    }
    grants
}

/// Grants `path`, or if a hidden directory lies below it, all that is beside that directory.
fn grant_around(path: PathBuf, hidden: &[PathBuf], granted: &mut Vec<PathBuf>) {
    let is_below = |dir: &Path| dir != path && dir.starts_with(&path);
    if !hidden.iter().any(|dir| is_below(dir)) {
        return granted.push(path);
    }
    for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
        // A rule for a link would be one for whatever it leads to.
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) && !hidden.contains(&entry.path())
        {
            grant_around(entry.path(), hidden, granted);
        }
    }
}
