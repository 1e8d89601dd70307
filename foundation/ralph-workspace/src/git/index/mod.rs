//! The private index through which a working tree becomes a git tree.

mod untracked;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ralph_process::Command;
use ralph_support::fs::{if_found, private_dir};
use ralph_support::{BoxError, beneath, blocking};

use super::letter_case;
use super::repo::{Entry, Paths, Repo, joined, path, resetting};
use crate::generated::{self, Generated};
use crate::{Author, Head, Opening};

/// The name of the index that a run's snapshots go through.
pub(super) const OF_THE_TREE: &str = "tree";

/// A partial clone may lack the files outside its sparse checkout.
const WRITE_TREE: [&str; 2] = ["write-tree", "--missing-ok"];

const GENERATED: &str = "generated.json";
/// The user's other repositories within this one. After a crash, they could not be told from the agent's.
const NESTED: &str = "nested.json";

/// Adds to the list of files that gates have made, before the run's index is opened.
pub(super) async fn add_generated(opening: &Opening, paths: &BTreeSet<String>) -> io::Result<()> {
    let mut list = Generated::load(opening.scratch().join(OF_THE_TREE).join(GENERATED)).await?;
    list.add(&Vec::from_iter(paths.iter().cloned()), |_| false).await
}

/// Starts that list with the one of the run whose working files are in `scratch`. A lane may not run the checks before its
/// agent does, and would take what they write for work.
pub(super) async fn inherit_generated(
    opening: &Opening,
    scratch: &std::path::Path,
) -> io::Result<()> {
    let theirs = Generated::load(scratch.join(OF_THE_TREE).join(GENERATED)).await?;
    ralph_support::fs::private_dir(&opening.scratch().join(OF_THE_TREE))?;
    add_generated(opening, &theirs.paths().map(str::to_owned).collect()).await
}

/// How the files differ from an index.
pub(super) struct Pending {
    /// Tracked files that may have changed, and the new ones that are staged.
    pub edited: Paths,
    /// Untracked files that the prompt or a gate relies on.
    pub inputs: Paths,
    /// The other untracked files that may be somebody's work.
    pub new: Paths,
    gone: Paths,
}

/// Holds what `HEAD` holds, plus the untracked files that are somebody's work.
///
/// It is kept for the whole run, so that only changed files are read. A copy of the agent's index
/// would be as quick, but would hide edits to files that the agent marked as unchanged.
#[derive(Debug)]
pub(super) struct Index {
    repo: Repo,
    opening: Opening,
    file: PathBuf,
    /// The tree that the file holds, and the tree of the commit that it was built on.
    loaded: Option<(String, String)>,
    generated: Generated,
    /// Untracked files that parts rely on, which no ignore rule may hide.
    forced: Paths,
    /// Those of them that are ignored, which no commit of ours may hold.
    ignored_inputs: Paths,
    /// New files that the user has staged.
    staged: Paths,
    /// Untracked files that look secret, and the user's other repositories within this one.
    passed_over: BTreeSet<String>,
    /// Whether git takes names that differ in letter case for the same, as on macOS.
    ignores_case: bool,
}

impl Index {
    pub async fn new(repo: &Repo, opening: &Opening, name: &str) -> Result<Self, BoxError> {
        let (repo, opening) = (repo.clone(), opening.clone());
        let file = opening.scratch().join(name).join("index");
        let generated = Generated::load(file.with_file_name(GENERATED)).await?;
        let nested =
            if_found(tokio::fs::read(file.with_file_name(NESTED)).await)?.unwrap_or_default();
        let mut index = Self {
            ignores_case: repo.is_on("core.ignoreCase").await?,
            repo,
            opening,
            file,
            loaded: None,
            generated,
            forced: Paths::new(),
            ignored_inputs: Paths::new(),
            staged: Paths::new(),
            passed_over: serde_json::from_slice(&nested).unwrap_or_default(),
        };
        index.find_watched().await?;
        Ok(index)
    }

