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
