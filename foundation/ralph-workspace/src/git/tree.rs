//! A git working tree as the engine uses it.

use std::fs::File;
use std::path::Path;

use async_trait::async_trait;
use ralph_process::Supervisor;
use ralph_process::sandbox::Mounts;
use ralph_support::fs::if_found;
use ralph_support::{BoxError, blocking, secrets};
use tokio::sync::{Mutex, OnceCell};

use super::commit_hooks::{self, CommitHooks};
use super::ignored::IgnoredFiles;
use super::index::{self, Index};
use super::lanes::Combined;
use super::originals::Originals;
use super::private::{self, InitialContent};
use super::push::{PushedState, TreeLists};
use super::repo::{Identity, head_of};
use super::run_repo::RunRepo;
use super::settings::GlobalSettings;
use super::worktree::{Kind, RunWorktree};
use super::{
    confine, diff, failure, fresh, history, lanes, leftovers, locks, publish, repair, restore,
    stored, submodules,
};
use crate::redirect::Redirect;
use crate::{
    Accept, Author, Capability, Capture, CheckoutRequest, Combine, Diff, Head, Location,
    PreparedCheckout, Restore, RunId, Snapshot, StoredFile, Tree, Workspace, claim, on_disk,
};

/// A working tree that one run has claimed.
pub(super) struct GitTree {
    pub run: RunRepo,
    index: Mutex<Index>,
    /// Who the agent commits as, where its git could not tell.
    identity: Option<Identity>,
    settings: GlobalSettings,
    /// It is worked out once, since an agent in place could make directories that look like submodules.
    mounts: Mounts,
    /// What leads into the user's checkout, unless the run works there.
    redirect: Option<Redirect>,
    /// What a rollback needs in order to give the user's own checkout back exactly.
    originals: Option<Originals>,
    /// The files of that checkout which no snapshot holds.
    ignored: Option<IgnoredFiles>,
    /// Looked for at the first commit, since the setup may install them.
    hooks: OnceCell<CommitHooks>,
    _claim: File,
}

impl GitTree {
    pub async fn open(run: RunRepo) -> Result<Self, BoxError> {
        let claim = claim(&run.repo.top).await?;
        if let Some(worktree) = run.worktree.as_ref().filter(|_| run.opening.is_resumed()) {
            run.setup.files_to_copy(&worktree.user_repo).await?;
            if worktree.is_private() {
                private::update_settings(&worktree.user_repo, &run.repo, run.is_sandboxed())
                    .await?;
            }
        }
        let identity = identity_for_agent(&run).await?;
        let settings =
            GlobalSettings::write(run.user_repo(), run.opening.scratch(), run.private().is_some())
                .await?;
        let mounts = confine::mounts(&run);
        let index = Mutex::new(Index::new(&run.repo, &run.opening, index::OF_THE_TREE).await?);
        let (mut redirect, mut originals, mut ignored) = (None, None, None);
        if let Some(worktree) = &run.worktree {
            let (supervisor, top) =
                (run.opening.supervisor().clone(), worktree.user_repo.top.clone());
            let find = move || Redirect::find(supervisor.environment(), &top, supervisor.dir());
            redirect = Some(blocking(find).await?);
        } else {
            originals = Some(Originals::new(&run));
            let mut files = ignored.insert(IgnoredFiles::open(&run).await?).paths();
            files.retain(|file| secrets::is_secret_file(&file.to_string_lossy()));
            super::setup::learn_secrets(&run.repo, files).await?;
        }
        Ok(Self {
            run,
            index,
            identity,
            settings,
            mounts,
            redirect,
            originals,
            ignored,
            hooks: OnceCell::new(),
            _claim: claim,
        })
    }

    pub fn redirects_python(&self) -> bool {
        let top = &self.run.repo.top;
        self.redirect.as_ref().is_some_and(|found| found.editable_dirs_for(top).next().is_some())
    }

    /// Removes every file that the last snapshot lacks. That has the ignored inputs, which git's own index does not.
    pub async fn remove_untracked(&self) -> Result<(), BoxError> {
        self.run.repo.run(self.index.lock().await.git(["clean", "-qfdx"])).await
    }

    /// The run's supervisor, for commands in this tree.
    pub fn equip_commands(&self) -> Supervisor {
        self.equip(self.run.opening.supervisor())
    }

