use std::collections::BTreeMap;
use std::path::Path;

use async_trait::async_trait;
use ralph_process::Supervisor;
use ralph_process::sandbox::Mounts;
use ralph_support::BoxError;

use super::{CheckoutRequest, PreparedCheckout, StoredFile, Workspace};
use crate::{Capability, Change, Location, RunId, Snapshot, on_disk};

/// One run's working tree.
///
/// # Contract
///
/// - A [`Snapshot`] covers all content, committed or not, except what is ignored and the files that
///   gates have made. It stays usable for as long as it is the run's first or last accepted one,
///   across processes too.
/// - [`restore`](Self::restore) destroys nothing: what it undoes is saved first. After a crash it
///   is called again with the same request, and must finish what it began.
/// - While an agent or a gate is running, `snapshot`, `restore` and `accept` are not called.
#[async_trait]
pub trait Tree: Send + Sync {
    /// Where the tree is.
    fn location(&self) -> Location;

    /// Sets `supervisor` up for the commands of agents and gates.
    fn equip(&self, supervisor: &Supervisor) -> Supervisor {
        let mounts = Mounts::new().writable(self.location().dir);
        supervisor.in_dir(self.location().dir).with_mounts(mounts)
    }

    /// Sets up for a hook that runs outside the sandbox, from the `supervisor` that [`equip`](Self::equip)
    /// returned. If there is a sandbox, the hook must run nothing that the agent can write. The default
    /// then runs it in `elsewhere`, which is an empty directory.
    fn equip_hook(&self, supervisor: &Supervisor, elsewhere: &Path) -> Supervisor {
        if !supervisor.is_sandboxed() {
            return supervisor.clone();
        }
        let environment = supervisor.environment().clone().without_programs_in(supervisor.dir());
        supervisor.without_sandbox().with_environment(environment).in_dir(elsewhere)
    }

    /// What it can do besides the required methods. List each one that you implement: the engine does not
    /// call the methods of any other, and `testing::conformance::workspace` checks those that are listed.
    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Changes]
    }

    /// Looks at the tree, and repairs what a killed or careless agent left in version control.
    async fn snapshot(&self, capture: Capture<'_>) -> Result<Snapshot, BoxError>;

    /// What differs between two snapshots.
    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError>;

    /// Takes files back to an earlier snapshot, and says where their present content was saved.
    /// `None` if this tree cannot restore, which is the default.
    async fn restore(&self, _restore: Restore<'_>) -> Result<Option<String>, BoxError> {
        Ok(None)
    }

    /// Makes the latest snapshot the state that later work builds on. Returns it as it then stands.
    async fn accept(&self, accept: Accept<'_>) -> Result<Snapshot, BoxError> {
        Ok(accept.snapshot.clone())
    }

    /// The run is stopping, and all work in the tree has been accepted. It is called again after the last
    /// hooks have run.
    async fn close(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// The run has completed, and the tree is [closed](Self::close). Removes snapshots and undone work from
    /// places that others share. The snapshots in `keep` must stay usable, the last accepted one last.
    async fn clean_up(&self, _keep: &[&Snapshot]) -> Result<(), BoxError> {
        Ok(())
    }

    /// The commit that the run's branch is at now, if it has one. This changes nothing, and may be
    /// called after [`close`](Self::close).
    async fn branch_tip(&self) -> Result<Option<String>, BoxError> {
        Ok(None)
    }

    /// For [`Capability::History`]: the paths of all files in a snapshot.
    async fn files_at(&self, _snapshot: &Snapshot) -> Result<Option<Vec<String>>, BoxError> {
        Ok(None)
    }

    /// For [`Capability::History`]: a file as it is in a snapshot, or `None` if it is not there.
    async fn read_at(
        &self,
        _snapshot: &Snapshot,
        _path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        Ok(None)
    }

    /// For [`Capability::Checkout`] and [`Capability::FreshCheckout`]: puts the accepted work in a new
    /// directory, for final gates to run the checks in. The engine removes the directory.
    async fn check_out(
        &self,
        _request: CheckoutRequest<'_>,
    ) -> Result<Option<PreparedCheckout>, BoxError> {
        Ok(None)
    }

    /// For [`Capability::Lanes`]: a workspace in which a lane starts from the accepted snapshot `at`. This
    /// tree must be able to read the lane's accepted snapshots.
    fn fork(&self, _at: &Snapshot) -> Option<Box<dyn Workspace>> {
        None
    }

    /// Merges the work of a lane into this tree, and commits that. Returns the paths that conflict. No
    /// conflict marker may be left in a file.
    async fn combine(&self, _request: Combine<'_>) -> Result<Vec<String>, BoxError> {
        Err("this workspace cannot merge".into())
    }

    /// Says that a lane is over, though not merged yet. A later fork may reuse its dependencies and build output.
    async fn release_fork(&self, _lane: &RunId) -> Result<(), BoxError> {
        Ok(())
    }

    /// Removes the tree of a lane that is over, and keeps any accepted work of it that was not merged.
    async fn remove_fork(&self, _lane: &RunId) -> Result<(), BoxError> {
        Ok(())
    }

    /// The run was refused before its first attempt: removes whatever `open` made.
    async fn abandon(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// A file's present content, or `None` if there is no such file. One over 16 MiB is an error, and so
    /// is a link that leads out of the tree.
    async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, BoxError> {
        let dir = self.location().dir;
        on_disk::read(&dir, &dir, path).await
    }

    /// Writes a file, or with `None` removes it. Writing through a link is an error.
    async fn write(&self, path: &Path, content: Option<&[u8]>) -> Result<(), BoxError> {
        let dir = self.location().dir;
        on_disk::write(&dir, &dir, path, content).await
    }
}

/// Who has had the tree since the snapshot before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Author {
    /// The user, while no runner was alive, or the engine itself.
    User,
    /// An agent.
    Agent,
    /// Gates or hooks. The files that they made stay out of this and all later snapshots.
    Gates,
}

/// The request of [`Tree::snapshot`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Capture<'a> {
    /// Who has had the tree.
    pub by: Author,
    /// The snapshot before, if there is one.
    pub previous: Option<&'a Snapshot>,
}

