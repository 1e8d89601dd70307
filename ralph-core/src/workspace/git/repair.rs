//! What a killed or careless agent leaves in a repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use super::own::Own;
use super::repo::{Repo, path};
use super::tree::GitTree;
use crate::run::{Head, Snapshot};
use crate::support::{if_found, read_file};
use crate::workspace::{Author, refusal};
use crate::{BoxError, blocking, text};

/// The entries of a git directory that show an operation to be half done.
const UNFINISHED: &[(&str, &str)] = &[
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

pub(super) async fn unfinished(repo: &Repo) -> io::Result<Option<&'static str>> {
    let git_dir = repo.git_dir.clone();
    blocking(move || {
        UNFINISHED.iter().find(|(file, _)| git_dir.join(file).exists()).map(|found| found.1)
    })
    .await
}

/// Forgets a half-done operation, and touches neither files nor refs.
pub(super) async fn forget_unfinished(repo: &Repo) -> io::Result<()> {
    let names =
        UNFINISHED.iter().map(|(file, _)| *file).chain(["sequencer", "MERGE_MSG", "MERGE_MODE"]);
    let paths: Vec<PathBuf> = names.map(|name| repo.git_dir.join(name)).collect();
    let remove = |path: PathBuf| {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    };
    blocking(move || paths.into_iter().try_for_each(|path| if_found(remove(path)).map(drop)))
        .await?
}

/// Makes it possible and safe to run git in the tree.
pub(super) async fn clear_the_way(tree: &GitTree, by: Author, first: bool) -> Result<(), BoxError> {
    let (repo, own, sandboxed) = (tree.repo.clone(), tree.own.clone(), tree.is_sandboxed());
    let run_refs = (by == Author::User).then(|| repo.common_dir.join(tree.run_ref("")));
    let look = move || -> Result<Vec<PathBuf>, BoxError> {
        let dir = repo.top.join(&repo.prefix);
        if !dir.is_dir() || !repo.git_dir.is_dir() {
            let advice = if own.is_some() {
                "; resume the run to make it again from its branch"
            } else {
                ""
            };
            return Err(format!(
                "the working tree {} or its repository is gone{advice}",
                dir.display()
            )
            .into());
        }
        if own.is_some() && !repo.top.join(".git").exists() {
            fs::write(repo.top.join(".git"), format!("gitdir: {}\n", repo.git_dir.display()))?;
        }
        if let Some(own) = own.as_ref().filter(|_| sandboxed) {
            own.ref_dirs().iter().try_for_each(fs::create_dir_all)?;
            own.ref_dirs()
                .iter()
                .chain([&repo.git_dir])
                .try_for_each(|dir| remove_links(dir, 8))?;
        }
        Ok(locks(&repo, own.as_ref(), run_refs))
    };
    let locks = blocking(look).await??;
    if sandboxed {
        tree.repo.disarm_filters().await?;
    }
    if !locks.is_empty() {
        remove_stale(tree, locks, first && tree.own.is_none()).await?;
    }
    Ok(())
}

fn locks(repo: &Repo, own: Option<&Own>, run_refs: Option<PathBuf>) -> Vec<PathBuf> {
    let mut locks = own.map(Own::locks).unwrap_or_default();
    locks.extend(["index.lock", "HEAD.lock"].map(|name| repo.git_dir.join(name)));
    let head = read_file(&repo.git_dir.join("HEAD")).unwrap_or_default();
    let branch = head
        .strip_prefix(b"ref: refs/heads/")
        .filter(|name| own.is_none() && !name.starts_with(b"/"));
    let branch = branch.filter(|name| memchr::memmem::find(name, b"..").is_none());
    let heads = repo.common_dir.join("refs/heads");
    locks.extend(branch.map(|name| heads.join(path(&[name.trim_ascii(), b".lock"].concat()))));
    let ours =
        run_refs.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    locks.extend(ours.filter(|file| file.extension().is_some_and(|ending| ending == "lock")));
    locks.retain(|lock| lock.exists());
    locks
}

