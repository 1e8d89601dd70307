//! The repositories of a run's lanes, and merging their work into the run's.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ralph_support::fs::remove_dir;
use ralph_support::{BoxError, beneath, blocking, paths};

use super::refs::PUBLISHED;
use super::repo::{Paths, Repo, joined, path};
use super::run_repo::RunRepo;
use super::worktree::RunWorktree;
use super::{Git, Mode, locks, repair, slots};
use crate::borrow::Lender;
use crate::{Combine, RunId, Snapshot, commit_message, tool_output};

const MERGE: &str = "merge -q --no-ff --no-commit --no-verify-signatures --no-rerere-autoupdate \
                     --no-autostash --strategy=ort";

/// Where a lane's tree comes from.
#[derive(Debug, Clone)]
pub(super) struct Fork {
    /// The run that it is a lane of.
    pub parent: RunId,
    /// What its starting commit holds, and the ignored files that the prompt and the gates rely on.
    pub content: String,
    /// The run's own tree.
    lender: PathBuf,
    /// The run's working files.
    pub scratch: PathBuf,
}

impl Fork {
    pub async fn lend_dependencies(&self, to: &Repo) -> Result<(), BoxError> {
        let lender = Lender { tree: self.lender.clone(), checkout: to.top.clone() };
        let lend = move || {
            // The setup may have made half of them.
            for entry in fs::read_dir(&lender.checkout)? {
                let dir = entry?.path();
                if tool_output::holds_dependencies(&dir) {
                    remove_dir(&dir)?;
                }
            }
            lender.lend_dependencies()
        };
        Ok(blocking(lend).await?.map(drop)?)
    }
}

pub(super) fn fork(run: &RunRepo, at: &Snapshot) -> Option<Git> {
    let worktree = run.worktree.as_ref().filter(|worktree| worktree.pusher().is_none())?;
    Some(Git {
        dir: run.opening.supervisor().dir().to_owned(),
        mode: Mode::Lane(Fork {
            parent: worktree.run.clone(),
            content: at.tree.to_string(),
            lender: worktree.top.clone(),
            scratch: run.opening.scratch().into(),
        }),
        under: Some(worktree.top.parent()?.parent()?.to_owned()),
        branch: None,
        start_at: Some(at.commit()?.to_owned()),
        setup: run.setup.clone(),
    })
}

/// Keeps the directory of `lane` for a later one.
pub(super) async fn release(run: &RunWorktree, lane: &RunId) -> Result<(), BoxError> {
    let Some(worktree) = run.of_lane(lane).await? else { return Ok(()) };
    Ok(blocking(move || slots::release(&worktree.top)).await??)
}

/// Returns a sentence for each directory that could not be removed.
pub(super) async fn remove_unused(run: &RunWorktree) -> Result<Vec<String>, BoxError> {
    let (worktrees, run) = (run.top.with_file_name(""), run.run.clone());
    Ok(blocking(move || slots::remove_unused(&worktrees, &run)).await?)
}

/// Releases its directory, and deletes its refs, but for that of work which was not merged.
pub(super) async fn remove(run: &RunWorktree, lane: &RunId) -> Result<(), BoxError> {
    let (worktree, checkout) =
        (run.lane_in(run.top.with_file_name(format!("{lane}.gone")), lane), &run.user_repo);
    locks::unlock_refs(checkout, &worktree.refs, Some(&worktree)).await?;
    let mut names: Vec<String> =
        [PUBLISHED, "start", "accepted"].map(|name| worktree.refs.get(name)).into();
    let merged =
        checkout.git(["for-each-ref", "--format=%(refname)", "--merged", &run.published_ref()]);
    // If the user has deleted the run's branch, nothing is known to be merged.
    names.extend(
        checkout
            .text(merged.arg(worktree.published_ref()))
            .await
            .ok()
            .filter(|name| !name.is_empty()),
    );
    let deletions: String = names.iter().map(|name| format!("delete {name}\n")).collect();
    checkout.run(checkout.git(["update-ref", "--no-deref", "--stdin"]).stdin(deletions)).await?;
    release(run, lane).await
}

pub(super) struct Combined {
    pub conflicts: Vec<String>,
    /// The run's commit before the merge, and its tree after it. `None` if a conflict left all as it was.
    pub trees: Option<[String; 2]>,
}

