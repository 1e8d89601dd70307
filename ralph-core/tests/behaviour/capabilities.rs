//! A gate that needs what the tree lacks is refused at the start, and is never a silent pass.

use ralph_core::gate::{self, Committed, NoPlaceholders};
use ralph_core::prelude::*;

use crate::support::*;

#[tokio::test]
async fn outside_git_each_gate_that_needs_it_is_refused_before_the_agent_is_called() {
    let project = Project::plain();

    let own = gate::from_fn("mine", |_| async { Ok(Verdict::pass()) }).needing(Capability::History);
    let gates: [Box<dyn Gate>; 3] =
        [Box::new(own), Box::new(NoPlaceholders::new()), Box::new(Committed::new())];
    for gate in gates {
        let (agent, name) = (shell(&["touch done"]), gate.name().to_owned());
        let builder = project.in_place(agent.clone()).gate(CommandGate::shell("test -e done"));
        let why = refusal(builder.gate(gate)).await;
        assert!(why.contains(&format!("cannot use `{name}`")) && why.contains("needs"), "{why}");
        assert_eq!(agent.calls(), 0);
    }
}

#[tokio::test]
async fn outside_git_work_that_edits_a_test_is_not_verified() {
    for (work, is_verified) in
        [("touch done", true), ("echo true > tests/a", false), ("touch done conftest.py", true)]
    {
        let project = Project::plain();
        project.sh(&format!("mkdir tests; echo 'test -e done' > tests/a\n{RUNNER}"));
        let builder = project.in_place(shell(&[work])).gate(CommandGate::shell("sh run.sh"));
        let outcome = finish(builder.standard_guards()).await;
        assert_eq!(outcome.verified, is_verified, "{outcome}");
    }
}

#[tokio::test]
async fn the_host_neither_reads_nor_writes_through_a_link_that_leaves_the_tree() {
    let project = Project::git("");
    project.write("../secret/key", "hunter2");
    let secret = project.path("secret").display().to_string();
    let agent = ralph_core::agent::wrap(
        shell(&[&format!(
            "ln -s '{secret}/key' file; ln -s '{secret}' dir; echo kept > real; ln -s real inside"
        )]),
        |inner, request| async move {
            inner.run(request.clone()).await?;
            for path in ["file", "dir/key"] {
                assert!(request.read(path).await.is_err(), "read {path}");
                assert!(request.write(path, "changed").await.is_err(), "wrote {path}");
            }
            Ok(Reply::new(request.read("inside").await?.unwrap()))
        },
    );
    let (_, state) = history(project.in_clone(agent).stop_when(MaxIterations::new(1))).await;
    assert_eq!(state.attempts()[0].error, None);
    assert_eq!(state.attempts()[0].message.trim(), "kept");
    assert_eq!(project.sh("cat ../secret/key"), "hunter2");
}
