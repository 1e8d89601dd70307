//! Brings the dependencies and the build output of a lane's directory into the next lane's new checkout, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ralph_support::fs::{if_found, read_file, replace_file};
use ralph_support::{BoxError, beneath, blocking, paths};
use serde::{Deserialize, Serialize};

use super::repo::{Paths, Repo};
use super::slots;
use crate::tool_output;

/// Each file with its length and time, and each of a tool's directories with `None`.
pub(super) type Stamps = BTreeMap<PathBuf, Option<(u64, SystemTime)>>;

#[derive(Serialize, Deserialize)]
struct Record {
    /// The tree that the setup command ran on.
    content: String,
    made: Stamps,
}

fn is_made_by_tool(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    tool_output::is_tool_output(path)
        || tool_output::holds_dependencies(path)
        || tool_output::is_build_dir(&name)
}

/// Calls `visit` for all that is in `top`, and goes into the directories for which it returns true. It follows no link.
fn walk(top: &Path, mut visit: impl FnMut(&Path, &Metadata) -> bool) {
    let mut dirs = vec![PathBuf::new()];
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(top.join(&dir)).into_iter().flatten().flatten() {
            let path = dir.join(entry.file_name());
            let Some(found) = entry.metadata().ok().filter(|_| entry.file_name() != ".git") else {
                continue;
            };
            if visit(&path, &found) && found.is_dir() {
                dirs.push(path);
            }
        }
    }
}

fn stamp(found: &Metadata) -> Option<(u64, SystemTime)> {
    Some((found.len(), found.modified().ok()?)).filter(|_| !found.is_dir())
}

/// All that is in `top`. The project may have files in a directory with a tool's name, as in `vendor/.keep`, so one of
/// `project_dirs` is looked into.
pub(super) async fn stamps(top: &Path, project_dirs: &BTreeSet<PathBuf>) -> io::Result<Stamps> {
    let (top, project_dirs) = (top.to_owned(), project_dirs.clone());
    blocking(move || {
        let mut stamps = Stamps::new();
        walk(&top, |path, found| {
            let is_whole =
                found.is_dir() && !project_dirs.contains(path) && is_made_by_tool(&top.join(path));
            // JSON has no place for a name that is not UTF-8.
            if (is_whole || !found.is_dir()) && path.to_str().is_some() {
                stamps.insert(path.into(), stamp(found));
            }
            !is_whole
        });
        stamps
    })
    .await
}

/// Notes what the setup has added to `before`, for the next lane.
pub(super) async fn record_setup(
    top: &Path,
    content: &str,
    before: &Stamps,
    carried: &Carried,
) -> io::Result<()> {
    let mut made = stamps(top, &carried.project_dirs).await?;
    made.retain(|path, _| !before.contains_key(path));
    let (file, json) = (
        top.with_extension(slots::RECORD),
        serde_json::to_vec(&Record { content: content.into(), made })?,
    );
    blocking(move || replace_file(&file, &json)).await?
}

/// What a new checkout has got from the lane before.
#[derive(Default)]
pub(super) struct Carried {
    /// Whether the setup command need not run.
    pub is_set_up: bool,
    /// What an earlier setup had made of it.
    pub of_setup: BTreeSet<PathBuf>,
    /// The directories that the checkout had before.
    pub project_dirs: BTreeSet<PathBuf>,
}