pub(super) async fn combine(run: &RunRepo, request: Combine<'_>) -> Result<Combined, BoxError> {
    let repo = &run.repo;
    let local = |files: &Paths| files.iter().map(|file| repo.local(file)).collect();
    let worktree = run.worktree.as_ref().ok_or("a run in place cannot merge")?;
    repair::prepare(run).await?;
    let head = repo.head().await?;
    let ours = head.commit.ok_or("the run has no commit")?;
    let mut parents: Vec<&str> = vec![&ours];
    let from_top = |file: &String| paths::normalize(&Path::new(&repo.prefix).join(file));
    let given: Paths = request
        .files
        .keys()
        .map(|file| from_top(file).into_os_string().into_encoded_bytes())
        .collect();

    let mut conflicts = Paths::new();
    let theirs = request.work.and_then(|(_, work)| work.commit());
    if let Some(theirs) = theirs
        && !repo.descends(Some(&ours), Some(theirs)).await?
    {
        parents.push(theirs);
        let unmerged = merge(repo, &ours, theirs).await?;
        conflicts = unmerged.clone();
        conflicts.retain(|file| !given.contains(file) && original_name(file, theirs).is_none());
        if !conflicts.is_empty() && !request.despite_conflicts {
            repo.run(repo.git(["reset", "-q", "--hard", &ours])).await?;
            return Ok(Combined { conflicts: local(&conflicts), trees: None });
        }
        keep_ours(repo, &ours, &unmerged).await?;
    }

    for (file, content) in request.files {
        replace_file(&repo.top, &from_top(file), content.as_deref()).await?;
    }
    stage(repo, given).await?;
    let merged = repo.text(repo.git(["write-tree"])).await?;
    if parents.len() > 1 || head.tree.as_ref() != Some(&merged) {
        let commit =
            repo.commit(&merged, &parents, &commit_message::for_title(request.subject)).await?;
        repo.set_ref(&worktree.agent_ref(), Some(&commit)).await?;
    }
    repair::forget_unfinished(repo).await?;
    Ok(Combined { conflicts: local(&conflicts), trees: Some([ours, merged]) })
}

/// Merges without committing, and returns the paths that git could not merge.
async fn merge(repo: &Repo, ours: &str, theirs: &str) -> Result<Paths, BoxError> {
    // The checks may have changed or made files that the lane has committed, and git would refuse to
    // overwrite those. They are no part of the accepted work.
    let added = repo.diff_tree(["--name-only", "--diff-filter=A", ours, theirs]);
    let added: BTreeSet<Vec<u8>> = repo.list(added).await?.into_iter().collect();
    if !added.is_empty() {
        let untracked =
            repo.list(repo.git(["ls-files", "-z", "--others", "--exclude-standard"])).await?;
        for file in untracked.iter().filter(|file| added.contains(*file)) {
            replace_file(&repo.top, path(file), None).await?;
        }
    }
    if repo.holds(repo.git(MERGE.split(' ')).arg(theirs)).await? {
        return Ok(Paths::new());
    }
    let unmerged =
        repo.list(repo.git(["diff-files", "-z", "--name-only", "--diff-filter=U"])).await?;
    if unmerged.is_empty() {
        return Err(format!("git could not merge {theirs:.12}").into());
    }
    // Where a file meets a directory or a link, git moves it aside under a name with its side's.
    let mut files: BTreeSet<Vec<u8>> = BTreeSet::new();
    for file in unmerged {
        files.extend(original_name(&file, theirs).map(<[u8]>::to_vec));
        files.insert(file);
    }
    Ok(files.into_iter().collect())
}

fn original_name<'a>(file: &'a [u8], theirs: &str) -> Option<&'a [u8]> {
    file.strip_suffix(b"~HEAD").or(file.strip_suffix(format!("~{theirs}").as_bytes()))
}

/// Makes `files` what they are in the commit `ours`, which takes their conflict markers away.
async fn keep_ours(repo: &Repo, ours: &str, files: &[Vec<u8>]) -> Result<(), BoxError> {
    if files.is_empty() {
        return Ok(());
    }
    for file in files {
        replace_file(&repo.top, path(file), None).await?;
    }
    repo.reset_files(ours, files).await?;
    // It passes over a file that `ours` lacks, and then exits with 1.
    repo.answer(
        repo.git(["checkout-index", "-q", "-f", "-u", "-z", "--stdin"]).stdin(joined(files)),
    )
    .await?;
    Ok(())
}

/// A plan that git ignores stays out of the commit.
async fn stage(repo: &Repo, mut files: Paths) -> Result<(), BoxError> {
    let ignored = repo.ignored(&files).await?;
    if !ignored.is_empty() {
        let tracked = repo.list(repo.git(["ls-files", "-z"])).await?;
        files.retain(|file| !ignored.contains(file) || tracked.contains(file));
    }
    let update = repo.git(["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]);
    repo.run(update.stdin(joined(&files))).await
}

/// Puts a plain file, or with `None` nothing, in the place of a file or a link. A directory stays.
async fn replace_file(top: &Path, file: &Path, content: Option<&[u8]>) -> Result<(), BoxError> {
    let (root, path, content) = (top.to_owned(), file.to_owned(), content.map(<[u8]>::to_vec));
    let replace = move || {
        let full = root.join(&path);
        if full.is_symlink() || (content.is_none() && !full.is_dir()) {
            beneath::remove(&root, &path)?;
        }
        content.map_or(Ok(()), |content| beneath::write(&root, &path, &content))
    };
    blocking(replace)
        .await?
        .map_err(|error| format!("cannot write {}: {error}", file.display()).into())
}
