#![expect(clippy::expect_used, reason = "these functions are tests")]

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use ralph_process::{Environment, Supervisor};
use ralph_support::fs::LazyDir;
use ralph_support::{BoxError, lock};

use crate::{
    Accept, Author, Capability, Capture, CheckoutFiles, CheckoutRequest, Combine, LineKind,
    Location, MergeError, MergeStyle, Opening, Overlay, Restore, RunId, RunWork, Snapshot, Tree,
    Workspace, patch_lines,
};

/// The files that the suite writes.
const FILES: [&str; 4] = ["changed.txt", "notes.txt", "removed.txt", "sub dir/added é.txt"];
const CHANGED: &str = FILES[0];
const NOTES: &str = FILES[1];
const REMOVED: &str = FILES[2];
const ADDED: &str = FILES[3];

const START: &str = "same\nstart\n";
const LATER: &str = "same\nlater\n";

/// Checks the contracts of [`Workspace`] and [`Tree`].
///
/// Each call of `connect` must give a workspace on the same project, as another process would get.
/// The suite writes files in it and merges into its branch, so give it a scratch project.
///
/// Returns, and prints, the optional powers that it skipped because the workspace lacks them.
///
/// # Panics
///
/// At the first breach.
pub async fn workspace<W: Workspace>(connect: impl Fn() -> W) -> Vec<&'static str> {
    let skipped = check_all(connect).await;
    if !skipped.is_empty() {
        eprintln!("Not checked, since the workspace lacks it: {}", skipped.join(", "));
    }
    skipped
}

const OPTIONAL: [(Capability, &str); 7] = [
    (Capability::Changes, "changes"),
    (Capability::Patches, "patches"),
    (Capability::Commits, "commits"),
    (Capability::History, "history"),
    (Capability::Checkout, "checkout"),
    (Capability::FreshCheckout, "fresh checkout"),
    (Capability::Lanes, "lanes"),
];

async fn check_all<W: Workspace>(connect: impl Fn() -> W) -> Vec<&'static str> {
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
    let capabilities = tree.capabilities();
    let can = |capability: Capability| capabilities.contains(&capability);
    let mut skipped: Vec<&str> =
        OPTIONAL.iter().filter(|(power, _)| !can(*power)).map(|(_, name)| *name).collect();
    assert!(
        can(Capability::FreshCheckout) || !connect().has_branch(),
        "a workspace with a branch can make a fresh checkout"
    );
    if !can(Capability::Changes) {
        assert_eq!(capabilities, [], "a tree that sees no changes can do nothing else");
        return [skipped, vec!["restore", "merge"]].concat();
    }
    runs_commands_in_the_tree(&*tree);

    for file in [CHANGED, NOTES, REMOVED] {
        write(&*tree, file, Some(START)).await;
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
    if can(Capability::Patches) {
        makes_a_patch(&*tree, &start, &accepted).await;
    }
    if can(Capability::Commits) {
        names_its_commit(&*tree, &accepted).await;
    }
    if can(Capability::History) {
        keeps_earlier_content(&*tree, &start, &accepted).await;
    }
    for (power, fresh) in [(Capability::Checkout, false), (Capability::FreshCheckout, true)] {
        if can(power) {
            checks_out(&*tree, &accepted, fresh).await;
        }
    }
    let accepted = match can(Capability::Lanes) {
        true => merges_lanes(&*tree, &start, &accepted).await,
        false => accepted,
    };
    if !restores_or_changes_nothing(&*tree, &accepted).await {
        skipped.push("restore");
    }
    tree.close().await.expect("closing the tree");
    drop(tree);
    if !merges_into_the_users_branch(&connect(), location, start, accepted).await {
        skipped.push("merge");
    }
    skipped
}

fn runs_commands_in_the_tree(tree: &dyn Tree) {
    let (dir, equipped) =
        (tree.location().dir, tree.equip(&Supervisor::new("/", Environment::inherit())));
    assert_eq!(equipped.dir(), dir, "commands run in the tree");
    assert!(
        equipped.mounts().write.iter().any(|top| dir.starts_with(top)),
        "a sandbox is asked to let them write there"
    );
    let for_hook = tree.equip_hook(&equipped, "/elsewhere".as_ref());
    assert_eq!(for_hook.dir(), dir, "without a sandbox, hooks run in the tree");
}

