//! Merges a run's work with the user's current branch, and moves that branch only when told to.

use std::collections::BTreeSet;
use std::path::PathBuf;

use async_trait::async_trait;
use ralph_process::Supervisor;
use ralph_support::fs::{LazyDir, private_dir};
use ralph_support::{BoxError, beneath};

use super::merge_status::{self, MERGED, MERGED_FROM};
use super::private::{self, InitialContent};
use super::refs::RunRefs;
use super::repo::{Paths, Repo, joined, path};
use super::settings::GlobalSettings;
use super::setup::Setup;
use super::start::UNCOMMITTED;
use super::worktree::{Kind, RunWorktree};
use super::{diff, fresh, objects, obstacles, repair, stored};
use crate::{
    Capability, Capture, CheckoutRequest, Diff, Location, MergeError, MergeStyle, PreparedCheckout,
    PreparedMerge, RunId, RunWork, Snapshot, StoredFile, Tree,
};

pub(super) struct GitMerge {
    checkout: Repo,
    supervisor: Supervisor,
    setup: Setup,
    run: RunId,
    refs: RunRefs,
    /// The full name of the user's branch.
    branch: String,
    before: String,
    work: String,
    merged: String,
    /// The commit that holds what the user had not committed when the run started.
    uncommitted: Option<String>,
    lender: PathBuf,
    temporary: LazyDir,
}

impl GitMerge {
    pub(super) async fn prepare(
        checkout: Repo,
        supervisor: Supervisor,
        setup: Setup,
        run: &RunWork,
        style: MergeStyle,
    ) -> Result<Self, MergeError> {
        let location = run.location.as_ref().ok_or(MergeError::NothingToMerge)?;
        location.branch.as_ref().ok_or(MergeError::NoBranch)?;
        let work = merge_status::work_of(&checkout, run).await?.ok_or(MergeError::BranchGone)?;
        if let Some(operation) = repair::unfinished(&checkout).await.map_err(BoxError::from)? {
            return Err(MergeError::OperationInProgress(operation.into()));
        }
        let refs = RunRefs::of(run);
        let head = checkout.head().await?;
        let branch = head.branch.ok_or(MergeError::DetachedHead)?;
        // A branch with no commit yet merges as one with no files.
        let before = head.commit.unwrap_or_default();
        if !before.is_empty() && merge_status::holds_work(&checkout, &refs, &before, &work).await? {
            return Err(MergeError::NothingToMerge);
        }
        let worktree = RunWorktree::at(location, &checkout, &run.id, &refs, Kind::Private, false)
            .await
            .map_err(BoxError::from)?;
        let lender = worktree
            .map(|worktree| worktree.top)
            .filter(|top| top.is_dir())
            .unwrap_or_else(|| checkout.top.clone());
        let mut merge = Self {
            uncommitted: uncommitted_start(&checkout, run).await?,
            merged: work.clone(),
            run: run.id.clone(),
            refs,
            temporary: LazyDir::default(),
            checkout,
            supervisor,
            setup,
            branch,
            before,
            work,
            lender,
        };
        private_dir(merge.temporary.path()).map_err(BoxError::from)?;
        merge.merged = merge.commit(style).await?;
        merge.files_to_stage().await?;
        Ok(merge)
    }

    fn parent(&self) -> Option<&str> {
        (!self.before.is_empty()).then_some(&self.before)
    }

    async fn commit(&self, style: MergeStyle) -> Result<String, MergeError> {
        let superseded = self.superseded_files().await?;
        let is_fast_forward = superseded.is_empty()
            && self.checkout.descends(Some(&self.work), self.parent()).await?;
        let mut parents: Vec<&str> = self.parent().into_iter().collect();
        let message = match style {
            MergeStyle::Commits if is_fast_forward => return Ok(self.work.clone()),
            MergeStyle::Commits => {
                parents.push(&self.work);
                format!("Merge the run {}", self.run)
            }
            MergeStyle::Squash(message) => message,
        };
        let tree = if is_fast_forward {
            format!("{}^{{tree}}", self.work)
        } else {
            self.merged_tree(&superseded).await?
        };

        // This commit is the user's own, so it has their name and their signature.
        let mut commit = self.checkout.git(["commit-tree", &tree]).stdin(message + "\n");
        for variable in
            ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"]
        {
            let setting = if variable.ends_with("NAME") { "user.name" } else { "user.email" };
            if let Some(value) = self.supervisor.environment().get(variable) {
                commit = commit.env(variable, value);
            } else if self.checkout.setting(setting).await?.is_some() {
                commit = commit.env_remove(variable);
            }
        }
        if self.checkout.is_on("commit.gpgSign").await? {
            commit = commit.arg("-S").pass_env(["SSH_AUTH_SOCK"]);
        }
        for parent in parents {
            commit = commit.args(["-p", parent]);
        }
        Ok(self.checkout.text(commit).await?)
    }

