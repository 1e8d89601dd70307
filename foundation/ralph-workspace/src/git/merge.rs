//! Merges a run's work with the user's current branch, and moves that branch only when told to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use ralph_process::Supervisor;
use ralph_support::BoxError;
use ralph_support::fs::{LazyDir, private_dir};

use super::merge_status::{self, MERGED, MERGED_FROM};
use super::private::{self, InitialContent};
use super::refs::RunRefs;
use super::repo::{ALL_SUBMODULES, Paths, Repo};
use super::settings::GlobalSettings;
use super::setup::Setup;
use super::start::UNCOMMITTED;
use super::worktree::{Kind, RunWorktree};
use super::{diff, fresh, merge_base, merge_files, objects, obstacles, repair, stored};
use crate::{
    Capability, Capture, CheckoutRequest, Diff, Location, MergeError, MergeStyle, PreparedCheckout,
    PreparedMerge, RunId, RunWork, Snapshot, StoredFile, Tree, commit_message,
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
    /// The newest commit that the run was built on, and that the user has dropped since.
    dropped: Option<String>,
    /// The short name of the run's branch.
    run_branch: String,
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
        let run_branch = location.branch.clone().ok_or(MergeError::NoBranch)?;
        let refs = RunRefs::of(run);
        let temporary = supervisor
            .scratch()
            .map_or_else(LazyDir::default, |scratch| LazyDir::at(scratch.join("merge")));
        merge_files::recover(&checkout, &refs, temporary.path()).await?;
        let work = merge_status::work_of(&checkout, run).await?.ok_or(MergeError::BranchGone)?;
        if let Some(operation) = repair::unfinished(&checkout).await.map_err(BoxError::from)? {
            return Err(MergeError::OperationInProgress(operation.into()));
        }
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
            uncommitted: merge_base::uncommitted(&checkout, run).await?,
            dropped: match before.is_empty() {
                true => None,
                false => merge_base::dropped(&checkout, run, &branch, &before).await?,
            },
            run_branch,
            merged: work.clone(),
            run: run.id.clone(),
            refs,
            temporary,
            checkout,
            supervisor,
            setup,
            branch,
            before,
            work,
            lender,
        };
        private_dir(merge.temporary.path()).map_err(BoxError::from)?;
        merge.merged = merge.commit(style, run).await?;
        merge.files_to_stage().await?;
        Ok(merge)
    }

    fn parent(&self) -> Option<&str> {
        (!self.before.is_empty()).then_some(&self.before)
    }

    async fn commit(&self, style: MergeStyle, run: &RunWork) -> Result<String, MergeError> {
        let superseded = self.superseded_files().await?;
        let is_fast_forward = superseded.is_empty()
            && self.dropped.is_none()
            && self.checkout.descends(Some(&self.work), self.parent()).await?;
        let keeps_commits = style == MergeStyle::Commits && self.dropped.is_none();
        if is_fast_forward && keeps_commits {
            return Ok(self.work.clone());
        }
        if let Some(dropped) = &self.dropped {
            self.supervisor.notice(format!(
                "The run was built on {dropped:.12}, which {} no longer has. Only its own changes are merged, as one commit.",
                self.branch()
            ));
        }
        let tree = if is_fast_forward {
            format!("{}^{{tree}}", self.work)
        } else {
            self.merged_tree(&superseded).await?
        };
        let parents = self.parent().into_iter().chain(keeps_commits.then_some(&*self.work));
        let message = match keeps_commits {
            true => format!("Merge branch '{}' into {}", self.run_branch, self.branch()),
            false => self.squash_message(run, &tree).await?,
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

    async fn squash_message(&self, run: &RunWork, tree: &str) -> Result<String, BoxError> {
        let (repo, why) = (&self.checkout, format!("The work of run {}.", self.run));
        let log = repo.git([
            "rev-list",
            "--reverse",
            "--no-commit-header",
            "--format=%s",
            &self.work,
            "--not",
        ]);
        let log = repo
            .text(log.args(self.parent()).args(run.start.as_ref().and_then(Snapshot::commit)))
            .await?;
        // Our own commits only name files, as the message then does for all of them.
        let subjects: Vec<&str> =
            log.lines().filter(|subject| !subject.starts_with("chore: update ")).collect();
        if subjects.is_empty() {
            return repo.describe(&self.base().tree, tree, &why).await;
        }
        Ok(commit_message::for_squash(&subjects, &why))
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

    async fn as_on_disk(&self, commit: &str, files: &[Vec<u8>]) -> Result<String, BoxError> {
        merge_files::as_on_disk(&self.checkout, self.temporary.path(), commit, files).await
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
        // As a parent that adds nothing, the dropped commit becomes the base, and only what came after it is merged.
        let mut ours = before.to_owned();
        if let Some(dropped) = &self.dropped {
            ours =
                repo.commit(&format!("{before}^{{tree}}"), &[before, dropped], "Dropped").await?;
            repo.set_ref("HEAD", Some(&ours)).await?;
        }
        // The user may since have committed the files that they had not, perhaps in a later version.
        // That is no conflict with the run, which only started from them.
        if let Some(uncommitted) = &self.uncommitted {
            repo.holds(merge().args(["--no-commit", "-X", "ours", uncommitted])).await?;
            repo.reset_files(before, superseded).await?;
            // If a conflict remains, the next merge names it.
            let next = match repo.text(repo.git(["write-tree"])).await {
                Ok(tree) => repo.commit(&tree, &[&ours, uncommitted], UNCOMMITTED).await?,
                Err(_) => ours,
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
            let list =
                repo.git(["diff-index", "--cached", "-z", "--name-only", ALL_SUBMODULES, tree]);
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

    fn base(&self) -> Snapshot {
        Snapshot::new(self.parent().unwrap_or(&self.checkout.empty_tree))
    }

    async fn finish(&self) -> Result<(), MergeError> {
        let (repo, head) = (&self.checkout, self.checkout.head().await?);
        if head.branch.as_ref() != Some(&self.branch) || head.commit.as_deref() != self.parent() {
            return Err(MergeError::BranchMoved);
        }
        let (edited, on_disk) = self.files_to_stage().await?;
        let (refs, merged) = (self.refs.prefix(), &self.merged);
        let update = merge_files::Update {
            branch: &self.branch,
            before: self.parent(),
            merged,
            on_disk: &on_disk,
            edited: &edited,
            bookkeeping: &format!(
                "update {refs}{MERGED} {merged}\nupdate {refs}{MERGED_FROM} {}\n",
                self.work
            ),
            reason: &format!("ralph merge {}", self.run),
        };
        Ok(merge_files::update(repo, &self.refs, self.temporary.path(), update).await?)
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

    async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, BoxError> {
        let file = stored::read(&self.checkout, &self.merged, &path.to_string_lossy()).await?;
        Ok(file.map(|file| file.content))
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
        // The user's branch stays where it is, for a check that tests what has changed since.
        let branch = format!("refs/heads/{}", self.run_branch);
        let start = InitialContent {
            branch: Some(&branch),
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
