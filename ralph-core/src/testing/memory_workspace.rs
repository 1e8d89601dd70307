use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use sha1_smol::Sha1;

use crate::run::{Change, Location, Snapshot};
use crate::workspace::{
    Accept, Capture, Diff, Listing, Opening, Restore, StoredFile, Tree, Workspace,
};
use crate::{BoxError, lock};

/// No such directory exists, so a real command that is run there by mistake fails.
const DIR: &str = "/in memory";

/// A workspace in memory, which can snapshot, diff and restore. No command can run in it.
///
/// Clones share their files, so a test can keep one to look at.
#[derive(Debug, Clone, Default)]
pub struct MemoryWorkspace(Arc<Mutex<Files>>);

#[derive(Debug, Default)]
struct Files {
    now: Arc<Listing>,
    /// The name of `now`, if it has been given one since it last changed.
    name: Option<Arc<str>>,
    contents: HashMap<String, Vec<u8>>,
    snapshots: HashMap<Arc<str>, Arc<Listing>>,
}

impl Files {
    fn set(&mut self, path: &str, content: Option<&[u8]>) {
        self.name = None;
        let Some(content) = content else { return drop(Arc::make_mut(&mut self.now).remove(path)) };
        let id = Sha1::from(content).hexdigest();
        self.contents.entry(id.clone()).or_insert_with(|| content.into());
        Arc::make_mut(&mut self.now).insert(path.into(), id);
    }

    fn listing(&self, snapshot: &Snapshot) -> Result<&Arc<Listing>, BoxError> {
        Ok(self.snapshots.get(&snapshot.tree).ok_or("the snapshot is from another workspace")?)
    }

    fn text(&self, id: Option<&String>) -> Option<String> {
        Some(String::from_utf8_lossy(self.contents.get(id?)?).into_owned())
    }

    /// The whole old file removed, and the whole new one added.
    fn patch(&self, Change { path, before, after }: &Change) -> String {
        let mut patch = format!("diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@\n");
        for (sign, id) in [("-", before), ("+", after)] {
            self.text(id.as_ref())
                .unwrap_or_default()
                .lines()
                .for_each(|line| patch.extend([sign, line, "\n"]));
        }
        patch
    }
}

impl MemoryWorkspace {
    /// An empty workspace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a file.
    #[must_use]
    pub fn with_file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        lock(&self.0).set(path, Some(content.as_ref()));
        self
    }

    /// A file's content now.
    pub fn file(&self, path: &str) -> Option<String> {
        let files = lock(&self.0);
        files.text(files.now.get(path))
    }

    /// Every file now.
    pub fn files(&self) -> BTreeMap<String, String> {
        let files = lock(&self.0);
        files
            .now
            .iter()
            .map(|(path, id)| (path.clone(), files.text(Some(id)).unwrap_or_default()))
            .collect()
    }
}

#[async_trait]
impl Workspace for MemoryWorkspace {
    async fn project(&self) -> Result<PathBuf, BoxError> {
        Ok(DIR.into())
    }

    async fn open(&self, _: Opening) -> Result<Box<dyn Tree>, BoxError> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Tree for MemoryWorkspace {
    fn location(&self) -> Location {
        Location::new(DIR)
    }

    async fn snapshot(&self, _: Capture<'_>) -> Result<Snapshot, BoxError> {
        let Files { now, name, snapshots, .. } = &mut *lock(&self.0);
        let name = name.get_or_insert_with(|| {
            let mut hash = Sha1::new();
            now.iter().for_each(|(path, id)| {
                [path, "\0", id].iter().for_each(|part| hash.update(part.as_bytes()))
            });
            let name: Arc<str> = hash.hexdigest().into();
            snapshots.insert(Arc::clone(&name), Arc::clone(now));
            name
        });
        Ok(Snapshot::new(Arc::clone(name)))
    }

    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        let files = lock(&self.0);
        let mut diff = Diff::between(files.listing(from)?, files.listing(to)?);
        diff.patch = Some(diff.changes.iter().map(|change| files.patch(change)).collect());
        Ok(diff)
    }

    async fn restore(&self, restore: Restore<'_>) -> Result<Option<String>, BoxError> {
        let files = &mut *lock(&self.0);
        let diff = Diff::between(files.listing(restore.from)?, files.listing(restore.to)?);
        for change in diff.changes.iter().filter(|change| restore.covers(&change.path)) {
            let content = change.after.as_ref().and_then(|id| files.contents.get(id)).cloned();
            files.set(&change.path, content.as_deref());
        }
        Ok(Some(format!("snapshot {:.8}", restore.from.tree)))
    }

    async fn accept(&self, accept: Accept<'_>) -> Result<Snapshot, BoxError> {
        let Files { now, contents, snapshots, .. } = &mut *lock(&self.0);
        if snapshots.len() > 64 {
            let needed = || accept.keep.iter().chain([&accept.snapshot]);
            snapshots.retain(|name, _| needed().any(|snapshot| snapshot.tree == *name));
            let held: HashSet<&String> =
                snapshots.values().chain([&*now]).flat_map(|listing| listing.values()).collect();
            contents.retain(|id, _| held.contains(id));
        }
        Ok(accept.snapshot.clone())
    }

    async fn read_at(
        &self,
        snapshot: &Snapshot,
        path: &str,
    ) -> Result<Option<StoredFile>, BoxError> {
        let files = lock(&self.0);
        let content = files.listing(snapshot)?.get(path).and_then(|id| files.contents.get(id));
        Ok(content.cloned().map(StoredFile::new))
    }

    async fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, BoxError> {
        let files = lock(&self.0);
        Ok(files.now.get(&*path.to_string_lossy()).and_then(|id| files.contents.get(id)).cloned())
    }

    async fn write(&self, path: &Path, content: Option<&[u8]>) -> Result<(), BoxError> {
        lock(&self.0).set(&path.to_string_lossy(), content);
        Ok(())
    }
}