    /// Takes in the new files that the user has staged, even if they are ignored.
    pub async fn add_staged_files(&mut self, head: &Head) -> Result<(), BoxError> {
        let list = ["diff-index", "--cached", "-z", "--name-only", "--diff-filter=A"];
        let mut staged = self.repo.list(self.repo.git(list).arg(self.repo.tree_of(head))).await?;
        staged.retain(|file| !is_secret(file) && !self.repo.top.join(path(file)).is_dir());
        self.ignored_inputs.retain(|file| !staged.contains(file));
        self.staged = staged;
        Ok(())
    }

    /// `tree`, with the committed version of each file whose edits the user has told git to overlook,
    /// and those files. People hide local passwords that way.
    pub async fn without_hidden_edits(
        &mut self,
        tree: &str,
        head: &Head,
    ) -> Result<(String, Paths), BoxError> {
        let base = self.repo.tree_of(head);
        if tree == base {
            return Ok((base, Paths::new()));
        }
        let entries = self.repo.list(self.repo.git(["ls-files", "-z", "-v"])).await?;
        let is_hidden = |tag: u8| tag == b'S' || tag.is_ascii_lowercase();
        let hidden: BTreeSet<&[u8]> = entries
            .iter()
            .filter(|entry| is_hidden(entry[0]))
            .filter_map(|entry| entry.get(2..))
            .collect();
        let mut edited =
            if hidden.is_empty() { Paths::new() } else { self.repo.changed(&base, tree).await? };
        edited.retain(|file| hidden.contains(&file[..]));
        if edited.is_empty() {
            return Ok((tree.to_owned(), edited));
        }
        self.load(tree, head).await?;
        self.repo.run(resetting(self.git::<&str>([]), &base, &edited)).await?;
        let without = self.repo.text(self.git(WRITE_TREE)).await?;
        self.load(tree, head).await?;
        Ok((without, edited))
    }

    /// The files that gates have made, and their output directories.
    pub fn generated_paths(&self) -> impl Iterator<Item = &str> {
        self.generated.paths()
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn git<S: Into<OsString>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        self.repo
            .git(["-c", "core.sparseCheckout=false"])
            .args(args)
            .env("GIT_INDEX_FILE", &self.file)
    }

    /// Makes the index hold `tree`, keeping what it knows of the files that are the same.
    pub async fn load(&mut self, tree: &str, head: &Head) -> Result<(), BoxError> {
        let (file, distrusted) = (self.file.clone(), self.loaded.take().is_none());
        let prepare = move || {
            private_dir(file.parent().unwrap_or(&file))?;
            if_found(fs::remove_file(file.with_extension("lock")))?;
            if distrusted { if_found(fs::remove_file(file)).map(drop) } else { Ok(()) }
        };
        blocking(prepare).await??;
        self.repo.run(self.git(["read-tree", "--reset", tree])).await?;
        self.loaded = Some((tree.to_owned(), self.repo.tree_of(head)));
        Ok(())
    }

    /// Like [`load`](Self::load), but does nothing if the index holds `tree` already.
    pub async fn load_if_needed(&mut self, tree: &str, head: &Head) -> Result<(), BoxError> {
        if self.loaded.as_ref().is_some_and(|(loaded, _)| loaded == tree) {
            return Ok(());
        }
        self.load(tree, head).await
    }

    pub fn passes_over(&self, file: &[u8]) -> bool {
        self.passed_over.contains(&lossy(file))
    }

    /// Whether a snapshot now might differ from the last, at the cost of listing alone.
    pub async fn is_stale(&self) -> Result<bool, BoxError> {
        let (changed, new) = tokio::try_join!(self.changed(), self.untracked())?;
        Ok(!changed.is_empty() || !new.iter().all(|file| self.passes_over(file)))
    }