    /// Runs the setup command again if the dependencies differ between the trees `before` and `now`. Returns
    /// its output if it fails outside a sandbox. Inside one it may lack the network, and is done without.
    pub async fn set_up_again(&self, before: &str, now: &str) -> Result<Option<String>, BoxError> {
        let RunRepo { repo, setup, opening, .. } = &self.run;
        if setup.command.is_none() {
            return Ok(None);
        }
        // The last setup may have been for a merge that was then undone.
        let record = opening.scratch().join("set-up-for");
        let last = if_found(tokio::fs::read_to_string(&record).await)?;
        let differ = repo.dependencies_differ(last.as_deref().unwrap_or(before), now).await;
        if differ.is_ok_and(|differ| !differ) {
            return Ok(None);
        }
        // This names no tree. If the setup is cut off, comparing with it fails, and the setup runs again.
        tokio::fs::write(&record, "unfinished").await?;
        let snapshot = self.snapshot(Capture { by: Author::Agent, previous: None }).await?;
        let failure = setup.run_command(&self.equip_commands()).await?;
        self.snapshot(Capture { by: Author::Gates, previous: Some(&snapshot) }).await?;
        if failure.is_some() && !self.run.is_sandboxed() {
            return Ok(failure);
        }
        tokio::fs::write(record, now).await?;
        Ok(None)
    }

    fn in_tree(&self, supervisor: &Supervisor) -> Supervisor {
        let mut supervisor =
            supervisor.in_dir(self.location().dir).with_mounts(self.mounts.clone());
        if let Some(redirect) = &self.redirect {
            let has_setup = self.run.setup.command.is_some();
            supervisor = crate::build_dirs::within_tree(redirect.apply(
                supervisor,
                &self.run.repo.top,
                has_setup,
            ));
        }
        self.with_identity(supervisor)
    }

    fn with_identity(&self, mut supervisor: Supervisor) -> Supervisor {
        if let Some(identity) = &self.identity {
            for (variable, value) in identity.variables() {
                supervisor = supervisor.with_env(variable, value);
            }
        }
        supervisor
    }

    fn explain<T>(&self, doing: &str, result: Result<T, BoxError>) -> Result<T, BoxError> {
        result.map_err(|error| failure::explain(error, doing, &self.run.repo.top))
    }

    async fn take_snapshot(
        &self,
        Capture { by, previous }: Capture<'_>,
    ) -> Result<Snapshot, BoxError> {
        let index = &mut *self.index.lock().await;
        repair::prepare(&self.run).await?;
        // Withheld work is never pushed, so a machine that has taken the run over lacks it.
        let previous = match previous {
            Some(withheld)
                if withheld.is_withheld && !self.run.repo.has(&withheld.tree).await? =>
            {
                None
            }
            previous => previous,
        };
        if let Some(ignored) = self.ignored.as_ref().filter(|_| by != Author::User) {
            ignored.put_back_deleted().await?;
        }
        if let (Author::Gates, Some(previous)) = (by, previous) {
            if self.is_unchanged(previous, index).await? {
                return Ok(previous.clone());
            }
            index.mark_generated().await?;
        }
        let mut head = self.run.repo.head().await?;
        // Work that a commit hook has refused is in the index, and the agent may since have had git ignore some of it.
        if by == Author::Agent
            && self.run.worktree.is_some()
            && previous.is_some_and(|previous| !previous.is_committed())
        {
            index.load(&self.run.repo.tree_of(&head), &head).await?;
        }
        let mut tree = index.capture(&head, by).await?;
        if let (Author::Agent, Some(previous)) = (by, previous)
            && previous.commit() != head.commit.as_deref()
            && index.drop_new_gitlinks(&previous.tree, &tree).await?
        {
            tree = index.capture(&head, by).await?;
        }
        // The user may rewrite history, so there is nothing to compare theirs with.
        let accepted = if by == Author::User { None } else { previous };
        let mut fault = history::bring_back(&self.run, &mut head, &tree, accepted).await?;
        // What the owner puts into the tree, they want there.
        if let Some(previous) = accepted {
            let now = Snapshot::new(&*tree).at(head.clone());
            if let Some(findings) =
                self.run.screening.of_work(&self.run.repo, &now, previous).await?
            {
                return Ok(Snapshot { fault: Some(findings), is_withheld: true, ..now });
            }
        }
        if let Some((pusher, worktree)) = self.run.pusher() {
            let repo = &self.run.repo;
            if let (None, Some(accepted)) = (&fault, accepted) {
                fault = submodules::unpushable(repo, &worktree.user_repo, [&accepted.tree, &tree])
                    .await?;
            }
            // In the middle of a rollback, the tree may still have some of the work that is withheld.
            if previous.is_none_or(|previous| !previous.is_withheld)
                && let Some(state) = self.state_to_push(&head, &tree, index).await?
            {
                pusher.push_state(repo, state).await?;
            }
        }
        Ok(Snapshot { fault, ..Snapshot::new(tree).at(head) })
    }

