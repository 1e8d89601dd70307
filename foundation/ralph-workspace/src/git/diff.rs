//! Compares two git trees.

use ralph_support::BoxError;
use ralph_support::text::Excerpt;

use super::repo::{Repo, fields};
use crate::{Change, Diff, Snapshot};

/// The changed files, the patch and the commits between two snapshots.
pub(super) async fn between(repo: &Repo, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
    let mut output = DiffOutput::default();
    if from.tree != to.tree {
        let flags = "--raw --patch --no-renames --no-ext-diff --no-textconv";
        let command = repo.diff_tree(flags.split(' ')).args([&*from.tree, &*to.tree]);
        repo.stream(command, &[], |bytes| output.push(bytes)).await?;
    }
    let listing: Vec<&[u8]> = fields(&output.listing).collect();
    let entries = listing.as_chunks().0.iter();
    let paths = entries.clone().map(|[_, file]| file.to_vec()).collect();
    repo.remember_changes(&from.tree, &to.tree, paths);
    let changes = entries.filter_map(|[about, file]| change(about, repo.local(file)));
    let mut diff = Diff::new(changes.collect());
    diff.patch = Some(output.patch.unwrap_or_default().into_string());

    if let Some(commit) = to.commit()
        && Some(commit) != from.commit()
    {
        let flags = "rev-list --reverse --max-count=50 --no-commit-header --format=%h%x20%s";
        let log = repo.git(flags.split(' ')).arg(commit).option("--not", from.commit());
        diff.commits = repo.text(log).await?.lines().map(|line| format!("{line:.200}")).collect();
    }
    Ok(diff)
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

/// Reads an entry of the listing, such as `:100644 100644 OLD_ID NEW_ID M`.
fn change(about: &[u8], path: String) -> Option<Change> {
    let about = String::from_utf8_lossy(about);
    let words: Vec<&str> = about.strip_prefix(':')?.split(' ').collect();
    let [old_mode, new_mode, old_id, new_id, _status] = words[..] else { return None };
    let content = |mode: &str, id: &str| (mode != "000000").then(|| format!("{mode}:{id:.16}"));
    Some(Change::new(path, content(old_mode, old_id), content(new_mode, new_id)))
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