    /// Takes every file that the index lacks for the gates' own.
    pub async fn mark_generated(&mut self) -> Result<(), BoxError> {
        let mut new: Vec<String> = self.untracked().await?.iter().map(|file| lossy(file)).collect();
        new.retain(|file| !self.passed_over.contains(file));
        if new.is_empty() {
            return Ok(());
        }
        let dirs = self.git(["ls-files", "-z", "--others", "--exclude-standard", "--directory"]);
        let dirs: BTreeSet<String> =
            self.repo.list(dirs).await?.iter().map(|dir| lossy(dir)).collect();
        let is_new = |dir: &str| generated::parents(dir).any(|dir| dirs.contains(dir));
        Ok(self.generated.add(&new, is_new).await?)
    }

    /// Brings the index up to date with the files, and returns its tree.
    pub async fn capture(&mut self, head: &Head, by: Author) -> Result<String, BoxError> {
        let pending = self.pending(head, by).await?;
        self.apply(pending, head).await
    }

    /// Has the index find out which files are as it has them. A new one takes each for changed.
    pub async fn refresh(&self) -> Result<(), BoxError> {
        let refresh = self.git([
            "update-index",
            "-q",
            "--ignore-submodules",
            "--ignore-missing",
            "--refresh",
        ]);
        self.repo.answer(refresh).await.map(drop)
    }

    pub async fn pending(&mut self, head: &Head, by: Author) -> Result<Pending, BoxError> {
        let base = self.repo.tree_of(head);
        let current = self.loaded.as_ref().is_some_and(|(tree, on)| *on == base || *tree == base);
        if !current || !tokio::fs::try_exists(&self.file).await? {
            self.load(&base, head).await?;
        }
        let (changed, new) = tokio::try_join!(self.changed(), self.untracked())?;
        let (new, inputs) = (self.pick_work(new, by).await?, self.forced_files().await?);
        let mut pending =
            Pending { edited: std::mem::take(&mut self.staged), inputs, new, gone: Paths::new() };
        for (is_gone, file) in changed {
            if is_gone { &mut pending.gone } else { &mut pending.edited }.push(file);
        }
        Ok(pending)
    }

    /// Makes the files what the index has, and returns those that were not. New ones are left, as a tool's own.
    pub async fn undo_edits(&mut self) -> Result<Paths, BoxError> {
        self.refresh().await?;
        let files: Paths = self.changed().await?.into_iter().map(|(_, file)| file).collect();
        self.repo
            .run(
                self.git(["checkout-index", "--force", "-u", "-z", "--stdin"])
                    .stdin(joined(&files)),
            )
            .await?;
        self.mark_generated().await?;
        Ok(files)
    }

    /// Takes in the `pending` changes, and returns the tree.
    pub async fn apply(&mut self, pending: Pending, head: &Head) -> Result<String, BoxError> {
        let (mut add, mut gone) =
            ([pending.new, pending.inputs, pending.edited].concat(), pending.gone);
        if self.ignores_case {
            let (old_names, new_names) = letter_case::renamed(&self.repo, &self.file).await?;
            add.retain(|file| !old_names.contains(file));
            gone.extend(old_names);
            add.extend(new_names);
        }
        let tree = match self.loaded.take() {
            Some((tree, _)) if add.is_empty() && gone.is_empty() => tree,
            _ => {
                self.update(&["--force-remove"], &gone).await?;
                self.update(&["--add", "--remove", "--replace"], &add).await?;
                self.repo.text(self.git(WRITE_TREE)).await?
            }
        };
        self.loaded = Some((tree.clone(), self.repo.tree_of(head)));
        Ok(tree)
    }