/// Every process of ours has ended, so a lock that lasts belongs to none of them. One that an
/// editor or the user's own git holds goes away by itself.
async fn remove_stale(tree: &GitTree, locks: Vec<PathBuf>, not_ours: bool) -> Result<(), BoxError> {
    tokio::time::sleep(Duration::from_millis(if tree.own.is_some() { 100 } else { 2000 })).await;
    for lock in locks {
        if not_ours && tokio::fs::try_exists(&lock).await? {
            return Err(refusal(format!(
                "{} exists; if no git command is running, remove it",
                lock.display()
            )));
        }
        if if_found(tokio::fs::remove_file(&lock).await)?.is_some() {
            tree.opening
                .notice(format!("Removed a lock that a killed git left: {}", lock.display()));
        }
    }
    Ok(())
}

/// Our git runs outside the sandbox, and would write through a link that was planted inside.
fn remove_links(dir: &Path, depth: u32) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_symlink() => fs::remove_file(entry.path())?,
            kind if kind.is_dir() && depth > 0 => remove_links(&entry.path(), depth - 1)?,
            _ => {}
        }
    }
    Ok(())
}

/// Brings the work back onto the run's branch, or says why it has to be rejected.
///
/// Another branch, an amended commit or a squash is harmless if the files hold what was accepted.
pub(super) async fn history(
    tree: &GitTree,
    head: &mut Head,
    content: &str,
    previous: Option<&Snapshot>,
) -> Result<Option<String>, BoxError> {
    let repo = &tree.repo;
    if let Some(operation) = unfinished(repo).await? {
        return Ok(Some(format!("A git {operation} was left half done.")));
    }
    let earlier = previous.and_then(Snapshot::commit);
    let rewritten = !repo.descends(head.commit.as_deref(), earlier).await?;
    if let (true, Some(earlier)) = (rewritten, earlier) {
        let lost = lost_files(repo, earlier, head.commit.as_deref(), content).await?;
        if !lost.is_empty() {
            return Ok(Some(format!(
                "Git history was changed, and that lost accepted work in: {}",
                text::list(lost)
            )));
        }
        if let Some(dropped) =
            if tree.own.is_some() { head.commit.as_deref() } else { Some(earlier) }
        {
            let saved = tree.save("rewritten", dropped).await?;
            tree.opening
                .notice(format!("The agent rewrote history. The other line of it is {saved}"));
        }
    }
    let Some(own) = &tree.own else { return Ok(None) };
    let strayed = head.branch.as_ref() != Some(&own.working);
    if !rewritten && !strayed {
        return Ok(None);
    }
    let tip = repo.resolve(&own.working).await?;
    let target = head.commit.as_deref().filter(|_| !rewritten).or(earlier).or(tip.as_deref());
    if let Some(tip) = tip.as_deref().filter(|tip| head.commit.as_deref() != Some(tip))
        && !repo.descends(target, Some(tip)).await?
    {
        tree.save("rewritten", tip).await?;
    }
    if strayed && previous.is_some() {
        tree.opening
            .notice(format!("The agent left the branch {}. Its work is back on it.", own.branch));
    }
    repo.set_ref(&own.working, target).await?;
    repo.run(repo.git(["symbolic-ref", "HEAD", &own.working])).await?;
    if rewritten {
        repo.run(repo.git(["reset", "-q"])).await?;
    }
    *head = repo.head().await?;
    Ok(None)
}

/// The files that the dropped commits changed, and that are now as if they never had. None unless
/// they are most of them, since an amend may well take a stray file out.
async fn lost_files(
    repo: &Repo,
    earlier: &str,
    now: Option<&str>,
    content: &str,
) -> Result<Vec<String>, BoxError> {
    let base = match now {
        Some(now) => repo.answer(repo.git(["merge-base", earlier, now])).await?,
        None => None,
    };
    let base = base.as_deref().unwrap_or(&repo.empty_tree);
    let since_base = |to: &str| repo.git(["diff-tree", "-r", "-z", "--name-only", base, to]);
    let kept: BTreeSet<Vec<u8>> = repo.list(since_base(content)).await?.into_iter().collect();
    let changed = repo.list(since_base(earlier)).await?;
    let lost: Vec<String> =
        changed.iter().filter(|file| !kept.contains(*file)).map(|file| repo.local(file)).collect();
    Ok(if lost.len() * 2 > changed.len() { lost } else { Vec::new() })
}
