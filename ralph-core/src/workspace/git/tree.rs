use std::fs::File;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::index::Index;
use super::own::Own;
use super::repo::{self, Repo, fields};
use super::{repair, restore};
use crate::BoxError;
use crate::process::Supervisor;
use crate::run::{Change, Head, Location, Snapshot};
use crate::sandbox::Mounts;
use crate::text::Excerpt;
use crate::workspace::{Accept, Author, Capture, Diff, Opening, Restore, Tree, claim};

/// A checkout or a worktree that one run has claimed.
pub(super) struct GitTree {
    pub repo: Repo,
    /// The run's branch and worktree, unless it works in place.
    pub own: Option<Own>,
    pub opening: Opening,
    pub index: Mutex<Index>,
    /// Who the agent commits as, where its git could not tell.
    identity: Option<(String, String)>,
    _claim: File,
}

impl GitTree {
    pub async fn open(repo: Repo, own: Option<Own>, opening: Opening) -> Result<Self, BoxError> {
        let _claim = claim(&repo.top).await?;
        let set = |name| {
            Some(opening.supervisor().environment().get(name)?.to_string_lossy().into_owned())
        };
        let name =
            set("GIT_AUTHOR_NAME").or(repo.answer(repo.git(["config", "user.name"])).await?);
        let email =
            set("GIT_AUTHOR_EMAIL").or(repo.answer(repo.git(["config", "user.email"])).await?);
        let needed = name.is_none() || email.is_none() || opening.supervisor().is_sandboxed();
        let identity = (name.unwrap_or(repo::NAME.into()), email.unwrap_or(repo::EMAIL.into()));
        let index = Mutex::new(Index::new(&repo, &opening, "tree").await?);
        Ok(Self { repo, own, opening, index, identity: needed.then_some(identity), _claim })
    }

    pub fn is_sandboxed(&self) -> bool {
        self.opening.supervisor().is_sandboxed()
    }

    /// A ref of this run's that keeps something from being collected as garbage.
    pub fn run_ref(&self, name: &str) -> String {
        format!("refs/ralph/{}/{name}", self.opening.run())
    }

    /// Keeps `commit` under a ref that has not been used, and returns the ref.
    pub async fn save(&self, name: &str, commit: &str) -> Result<String, BoxError> {
        let mut saved = self.run_ref(name);
        for count in 2.. {
            if self.repo.resolve(&saved).await?.is_none() {
                break;
            }
            saved = self.run_ref(&format!("{name}.{count}"));
        }
        self.repo.set_ref(&saved, Some(commit)).await?;
        Ok(saved)
    }

    /// What a sandbox must let through for commits to work, and no more.
    fn mounts(&self) -> Mounts {
        let Repo { top, git_dir, common_dir, .. } = &self.repo;
        let mut mounts = Mounts { write: vec![top.clone(), git_dir.clone()], ..Mounts::default() };
        match &self.own {
            Some(own) if self.is_sandboxed() => {
                mounts.write.extend(own.ref_dirs());
                mounts.write.push(common_dir.join("objects"));
                mounts.read.extend([common_dir.clone(), top.join(".git")]);
                mounts.read.extend(
                    ["commondir", "gitdir", "config.worktree"].map(|file| git_dir.join(file)),
                );
            }
            _ => {
                mounts.write.push(common_dir.clone());
                let configuration = ["config", "config.worktree", "hooks", "info", "modules"];
                mounts.read.extend(configuration.map(|name| common_dir.join(name)));
            }
        }
        mounts.read.extend(["objects/pack", "objects/info"].map(|dir| common_dir.join(dir)));
        mounts
    }

    /// Whether the gates left the tree as it was, which they mostly do.
    async fn is_as(&self, previous: &Snapshot, index: &mut Index) -> Result<bool, BoxError> {
        let head = head_of(previous);
        if !index.holds(&previous.tree) {
            index.load(&previous.tree, &head).await?;
        }
        let (now, stale) = tokio::try_join!(self.repo.head(), index.is_stale())?;
        Ok(now == head && !stale)
    }