async fn makes_a_patch(tree: &dyn Tree, start: &Snapshot, work: &Snapshot) {
    let patch = tree
        .diff(start, work)
        .await
        .expect("comparing snapshots")
        .patch
        .expect("a diff has a patch");
    let edits = patch_lines(&patch).filter(|line| {
        line.path.ends_with(CHANGED) && matches!(line.kind, LineKind::Added | LineKind::Removed)
    });
    assert_eq!(
        edits.map(|line| line.text).collect::<Vec<_>>(),
        ["-start", "+later"],
        "a patch marks only the lines that changed"
    );
}

async fn names_its_commit(tree: &dyn Tree, accepted: &Snapshot) {
    assert!(accepted.head.is_some(), "a snapshot says where version control stood");
    if tree.location().branch.is_some() {
        assert!(accepted.is_committed(), "a run with a branch commits its accepted work");
        let tip = tree.branch_tip().await.expect("finding the branch");
        assert_eq!(tip.as_deref(), accepted.commit(), "the branch is at the accepted work");
    }
}

async fn keeps_earlier_content(tree: &dyn Tree, start: &Snapshot, work: &Snapshot) {
    let files = tree
        .files_at(start)
        .await
        .expect("listing a snapshot")
        .expect("a snapshot has a list of files");
    let has = |file: &str| files.iter().any(|listed| listed == file);
    assert!(has(REMOVED) && !has(ADDED), "a snapshot lists the files that it had: {files:?}");
    let removed = tree.read_at(start, REMOVED).await.expect("reading a snapshot");
    assert_eq!(
        removed.map(|file| file.content),
        Some(START.into()),
        "a removed file can still be read"
    );
    assert_eq!(
        tree.read_at(work, REMOVED).await.expect("reading a snapshot"),
        None,
        "a missing file is no error"
    );
}

async fn checks_out(tree: &dyn Tree, accepted: &Snapshot, fresh: bool) {
    let scratch = LazyDir::default();
    ralph_support::fs::private_dir(scratch.path()).expect("a scratch directory");
    let parent = scratch.path().canonicalize().expect("a scratch directory");
    let top = parent.join("checkout/first");
    let made = tree.check_out(CheckoutRequest::new(accepted, &top, fresh)).await;
    let made = made.expect("making a checkout").expect("there is a checkout");
    let on_disk = Overlay::new(top, made.supervisor.dir().into(), parent.join("originals"));
    let files: Arc<Mutex<dyn CheckoutFiles>> = made.files.unwrap_or(Arc::new(Mutex::new(on_disk)));
    let content = |file: &str| lock(&files).read(file).expect("reading the checkout");
    assert_eq!(
        (content(CHANGED), content(REMOVED)),
        (Some(LATER.into()), None),
        "a checkout has the accepted work"
    );
    lock(&files).replace(CHANGED, None).expect("changing the checkout");
    assert_eq!(content(CHANGED), None, "a checkout can be changed");
    assert_eq!(read(tree, CHANGED).await.as_deref(), Some(LATER), "that leaves the tree as it is");
    lock(&files).undo().expect("taking the change back");
    assert_eq!(content(CHANGED), Some(LATER.into()), "the change can be taken back");
}

/// Two lanes change the same line. Returns the accepted snapshot after the first was merged.
async fn merges_lanes(tree: &dyn Tree, start: &Snapshot, accepted: &Snapshot) -> Snapshot {
    let run: RunId = "first".parse().expect("a valid name");
    let (no_files, mut conflicts) = (BTreeMap::new(), Vec::new());
    for number in [1, 2] {
        let (name, scratch) = (run.lane(number), LazyDir::default());
        let workspace = tree.fork(accepted).expect("a lane has a workspace");
        let lane = open(&workspace, name.as_str(), &scratch, None).await.expect("opening a lane");
        let base = accept(&*lane, &snapshot(&*lane, Author::User, None).await, &[]).await;
        assert_eq!(base.tree, accepted.tree, "a lane starts from the accepted work");
        write(&*lane, ADDED, Some(&format!("lane {number}"))).await;
        let work =
            accept(&*lane, &snapshot(&*lane, Author::Agent, Some(&base)).await, &[&base]).await;
        drop(lane);
        let request = Combine::new(Some((&base, &work)), &no_files, "a lane", false);
        conflicts.push(tree.combine(request).await.expect("merging a lane"));
        tree.remove_fork(&name).await.expect("removing a lane");
    }
    assert_eq!(conflicts, [vec![], vec![ADDED]], "only the second lane conflicts");
    assert_eq!(read(tree, ADDED).await.as_deref(), Some("lane 1"), "a conflict changes nothing");
    accept(tree, &snapshot(tree, Author::Agent, Some(accepted)).await, &[start, accepted]).await
}

