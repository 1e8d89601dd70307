//! Questions from agents and gates, and a person's approval.

use ralph_core::LoopBuilder;
use ralph_core::gate::Approval;
use ralph_core::prelude::*;
use ralph_core::run::MessageError;
use ralph_core::store::MemoryStore;
use ralph_core::testing::{MemoryWorkspace, MockGate, ScriptedAgent, Turn};

use crate::support::*;

struct Scene {
    agent: ScriptedAgent,
    files: MemoryWorkspace,
    store: MemoryStore,
}

impl Scene {
    fn new(turns: impl IntoIterator<Item = Turn>) -> Self {
        let files = MemoryWorkspace::new().with_file("PLAN.md", "- [ ] Prices\n- [ ] Docs\n");
        Self { agent: ScriptedAgent::new(turns), files, store: MemoryStore::new() }
    }

    fn builder(&self) -> LoopBuilder {
        let builder = Loop::builder(self.agent.clone(), Prompt::text("Go."), self.files.clone());
        builder.store(self.store.clone()).standard_guards().id(run())
    }

    async fn state(&self) -> RunState {
        self.store.state(&run()).await.unwrap()
    }

    async fn answer(&self, text: &str) {
        self.store
            .post(&run(), &Message::answer(&self.state().await, text).unwrap())
            .await
            .unwrap();
    }
}

async fn resume(builder: LoopBuilder) -> Outcome {
    builder.resume(&run()).await.unwrap().run().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn other_items_go_on_and_the_answer_reopens_the_one_that_waited() {
    let scene = Scene::new([
        Turn::new()
            .edit("PLAN.md", "- [!] Prices\n  No currency.\n- [ ] Docs\n")
            .say("<ask>Cents?</ask>"),
        Turn::new().edit("PLAN.md", "- [!] Prices\n  No currency.\n- [x] Docs\n").edit("docs", "1"),
        Turn::new().edit("PLAN.md", "- [x] Prices\n- [x] Docs\n").edit("prices", "1"),
    ]);
    let builder = || scene.builder().until(Plan::file("PLAN.md"));
    let stopped = finish(builder()).await;
    assert_eq!(
        (stopped.status(), stopped.reason, stopped.iterations),
        (Status::Blocked, Reason::Question, 2)
    );
    let summary = scene.state().await.summary(false);
    assert_eq!(
        (summary.questions, summary.blocked),
        (vec!["Cents?".into()], vec!["Prices: No currency.".into()])
    );
    assert_eq!((resume(builder()).await.reason, scene.agent.calls()), (Reason::Question, 2));

    scene.answer("Whole cents.").await;
    assert_eq!(resume(builder()).await.reason, Reason::Done);
    assert_has(&scene.agent.prompts()[2], "## Question\n\nCents?\n\n## Answer\n\nWhole cents.");
    assert_eq!(Message::answer(&scene.state().await, "Again"), Err(MessageError::NoQuestion));
}

#[tokio::test(start_paused = true)]
async fn a_run_with_an_open_question_does_not_complete() {
    let scene = Scene::new([Turn::new().edit("done", "").say("<ask>Is that all?</ask>")]);
    let outcome = finish(scene.builder().gate(MockGate::needs_file("done"))).await;
    assert_eq!(outcome.reason, Reason::Question);
}

#[tokio::test(start_paused = true)]
async fn an_approval_takes_days_and_no_time_or_iteration() {
    let scene = Scene::new([Turn::new().edit("done", "1"), Turn::new().edit("done", "2")]);
    let builder = || {
        let builder = scene.builder().gate(MockGate::needs_file("done"));
        builder.gate(Approval::new("Ship it?")).stop_when(MaxTime::new(mins(60)))
    };
    assert_eq!(finish(builder()).await.reason, Reason::Question);
    scene.answer("No, make it 2.").await;
    assert_eq!(resume(builder()).await.reason, Reason::Question);
    assert_has(&scene.agent.prompts()[1], "No, make it 2.");

    tokio::time::advance(mins(3 * 24 * 60)).await;
    scene.answer("Yes").await;
    let outcome = resume(builder()).await;
    assert_eq!((outcome.verified, scene.agent.calls()), (true, 2), "{outcome}");
}

#[tokio::test]
async fn an_approval_covers_only_the_tree_that_was_approved() {
    let project = Project::git("");
    let gate = r#"test -e done || exit 1; test "$RALPH_ANSWER" = go || { echo '<ask>Go?</ask>'; exit 1; }"#;
    let agent = shell(&["touch done"]);
    let builder = || {
        let builder = project.in_clone(agent.clone()).gate(CommandGate::shell(gate));
        builder.standard_guards().store(project.store())
    };
    let answer = async || {
        let state = project.store().state(&run()).await.unwrap();
        project.store().post(&run(), &Message::answer(&state, "go").unwrap()).await.unwrap();
    };
    let dir = finish(builder()).await.location.unwrap().dir;
    answer().await;
    project.sh_in(&dir, "touch unseen");
    assert_eq!(resume(builder()).await.reason, Reason::Question);
    answer().await;
    let outcome = resume(builder()).await;
    assert_eq!((outcome.verified, agent.calls()), (true, 1), "{outcome}");
}
