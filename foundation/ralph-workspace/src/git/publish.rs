//! Brings a run's work from its private repository into the user's.
//!
//! Only the run's branch and the refs under `refs/ralph/RUN/` are written there.

use std::path::Path;
use std::{fs, io};

use ralph_support::{BoxError, blocking};

use super::own::Own;
use super::private::quoted;
use super::repo::Repo;
use super::submodules;
use crate::Opening;

/// The commit at which we last left the branch. If the branch is anywhere else, the user moved it.
pub(super) const PUBLISHED: &str = "published";
/// The accepted work, while the branch cannot be moved to it.
pub(super) const LATEST: &str = "latest";

/// Copies `wanted`, and all that it refers to, from the objects of `from` into `to`, which already
/// has the commits `have`.
///
/// Git runs in `to` alone, so nothing that the agent has configured in `from` has any effect. Each
/// object is hashed again on its way in.
pub(super) async fn transfer(
    from: &Repo,
    to: &Repo,
    wanted: &str,
    have: &[&str],
) -> Result<(), BoxError> {
    const PIPE: &str = r#"GIT_ALTERNATE_OBJECT_DIRECTORIES=$1 "$0" pack-objects -q --revs --stdout --window=0 | "$0" unpack-objects -q"#;
    let mut revisions = format!("{wanted}\n");
    for commit in have {
        revisions += &format!("^{commit}\n^{commit}^{{tree}}\n");
    }
    to.run(to.script(PIPE).arg(quoted(&from.common_dir.join("objects"))).stdin(revisions)).await?;
    let (from, to) = (from.common_dir.join("lfs/objects"), to.common_dir.join("lfs/objects"));
    Ok(blocking(move || copy_large_files(&from, &to, 2)).await??)
}

/// Git LFS keeps its files two directories deep, each under its hash.
fn copy_large_files(from: &Path, to: &Path, depth: u32) -> io::Result<()> {
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() && depth > 0 {
            copy_large_files(&entry.path(), &target, depth - 1)?;
        } else if kind.is_file() && !target.exists() {
            fs::create_dir_all(to)?;
            let draft = target.with_extension("draft");
            fs::copy(entry.path(), &draft)?;
            fs::rename(draft, target)?;
        }
    }
    Ok(())
}

/// Gives the user's submodules the commits that `to` names and `from` does not. Without them, the
/// work would point at commits that exist only in the run's directory.
async fn transfer_submodules(
    own: &Own,
    ours: &Repo,
    theirs: &Repo,
    [from, to]: [&str; 2],
) -> Result<(), BoxError> {
    for (dir, commit) in submodules::moved(ours, from, to).await? {
        let (Some(ours), Some(theirs)) = (ours.nested(&dir).await?, theirs.nested(&dir).await?)
        else {
            continue;
        };
        let object = format!("{commit}^{{commit}}");
        if theirs.resolve(&object).await?.is_some() || ours.resolve(&object).await?.is_none() {
            continue;
        }
        let have = theirs.head().await?.commit;
        transfer(&ours, &theirs, &commit, have.as_deref().as_slice()).await?;
        theirs.set_ref(&own.run_ref(&format!("submodule-{commit:.12}")), Some(&commit)).await?;
        if let Some(have) = &have {
            Box::pin(transfer_submodules(own, &ours, &theirs, [have, &commit])).await?;
        }
    }
    Ok(())
}

/// A run's branch and refs in the user's repository.
#[derive(Debug, Default)]
pub(super) struct Published {
    pub tip: Option<String>,
    pub marker: Option<String>,
    pub latest: Option<String>,
    /// The working trees that have the branch checked out.
    pub checked_out_in: Option<String>,
}

impl Published {
    pub async fn read(own: &Own) -> Result<Self, BoxError> {
        let names = [own.delivered(), own.run_ref(PUBLISHED), own.run_ref(LATEST)];
        let list =
            own.checkout.git(["for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)"]);
        let mut found = Self::default();
        for line in own.checkout.text(list.args(&names)).await?.lines() {
            let mut words = line.splitn(3, ' ');
            let (name, commit) =
                (words.next().unwrap_or_default(), words.next().map(str::to_owned));
            if name == names[0] {
                found.tip = commit;
                found.checked_out_in =
                    words.next().filter(|dir| !dir.is_empty()).map(str::to_owned);
            } else if name == names[1] {
                found.marker = commit;
            } else if name == names[2] {
                found.latest = commit;
            }
        }
        Ok(found)
    }