    async fn diff_trees(&self, from: &str, to: &str) -> Result<Diff, BoxError> {
        let (mut raw, mut patch) = (Vec::new(), None::<Excerpt>);
        let flags = "diff-tree -r -z --raw --patch --no-renames --no-ext-diff --no-textconv";
        // The listing comes first, and an empty field ends it.
        let split = |bytes: &[u8]| match &mut patch {
            Some(patch) => patch.push(bytes),
            None => {
                let searched = raw.len().saturating_sub(1);
                raw.extend(bytes);
                if let Some(end) = memchr::memmem::find(&raw[searched..], b"\0\0") {
                    patch.insert(Excerpt::new(3 << 20, 1 << 20)).push(&raw[searched + end + 2..]);
                    raw.truncate(searched + end);
                }
            }
        };
        if from != to {
            self.repo.stream(self.repo.git(flags.split(' ')).args([from, to]), &[], split).await?;
        }
        let raw: Vec<&[u8]> = fields(&raw).collect();
        let changes = raw.as_chunks().0.iter().filter_map(|[about, file]| {
            let about = String::from_utf8_lossy(about);
            let [old_mode, new_mode, old, new, _] =
                about.get(1..)?.split(' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let content = |mode, id| (mode != "000000").then(|| format!("{mode}:{id:.16}"));
            Some(Change::new(self.repo.local(file), content(old_mode, old), content(new_mode, new)))
        });
        Ok(Diff {
            patch: Some(patch.unwrap_or_default().into_string()),
            ..Diff::new(changes.collect())
        })
    }
}

pub(super) fn head_of(snapshot: &Snapshot) -> Head {
    snapshot.head.as_deref().cloned().unwrap_or_default()
}

#[async_trait]
impl Tree for GitTree {
    fn location(&self) -> Location {
        let dir = self.repo.top.join(&self.repo.prefix).components().collect();
        Location { dir, branch: self.own.as_ref().map(|own| own.branch.clone()) }
    }

    fn equip(&self, supervisor: &Supervisor) -> Supervisor {
        let supervisor = supervisor.in_dir(self.location().dir).with_mounts(self.mounts());
        match &self.identity {
            Some((name, email)) => repo::identify(supervisor, name, email, Supervisor::with_env),
            None => supervisor,
        }
    }

    async fn snapshot(&self, Capture { by, previous }: Capture<'_>) -> Result<Snapshot, BoxError> {
        let index = &mut *self.index.lock().await;
        repair::clear_the_way(self, by, previous.is_none()).await?;
        if let (Author::Gates, Some(previous)) = (by, previous) {
            if self.is_as(previous, index).await? {
                return Ok(previous.clone());
            }
            index.mark_generated().await?;
        }
        let mut head = self.repo.head().await?;
        let mut tree = index.capture(&head, by).await?;
        if let Some(previous) = previous
            .filter(|previous| by == Author::Agent && previous.commit() != head.commit.as_deref())
            && index.drop_new_gitlinks(&previous.tree, &tree).await?
        {
            tree = index.capture(&head, by).await?;
        }
        let fault =
            repair::history(self, &mut head, &tree, previous.filter(|_| by != Author::User))
                .await?;
        Ok(Snapshot { fault, ..Snapshot::new(tree).at(head) })
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        let mut diff = self.diff_trees(&from.tree, &to.tree).await?;
        if let Some(commit) = to.commit().filter(|commit| Some(*commit) != from.commit()) {
            let log = "rev-list --reverse --max-count=50 --no-commit-header --format=%h%x20%s";
            let log = self.repo.git(log.split(' ')).arg(commit).option("--not", from.commit());
            diff.commits =
                self.repo.text(log).await?.lines().map(|line| format!("{line:.200}")).collect();
        }
        Ok(diff)
    }

    async fn restore(&self, restore: Restore<'_>) -> Result<Option<String>, BoxError> {
        restore::restore(self, restore).await.map(Some)
    }

    async fn accept(
        &self,
        Accept { snapshot, keep, commit }: Accept<'_>,
    ) -> Result<Snapshot, BoxError> {
        let mut head = head_of(snapshot);
        let is_committed = |head: &Head| head.tree.as_deref() == Some(&snapshot.tree);
        if let (Some(own), Some(subject), false) = (&self.own, commit, is_committed(&head)) {
            let tree = self.index.lock().await.committable(&snapshot.tree, &head).await?;
            if head.tree.as_ref() != Some(&tree) {
                let commit =
                    self.repo.commit(&tree, head.commit.as_deref().as_slice(), subject).await?;
                self.repo.set_ref(&own.working, Some(&commit)).await?;
                self.repo.run(self.repo.git(["reset", "-q"])).await?;
                (head.commit, head.tree) = (Some(commit), Some(tree));
            }
        }
        if let Some(own) = &self.own {
            own.publish(head.commit.as_deref()).await?;
        }
        // Content that no commit holds would not survive the agent's `git gc --prune=now`.
        if !is_committed(&head) && !keep.iter().any(|kept| kept.tree == snapshot.tree) {
            let name = if keep.is_empty() { "start" } else { "accepted" };
            self.repo.set_ref(&self.run_ref(name), Some(&snapshot.tree)).await?;
        }
        Ok(snapshot.clone().at(head))
    }

    async fn close(&self) -> Result<Vec<String>, BoxError> {
        let Some(own) = &self.own else { return Ok(Vec::new()) };
        own.hand_back(&self.repo).await?;
        own.strays(&self.repo).await
    }

    async fn abandon(&self) -> Result<(), BoxError> {
        self.repo.set_ref(&self.run_ref("start"), None).await?;
        match &self.own {
            Some(own) => own.remove().await,
            None => Ok(()),
        }
    }
}