/// `repo` has just been checked out with the tree `content`. With `is_setup_for_item`, no earlier setup will do.
pub(super) async fn from_last_lane(
    repo: &Repo,
    content: &str,
    is_setup_for_item: bool,
) -> Result<Carried, BoxError> {
    let (top, old, file) = (
        repo.top.clone(),
        repo.top.with_extension(slots::OLD),
        repo.top.with_extension(slots::RECORD),
    );
    let record = if_found(tokio::fs::read(&file).await)?
        .and_then(|json| serde_json::from_slice::<Record>(&json).ok());
    // If a crash comes now, the next lane starts with nothing.
    if_found(tokio::fs::remove_file(file).await)?;
    let (mut carried, new) = (Carried::default(), top.clone());
    carried.project_dirs = blocking(move || {
        let mut dirs: BTreeSet<PathBuf> = BTreeSet::new();
        walk(&new, |path, found| found.is_dir() && dirs.insert(path.into()));
        dirs
    })
    .await?;
    if let Some(Record { content: earlier, made }) =
        record.filter(|_| old.symlink_metadata().is_ok_and(|found| found.is_dir()))
    {
        let (from, to, wanted) = (old.clone(), top.clone(), made.len());
        let Compared { mut of_setup, others, has_other_manifests } =
            blocking(move || compare(&from, &to, &made)).await?;
        let has_same_manifests = earlier == content
            || repo.dependencies_differ(&earlier, content).await.is_ok_and(|differ| !differ);
        carried.is_set_up = of_setup.len() == wanted
            && has_same_manifests
            && !has_other_manifests
            && !is_setup_for_item;
        // A setup that runs again makes its own files anew, and brings the dependencies up to date.
        of_setup.retain(|path| {
            carried.is_set_up || (is_made_by_tool(&old.join(path)) && !old.join(path).is_symlink())
        });
        let kept = [of_setup.clone(), without_work(repo, &old, others).await?].concat();
        let (from, to) = (old.clone(), top.clone());
        carried.is_set_up &= blocking(move || {
            kept.iter().filter(|path| move_over(&from, &to, path).is_err()).count()
        })
        .await?
            == 0;
        carried.of_setup = of_setup.into_iter().collect();
    }
    blocking(move || slots::discard(&top, &old)).await??;
    Ok(carried)
}

fn is_manifest(file: &Path) -> bool {
    let file = file.to_string_lossy();
    paths::is_manifest(&file) || paths::is_lock_file(&file)
}

#[derive(Default)]
struct Compared {
    of_setup: Vec<PathBuf>,
    others: Vec<PathBuf>,
    /// The last lane may have installed what its own manifests name.
    has_other_manifests: bool,
}

/// Finds what only `old` has: what is as the setup `made` it, and what else looks like a tool's. A file that is the same
/// in both gets its old time, so that a build need not start over.
fn compare(old: &Path, new: &Path, made: &Stamps) -> Compared {
    let mut compared = Compared::default();
    walk(old, |path, found| {
        let (from, to) = (old.join(path), new.join(path));
        if let Ok(now) = to.symlink_metadata() {
            let is_same = found.is_file()
                && now.is_file()
                && found.len() == now.len()
                && read_file(&from).is_ok_and(|was| read_file(&to).is_ok_and(|is| is == was));
            if is_same && let (Ok(file), Ok(time)) = (File::open(&to), found.modified()) {
                let _ = file.set_modified(time);
            }
            compared.has_other_manifests |= now.is_file() && !is_same && is_manifest(path);
            return now.is_dir();
        }
        match made.get(path) {
            Some(was) if *was == stamp(found) => compared.of_setup.push(path.into()),
            None if !found.is_symlink() && is_made_by_tool(&from) => {
                compared.others.push(path.into())
            }
            _ => return true,
        }
        false
    });
    compared
}

/// A new `build/` or `vendor/` that git does not ignore may be the work of a lane that was not merged.
async fn without_work(
    repo: &Repo,
    old: &Path,
    mut found: Vec<PathBuf>,
) -> Result<Vec<PathBuf>, BoxError> {
    let as_git_has = |path: &PathBuf| {
        [path.as_os_str().as_bytes(), if old.join(path).is_dir() { b"/" } else { b"" }].concat()
    };
    let ignored: BTreeSet<Vec<u8>> =
        repo.ignored(&found.iter().map(as_git_has).collect::<Paths>()).await?.into_iter().collect();
    // The leftovers of a directory that the project lacks are that lane's too.
    let has_place = |path: &PathBuf| repo.top.join(path).parent().is_some_and(Path::is_dir);
    found.retain(|path| {
        has_place(path)
            && (ignored.contains(&as_git_has(path))
                || (old.join(path).is_dir() && tool_output::is_tool_output(&old.join(path))))
    });
    Ok(found)
}

fn move_over(old: &Path, new: &Path, path: &Path) -> io::Result<()> {
    if beneath::is_behind_link(new, path) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    new.join(path).parent().into_iter().try_for_each(fs::create_dir_all)?;
    fs::rename(old.join(path), new.join(path))
}