    /// Copies `object` and what it needs into the user's repository.
    pub async fn send(&self, own: &Own, repo: &Repo, object: &str) -> Result<(), BoxError> {
        // The branch stands in for the marker if someone has deleted the run's refs.
        let published = self.marker.as_ref().or(self.tip.as_ref());
        let have: Vec<&str> = self.latest.iter().chain(published).map(String::as_str).collect();
        // Before the first publication, the private repository has only the user's own objects.
        let Some(earlier) = have.first() else {
            if own.checkout.resolve(&format!("{object}^{{object}}")).await?.is_some() {
                return Ok(());
            }
            // Someone has deleted the branch too.
            let head = own.checkout.head().await?.commit;
            return transfer(repo, &own.checkout, object, head.as_deref().as_slice()).await;
        };
        transfer(repo, &own.checkout, object, &have).await?;
        if own.pusher.is_some() {
            return Ok(());
        }
        transfer_submodules(own, repo, &own.checkout, [earlier, object]).await
    }

    /// Moves the branch to `commit`, which has been sent. If it may not, the user is told, once.
    pub async fn move_branch(
        self,
        own: &Own,
        repo: &Repo,
        commit: &str,
        opening: &Opening,
    ) -> Result<(), BoxError> {
        let (latest, marker) = (own.run_ref(LATEST), own.run_ref(PUBLISHED));
        if self.tip.as_deref() != Some(commit)
            && let Some(obstacle) = self.obstacle(repo, commit).await?
        {
            own.checkout.set_ref(&latest, Some(commit)).await?;
            if self.latest.is_none() {
                opening.notice(format!(
                    "{} {obstacle}, so it stays where it is. The work goes to {latest}.",
                    own.branch
                ));
            }
            return Ok(());
        }
        // Naming the old value makes git refuse if the branch has moved since we looked.
        let old = self.tip.unwrap_or_else(|| "0".repeat(commit.len()));
        let mut updates =
            format!("update {} {commit} {old}\nupdate {marker} {commit}\n", own.delivered());
        if self.latest.is_some() {
            updates += &format!("delete {latest}\n");
        }
        let update = own.checkout.git(["update-ref", "--no-deref", "-m", "ralph", "--stdin"]);
        own.checkout.run(update.stdin(updates)).await
    }

    /// Why the branch may not be moved to `commit`, if it may not.
    async fn obstacle(&self, repo: &Repo, commit: &str) -> Result<Option<String>, BoxError> {
        if let Some(dir) = &self.checked_out_in {
            return Ok(Some(format!("is checked out in {dir}")));
        }
        if self.tip.is_none() || self.tip == self.marker {
            return Ok(None);
        }
        // The user has added commits, and the run has taken them in.
        let (tip, marker) = (self.tip.as_deref(), self.marker.as_deref());
        let is_taken_in = (marker.is_none() || repo.descends(tip, marker).await?)
            && repo.descends(Some(commit), tip).await?;
        Ok((!is_taken_in).then(|| "was moved by someone else".into()))
    }
}

/// Sets one of the run's refs in the user's repository.
pub(super) async fn run_ref(
    own: &Own,
    repo: &Repo,
    name: &str,
    object: &str,
) -> Result<(), BoxError> {
    Published::read(own).await?.send(own, repo, object).await?;
    own.checkout.set_ref(name, Some(object)).await
}

/// Moves the user's branch to `commit`. If it may not, the user is told, once.
pub(super) async fn branch(
    own: &Own,
    repo: &Repo,
    commit: &str,
    opening: &Opening,
) -> Result<(), BoxError> {
    let found = Published::read(own).await?;
    if found.tip.as_deref() == Some(commit) && found.marker == found.tip {
        return Ok(());
    }
    found.send(own, repo, commit).await?;
    found.move_branch(own, repo, commit, opening).await
}
