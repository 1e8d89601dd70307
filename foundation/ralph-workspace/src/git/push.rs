//! Keeps a run's branch, its refs and every snapshot on the remote, so that any machine can go on.
//!
//! The snapshots form a chain of commits under `refs/ralph/RUN/state`. Each push adds one, is atomic,
//! and names the one before as its lease. So once another machine has added one, no push of ours can
//! change anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ralph_support::fs::if_found;
use ralph_support::{BoxError, unguessable};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::objects;
use super::push_failure::PushFailure;
use super::refs::{LATEST, PUBLISHED, RunRefs};
use super::remote::Remote;
use super::repo::Repo;
use crate::{Opening, Snapshot, WorkspaceError};

const STATE: &str = "state";

/// What a machine needs in order to make the run's working tree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct PushedState {
    pub commit: String,
    /// The tree of the files, committed or not.
    pub content: String,
    pub lists: TreeLists,
}

/// What the run knows about its tree, and git does not. It is stored in the commit's message.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TreeLists {
    pub generated: BTreeSet<String>,
    pub followers: Vec<String>,
}

/// Full names of refs, with their commits.
type Refs = BTreeMap<String, String>;

pub(super) struct Pusher {
    remote: Remote,
    /// Our clone of the remote.
    clone: Repo,
    /// The full name of the run's branch.
    branch: String,
    refs: RunRefs,
    /// The run's working tree, for messages.
    dir: PathBuf,
    opening: Opening,
    known: Mutex<LastSeen>,
}

/// The remote as this machine last saw it.
#[derive(Default)]
struct LastSeen {
    refs: Refs,
    state: Option<PushedState>,
}

impl Pusher {
    /// Makes the clone's copies of the run's branch and refs what they are on the remote.
    pub async fn fetch(
        remote: &Remote,
        checkout: &Repo,
        branch: String,
        dir: &Path,
        opening: &Opening,
    ) -> Result<Self, BoxError> {
        let pusher = Self {
            remote: remote.clone(),
            clone: checkout.clone(),
            branch,
            refs: RunRefs::new(opening.run(), None),
            dir: dir.to_owned(),
            opening: opening.clone(),
            known: Mutex::default(),
        };
        // A name without a star would be an error while the branch does not exist.
        let patterns =
            [&pusher.branch, pusher.refs.prefix()].map(|name| format!("+{name}*:{name}*"));
        let mut fetch = vec!["fetch", "-q", "--prune", "--no-tags", "--no-recurse-submodules"];
        fetch.extend(["origin", &patterns[0], &patterns[1]]);
        remote.run(&checkout.top, "fetch from", &fetch).await?;

        let refs = pusher.run_refs().await?;
        let mut state: Option<PushedState> = None;
        if let Some(id) = refs.get(&pusher.refs.get(STATE)) {
            state = Some(read_state(checkout, id).await?);
            let uses_lfs = ["grep", "-q", "filter=lfs", id, "--", "*.gitattributes"];
            if checkout.holds(checkout.git(uses_lfs)).await? {
                let fetch = ["lfs", "fetch", "origin", id];
                remote.run(&checkout.top, "fetch large files from", &fetch).await?;
            }
        }
        *pusher.known.lock().await = LastSeen { refs, state };
        Ok(pusher)
    }

    /// The id of the last snapshot that this machine pushed.
    pub async fn last_push(&self) -> std::io::Result<Option<String>> {
        if_found(tokio::fs::read_to_string(self.last_push_file()).await)
    }

    fn last_push_file(&self) -> PathBuf {
        self.clone.common_dir.join("ralph-last-push")
    }

    /// The run's branch and refs in the clone. Those that name a tree are left out, since some hosts refuse
    /// them, and the chain of snapshots holds every such tree.
    async fn run_refs(&self) -> Result<Refs, BoxError> {
        let list = ["for-each-ref", "--format=%(objecttype) %(objectname) %(refname)"];
        let list = self.clone.git(list).args([self.branch.clone(), self.refs.prefix().to_owned()]);
        let mut refs = Refs::new();
        for line in self.clone.text(list).await?.lines() {
            if let ["commit", id, name] = line.split(' ').collect::<Vec<_>>()[..] {
                refs.insert(name.into(), id.into());
            }
        }
        Ok(refs)
    }

    /// The newest snapshot on the remote.
    pub async fn state(&self) -> Option<PushedState> {
        self.known.lock().await.state.clone()
    }

    /// Whether another machine has had the run since this one last pushed.
    pub async fn has_moved_on(&self) -> Result<bool, BoxError> {
        let ours = self.last_push().await?;
        let known = self.known.lock().await;
        Ok(known.refs.get(&self.refs.get(STATE)).is_some_and(|id| Some(id) != ours.as_ref()))
    }

