use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ralph_process::Supervisor;
use ralph_support::{BoxError, lock};
use sha1_smol::Sha1;

use crate::{
    Accept, Capability, Capture, Change, CheckoutFiles, CheckoutRequest, Combine, Dependencies,
    Diff, Listing, Location, Opening, PreparedCheckout, Restore, RunId, Snapshot, StoredFile, Tree,
    Workspace,
};

/// No such directory exists, so a real command that is run there by mistake fails.
const DIR: &str = "/in memory";

/// A workspace in memory, which does all that a git repository does in place, and can have lanes. No
/// command can run in it.
///
/// Clones share their files, so a test can keep one to look at. While a final gate has a checkout,
/// [`file`](Self::file) and [`files`](Self::files) show that, since it is where commands run then.
#[derive(Debug, Clone, Default)]
pub struct MemoryWorkspace {
    /// Shared with the workspaces of lanes.
    stored: Arc<Mutex<Stored>>,
    /// `None` for the run's own files.
    lane: Option<RunId>,
    /// Set for a lane: what it starts from.
    start: Option<Arc<Listing>>,
    /// Set once it is open.
    supervisor: Option<Supervisor>,
}

#[derive(Debug, Default)]
struct Files {
    now: Arc<Listing>,
    /// The name of `now`, if it has been given one since it last changed.
    name: Option<Arc<str>>,
    /// The files of its checkout, while it has one.
    checkout: Option<Arc<Listing>>,
}

#[derive(Debug, Default)]
struct Stored {
    trees: HashMap<Option<RunId>, Files>,
    contents: HashMap<String, Vec<u8>>,
    snapshots: HashMap<Arc<str>, Arc<Listing>>,
}

impl Stored {
    fn files(&mut self, of: &MemoryWorkspace) -> &mut Files {
        let new = || Files { now: of.start.clone().unwrap_or_default(), ..Files::default() };
        self.trees.entry(of.lane.clone()).or_insert_with(new)
    }

    fn store(&mut self, content: &[u8]) -> String {
        let id = Sha1::from(content).hexdigest();
        self.contents.entry(id.clone()).or_insert_with(|| content.into());
        id
    }

    fn set(&mut self, of: &MemoryWorkspace, path: &str, content: Option<&[u8]>) {
        let id = content.map(|content| self.store(content));
        self.point(of, path, id);
    }

    fn point(&mut self, of: &MemoryWorkspace, path: &str, id: Option<String>) {
        let files = self.files(of);
        files.name = None;
        set_entry(&mut files.now, path, id);
    }

    fn listing(&self, snapshot: &Snapshot) -> Result<&Arc<Listing>, BoxError> {
        Ok(self.snapshots.get(&snapshot.tree).ok_or("the snapshot is from another workspace")?)
    }

    fn text(&self, id: Option<&String>) -> Option<String> {
        Some(String::from_utf8_lossy(self.contents.get(id?)?).into_owned())
    }

    fn patch(&self, Change { path, before, after, .. }: &Change) -> String {
        let [old, new] = [before, after].map(|id| self.text(id.as_ref()).unwrap_or_default());
        let diff = similar::TextDiff::from_lines(&old, &new);
        format!("diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n{}", diff.unified_diff())
    }
}

fn set_entry(listing: &mut Arc<Listing>, path: &str, id: Option<String>) {
    match id {
        Some(id) => Arc::make_mut(listing).insert(path.into(), id),
        None => Arc::make_mut(listing).remove(path),
    };
}

impl MemoryWorkspace {
    /// An empty workspace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a file.
    #[must_use]
    pub fn with_file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        lock(&self.stored).set(&self, path, Some(content.as_ref()));
        self
    }

    /// A file's content now.
    pub fn file(&self, path: &str) -> Option<String> {
        let shown = self.shown();
        lock(&self.stored).text(shown.get(path))
    }

    /// Every file now.
    pub fn files(&self) -> BTreeMap<String, String> {
        let (now, stored) = (self.shown(), lock(&self.stored));
        let text = |id: &String| stored.text(Some(id)).unwrap_or_default();
        now.iter().map(|(path, id)| (path.clone(), text(id))).collect()
    }

    fn shown(&self) -> Arc<Listing> {
        let mut stored = lock(&self.stored);
        let files = stored.files(self);
        Arc::clone(files.checkout.as_ref().unwrap_or(&files.now))
    }

    fn now(&self) -> Arc<Listing> {
        Arc::clone(&lock(&self.stored).files(self).now)
    }
}

#[async_trait]
impl Workspace for MemoryWorkspace {
    async fn project(&self) -> Result<PathBuf, BoxError> {
        Ok(DIR.into())
    }

    fn is_on_disk(&self) -> bool {
        false
    }

    async fn open(&self, opening: Opening) -> Result<Box<dyn Tree>, BoxError> {
        let lane = self.start.is_some().then(|| opening.run().clone());
        Ok(Box::new(Self { lane, supervisor: Some(opening.supervisor().clone()), ..self.clone() }))
    }
}

#[async_trait]
impl Tree for MemoryWorkspace {
    fn location(&self) -> Location {
        Location::new(DIR)
    }

    fn capabilities(&self) -> Vec<Capability> {
        use Capability::{Changes, Checkout, History, Lanes, Patches};
        vec![Changes, Patches, History, Checkout, Lanes]
    }