impl<'a> Capture<'a> {
    /// A request with these fields.
    pub fn new(by: Author, previous: Option<&'a Snapshot>) -> Self {
        Self { by, previous }
    }
}

/// The request of [`Tree::restore`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Restore<'a> {
    /// The tree as it is.
    pub from: &'a Snapshot,
    /// The state to go back to.
    pub to: &'a Snapshot,
    /// Whether the whole iteration is undone, with its commits.
    pub whole: bool,
    /// The paths to leave as they are if `whole`, and otherwise the paths to restore.
    pub paths: &'a [String],
    /// The attempt, for naming what is saved.
    pub attempt: u32,
}

impl<'a> Restore<'a> {
    /// Undoes everything since `to`, commits too, except the changes to `kept`.
    pub fn all_but(from: &'a Snapshot, to: &'a Snapshot, kept: &'a [String], attempt: u32) -> Self {
        Self { from, to, whole: true, paths: kept, attempt }
    }

    /// Takes only `paths` back to what they are in `to`.
    pub fn only(from: &'a Snapshot, to: &'a Snapshot, paths: &'a [String], attempt: u32) -> Self {
        Self { from, to, whole: false, paths, attempt }
    }

    /// Whether `path` is to be restored.
    pub fn covers(&self, path: &str) -> bool {
        self.paths.iter().any(|named| named == path) != self.whole
    }
}

/// The request of [`Tree::accept`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Accept<'a> {
    /// The tree as it is.
    pub snapshot: &'a Snapshot,
    /// The earlier snapshots that must stay usable, the last accepted one last. There are none at
    /// the start of a run.
    pub keep: &'a [&'a Snapshot],
    /// A sentence that says what uncommitted work is, for the message of its commit. `None` leaves that to the agent.
    pub commit: Option<&'a str>,
}

impl<'a> Accept<'a> {
    /// A request with these fields.
    pub fn new(snapshot: &'a Snapshot, keep: &'a [&'a Snapshot], commit: Option<&'a str>) -> Self {
        Self { snapshot, keep, commit }
    }
}

/// The request of [`Tree::combine`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Combine<'a> {
    /// The snapshot that the lane started from, and its work. `None` if only `files` are to change.
    pub work: Option<(&'a Snapshot, &'a Snapshot)>,
    /// Files that get this content, or with `None` are removed, whatever the work does to them.
    pub files: &'a BTreeMap<String, Option<Vec<u8>>>,
    /// The subject of the commit.
    pub subject: &'a str,
    /// Whether the rest is merged if some files conflict. Otherwise nothing is changed then.
    pub despite_conflicts: bool,
}

impl<'a> Combine<'a> {
    /// A request with these fields.
    pub fn new(
        work: Option<(&'a Snapshot, &'a Snapshot)>,
        files: &'a BTreeMap<String, Option<Vec<u8>>>,
        subject: &'a str,
        despite_conflicts: bool,
    ) -> Self {
        Self { work, files, subject, despite_conflicts }
    }
}

/// What differs between two snapshots.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diff {
    /// Every file that differs.
    pub changes: Vec<Change>,
    /// A unified diff, if the tree can make one. Of one over 4 MiB, the head and tail.
    pub patch: Option<String>,
    /// The first 50 commits between the two, each as a short id and its subject.
    pub commits: Vec<String>,
}

impl Diff {
    /// These changes, without a patch or commits.
    pub fn new(changes: Vec<Change>) -> Self {
        Self { changes, ..Self::default() }
    }

    /// What differs between two listings.
    pub fn between(from: &Listing, to: &Listing) -> Self {
        let paths = from.keys().chain(to.keys().filter(|path| !from.contains_key(*path)));
        let changed = paths.filter(|path| from.get(*path) != to.get(*path));
        let change =
            |path: &String| Change::new(path, from.get(path).cloned(), to.get(path).cloned());
        Self::new(changed.map(change).collect())
    }
}

/// Each file's path, with a name for its content.
pub type Listing = BTreeMap<String, String>;
