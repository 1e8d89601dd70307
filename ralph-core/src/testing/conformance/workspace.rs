use std::path::Path;

use ralph_support::fs::LazyDir;

use crate::BoxError;
use crate::process::{Environment, Supervisor};
use crate::run::{Location, Snapshot};
use crate::workspace::{Accept, Author, Capture, Opening, Restore, Tree, Workspace};

/// The files that the suite writes.
const FILES: [&str; 4] = ["changed.txt", "notes.txt", "removed.txt", "sub dir/added é.txt"];
const CHANGED: &str = FILES[0];
const NOTES: &str = FILES[1];
const REMOVED: &str = FILES[2];
const ADDED: &str = FILES[3];

/// Checks the contracts of [`Workspace`] and [`Tree`].
///
/// Each call of `connect` must give a workspace on the same project, as another process would get.
/// The suite writes files in it, so give it a scratch project.
///
/// # Panics
///
/// At the first breach.
pub async fn workspace<W: Workspace>(connect: impl Fn() -> W) {
    let scratch = LazyDir::default();
    let tree = open(&connect(), "first", &scratch, None).await.expect("opening a new run");
    let location = tree.location();
    reads_what_was_written(&*tree).await;
    if location.dir.is_dir() {
        let other_scratch = LazyDir::default();
        if let Ok(other) = open(&connect(), "second", &other_scratch, None).await {
            assert_ne!(other.location().dir, location.dir, "two runs never share a tree");
            other.abandon().await.expect("abandoning a run");
        }
    }
    if !tree.sees_changes() {
        return;
    }

    for file in [CHANGED, NOTES, REMOVED] {
        write(&*tree, file, Some("start")).await;
    }
    let start = snapshot(&*tree, Author::User, None).await;
    let start = accept(&*tree, &start, &[]).await;
    let work = sees_every_kind_of_change(&*tree, &start).await;
    let accepted = accept(&*tree, &work, &[&start]).await;
    assert_eq!(accepted.tree, work.tree, "accepting work does not change it");
    drop(tree);

    let earlier = Some((location.clone(), accepted.clone()));
    let tree = open(&connect(), "first", &scratch, earlier).await.expect("opening the run again");
    assert_eq!(tree.location(), location, "a run finds its tree again");
    let found = snapshot(&*tree, Author::User, Some(&accepted)).await;
    assert_eq!(found.tree, accepted.tree, "the tree holds the accepted work");
    assert_eq!(changed(&*tree, &start, &found).await.len(), 3, "the first snapshot stays usable");
    restores_or_changes_nothing(&*tree, &accepted).await;
}

async fn reads_what_was_written(tree: &dyn Tree) {
    assert_eq!(read(tree, ADDED).await, None, "a missing file is no error");
    write(tree, ADDED, Some("one\r\n")).await;
    assert_eq!(read(tree, ADDED).await.as_deref(), Some("one\r\n"), "a file is kept byte for byte");
    write(tree, ADDED, None).await;
    assert_eq!(read(tree, ADDED).await, None, "writing nothing removes a file");
}

async fn sees_every_kind_of_change(tree: &dyn Tree, start: &Snapshot) -> Snapshot {
    write(tree, CHANGED, Some("start")).await;
    let same = snapshot(tree, Author::Agent, Some(start)).await;
    assert_eq!(same.tree, start.tree, "the same content has the same name");

    // The length stays the same, and so may the time of the change.
    write(tree, CHANGED, Some("later")).await;
    write(tree, REMOVED, None).await;
    write(tree, ADDED, Some("later")).await;
    let work = snapshot(tree, Author::Agent, Some(start)).await;
    let mut changes = tree.diff(start, &work).await.expect("comparing snapshots").changes;
    changes.sort_by(|one, other| one.path.cmp(&other.path));
    let found: Vec<(&str, bool, bool)> = changes
        .iter()
        .map(|change| (change.path.as_str(), change.before.is_some(), change.after.is_some()))
        .collect();
    let expected = [(CHANGED, true, true), (REMOVED, true, false), (ADDED, false, true)];
    assert_eq!(found, expected, "a diff lists each changed, removed and added file");
    work
}

async fn restores_or_changes_nothing(tree: &dyn Tree, accepted: &Snapshot) {
    for file in FILES {
        write(tree, file, Some("unwanted")).await;
    }
    let before = snapshot(tree, Author::Agent, Some(accepted)).await;
    let paths = [CHANGED.to_owned()];
    let request = Restore::only(&before, accepted, &paths, 1);
    let saved = tree.restore(request).await.expect("restoring one file");
    let after = snapshot(tree, Author::Agent, Some(accepted)).await;
    if saved.is_none() {
        return assert_eq!(after.tree, before.tree, "a tree that cannot restore changes nothing");
    }
    assert_eq!(changed(tree, &before, &after).await, [CHANGED], "only the named file is restored");

    let paths = [NOTES.to_owned()];
    let request = Restore::all_but(&after, accepted, &paths, 2);
    // The second time stands for a resume after a crash in the middle of the first.
    for _ in 0..2 {
        if tree.restore(request).await.expect("restoring the whole tree").is_none() {
            return;
        }
    }
    let undone = snapshot(tree, Author::Agent, Some(accepted)).await;
    assert_eq!(changed(tree, accepted, &undone).await, [NOTES], "all but the kept file is undone");
}

async fn open(
    workspace: &impl Workspace,
    run: &str,
    scratch: &LazyDir,
    earlier: Option<(Location, Snapshot)>,
) -> Result<Box<dyn Tree>, BoxError> {
    let project = workspace.project().await.expect("finding the project");
    assert!(project.is_absolute(), "the project's path is absolute");
    let supervisor = Supervisor::new(project, Environment::inherit());
    let mut opening = Opening::new(run.parse().expect("a valid name"), supervisor, scratch.path())
        .watching(FILES.map(str::to_owned).into());
    if earlier.is_some() {
        opening = opening.resuming(earlier);
    }
    workspace.open(opening).await
}

async fn write(tree: &dyn Tree, file: &str, content: Option<&str>) {
    tree.write(Path::new(file), content.map(str::as_bytes)).await.expect("writing a file");
}

async fn read(tree: &dyn Tree, file: &str) -> Option<String> {
    let content = tree.read(Path::new(file)).await.expect("reading a file")?;
    Some(String::from_utf8_lossy(&content).into_owned())
}

async fn snapshot(tree: &dyn Tree, by: Author, previous: Option<&Snapshot>) -> Snapshot {
    tree.snapshot(Capture::new(by, previous)).await.expect("taking a snapshot")
}

async fn accept(tree: &dyn Tree, snapshot: &Snapshot, keep: &[&Snapshot]) -> Snapshot {
    tree.accept(Accept::new(snapshot, keep, Some("work"))).await.expect("accepting work")
}

async fn changed(tree: &dyn Tree, from: &Snapshot, to: &Snapshot) -> Vec<String> {
    let changes = tree.diff(from, to).await.expect("comparing snapshots").changes;
    changes.into_iter().map(|change| change.path).collect()
}