    async fn snapshot(&self, _: Capture<'_>) -> Result<Snapshot, BoxError> {
        let stored = &mut *lock(&self.stored);
        let Files { now, name, .. } = stored.files(self);
        let name = name.get_or_insert_with(|| {
            let mut hash = Sha1::new();
            now.iter().for_each(|(path, id)| {
                [path, "\0", id].iter().for_each(|part| hash.update(part.as_bytes()))
            });
            hash.hexdigest().into()
        });
        let (name, now) = (Arc::clone(name), Arc::clone(now));
        stored.snapshots.insert(Arc::clone(&name), now);
        Ok(Snapshot::new(name))
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        let files = lock(&self.stored);
        let mut diff = Diff::between(files.listing(from)?, files.listing(to)?);
        diff.patch = Some(diff.changes.iter().map(|change| files.patch(change)).collect());
        Ok(diff)
    }

    async fn restore(&self, restore: Restore<'_>) -> Result<Option<String>, BoxError> {
        let files = &mut *lock(&self.stored);
        let diff = Diff::between(files.listing(restore.from)?, files.listing(restore.to)?);
        for change in diff.changes.iter().filter(|change| restore.covers(&change.path)) {
            files.point(self, &change.path, change.after.clone());
        }
        Ok(Some(format!("snapshot {:.8}", restore.from.tree)))
    }

    async fn accept(&self, accept: Accept<'_>) -> Result<Snapshot, BoxError> {
        let now = self.now();
        let Stored { trees, contents, snapshots } = &mut *lock(&self.stored);
        // Nothing says which snapshots a lane still needs.
        if snapshots.len() > 64 && trees.len() == 1 {
            let needed = || accept.keep.iter().chain([&accept.snapshot]);
            snapshots.retain(|name, _| needed().any(|snapshot| snapshot.tree == *name));
            let held: HashSet<&String> =
                snapshots.values().chain([&now]).flat_map(|listing| listing.values()).collect();
            contents.retain(|id, _| held.contains(id));
        }
        Ok(accept.snapshot.clone())
    }

    async fn files_at(&self, snapshot: &Snapshot) -> Result<Option<Vec<String>>, BoxError> {
        Ok(Some(lock(&self.stored).listing(snapshot)?.keys().cloned().collect()))
    }

    async fn check_out(
        &self,
        request: CheckoutRequest<'_>,
    ) -> Result<Option<PreparedCheckout>, BoxError> {
        let supervisor = self.supervisor.clone().ok_or("the workspace is not open")?;
        let original = Arc::clone(lock(&self.stored).listing(request.snapshot)?);
        let mut files = MemoryCheckout { of: self.clone(), original };
        files.undo()?;
        let mut checkout = PreparedCheckout::new(supervisor, Dependencies::Borrowed(Vec::new()));
        checkout.files = Some(Arc::new(Mutex::new(files)));
        Ok(Some(checkout))
    }

    async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        let files = lock(&self.stored);
        let content = files.listing(snapshot)?.get(path).and_then(|id| files.contents.get(id));
        Ok(content.cloned().map(StoredFile::new))
    }

    async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, BoxError> {
        let (now, files) = (self.now(), lock(&self.stored));
        Ok(now.get(&*path.to_string_lossy()).and_then(|id| files.contents.get(id)).cloned())
    }

    fn fork(&self, at: &Snapshot) -> Option<Box<dyn Workspace>> {
        let start = Arc::clone(lock(&self.stored).listing(at).ok()?);
        Some(Box::new(Self { start: Some(start), ..self.clone() }))
    }

    /// A file conflicts if both sides have changed it, wherever in it they have.
    async fn combine(&self, request: Combine<'_>) -> Result<Vec<String>, BoxError> {
        let (ours, stored) = (self.now(), &mut *lock(&self.stored));
        let mut changes: Vec<Change> = match request.work {
            Some((base, work)) => {
                Diff::between(stored.listing(base)?, stored.listing(work)?).changes
            }
            None => Vec::new(),
        };
        changes.retain(|change| !request.files.contains_key(&change.path));
        let (fitting, conflicts): (Vec<Change>, Vec<Change>) =
            changes.into_iter().partition(|change| {
                [change.before.as_ref(), change.after.as_ref()].contains(&ours.get(&change.path))
            });
        if conflicts.is_empty() || request.despite_conflicts {
            for change in fitting {
                stored.point(self, &change.path, change.after);
            }
            for (path, content) in request.files {
                stored.set(self, path, content.as_deref());
            }
        }
        Ok(conflicts.into_iter().map(|change| change.path).collect())
    }

    async fn write(&self, path: &Path, content: Option<&[u8]>) -> Result<(), BoxError> {
        lock(&self.stored).set(self, &path.to_string_lossy(), content);
        Ok(())
    }
}

#[derive(Debug)]
struct MemoryCheckout {
    of: MemoryWorkspace,
    original: Arc<Listing>,
}

impl CheckoutFiles for MemoryCheckout {
    fn get(&self, path: &str) -> io::Result<Option<StoredFile>> {
        Ok(self.read(path)?.map(StoredFile::new))
    }

    fn read(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        let (files, stored) = (self.of.shown(), lock(&self.of.stored));
        Ok(files.get(path).and_then(|id| stored.contents.get(id)).cloned())
    }

    fn replace(&mut self, path: &str, file: Option<StoredFile>) -> io::Result<()> {
        let stored = &mut *lock(&self.of.stored);
        let id = file.map(|file| stored.store(&file.content));
        set_entry(stored.files(&self.of).checkout.get_or_insert_default(), path, id);
        Ok(())
    }

    fn undo(&mut self) -> io::Result<()> {
        lock(&self.of.stored).files(&self.of).checkout = Some(Arc::clone(&self.original));
        Ok(())
    }
}

impl Drop for MemoryCheckout {
    fn drop(&mut self) {
        lock(&self.of.stored).files(&self.of).checkout = None;
    }
}
