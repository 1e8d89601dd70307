//! What a git tree does not keep of the user's own checkout: permissions, line ends and staging.
//!
//! It is recorded whenever work is accepted in place, so that a rollback gives all of it back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ralph_support::fs::{if_found, private_dir, read_file};
use ralph_support::{BoxError, blocking, text};
use serde::{Deserialize, Serialize};

use super::index::Index;
use super::repo::{Paths, Repo, head_of, joined, path};
use super::run_repo::RunRepo;
use crate::{Head, Snapshot};

/// With more changed files than this, git is asked about all files, and not about each by name.
const MOST_NAMED: usize = 200;

pub(super) struct Originals {
    dir: PathBuf,
}

#[derive(Default, PartialEq, Clone, Serialize, Deserialize)]
struct SavedModes {
    /// The permissions of each file that has other ones than 644 or 755.
    modes: BTreeMap<String, u32>,
    /// The commit that the saved copy of the user's index belongs to.
    commit: Option<String>,
}

/// A file whose line ends differ from those of its blob.
struct Converted {
    file: Vec<u8>,
    blob: String,
}

impl Originals {
    pub fn new(run: &RunRepo) -> Self {
        Self { dir: run.opening.scratch().join("originals") }
    }

    async fn load(&self) -> io::Result<Option<SavedModes>> {
        let stored = if_found(tokio::fs::read(self.dir.join("record.json")).await)?;
        Ok(stored.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    /// Takes note of the checkout as it is. `keep` holds the first and the last accepted snapshot.
    pub async fn record(
        &self,
        run: &RunRepo,
        index: &mut Index,
        accepted: &Snapshot,
        keep: &[&Snapshot],
    ) -> Result<(), BoxError> {
        let (repo, earlier) = (&run.repo, self.load().await?);
        let from =
            keep.last().filter(|_| earlier.is_some()).map_or(&*repo.empty_tree, |last| &last.tree);
        let changed = if from == &*accepted.tree {
            Paths::new()
        } else {
            repo.changed(from, &accepted.tree).await?
        };
        index.load_if_needed(&accepted.tree, &head_of(accepted)).await?;
        let converted = converted(repo, index, &changed).await?;
        if let Some(start) = keep.first() {
            warn_of_wiped_work(run, start, accepted, &changed).await?;
        }

        let mut record = earlier.clone().unwrap_or_default();
        record.commit = accepted.commit().map(str::to_owned);
        let (dir, top, users_index) =
            (self.dir.clone(), repo.top.clone(), repo.git_dir.join("index"));
        let write = move || -> io::Result<()> {
            private_dir(&dir)?;
            for file in &changed {
                let name = String::from_utf8_lossy(file).into_owned();
                match mode_of(&top.join(path(file))).filter(|mode| ![0o644, 0o755].contains(mode)) {
                    Some(mode) => record.modes.insert(name, mode),
                    None => record.modes.remove(&name),
                };
                if_found(fs::remove_file(copy_of(&dir, file)))?;
            }
            for Converted { file, blob } in converted {
                if let Ok(bytes) = read_file(&top.join(path(&file))) {
                    fs::write(copy_of(&dir, &file), [blob.as_bytes(), &bytes].concat())?;
                }
            }
            // Git never writes its index in place, so a link to the file keeps this version of it.
            let saved_index = dir.join("index");
            if_found(fs::remove_file(&saved_index))?;
            if fs::hard_link(&users_index, &saved_index).is_err() {
                if_found(fs::copy(users_index, saved_index))?;
            }
            if earlier.as_ref() != Some(&record) {
                ralph_support::fs::replace_file(
                    &dir.join("record.json"),
                    &serde_json::to_vec(&record)?,
                )?;
            }
            Ok(())
        };
        Ok(blocking(write).await??)
    }

    /// Gives `files`, which git has just written from `index`, their line ends and permissions back.
    pub async fn restore_files(
        &self,
        repo: &Repo,
        index: &Index,
        files: &[Vec<u8>],
    ) -> Result<(), BoxError> {
        let Some(record) = self.load().await? else { return Ok(()) };
        // Git may have converted a file that was not converted before.
        for Converted { file, blob } in converted(repo, index, files).await? {
            let bytes = repo.bytes(repo.git(["cat-file", "blob", &blob])).await?;
            tokio::fs::write(repo.top.join(path(&file)), bytes).await?;
        }
        let entries = entries(repo, index.file()).await?;
        let (dir, top, files) = (self.dir.clone(), repo.top.clone(), files.to_vec());
        let write = move || -> io::Result<()> {
            for file in &files {
                let full = top.join(path(file));
                let Some(now) = mode_of(&full) else { continue };
                let blob = entries.get(file).and_then(|entry| entry.split(' ').nth(1));
                let copy = if_found(fs::read(copy_of(&dir, file)))?.unwrap_or_default();
                if let Some(bytes) = blob.and_then(|blob| copy.strip_prefix(blob.as_bytes())) {
                    fs::write(&full, bytes)?;
                }
                let usual = if now & 0o100 == 0 { 0o644 } else { 0o755 };
                let mode = record.modes.get(&*String::from_utf8_lossy(file)).copied();
                fs::set_permissions(&full, Permissions::from_mode(mode.unwrap_or(usual)))?;
            }
            Ok(())
        };
        Ok(blocking(write).await??)
    }

    /// Stages each path that `covers` as it was staged at `head`. Returns false if that is unknown.
    pub async fn restore_staging(
        &self,
        repo: &Repo,
        head: &Head,
        covers: impl Fn(&[u8]) -> bool,
    ) -> Result<bool, BoxError> {
        if self.load().await?.is_none_or(|record| record.commit != head.commit) {
            return Ok(false);
        }
        let then = entries(repo, &self.dir.join("index")).await?;
        let now = entries(repo, &repo.git_dir.join("index")).await?;
        let differs = |file: &&Vec<u8>| then.get(*file) != now.get(*file) && covers(file);
        let differing: BTreeSet<&Vec<u8>> = then.keys().chain(now.keys()).filter(differs).collect();
        if differing.is_empty() {
            return Ok(true);
        }
        // Mode 0 removes a path, with all sides of a conflict.
        let removal = format!("0 {}", "0".repeat(repo.empty_tree.len()));
        let line = |entry: &str, file: &[u8]| [entry.as_bytes(), b"\t", file].concat();
        let mut lines: Paths = differing.iter().map(|file| line(&removal, file)).collect();
        lines.extend(differing.iter().filter_map(|file| Some(line(then.get(*file)?, file))));
        repo.run(repo.git(["update-index", "-z", "--index-info"]).stdin(joined(&lines))).await?;
        repo.answer(repo.git(["update-index", "--refresh"])).await?;
        Ok(true)
    }
}

fn mode_of(file: &Path) -> Option<u32> {
    let found = fs::symlink_metadata(file).ok()?;
    found.is_file().then(|| found.permissions().mode() & 0o7777)
}

/// The copy holds the id of the file's blob, and then its bytes.
fn copy_of(dir: &Path, file: &[u8]) -> PathBuf {
    dir.join(sha1_smol::Sha1::from(file).hexdigest())
}

/// Each path of an index, with its mode, its blob and its stage.
async fn entries(repo: &Repo, index: &Path) -> Result<BTreeMap<Vec<u8>, String>, BoxError> {
    let listing =
        repo.list(repo.git(["ls-files", "-z", "--stage"]).env("GIT_INDEX_FILE", index)).await?;
    let entry = |line: &Vec<u8>| {
        let tab = line.iter().position(|byte| *byte == b'\t')?;
        Some((line[tab + 1..].to_vec(), String::from_utf8_lossy(&line[..tab]).into_owned()))
    };
    Ok(listing.iter().filter_map(entry).collect())
}

/// Those of `files` that are text with other line ends than their blobs in `index` have.
async fn converted(
    repo: &Repo,
    index: &Index,
    files: &[Vec<u8>],
) -> Result<Vec<Converted>, BoxError> {
    // Git converts only between LF in the blob and CRLF in the file, so mostly it need not be asked.
    let (top, mut files) = (repo.top.clone(), files.to_vec());
    let files = blocking(move || {
        files.retain(|file| may_have_carriage_return(&top.join(path(file))));
        files
    });
    let files: Paths = files.await?;
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let mut list = index.git(["--literal-pathspecs", "ls-files", "-z", "--stage", "--eol", "--"]);
    if files.len() <= MOST_NAMED {
        list = list.args(files.iter().map(|file| path(file)));
    }
    let wanted: BTreeSet<&[u8]> = files.iter().map(Vec::as_slice).collect();
    let convert = |line: &Vec<u8>| {
        let [entry, ends, file] = line.splitn(3, |byte| *byte == b'\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let mut ends = str::from_utf8(ends).ok()?.split_whitespace().map(|word| word.get(2..));
        let (stored, written) = (ends.next()??, ends.next()??);
        let is_text = |ends: &str| ["lf", "crlf", "mixed"].contains(&ends);
        let blob = str::from_utf8(entry).ok()?.split(' ').nth(1)?.to_owned();
        let is_converted = stored != written && is_text(stored) && is_text(written);
        (is_converted && wanted.contains(file)).then(|| Converted { file: file.to_vec(), blob })
    };
    Ok(repo.list(list).await?.iter().filter_map(convert).collect())
}

fn may_have_carriage_return(file: &Path) -> bool {
    mode_of(file).is_some()
        && read_file(file).map_or(true, |bytes| memchr::memchr(b'\r', &bytes).is_some())
}

/// Agents tidy up with `git checkout .` or `git clean`, and take the user's uncommitted work along.
async fn warn_of_wiped_work(
    run: &RunRepo,
    start: &Snapshot,
    accepted: &Snapshot,
    changed: &[Vec<u8>],
) -> Result<(), BoxError> {
    if start.is_committed() || changed.is_empty() {
        return Ok(());
    }
    let (repo, committed) = (&run.repo, run.repo.tree_of(&head_of(start)));
    let mut wiped = repo.changed(&committed, &start.tree).await?;
    wiped.retain(|file| changed.contains(file));
    if !wiped.is_empty() {
        let still_differ = repo.changed(&committed, &accepted.tree).await?;
        wiped.retain(|file| !still_differ.contains(file));
    }
    if !wiped.is_empty() {
        let (files, kept) =
            (text::list(wiped.iter().map(|file| repo.local(file))), run.refs.get("start"));
        run.opening.notice(format!(
            "Your uncommitted changes to {files} are gone. `git restore --source={kept} FILE` brings one back."
        ));
    }
    Ok(())
}