    /// Pushes a snapshot whose objects are in `repo`, unless it is the last one.
    pub async fn push_state(&self, repo: &Repo, state: PushedState) -> Result<(), BoxError> {
        let known = &mut *self.known.lock().await;
        if known.state.as_ref() == Some(&state) {
            return Ok(());
        }
        self.push(repo, known, state, self.run_refs().await?).await
    }

    /// Pushes the run's branch and refs if they have changed. `state` replaces the last snapshot.
    pub async fn push_refs(&self, repo: &Repo, state: Option<PushedState>) -> Result<(), BoxError> {
        let known = &mut *self.known.lock().await;
        let Some(state) = state.or_else(|| known.state.clone()) else { return Ok(()) };
        let refs = self.run_refs().await?;
        if refs == known.refs && known.state.as_ref() == Some(&state) {
            return Ok(());
        }
        self.push(repo, known, state, refs).await
    }

    /// Adds `state` to the chain even if it is the last one, which fences every other machine.
    pub async fn take_over(&self, repo: &Repo, state: PushedState) -> Result<(), BoxError> {
        let known = &mut *self.known.lock().await;
        let refs = known.refs.clone();
        self.push(repo, known, state, refs).await
    }

    /// Removes from the remote what the clone no longer has, and the snapshots.
    pub async fn withdraw(&self) -> Result<(), BoxError> {
        let known = &mut *self.known.lock().await;
        let mut refs = self.run_refs().await?;
        refs.remove(&self.refs.get(STATE));
        self.send(&known.refs, &refs).await?;
        *known = LastSeen { refs, state: None };
        Ok(())
    }

    /// Removes the run's refs from the remote, and leaves its branch. What a resume would need and the
    /// branch lacks, such as notes that git ignores, stays as a new, short chain.
    pub async fn clean_up(&self, repo: &Repo, keep: &[&Snapshot]) -> Result<(), BoxError> {
        let known = &mut *self.known.lock().await;
        let Some(last) = known.state.clone() else { return Ok(()) };
        let [state, latest, published] = [STATE, LATEST, PUBLISHED].map(|name| self.refs.get(name));
        let all = self.run_refs().await?;
        // Someone else has moved the branch, so this ref has the only copy of the work.
        let has_latest = all.contains_key(&latest);
        let mut refs = all.clone();
        refs.retain(|name, _| {
            *name == self.branch || has_latest && [&latest, &published].contains(&name)
        });

        let mut chain: Option<String> = None;
        for snapshot in keep.iter().filter(|snapshot| !snapshot.is_committed()) {
            let commit = snapshot.commit().unwrap_or(&last.commit).to_owned();
            let needed = PushedState { commit, content: snapshot.tree.to_string(), ..last.clone() };
            chain = Some(commit_state(repo, &needed, chain.as_deref()).await?);
        }
        if chain.is_some() || has_latest {
            let id = commit_state(repo, &last, chain.as_deref()).await?;
            objects::transfer(
                repo,
                &self.clone,
                &id,
                known.refs.get(&self.branch).map(String::as_str).as_slice(),
            )
            .await?;
            self.clone.set_ref(&state, Some(&id)).await?;
            refs.insert(state.clone(), id);
        }
        self.send(&known.refs, &refs).await?;

        // The last hooks may commit, and `PUBLISHED` tells that from a move of the branch by someone else.
        for name in all.keys().filter(|name| !refs.contains_key(*name) && **name != published) {
            self.clone.set_ref(name, None).await?;
        }
        if let Some(id) = refs.get(&state) {
            tokio::fs::write(self.last_push_file(), id).await?;
        }
        *known = LastSeen { state: refs.contains_key(&state).then_some(last), refs };
        Ok(())
    }

    async fn push(
        &self,
        repo: &Repo,
        known: &mut LastSeen,
        state: PushedState,
        mut refs: Refs,
    ) -> Result<(), BoxError> {
        let name = self.refs.get(STATE);
        let previous = known.refs.get(&name).map(String::as_str);
        let id = commit_state(repo, &state, previous).await?;
        let have = previous.or(refs.get(&self.branch).map(String::as_str));
        objects::transfer(repo, &self.clone, &id, have.as_slice()).await?;
        self.clone.set_ref(&name, Some(&id)).await?;
        refs.insert(name, id.clone());

        self.send(&known.refs, &refs).await?;
        tokio::fs::write(self.last_push_file(), id).await?;
        *known = LastSeen { refs, state: Some(state) };
        Ok(())
    }

