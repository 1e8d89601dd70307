//! Each workspace keeps the contract, also after a kill.

use std::path::{Path, PathBuf};

use ralph_core::prelude::*;
use ralph_core::run::{Location, Snapshot};
use ralph_core::testing::{MemoryWorkspace, conformance, misbehaving};
use ralph_core::workspace::{Capture, Diff, Directory, Opening, Restore, Tree, Workspace};

use crate::support::*;

#[tokio::test]
async fn the_built_in_workspaces_conform_and_skip_only_what_they_lack() {
    let project = Project::git("");
    assert_eq!(conformance::workspace(|| project.private_clone()).await, [""; 0]);
    let project = Project::git("");
    assert_eq!(conformance::workspace(|| project.linked_worktree()).await, [""; 0]);
    let project = Project::git("");
    let skipped = conformance::workspace(|| Git::in_place(&project.dir)).await;
    assert_eq!(skipped, ["lanes", "merge"]);
    let project = Project::plain();
    let skipped = conformance::workspace(|| Directory::new(&project.dir)).await;
    assert_eq!(skipped, ["patches", "commits", "history", "lanes", "restore", "merge"]);
    let memory = MemoryWorkspace::new();
    assert_eq!(
        conformance::workspace(|| memory.clone()).await,
        ["commits", "fresh checkout", "merge"]
    );
}

#[tokio::test]
async fn what_a_killed_git_leaves_does_not_fail_a_resume() {
    for is_linked in [false, true] {
        let project = Project::git("mkdir specs; echo strict > specs/a");
        let agent = shell(&["touch one", "echo lax > specs/a", "touch done"]);
        let builder = |most| {
            let workspace =
                if is_linked { project.linked_worktree() } else { project.private_clone() };
            project
                .on(workspace, agent.clone())
                .gate(CommandGate::shell("touch output; test -e done"))
                .standard_guards()
                .store(project.store())
                .stop_when(MaxIterations::new(most))
        };
        let dir = finish(builder(1)).await.location.unwrap().dir;
        let ref_locks = "cd \"$(git rev-parse --git-common-dir)\"; mkdir -p refs/ralph/night
            touch packed-refs.lock packed-refs.new refs/ralph/night/rejected-2.lock refs/heads/ralph/night.lock";
        project.sh_in(&dir, "cd \"$(git rev-parse --git-dir)\"; touch index.lock ORIG_HEAD.lock");
        project.sh_in(&dir, ref_locks);
        project.sh(&format!(": > ../state/night/scratch/tree/generated.json; {ref_locks}"));
        assert!(builder(3).resume(&run()).await.unwrap().run().await.unwrap().verified);
        assert_eq!(project.sh("find .. -name '*.lock' -o -name '*.new'"), "");
        assert_eq!(project.sh("git show refs/ralph/night/rejected-2:specs/a"), "lax");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_lock_of_a_commit_that_the_user_is_writing_is_left_alone() {
    let project = Project::git("echo 1 > mine");
    let builder = project.in_place(shell(&["touch work"])).stop_when(MaxIterations::new(1));
    let opened = builder.start().await.unwrap();
    // Here `log` is a message, and not the subcommand that takes no lock.
    project.sh("echo 2 > mine; mkfifo ../message
        GIT_EDITOR='cat ../message >' git -C . commit -aem log > ../committed 2>&1 &");
    eventually("git has its lock", || project.dir.join(".git/index.lock").exists()).await;
    let _ = opened.run().await.unwrap();
    project.sh("echo 'My commit' > ../message");
    eventually("the commit is made", || project.sh("cat ../committed").contains("My commit")).await;
    assert_eq!(project.sh("git status --short mine"), "");
}

/// Says that it has restored files, and has not.
#[derive(Clone)]
struct Stubborn(MemoryWorkspace);

#[async_trait]
impl Workspace for Stubborn {
    async fn project(&self) -> Result<PathBuf, BoxError> {
        self.0.project().await
    }
    async fn open(&self, _: Opening) -> Result<Box<dyn Tree>, BoxError> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Tree for Stubborn {
    fn location(&self) -> Location {
        self.0.location()
    }
    async fn snapshot(&self, capture: Capture<'_>) -> Result<Snapshot, BoxError> {
        self.0.snapshot(capture).await
    }
    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        self.0.diff(from, to).await
    }
    async fn restore(&self, _: Restore<'_>) -> Result<Option<String>, BoxError> {
        Ok(Some("nowhere".into()))
    }
    async fn write(&self, path: &Path, content: Option<&[u8]>) -> Result<(), BoxError> {
        self.0.write(path, content).await
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_cannot_be_undone_is_never_accepted() {
    let workspace = Stubborn(MemoryWorkspace::new().with_file("specs/a", "strict"));
    let cheat = misbehaving::tamperer("specs/a", "lax");
    let builder = Loop::builder(cheat, Prompt::text("Go."), workspace);
    let (outcome, state) = history(builder.until(Promise::new("DONE")).standard_guards()).await;
    assert_eq!(outcome.reason, Reason::NoProgress);
    assert!(state.attempts().iter().all(|attempt| attempt.judgement.rejected));
    assert_eq!(state.accepted(), state.start());
}