    /// A repository within this one that was committed, and is no submodule, is only a pointer to
    /// commits that nobody else has. Without the pointer, the next capture takes in its files.
    pub async fn drop_new_gitlinks(&mut self, from: &str, to: &str) -> Result<bool, BoxError> {
        let changed = self.repo.entries_changed(from, to).await?;
        let modules = beneath::read(&self.repo.top, ".gitmodules".as_ref()).unwrap_or_default();
        let is_loose = |entry: &Entry| {
            entry.is_added()
                && entry.mode == Entry::SUBMODULE
                && memchr::memmem::find(&modules, &entry.file).is_none()
        };
        let links: Paths = changed.into_iter().filter(is_loose).map(|entry| entry.file).collect();
        self.update(&["--force-remove"], &links).await?;
        Ok(!links.is_empty())
    }

    /// The tree that a commit of ours may hold.
    pub async fn committable(&mut self, tree: &str, head: &Head) -> Result<String, BoxError> {
        if self.ignored_inputs.is_empty() {
            return Ok(tree.to_owned());
        }
        let tracked =
            self.repo.git(["ls-tree", "-r", "-z", "--name-only", &self.repo.tree_of(head)]);
        let tracked: BTreeSet<Vec<u8>> = self.repo.list(tracked).await?.into_iter().collect();
        let hidden: Paths =
            self.ignored_inputs.iter().filter(|file| !tracked.contains(*file)).cloned().collect();
        self.load(tree, head).await?;
        self.update(&["--force-remove"], &hidden).await?;
        let committable = self.repo.text(self.git(WRITE_TREE)).await?;
        self.load(tree, head).await?;
        Ok(committable)
    }

    /// Makes the working tree's own index hold `head`, so that `git status` is clean after our commit.
    /// `git reset` would do the same, and look at every file again.
    pub async fn copy_to_working_tree(&mut self, head: &Head) -> Result<(), BoxError> {
        self.load_if_needed(&self.repo.tree_of(head), head).await?;
        if self.repo.is_sparse {
            // Only that index knows which files are left out.
            return self
                .repo
                .run(self.repo.git(["read-tree", "--reset", &self.repo.tree_of(head)]))
                .await;
        }
        let (from, to) = (self.file.clone(), self.repo.git_dir.join("index"));
        Ok(blocking(move || replace_index(&from, &to)).await??)
    }

    async fn update(&self, flags: &[&str], files: &[Vec<u8>]) -> Result<(), BoxError> {
        if files.is_empty() {
            return Ok(());
        }
        let update = self
            .git([&letter_case::EXACT[..], &["update-index"]].concat())
            .args(flags)
            .args(["-z", "--stdin"]);
        self.repo.run(update.stdin(joined(files))).await
    }

    /// Indexed files that may have changed, each with whether it is gone.
    async fn changed(&self) -> Result<Vec<(bool, Vec<u8>)>, BoxError> {
        // Asking whether a submodule is dirty would run git under that submodule's configuration.
        let list = self.git(["diff-files", "-z", "--name-status", "--ignore-submodules=dirty"]);
        let fields = self.repo.list(list).await?;
        let left_out = self.repo.outside_sparse_checkout().await?;
        let changed =
            fields.as_chunks().0.iter().map(|[status, file]| (status == b"D", file.clone()));
        Ok(changed.filter(|(is_gone, file)| !is_gone || !left_out.contains(file)).collect())
    }
}

/// Copies the index file `from` over `to`, under the lock that git itself takes.
fn replace_index(from: &Path, to: &Path) -> io::Result<()> {
    let (mut source, lock) = (fs::File::open(from)?, to.with_extension("lock"));
    let mut copy = fs::File::create_new(&lock)?;
    io::copy(&mut source, &mut copy)?;
    // Git reads again any file that is as new as its index, so the copy must not look newer.
    copy.set_modified(source.metadata()?.modified()?)?;
    fs::rename(lock, to)
}

fn lossy(file: &[u8]) -> String {
    String::from_utf8_lossy(file).into_owned()
}

fn is_secret(file: &[u8]) -> bool {
    ralph_support::secrets::is_secret_file(&lossy(file))
}
