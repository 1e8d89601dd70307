//! What differs between two trees.

use std::sync::Arc;

use ralph_process::Command;
use ralph_support::text::Excerpt;
use ralph_support::{BoxError, lock, paths};

use super::{Paths, Repo, fields};

/// Without this flag, `ignore = all` in `.gitmodules` hides a submodule even from a comparison of two trees.
pub(in crate::git) const ALL_SUBMODULES: &str = "--ignore-submodules=none";

/// A path that differs between two trees. `mode` and `id` are those in the second.
#[derive(Debug)]
pub(in crate::git) struct Entry {
    pub file: Vec<u8>,
    /// In octal, as git prints it.
    pub mode: String,
    pub id: String,
    pub old_mode: String,
    pub old_id: String,
}

impl Entry {
    pub const ABSENT: &str = "000000";
    pub const LINK: &str = "120000";
    pub const SUBMODULE: &str = "160000";

    pub fn is_added(&self) -> bool {
        self.old_mode == Self::ABSENT
    }
}

#[derive(Debug, Default)]
pub(in crate::git) struct Comparison {
    trees: [String; 2],
    pub entries: Vec<Entry>,
    /// Its head and tail, if it is over 4 MiB.
    pub patch: String,
}

impl Repo {
    /// `git diff-tree` through all directories, with a NUL after each field.
    pub fn diff_tree<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Command {
        self.git(["diff-tree", "-r", "-z", ALL_SUBMODULES]).args(args)
    }

    /// Compares the trees with these ids. Asking again, also for the [paths](Self::changed), starts no process.
    pub async fn compare(&self, from: &str, to: &str) -> Result<Arc<Comparison>, BoxError> {
        if let Some(known) = self.known_comparison(from, to) {
            return Ok(known);
        }
        if from == to {
            return Ok(Arc::default());
        }
        let flags =
            ["--raw", "--patch", "--no-renames", "--no-ext-diff", "--no-textconv", from, to];
        let mut output = DiffOutput::default();
        self.stream(self.diff_tree(flags), &[], |bytes| output.push(bytes)).await?;
        let comparison = Arc::new(Comparison {
            trees: [from.into(), to.into()],
            entries: entries(&output.listing),
            patch: output.patch.unwrap_or_default().into_string(),
        });
        *lock(&self.last_comparison) = Arc::clone(&comparison);
        Ok(comparison)
    }

    fn known_comparison(&self, from: &str, to: &str) -> Option<Arc<Comparison>> {
        Some(Arc::clone(&lock(&self.last_comparison))).filter(|last| last.trees == [from, to])
    }

    pub async fn entries_changed(&self, from: &str, to: &str) -> Result<Vec<Entry>, BoxError> {
        Ok(entries(&self.bytes(self.diff_tree([from, to])).await?))
    }

    /// The paths that differ between two trees or commits.
    pub async fn changed(&self, from: &str, to: &str) -> Result<Paths, BoxError> {
        match self.known_comparison(from, to) {
            Some(known) => Ok(known.entries.iter().map(|entry| entry.file.clone()).collect()),
            None => self.list(self.diff_tree(["--name-only", from, to])).await,
        }
    }

    /// Whether a manifest or a lock file differs between two trees.
    pub async fn dependencies_differ(&self, from: &str, to: &str) -> Result<bool, BoxError> {
        let changed = self.changed(from, to).await?;
        let mut names = changed.iter().map(|file| String::from_utf8_lossy(file));
        Ok(names.any(|file| paths::is_manifest(&file) || paths::is_lock_file(&file)))
    }
}

/// Each is listed as `:OLD_MODE MODE OLD_ID ID STATUS`, and then its path.
fn entries(listing: &[u8]) -> Vec<Entry> {
    let entry = |[about, file]: &[&[u8]; 2]| {
        let mut words =
            str::from_utf8(about).ok()?.strip_prefix(':')?.split(' ').map(str::to_owned);
        let (old_mode, mode, old_id, id) =
            (words.next()?, words.next()?, words.next()?, words.next()?);
        Some(Entry { file: file.to_vec(), mode, id, old_mode, old_id })
    };
    fields(listing).collect::<Vec<_>>().as_chunks().0.iter().filter_map(entry).collect()
}

/// What `git diff-tree --raw --patch` prints: a listing, an empty field, and the patch.
#[derive(Default)]
struct DiffOutput {
    listing: Vec<u8>,
    /// `None` until the listing has ended.
    patch: Option<Excerpt>,
}

impl DiffOutput {
    fn push(&mut self, bytes: &[u8]) {
        if let Some(patch) = &mut self.patch {
            return patch.push(bytes);
        }
        // The two zero bytes may arrive in different reads.
        let searched = self.listing.len().saturating_sub(1);
        self.listing.extend(bytes);
        if let Some(offset) = memchr::memmem::find(&self.listing[searched..], b"\0\0") {
            let end = searched + offset;
            self.patch.insert(Excerpt::new(3 << 20, 1 << 20)).push(&self.listing[end + 2..]);
            self.listing.truncate(end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listing_ends_in_the_same_place_however_the_output_is_cut_up() {
        let printed = b":100644 100644 a b M\0file\0\0diff --git a/file b/file\n";
        for size in 1..=printed.len() {
            let mut output = DiffOutput::default();
            printed.chunks(size).for_each(|chunk| output.push(chunk));
            assert_eq!(output.listing, b":100644 100644 a b M\0file");
            assert_eq!(output.patch.unwrap().into_string(), "diff --git a/file b/file\n");
        }
    }
}
