//! What agents and gates share with the engine while they run.

mod clock;
mod cutoff;
mod group;
mod observers;
mod outbox;

use std::sync::Arc;

use ralph_plan::folder;
use ralph_support::text;

pub(crate) use self::clock::{Clock, ClockStart};
pub(crate) use self::cutoff::Cutoff;
pub(crate) use self::group::{FALLBACK, OVERAGE, RunGroup};
pub(crate) use self::observers::{ObserverList, Observers};
pub(crate) use self::outbox::{Log, Outbox, PendingWrite};
use crate::BoxError;
use crate::handle::Handle;
use crate::process::Supervisor;
use crate::run::{Entry, Snapshot};
use crate::store::StateStore;
use crate::workspace::{Author, Capability, Capture, Diff, StoredFile, Tree};

/// What belongs to the whole run.
pub(crate) struct RunContext {
    pub clock: Clock,
    pub observers: Observers,
    pub outbox: Outbox,
    pub handle: Handle,
    pub store: Arc<dyn StateStore>,
    pub group: Arc<RunGroup>,
}

impl RunContext {
    /// Journals until when an agent is held up, and tells the other runs of the group.
    pub fn remember_rate_limit(&self, name: String, value: serde_json::Value) {
        self.group.set_rate_limit(name.clone(), value.clone());
        self.outbox.record(Entry::Data { name, value });
    }
}

/// What belongs to one working tree of a run.
pub(crate) struct TreeContext {
    pub run: Arc<RunContext>,
    pub tree: Arc<dyn Tree>,
    /// Runs commands in that tree.
    pub supervisor: Supervisor,
}

impl TreeContext {
    /// The same tree, with commands run in another way.
    pub fn with(&self, supervisor: Supervisor) -> Self {
        Self { run: Arc::clone(&self.run), tree: Arc::clone(&self.tree), supervisor }
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.tree.capabilities().contains(&capability)
    }

    /// The error is meant to follow the name of the part that has the need.
    pub fn require(&self, capability: Capability) -> Result<(), BoxError> {
        if self.can(capability) { Ok(()) } else { Err(format!("it needs {capability}").into()) }
    }

    /// `None` only if the snapshot has no such file.
    pub async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        self.require(Capability::History)?;
        self.tree.read_at(snapshot, path).await
    }

    /// The text of the plan at `path`, to which edits can be made. That of a [folder] has all of its tasks. With
    /// `is_current`, `snapshot` is the tree as it is now.
    pub async fn read_plan(
        &self,
        snapshot: &Snapshot,
        path: &str,
        is_current: bool,
    ) -> Result<Option<String>, BoxError> {
        let read = async |path: &str| -> Result<Option<String>, BoxError> {
            let bytes = match is_current {
                true => self.tree.read(path.as_ref()).await?,
                false => self.read_at(snapshot, path).await?.map(|file| file.content),
            };
            let decode = |bytes: Vec<u8>| {
                text::decode_for_editing(&bytes)
                    .ok_or(format!("{path} is not UTF-8 text; save it as that"))
            };
            Ok(bytes.map(decode).transpose()?)
        };
        let mut tasks: Vec<(String, String)> = Vec::new();
        if folder::may_be_folder(path.as_ref()) && self.can(Capability::History) {
            for file in folder::task_files(
                path.as_ref(),
                self.tree.files_at(snapshot).await?.unwrap_or_default(),
            ) {
                tasks.extend(read(&file).await?.map(|content| (file, content)));
            }
        }
        if tasks.is_empty() { read(path).await } else { Ok(Some(folder::join(tasks))) }
    }

    pub async fn snapshot(&self, by: Author, previous: &Snapshot) -> Result<Snapshot, BoxError> {
        self.tree.snapshot(Capture::new(by, Some(previous))).await
    }

    pub async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        if from == to {
            return Ok(Diff::default());
        }
        self.tree.diff(from, to).await
    }

    pub async fn changed_paths(
        &self,
        from: &Snapshot,
        to: &Snapshot,
    ) -> Result<Vec<String>, BoxError> {
        let changes = self.diff(from, to).await?.changes;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }
}