    /// Changes the remote's refs from `old` to `new`, and waits out a remote that cannot be reached.
    async fn send(&self, old: &Refs, new: &Refs) -> Result<(), BoxError> {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(250));
        let is_first_push = old.is_empty() && self.opening.earlier().is_none();
        let mut has_told = false;
        loop {
            let why = match self.try_to_send(old, new).await? {
                None => return Ok(()),
                Some(refusal @ WorkspaceError::Refused(_)) if is_first_push => {
                    return Err(refusal.into());
                }
                // A remote that has taken our pushes and now refuses is most likely being repaired.
                Some(failure) => failure.to_string(),
            };
            if started.elapsed() + pause > self.remote.patience {
                return Err(WorkspaceError::Unavailable(why).into());
            }
            if !std::mem::replace(&mut has_told, true) {
                self.opening.notice(format!("Trying again, since git {why}"));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(10));
        }
    }

    /// Returns a failure after which the same push is worth trying again.
    async fn try_to_send(
        &self,
        old: &Refs,
        new: &Refs,
    ) -> Result<Option<WorkspaceError>, BoxError> {
        let (dir, url) = (&self.clone.top, self.remote.url.as_str());
        let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
        let (mut leases, mut updates): (Vec<String>, Vec<String>) = (Vec::new(), Vec::new());
        for name in names.into_iter().filter(|name| old.get(*name) != new.get(*name)) {
            let [from, to] = [old, new].map(|refs| refs.get(name).map_or("", String::as_str));
            leases.push(format!("--force-with-lease={name}:{from}"));
            updates.push(format!("{to}:{name}"));
        }
        if updates.is_empty() {
            return Ok(None);
        }
        if let Some(state) = new.get(&self.refs.get(STATE))
            && tokio::fs::try_exists(self.clone.common_dir.join("lfs/objects")).await?
        {
            // Git LFS takes the name of a remote, and the agent's `origin` cannot be pushed to.
            let (setting, fetch) = (format!("remote.ralph.url={url}"), ORIGINS_BRANCHES);
            let push = ["-c", &setting, "-c", fetch, "lfs", "push", "ralph", state];
            let ran = self.remote.try_run(dir, &push).await?;
            if !ran.exit.success() {
                return Ok(Some(self.remote.failure("push large files to", &ran)));
            }
        }
        let mut push: Vec<&str> = PUSH.split(' ').collect();
        push.extend(leases.iter().map(String::as_str).chain(["--", url]));
        push.extend(updates.iter().map(String::as_str));
        let ran = self.remote.try_run(dir, &push).await?;
        if ran.exit.success() {
            return Ok(None);
        }
        match PushFailure::of(&ran) {
            PushFailure::Stale => {
                let why = format!("someone else has changed the run's branch or refs in {url}");
                Err(WorkspaceError::Unavailable(why).into())
            }
            PushFailure::NotAtomic => Err(WorkspaceError::Refused(format!(
                "{url} does not support atomic pushes, which keep two machines from working on one \
                 run. Use a mirror on a host that does."
            ))
            .into()),
            PushFailure::Rejected(said) => Err(format!(
                "{url} rejected the push: {said}. The work since the last push is only in {}.",
                self.dir.display()
            )
            .into()),
            PushFailure::Busy(said) => {
                Ok(Some(WorkspaceError::Unavailable(format!("cannot push to {url}: {said}"))))
            }
            PushFailure::Other => Ok(Some(self.remote.failure("push to", &ran))),
        }
    }
}

const PUSH: &str =
    "push --porcelain --atomic --no-verify --no-follow-tags --no-signed --recurse-submodules=no";

const ORIGINS_BRANCHES: &str = "remote.ralph.fetch=+refs/heads/*:refs/remotes/origin/*";

async fn commit_state(
    repo: &Repo,
    state: &PushedState,
    previous: Option<&str>,
) -> Result<String, BoxError> {
    let parents: Vec<&str> = [&*state.commit].into_iter().chain(previous).collect();
    // The random number keeps two machines from making the same commit, and both holding the lease.
    let lists = serde_json::to_string(&state.lists)?;
    let message = format!("Snapshot {:016x}\n\n{lists}", unguessable());
    repo.commit(&state.content, &parents, &message).await
}

async fn read_state(checkout: &Repo, id: &str) -> Result<PushedState, BoxError> {
    let text = checkout.text(checkout.git(["log", "-1", "--format=%T%n%P%n%b", id])).await?;
    let parse = || {
        let mut lines = text.lines();
        let (content, parents, lists) = (lines.next()?, lines.next()?, lines.next()?);
        let commit = parents.split(' ').next().filter(|commit| !commit.is_empty())?;
        let lists: TreeLists = serde_json::from_str(lists).ok()?;
        Some(PushedState { commit: commit.into(), content: content.into(), lists })
    };
    Ok(parse().ok_or_else(|| format!("the remote's snapshot {id:.12} was not made by ralph"))?)
}
