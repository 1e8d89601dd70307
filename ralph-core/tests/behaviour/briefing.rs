//! What the agent is told besides its prompt.

use ralph_core::prelude::*;
use ralph_core::testing::{MockGate, ScriptedAgent, Turn};

use crate::support::*;

#[tokio::test]
async fn the_brief_names_the_checks_the_pins_the_first_failure_and_how_to_ask() {
    for is_on in [false, true] {
        let project =
            Project::git(r"printf '%s\n' 'printf \\033[31mred\\033[0m; exit 1' > check.sh");
        let agent = shell(&["touch a", "touch b"]);
        let builder = project.in_clone(agent.clone()).gate(CommandGate::shell("sh check.sh"));
        let _ =
            finish(builder.standard_guards().brief(is_on).stop_when(MaxIterations::new(2))).await;
        let prompts = agent.prompts();
        assert!(!prompts.concat().contains('\x1b') && prompts[1].contains("red"));
        if !is_on {
            assert_eq!(prompts[0], PROMPT);
            continue;
        }
        assert!(prompts[0].starts_with(PROMPT));
        for part in [
            "must pass: `sh check.sh`",
            "undone: PROMPT.md, check.sh",
            "Fails at the start",
            "<ask>",
        ] {
            assert_has(&prompts[0], part);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_brief_says_why_a_promise_did_not_count_and_its_echo_asks_nothing() {
    let turns = [
        Turn::new().say("So <promise>DONE</promise> is due."),
        Turn::new().echo(),
        Turn::new().promise("DONE"),
    ];
    let agent = ScriptedAgent::new(turns);
    let outcome = finish(in_memory(agent.clone()).until(Promise::new("DONE")).brief(true)).await;
    assert_eq!((outcome.reason, outcome.iterations), (Reason::Done, 3));
    assert_has(&agent.prompts()[1], "promise did not count");
}

#[tokio::test(start_paused = true)]
async fn a_user_can_add_text_for_each_iteration() {
    let agent = busy(|turn| turn);
    let builder = in_memory(agent.clone()).gate(MockGate::failing("No.")).feedback(false);
    let builder =
        builder.add_to_prompt(|state| Some(format!("{} so far.", state.attempts().len())));
    let _ = finish(builder.stop_when(MaxIterations::new(2))).await;
    assert_eq!(agent.prompts()[1], format!("{PROMPT}\n\n1 so far.\n"));
}

#[tokio::test]
async fn a_plan_restore_keeps_honest_ticks() {
    let project = Project::git(r"printf -- '- [ ] Easy\n- [ ] Hard\n' > PLAN.md");
    let builder = project.in_clone(shell(&["touch easy; echo '- [x] Easy' > PLAN.md"]));
    let builder = builder.until(Plan::file("PLAN.md")).standard_guards();
    assert!(!finish(builder.stop_when(MaxIterations::new(1))).await.is_completed());
    assert_eq!(project.sh("git show ralph/night:PLAN.md"), "- [x] Easy\n- [ ] Hard");
}