    async fn state_to_push(
        &self,
        head: &Head,
        content: &str,
        index: &Index,
    ) -> Result<Option<PushedState>, BoxError> {
        let (Some(_), Some(commit)) = (self.run.pusher(), head.commit.clone()) else {
            return Ok(None);
        };
        let generated = index.generated_paths().map(str::to_owned).collect();
        let lists = TreeLists { generated, followers: self.run.followers().await? };
        Ok(Some(PushedState { commit, content: content.into(), lists }))
    }

    async fn push_refs(&self, state: Option<PushedState>) -> Result<(), BoxError> {
        match self.run.pusher() {
            Some((pusher, _)) => pusher.push_refs(&self.run.repo, state).await,
            None => Ok(()),
        }
    }

    async fn accept_snapshot(
        &self,
        Accept { snapshot, keep, commit }: Accept<'_>,
    ) -> Result<Snapshot, BoxError> {
        let index = &mut *self.index.lock().await;
        if let Some(findings) = snapshot.fault.as_ref().filter(|_| snapshot.is_withheld) {
            return Err(findings.as_str().into());
        }
        let mut head = head_of(snapshot);
        let is_committed = |head: &Head| head.tree.as_deref() == Some(&snapshot.tree);
        let (mut new_head, mut refusal) = (None, None);
        if let (Some(worktree), Some(why)) = (&self.run.worktree, commit)
            && !is_committed(&head)
        {
            match self.commit_work(worktree, index, snapshot, why).await? {
                Ok(committed) => new_head = committed,
                Err(said) => refusal = Some(said),
            }
        }
        if let Some(new_head) = new_head {
            head = new_head;
        } else if let Some(commit) = &head.commit {
            self.run.publish(commit).await?;
        }
        let accepted = snapshot.clone().at(head.clone());
        let keep_content = async {
            // Content that no commit holds would not survive the agent's `git gc --prune=now`.
            if !is_committed(&head) && !keep.iter().any(|kept| kept.tree == snapshot.tree) {
                let name = if keep.is_empty() { "start" } else { "accepted" };
                self.run.keep(&self.run.refs.get(name), &snapshot.tree).await?;
            }
            Ok::<(), BoxError>(())
        };
        let record_checkout = async {
            match &self.originals {
                Some(originals) => originals.record(&self.run, index, &accepted, keep).await,
                None if keep.is_empty() => leftovers::record_setup(&self.run).await,
                None => Ok(()),
            }
        };
        // Neither is cut off if the other fails, since a killed git leaves locks behind.
        let (kept, recorded) = tokio::join!(keep_content, record_checkout);
        kept.and(recorded)?;
        if let Some(ignored) = &self.ignored {
            ignored.accept().await?;
        }
        self.push_refs(self.state_to_push(&head, &snapshot.tree, index).await?).await?;
        self.run.screening.mark_accepted(&accepted);
        Ok(Snapshot { refusal, ..accepted })
    }

    /// Commits and publishes what the agent left uncommitted, if a commit may hold any of it. The inner error is
    /// the refusal of a hook.
    async fn commit_work(
        &self,
        worktree: &RunWorktree,
        index: &mut Index,
        snapshot: &Snapshot,
        why: &str,
    ) -> Result<Result<Option<Head>, String>, BoxError> {
        let (repo, mut head) = (&self.run.repo, head_of(snapshot));
        let tree = index.committable(&snapshot.tree, &head).await?;
        if head.tree.as_ref() == Some(&tree) {
            return Ok(Ok(None));
        }
        let mut message = repo.describe(&repo.tree_of(&head), &tree, why).await?;
        head.tree = Some(tree.clone());
        if self.hooks.get_or_try_init(|| CommitHooks::find(repo)).await?.exist() {
            let rehearsed =
                commit_hooks::rehearse(&self.run, index, &self.equip_commands(), &head, &message)
                    .await?;
            message = match rehearsed {
                Ok(message) => message,
                Err(refusal) => {
                    return index
                        .load(&snapshot.tree, &head_of(snapshot))
                        .await
                        .map(|()| Err(refusal));
                }
            };
        }
        let (commit, copied) = tokio::join!(
            self.run.commit(worktree, &tree, head.commit.as_deref(), &message),
            index.copy_to_working_tree(&head),
        );
        head.commit = Some(commit?);
        copied?;
        self.run.repo.expect_head(&head);
        Ok(Ok(Some(head)))
    }

