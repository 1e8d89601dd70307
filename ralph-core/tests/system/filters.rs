//! Repositories whose files pass through Git LFS or git-crypt, and a real editable install.

use ralph_core::prelude::*;
use ralph_core::process::Environment;

use crate::support::*;

#[tokio::test]
async fn large_files_come_along_and_new_ones_reach_the_user() {
    let project = Project::git(
        "git lfs install > /dev/null; git lfs track '*.bin' > /dev/null; echo old > a.bin",
    );
    let builder =
        project.in_clone(shell(&["cat a.bin a.bin > b.bin; git add b.bin; git commit -qm Large"]));
    let outcome =
        finish(builder.gate(CommandGate::shell("grep -q old b.bin")).standard_guards()).await;
    assert!(outcome.verified, "{outcome}");
    assert_has(&project.sh("git show ralph/night:b.bin"), "git-lfs");
    assert_eq!(project.sh("rm -rf ../state; git merge -q ralph/night; cat b.bin"), "old\nold");
}

#[tokio::test]
async fn encrypted_files_are_plain_for_the_agent_and_encrypted_on_the_branch() {
    for is_linked in [false, true] {
        let project = Project::git(
            "git-crypt init; echo 'secret filter=git-crypt' > .gitattributes; echo one > secret",
        );
        let workspace = if is_linked { project.linked_worktree() } else { project.private_clone() };
        let builder = project.on(workspace, shell(&["echo two >> secret"])).standard_guards();
        assert!(
            finish(builder.gate(CommandGate::shell("test \"$(xargs < secret)\" = 'one two'")))
                .await
                .verified
        );
        assert_has(&project.sh("git cat-file blob ralph/night:secret"), "GITCRYPT");
    }
}

#[tokio::test]
async fn with_an_editable_install_python_imports_the_runs_code() {
    let project = Project::git(
        "mkdir -p src/app; echo 'N = 1' > src/app/__init__.py; printf '.venv\\n' > .gitignore",
    );
    project.sh(r#"/usr/bin/python3 -m venv --without-pip .venv; echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/app.pth""#);
    let path = format!("{}/.venv/bin:{}", project.dir.display(), std::env::var("PATH").unwrap());
    let vars = project.vars().into_iter().chain([("PATH".into(), path)]);
    let builder = project.in_clone(shell(&["echo 'N = 22' > src/app/__init__.py"]));
    let builder = builder.environment(Environment::from_vars(vars)).standard_guards();
    assert!(
        finish(builder.gate(CommandGate::shell("python3 -c 'import app; assert app.N == 22'")))
            .await
            .verified
    );
}
