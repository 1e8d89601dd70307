use ralph_core::prelude::*;

use crate::support::*;

/// A small file system, unmounted when dropped. Making one needs root, as CI has.
struct Disk<'a>(&'a Project);

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        self.0.sh("umount -l ../state");
    }
}

#[tokio::test]
async fn a_full_disk_is_a_clear_error_and_the_run_resumes_with_its_work() {
    let project = Project::git("");
    project.sh("mkdir ../state; mount -t tmpfs -o size=2m tmpfs ../state");
    let _disk = Disk(&project);
    let agent =
        shell(&["echo kept > one; cat /dev/zero > ../../filler || true; seq 9999", "touch two"]);
    let builder = || {
        project
            .in_clone(agent.clone())
            .gate(CommandGate::shell("test -e two"))
            .store(project.store())
    };

    assert_has(
        &builder().start().await.unwrap().run().await.unwrap_err().to_string(),
        "No space left",
    );
    project.sh("rm ../state/filler");
    assert!(builder().resume(&run()).await.unwrap().run().await.unwrap().is_completed());
    assert_eq!(project.sh("git show ralph/night:one"), "kept");
}

#[tokio::test]
async fn a_merge_on_a_full_disk_changes_nothing_and_works_once_there_is_room() {
    let mut project = Project::git("echo old > small");
    project.sh("mkdir ../disk; mount -t tmpfs -o size=4m tmpfs ../disk; cp -r . ../disk/project");
    project.dir = project.path("disk/project");
    let (state, agent) =
        (project.root.path().join("state"), shell(&["echo new > small; yes | head -c 2M > z"]));
    let builder = || {
        let workspace = Git::private(&project.dir).under(&state);
        project
            .on(workspace, agent.clone())
            .gate(CommandGate::shell("test -e z"))
            .store(FileStore::new(&state))
    };
    let outcome = finish(builder()).await;
    let before = project.sh("head -c 3M /dev/zero > ../filler") + &project.fingerprint();
    let refused = builder().merge(&run()).await;
    let after = project.sh("rm ../filler") + &project.fingerprint();
    let merged = builder().merge(&run()).await;
    let files = project.sh("cat small; git status -s; cd /; umount -l \"$OLDPWD/..\"");

    assert!(outcome.verified && refused.is_err() && merged.is_ok(), "{refused:?} {merged:?}");
    assert_eq!((after, files.as_str()), (before, "new"));
}