    async fn deliver(&self) -> Result<(), BoxError> {
        let Some(worktree) = &self.run.worktree else { return Ok(()) };
        if !matches!(worktree.kind, Kind::Lane) {
            lanes::remove_unused(worktree).await?.into_iter().for_each(|complaint| {
                self.run.opening.notice(format!("A lane's files are left: {complaint}."))
            });
        }
        if worktree.is_private() {
            repair::prepare(&self.run).await?;
            // A hook may have committed.
            if let Some(tip) = self.run.repo.resolve(&worktree.agent_ref()).await? {
                if let Some(findings) = self.run.screening.of_commit(&self.run.repo, &tip).await? {
                    return Err(findings.into());
                }
                if worktree.pusher().is_some() {
                    // The next machine must not start behind the branch.
                    self.take_snapshot(Capture { by: Author::User, previous: None }).await?;
                }
                self.run.publish(&tip).await?;
            }
        }
        worktree.hand_back(&self.run.repo).await?;
        self.push_refs(None).await?;
        let index = self.index.lock().await;
        let generated = index.generated_paths().map(|path| path.as_bytes().to_vec()).collect();
        Ok(leftovers::record(&self.run.repo, generated).await?)
    }

    /// Whether the tree is still as in `previous`. Gates mostly leave it so.
    async fn is_unchanged(&self, previous: &Snapshot, index: &mut Index) -> Result<bool, BoxError> {
        let head = head_of(previous);
        index.load_if_needed(&previous.tree, &head).await?;
        let (now, is_stale) = tokio::try_join!(self.run.repo.head(), index.is_stale())?;
        Ok(now == head && !is_stale)
    }
}

/// The identity to give the agent, if it has none or its sandbox may hide the user's.
async fn identity_for_agent(run: &RunRepo) -> Result<Option<Identity>, BoxError> {
    let look_up = async |variable: &str, setting: &str| -> Result<Option<String>, BoxError> {
        match run.opening.supervisor().environment().get(variable) {
            Some(value) => Ok(Some(value.to_string_lossy().into_owned())),
            None => run.user_repo().setting(setting).await,
        }
    };
    let name = look_up("GIT_AUTHOR_NAME", "user.name").await?;
    let email = look_up("GIT_AUTHOR_EMAIL", "user.email").await?;
    if name.is_some() && email.is_some() && !run.is_sandboxed() {
        return Ok(None);
    }
    let ours = Identity::of_ralph();
    Ok(Some(Identity { name: name.unwrap_or(ours.name), email: email.unwrap_or(ours.email) }))
}

#[async_trait]
impl Tree for GitTree {
    fn location(&self) -> Location {
        let dir = self.run.repo.top.join(&self.run.repo.prefix).components().collect();
        Location { dir, branch: self.run.worktree.as_ref().map(|worktree| worktree.branch.clone()) }
    }

    fn capabilities(&self) -> Vec<Capability> {
        use Capability::{Changes, Checkout, Commits, FreshCheckout, History, Lanes, Patches};
        let mut all = vec![Changes, Patches, Commits, History, Checkout, FreshCheckout];
        if let Some(Kind::Private | Kind::Linked | Kind::Lane) =
            self.run.worktree.as_ref().map(|worktree| &worktree.kind)
        {
            all.push(Lanes);
        }
        all
    }

    fn equip(&self, supervisor: &Supervisor) -> Supervisor {
        self.settings.give_to(self.in_tree(supervisor))
    }

    fn equip_hook(&self, _: &Supervisor, elsewhere: &Path) -> Supervisor {
        match self.run.is_sandboxed() {
            true => confine::for_hook(&self.run, elsewhere),
            // It keeps the user's own settings, so that it can push.
            false => self.in_tree(self.run.opening.supervisor()),
        }
    }

    async fn snapshot(&self, capture: Capture<'_>) -> Result<Snapshot, BoxError> {
        self.explain("look at the files", self.take_snapshot(capture).await)
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        diff::between(&self.run.repo, from, to).await
    }

    async fn restore(&self, request: Restore<'_>) -> Result<Option<String>, BoxError> {
        let index = &mut *self.index.lock().await;
        let restore = async {
            // This may be the first call after a crash, if it finishes a rollback.
            repair::prepare(&self.run).await?;
            let (originals, supervisor) = (self.originals.as_ref(), self.equip_commands());
            let saved = restore::restore(&self.run, index, originals, &supervisor, request).await?;
            if let Some(ignored) = self.ignored.as_ref().filter(|_| request.whole) {
                ignored.roll_back(request.attempt).await?;
            }
            self.push_refs(None).await?;
            Ok(saved)
        };
        self.explain("restore files", restore.await).map(Some)
    }

