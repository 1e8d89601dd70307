//! Looks through the files below a directory. Every function blocks, and follows no link to a directory.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::BoxError;
use crate::paths::Globs;

/// Each file, with the time at which it was last written.
pub type Stamps = BTreeMap<PathBuf, SystemTime>;

/// Whether anything in `root` but `except` has changed since that time.
pub fn has_changed(root: PathBuf, since: SystemTime, except: Option<&Path>) -> bool {
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = (since.as_secs() as i64, i64::from(since.subsec_nanos()));
    let is_new = |file: &fs::Metadata| (file.ctime(), file.ctime_nsec()) >= since;
    let mut pending: Vec<PathBuf> = vec![root];
    while let Some(dir) = pending.pop() {
        // Removing a file changes its directory.
        if fs::metadata(&dir).is_ok_and(|dir| is_new(&dir)) {
            return true;
        }
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(_) if Some(entry.path().as_path()) == except => {}
                Ok(file) if file.is_dir() => pending.push(entry.path()),
                Ok(file) if is_new(&file) => return true,
                _ => {}
            }
        }
    }
    false
}

/// The files that `pattern`, a path or a glob, names from `dir`.
pub fn modified_times(dir: &Path, pattern: &str) -> Result<Stamps, BoxError> {
    let stamp = |file: PathBuf| Some((fs::metadata(&file).ok()?.modified().ok()?, file));
    let whole = dir.join(pattern);
    if whole.is_file() {
        return Ok(stamp(whole).into_iter().map(|(time, file)| (file, time)).collect());
    }
    // Only the directory before the first wildcard has to be searched.
    let fixed = pattern.split(['*', '?', '[', '{']).next().unwrap_or_default();
    let (start, rest) = pattern.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
    let (start, globs) = (dir.join(start), Globs::new([rest])?);
    let may_go_deeper = rest.contains('/') || rest.contains("**");

    let mut found = Stamps::new();
    let mut pending: Vec<(PathBuf, String)> = vec![(start, String::new())];
    while let Some((dir, prefix)) = pending.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let path = format!("{prefix}{name}");
            if entry.file_type()?.is_dir() {
                let is_searched = may_go_deeper || globs.matches(&path);
                if is_searched && name != ".git" && name != "node_modules" {
                    pending.push((entry.path(), path + "/"));
                }
            } else if globs.matches(&path)
                && let Some((time, file)) = stamp(entry.path())
            {
                found.insert(file, time);
            }
        }
    }
    Ok(found)
}

/// The relative path of each file, outside `.git` and `__pycache__`. More than `most` are an error.
pub fn files(root: &Path, most: usize) -> Result<Vec<String>, BoxError> {
    let mut files: Vec<String> = Vec::new();
    let mut pending: Vec<String> = vec![String::new()];
    while let Some(prefix) = pending.pop() {
        for entry in fs::read_dir(root.join(&prefix))? {
            let entry = entry?;
            let name = entry.file_name().into_string().map_err(|_| "a name is not UTF-8")?;
            if !entry.file_type()?.is_dir() {
                files.push(format!("{prefix}{name}"));
            } else if name != ".git" && name != "__pycache__" {
                pending.push(format!("{prefix}{name}/"));
            }
            if files.len() > most {
                return Err(format!("it has over {most} files").into());
            }
        }
    }
    Ok(files)
}