    /// The files that were uncommitted when the run started, and that the user has since thrown away
    /// or rewritten. The merge must not bring the old edits back, unless the agent built on them.
    async fn superseded_files(&self) -> Result<Paths, BoxError> {
        let (Some(uncommitted), Some(before)) = (&self.uncommitted, self.parent()) else {
            return Ok(Paths::new());
        };
        let repo = &self.checkout;
        if repo.descends(Some(before), Some(uncommitted)).await? {
            return Ok(Paths::new());
        }
        let base = repo.resolve(&format!("{uncommitted}^")).await?;
        let base = base.as_deref().unwrap_or(&repo.empty_tree);
        let changed = async |from: &str, to: &str| -> Result<BTreeSet<Vec<u8>>, BoxError> {
            Ok(repo.changed(from, to).await?.into_iter().collect())
        };
        let on_disk = self.as_on_disk(uncommitted, &repo.changed(base, uncommitted).await?).await?;
        let built_on = &changed(uncommitted, &self.work).await? - &changed(base, before).await?;
        Ok((&changed(uncommitted, &on_disk).await? - &built_on).into_iter().collect())
    }

    /// The tree of `commit`, with `files` as they are in the checkout.
    async fn as_on_disk(&self, commit: &str, files: &[Vec<u8>]) -> Result<String, BoxError> {
        let (repo, index) = (&self.checkout, self.temporary.path().join("index"));
        let with_index = |args: &[&str]| repo.git(args).env("GIT_INDEX_FILE", &index);
        repo.run(with_index(&["read-tree", commit])).await?;
        // A directory is a submodule or an obstacle, and a path behind a link is not the project's.

        let mut files = files.to_vec();
        files.retain(|file| {
            let full = repo.top.join(path(file));
            (full.is_symlink() || !full.is_dir()) && !beneath::is_behind_link(&repo.top, path(file))
        });
        let add = with_index(&["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]);
        repo.run(add.stdin(joined(&files))).await?;
        repo.text(with_index(&["write-tree"])).await
    }

    /// Merges in a repository of its own, so that a conflict leaves no trace in the user's.
    async fn merged_tree(&self, superseded: &[Vec<u8>]) -> Result<String, MergeError> {
        let (top, before) = (self.temporary.path().join("merge"), self.before.as_str());
        let is_sandboxed = self.supervisor.is_sandboxed();
        let start =
            InitialContent { branch: None, commit: Some(before), content: before, is_sandboxed };
        let repo = private::create(&self.checkout, &top, &top.join(".git"), start).await?;
        let flags = "merge -q --no-ff --no-edit --no-gpg-sign --no-verify-signatures --no-rerere-autoupdate \
                     --allow-unrelated-histories";
        let merge = || repo.git(flags.split(' '));
        // The user may since have committed the files that they had not, perhaps in a later version.
        // That is no conflict with the run, which only started from them.
        if let Some(uncommitted) = &self.uncommitted {
            repo.holds(merge().args(["--no-commit", "-X", "ours", uncommitted])).await?;
            if !superseded.is_empty() {
                let reset = repo.git(["--literal-pathspecs", "reset", "-q", before]);
                let reset = reset.args(["--pathspec-from-file=-", "--pathspec-file-nul"]);
                repo.run(reset.stdin(joined(superseded))).await?;
            }
            // If a conflict remains, the next merge names it.
            let next = match repo.text(repo.git(["write-tree"])).await {
                Ok(tree) => repo.commit(&tree, &[before, uncommitted], UNCOMMITTED).await?,
                Err(_) => before.to_owned(),
            };
            repo.run(repo.git(["reset", "-q", "--hard", &next])).await?;
            repo.run(repo.git(["clean", "-q", "-d", "-x", "--force"])).await?;
        }
        if !repo.holds(merge().arg(&self.work)).await? {
            let conflicts =
                repo.list(repo.git(["diff-files", "-z", "--name-only", "--diff-filter=U"])).await?;
            let conflicts: BTreeSet<String> =
                conflicts.iter().map(|file| repo.local(file)).collect();
            return Err(MergeError::Conflict(conflicts.into_iter().collect()));
        }
        let tree = repo.text(repo.git(["rev-parse", "HEAD^{tree}"])).await?;
        objects::transfer(&repo, &self.checkout, &tree, &[before, &self.work]).await?;
        Ok(tree)
    }

    /// The uncommitted files that the merge replaces, and the tree of the checkout as far as the merge
    /// touches it. Such a file must be as the run got it, or as the merge leaves it: then nothing is lost.
    async fn files_to_stage(&self) -> Result<(Paths, String), MergeError> {
        let repo = &self.checkout;
        let before = self.parent().unwrap_or(&repo.empty_tree);
        let touched = repo.changed(before, &self.merged).await?;
        let on_disk = self.as_on_disk(before, &touched).await?;

        let differing = async |tree: &str| -> Result<BTreeSet<Vec<u8>>, BoxError> {
            Ok(repo.changed(tree, &on_disk).await?.into_iter().collect())
        };
        let edited = differing(before).await?;
        let mut at_risk = &edited & &differing(&self.merged).await?;
        if let Some(uncommitted) = &self.uncommitted {
            at_risk = &at_risk & &differing(uncommitted).await?;
        }
        let staged = async |tree: &str| -> Result<BTreeSet<Vec<u8>>, BoxError> {
            let list = repo.git(["diff-index", "--cached", "-z", "--name-only", tree]);
            Ok(repo.list(list).await?.into_iter().collect())
        };
        let only_in_index = &staged(before).await? & &staged(&on_disk).await?;
        at_risk.extend(touched.into_iter().filter(|file| only_in_index.contains(file)));
        at_risk.extend(obstacles::find(repo, before, &self.merged).await?);
        if !at_risk.is_empty() {
            return Err(MergeError::Uncommitted(
                at_risk.iter().map(|file| repo.local(file)).collect(),
            ));
        }
        Ok((edited.into_iter().collect(), on_disk))
    }
}

#[async_trait]
impl PreparedMerge for GitMerge {
    fn branch(&self) -> &str {
        self.branch.trim_start_matches("refs/heads/")
    }

    fn commit_id(&self) -> &str {
        &self.merged
    }

    async fn finish(&self) -> Result<(), MergeError> {
        let (repo, head) = (&self.checkout, self.checkout.head().await?);
        if head.branch.as_ref() != Some(&self.branch) || head.commit.as_deref() != self.parent() {
            return Err(MergeError::BranchMoved);
        }
        let (edited, on_disk) = self.files_to_stage().await?;
        let stage = repo.git(["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]);
        repo.run(stage.stdin(joined(&edited))).await?;
        repo.answer(repo.git(["update-index", "-q", "--refresh"])).await?;
        repo.run(repo.git(["read-tree", "-m", "-u", &on_disk, &self.merged])).await?;

        let (refs, merged) = (self.refs.prefix(), &self.merged);
        let old = self.parent().map_or_else(|| "0".repeat(merged.len()), str::to_owned);
        let updates = format!(
            "update {} {merged} {old}\nupdate {refs}{MERGED} {merged}\nupdate {refs}{MERGED_FROM} {}\n",
            self.branch, self.work
        );
        let reason = format!("ralph merge {}", self.run);
        Ok(repo.run(repo.git(["update-ref", "-m", &reason, "--stdin"]).stdin(updates)).await?)
    }
}

#[async_trait]
impl Tree for GitMerge {
    fn location(&self) -> Location {
        Location::new(self.supervisor.dir())
    }

    fn capabilities(&self) -> Vec<Capability> {
        use Capability::{Changes, Checkout, FreshCheckout, History, Patches};
        vec![Changes, Patches, History, Checkout, FreshCheckout]
    }

    async fn snapshot(&self, _: Capture<'_>) -> Result<Snapshot, BoxError> {
        let tree = self.checkout.resolve(&format!("{}^{{tree}}", self.merged)).await?;
        Ok(Snapshot::new(tree.ok_or("the merged commit is gone")?))
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        diff::between(&self.checkout, from, to).await
    }

    /// The commit of the run that is merged.
    async fn branch_tip(&self) -> Result<Option<String>, BoxError> {
        Ok(Some(self.work.clone()))
    }

    async fn files_at(&self, snapshot: &Snapshot) -> Result<Option<Vec<String>>, BoxError> {
        stored::files(&self.checkout, &snapshot.tree).await.map(Some)
    }

    async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        stored::read(&self.checkout, &snapshot.tree, path).await
    }

    async fn check_out(
        &self,
        request: CheckoutRequest<'_>,
    ) -> Result<Option<PreparedCheckout>, BoxError> {
        let (commit, is_sandboxed) = (self.merged.as_str(), self.supervisor.is_sandboxed());
        let start = InitialContent {
            branch: Some(&self.branch),
            commit: Some(commit),
            content: commit,
            is_sandboxed,
        };
        let (source, setup, lender) = (&self.checkout, &self.setup, self.lender.as_path());
        let plan = fresh::CheckoutPlan {
            source,
            start,
            setup,
            lender,
            fresh: true,
            dir: request.dir,
            owners: Some(&self.before),
            users_files: Vec::new(),
        };
        let settings = GlobalSettings::write(source, self.temporary.path(), true).await?;
        fresh::check_out(&plan, &settings.give_to(self.supervisor.clone())).await.map(Some)
    }
}

async fn uncommitted_start(checkout: &Repo, run: &RunWork) -> Result<Option<String>, BoxError> {
    let Some(start) = run.start.as_ref().and_then(|start| start.commit()) else { return Ok(None) };
    // The first run of the checks may have added a commit after it.
    let log = ["rev-list", "-2", "--first-parent", "--no-commit-header", "--format=%H %s", start];
    let log = checkout.text(checkout.git(log)).await?;
    let subject = format!(" ralph: {UNCOMMITTED}");
    Ok(log.lines().find_map(|line| line.strip_suffix(&subject)).map(str::to_owned))
}