    async fn accept(&self, request: Accept<'_>) -> Result<Snapshot, BoxError> {
        self.explain("keep the work", self.accept_snapshot(request).await)
    }

    async fn close(&self) -> Result<(), BoxError> {
        self.explain("deliver the work", self.deliver().await)
    }

    async fn clean_up(&self, keep: &[&Snapshot]) -> Result<(), BoxError> {
        let Some((pusher, _)) = self.run.pusher() else { return Ok(()) };
        pusher.clean_up(&self.run.repo, keep).await
    }

    async fn branch_tip(&self) -> Result<Option<String>, BoxError> {
        let Some(worktree) = &self.run.worktree else { return Ok(None) };
        worktree.user_repo.resolve(&worktree.published_ref()).await
    }

    async fn files_at(&self, snapshot: &Snapshot) -> Result<Option<Vec<String>>, BoxError> {
        stored::files(&self.run.repo, &snapshot.tree).await.map(Some)
    }

    async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        stored::read(&self.run.repo, &snapshot.tree, path).await
    }

    async fn check_out(
        &self,
        request: CheckoutRequest<'_>,
    ) -> Result<Option<PreparedCheckout>, BoxError> {
        let (run, head) = (&self.run, head_of(request.snapshot));
        let branch = run.worktree.as_ref().map(|worktree| worktree.branch_ref()).or(head.branch);
        // Beside what the commit holds, the snapshot has only the ignored files that the prompt and
        // the gates rely on.
        let start = InitialContent {
            branch: branch.as_deref(),
            commit: head.commit.as_deref(),
            content: &request.snapshot.tree,
            is_sandboxed: run.is_sandboxed(),
        };
        let (source, setup, lender) = (run.user_repo(), &run.setup, run.repo.top.as_path());
        let plan = fresh::CheckoutPlan {
            source,
            start,
            setup,
            lender,
            fresh: request.fresh,
            // In place, the ignored files that come along may have been edited by the agent.
            owners: request
                .owners
                .filter(|_| self.ignored.is_none())
                .map(|snapshot| &*snapshot.tree),
            users_files: self.ignored.as_ref().map(IgnoredFiles::paths).unwrap_or_default(),
            dir: request.dir,
        };
        let supervisor =
            self.settings.give_to(self.with_identity(run.opening.supervisor().clone()));
        let made = fresh::check_out(&plan, &supervisor).await;
        made.map(Some).map_err(|error| failure::explain(error, "make a checkout", request.dir))
    }

    fn fork(&self, at: &Snapshot) -> Option<Box<dyn Workspace>> {
        Some(Box::new(lanes::fork(&self.run, at)?))
    }

    async fn combine(&self, request: Combine<'_>) -> Result<Vec<String>, BoxError> {
        let merge = async {
            let Combined { conflicts, trees } = lanes::combine(&self.run, request).await?;
            // A lane installs a new dependency in its own tree only, and the checks of the merge need it too.
            if let Some([before, merged]) = &trees
                && let Some(failure) = self.set_up_again(before, merged).await?
            {
                return Err(failure.into());
            }
            Ok(conflicts)
        };
        self.explain("merge", merge.await)
    }

    async fn release_fork(&self, lane: &RunId) -> Result<(), BoxError> {
        let Some(worktree) = &self.run.worktree else { return Ok(()) };
        self.explain("release a lane's directory", lanes::release(worktree, lane).await)
    }

    async fn remove_fork(&self, lane: &RunId) -> Result<(), BoxError> {
        let Some(worktree) = &self.run.worktree else { return Ok(()) };
        self.explain("remove a lane", lanes::remove(worktree, lane).await)
    }

    async fn abandon(&self) -> Result<(), BoxError> {
        let users = self.run.user_repo();
        locks::unlock_refs(users, &self.run.refs, self.run.worktree.as_ref()).await?;
        users.set_ref(&self.run.refs.get("start"), None).await?;
        let Some(worktree) = &self.run.worktree else { return Ok(()) };
        publish::abandon(worktree).await?;
        match worktree.pusher() {
            Some(pusher) => pusher.withdraw().await,
            None => Ok(()),
        }
    }

    async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, BoxError> {
        on_disk::read(&self.run.repo.top, &self.location().dir, path).await
    }

    async fn write(&self, path: &Path, content: Option<&[u8]>) -> Result<(), BoxError> {
        on_disk::write(&self.run.repo.top, &self.location().dir, path, content).await
    }
}
