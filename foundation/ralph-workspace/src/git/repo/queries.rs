//! What the rest of the crate asks of a repository: its objects, refs and settings.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ralph_process::Command;
use ralph_support::fs::read_file;
use ralph_support::{BoxError, blocking, lock};

use super::{Paths, Repo, fields, joined};
use crate::Head;

impl Repo {
    /// Makes the index have `files` as `tree` does.
    pub async fn reset_files(&self, tree: &str, files: &[Vec<u8>]) -> Result<(), BoxError> {
        // With no path, git would reset them all.
        if files.is_empty() {
            return Ok(());
        }
        self.run(resetting(self.git::<&str>([]), tree, files)).await
    }

    /// Has a partial clone fetch the files of `commit`, with the user's own git and credentials.
    pub async fn fetch_files_of(&self, commit: &str) -> Result<(), BoxError> {
        let is_partial = self.git([
            "config",
            "--get-regexp",
            r"^(remote\..*\.promisor|extensions\.partialclone)$",
        ]);
        if !self.holds(is_partial).await? {
            return Ok(());
        }
        // A diff asks for all the files that it lacks at once.
        let have = self.tree_of(&self.head().await?);
        let diff = Command::new(&self.program).args([
            "diff-tree",
            "-r",
            "--shortstat",
            "--no-textconv",
            &have,
            commit,
        ]);
        let fetched = self.run(diff.pass_env(["*"]).env("GIT_TERMINAL_PROMPT", "0")).await;
        fetched.map_err(|error| {
            crate::refusal(format!(
                "this partial clone cannot fetch the files of {commit:.12}: {error}"
            ))
        })
    }

    /// The files that a sparse checkout leaves out. They are missing, and have not been deleted.
    pub async fn outside_sparse_checkout(&self) -> Result<BTreeSet<Vec<u8>>, BoxError> {
        if !self.is_sparse {
            return Ok(BTreeSet::new());
        }
        let entries = self.list(self.git(["ls-files", "-z", "-t"])).await?;
        Ok(entries
            .iter()
            .filter_map(|entry| entry.strip_prefix(b"S "))
            .map(<[u8]>::to_vec)
            .collect())
    }

    /// Which of `paths` the ignore rules match.
    pub async fn ignored(&self, paths: &[Vec<u8>]) -> Result<Paths, BoxError> {
        let mut found = Vec::new();
        if !paths.is_empty() {
            // Without the leading `./`, git would read a name such as `:!x` as a pattern.
            let plain: Paths = paths.iter().map(|path| [b"./", &path[..]].concat()).collect();
            let check =
                self.git(["check-ignore", "--no-index", "-z", "--stdin"]).stdin(joined(&plain));
            self.stream(check, &[1], |more| found.extend(more)).await?;
        }
        Ok(fields(&found).map(|path| path.strip_prefix(b"./").unwrap_or(path).to_vec()).collect())
    }

    /// A setting as the user's own git would read it.
    pub async fn setting(&self, name: &str) -> Result<Option<String>, BoxError> {
        self.answer(self.users_config([name])).await
    }

    pub async fn is_on(&self, name: &str) -> Result<bool, BoxError> {
        let ask = self.users_config(["--bool", name]);
        Ok(self.answer(ask).await?.as_deref() == Some("true"))
    }

    pub async fn resolve(&self, name: &str) -> Result<Option<String>, BoxError> {
        self.answer(self.git(["rev-parse", "-q", "--verify", name])).await
    }

    pub async fn has(&self, object: &str) -> Result<bool, BoxError> {
        Ok(self.resolve(&format!("{object}^{{object}}")).await?.is_some())
    }

    pub async fn head(&self) -> Result<Head, BoxError> {
        // Mostly it has not moved, and two small files say so for less than a process costs.
        let last = lock(&self.last_head).clone();
        if let (Some(branch), Some(commit)) = (&last.branch, &last.commit) {
            let expected = [
                (self.git_dir.join("HEAD"), format!("ref: {branch}\n")),
                (self.common_dir.join(branch), format!("{commit}\n")),
            ];
            let holds = |(file, line): &(PathBuf, String)| {
                read_file(file).is_ok_and(|found| found == line.as_bytes())
            };
            if blocking(move || expected.iter().all(holds)).await? {
                return Ok(last);
            }
        }
        let head = self.ask_for_head().await?;
        self.expect_head(&head);
        Ok(head)
    }

    /// Spares the next call of [`head`](Self::head) a process, if it finds `HEAD` there.
    pub fn expect_head(&self, head: &Head) {
        lock(&self.last_head).clone_from(head);
    }

    async fn ask_for_head(&self) -> Result<Head, BoxError> {
        let ask =
            self.git(["rev-parse", "HEAD", "HEAD^{tree}", "--symbolic-full-name", "HEAD", "--"]);
        let mut bytes = Vec::new();
        let code = self.stream(ask, &[128], |more| bytes.extend(more)).await?;
        let text = String::from_utf8_lossy(&bytes);
        if let (0, [commit, tree, name, ..]) = (code, &text.lines().collect::<Vec<_>>()[..]) {
            let branch = name.starts_with("refs/").then(|| (*name).to_owned());
            return Ok(Head { branch, commit: Some((*commit).into()), tree: Some((*tree).into()) });
        }
        // The branch has no commit yet; any other trouble shows again here.
        Ok(Head {
            branch: Some(self.text(self.git(["symbolic-ref", "HEAD"])).await?),
            ..Head::default()
        })
    }

    /// The tree of `head`, which is empty on a branch that has no commit yet.
    pub fn tree_of(&self, head: &Head) -> String {
        head.tree.clone().unwrap_or_else(|| self.empty_tree.clone())
    }

    /// Makes a commit with ralph as its author, and moves no ref.
    pub async fn commit(
        &self,
        tree: &str,
        parents: &[&str],
        message: &str,
    ) -> Result<String, BoxError> {
        let mut commit = self.git(["commit-tree", "--no-gpg-sign", tree]);
        for parent in parents {
            commit = commit.args(["-p", parent]);
        }
        self.text(commit.stdin(format!("{}\n", self.screen().mask(message)))).await
    }

    /// The message for a commit that takes the tree `from` to `to`.
    pub async fn describe(&self, from: &str, to: &str, why: &str) -> Result<String, BoxError> {
        let files: Vec<String> = self
            .changed(from, to)
            .await?
            .iter()
            .map(|file| String::from_utf8_lossy(file).into())
            .collect();
        Ok(crate::commit_message::for_files(&files, why))
    }

    pub async fn set_ref(&self, name: &str, to: Option<&str>) -> Result<(), BoxError> {
        let update = self.git(["update-ref", "--no-deref", "-m", "ralph"]);
        self.run(update.args(to.map_or(["-d", name], |to| [name, to]))).await
    }

    /// Whether the history of `commit` holds `ancestor`.
    pub async fn descends(
        &self,
        commit: Option<&str>,
        ancestor: Option<&str>,
    ) -> Result<bool, BoxError> {
        match (commit, ancestor) {
            (Some(commit), Some(ancestor)) if commit != ancestor => {
                self.holds(self.git(["merge-base", "--is-ancestor", ancestor, commit])).await
            }
            _ => Ok(commit.is_some() || ancestor.is_none()),
        }
    }
}

/// Makes `git` the command for [`Repo::reset_files`].
pub(in crate::git) fn resetting(git: Command, tree: &str, files: &[Vec<u8>]) -> Command {
    let reset = git.args(["--literal-pathspecs", "reset", "-q", tree]);
    reset.args(["--pathspec-from-file=-", "--pathspec-file-nul"]).stdin(joined(files))
}