/// Returns whether the workspace can merge.
async fn merges_into_the_users_branch(
    workspace: &impl Workspace,
    location: Location,
    start: Snapshot,
    accepted: Snapshot,
) -> bool {
    let mut run = RunWork::new("first".parse().expect("a valid name"));
    (run.location, run.start, run.accepted) = (Some(location), Some(start), Some(accepted));
    let supervisor = Supervisor::new(
        workspace.project().await.expect("finding the project"),
        Environment::inherit(),
    );
    let prepare =
        async || workspace.prepare_merge(run.clone(), MergeStyle::Commits, &supervisor).await;
    match prepare().await {
        Err(MergeError::NoBranch) => return false,
        prepared => drop(prepared.expect("preparing a merge")),
    }
    let merge = prepare().await.expect("a merge that is dropped changes nothing");
    let merged = snapshot(&*merge, Author::User, None).await;
    let file = merge.read_at(&merged, CHANGED).await.expect("reading the merged result");
    assert_eq!(file.map(|file| file.content), Some(LATER.into()), "the merged result has the work");
    merge.finish().await.expect("finishing a merge");
    assert!(matches!(prepare().await, Err(MergeError::NothingToMerge)), "work is merged once");
    true
}

async fn reads_what_was_written(tree: &dyn Tree) {
    assert_eq!(read(tree, ADDED).await, None, "a missing file is no error");
    write(tree, ADDED, Some("one\r\n")).await;
    assert_eq!(read(tree, ADDED).await.as_deref(), Some("one\r\n"), "a file is kept byte for byte");
    write(tree, ADDED, None).await;
    assert_eq!(read(tree, ADDED).await, None, "writing nothing removes a file");
}

async fn sees_every_kind_of_change(tree: &dyn Tree, start: &Snapshot) -> Snapshot {
    write(tree, CHANGED, Some(START)).await;
    let same = snapshot(tree, Author::Agent, Some(start)).await;
    assert_eq!(same.tree, start.tree, "the same content has the same name");

    // The length stays the same, and so may the time of the change.
    write(tree, CHANGED, Some(LATER)).await;
    write(tree, REMOVED, None).await;
    write(tree, ADDED, Some(LATER)).await;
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

/// Returns whether the tree can restore.
async fn restores_or_changes_nothing(tree: &dyn Tree, accepted: &Snapshot) -> bool {
    for file in FILES {
        write(tree, file, Some("unwanted")).await;
    }
    let before = snapshot(tree, Author::Agent, Some(accepted)).await;
    let paths = [CHANGED.to_owned()];
    let request = Restore::only(&before, accepted, &paths, 1);
    let saved = tree.restore(request).await.expect("restoring one file");
    let after = snapshot(tree, Author::Agent, Some(accepted)).await;
    if saved.is_none() {
        assert_eq!(after.tree, before.tree, "a tree that cannot restore changes nothing");
        return false;
    }
    assert_eq!(changed(tree, &before, &after).await, [CHANGED], "only the named file is restored");

    let paths = [NOTES.to_owned()];
    let request = Restore::all_but(&after, accepted, &paths, 2);
    // The second time stands for a resume after a crash in the middle of the first.
    for _ in 0..2 {
        if tree.restore(request).await.expect("restoring the whole tree").is_none() {
            return false;
        }
    }
    let undone = snapshot(tree, Author::Agent, Some(accepted)).await;
    assert_eq!(changed(tree, accepted, &undone).await, [NOTES], "all but the kept file is undone");
    true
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
