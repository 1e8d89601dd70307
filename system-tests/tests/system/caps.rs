//! How far each CLI goes past a cap within one turn, and whether the totals are what the model has served.

use ralph_core::agent::ErrorKind;
use ralph_core::policy::{MaxContext, MaxTokens};
use ralph_core::prelude::*;
use ralph_core::run::{Cost, Tokens};
use ralph_core::testing::Played;
use ralph_harness_codex::Codex;

use crate::model::Script;
use crate::rig::{Cli, Rig, tool};

/// What each response costs at the rig's prices.
const PRICE: f64 = 0.00213;

/// Each gives a cap the time that a real model's response takes.
fn slow_commands() -> Vec<String> {
    (0..12).map(|number| format!("sleep 3; echo {number}")).collect()
}

/// Codex's default model is the one with subagents.
fn agent(rig: &Rig) -> Box<dyn Agent> {
    match rig.cli {
        Cli::Codex => {
            Box::new(Codex::new().program(tool("codex")).prices("3,15,0.3".parse().unwrap()))
        }
        _ => rig.with_access(Access::Workspace),
    }
}

/// How many responses were bought under a cap that the second one passes.
async fn responses_under_a_cap(cli: Cli, script: Script) -> usize {
    let rig = Rig::new(cli, script).await;
    let builder = rig.builder(agent(&rig));
    let builder = match cli {
        Cli::Claude => builder.stop_when(MaxTokens::new(1500)),
        _ => builder.stop_when(MaxCost::usd(1.5 * PRICE)),
    };
    assert_eq!(Played::once(builder).await.attempt.error_kind(), Some(ErrorKind::Budget));
    let bought = rig.model.asked().len();
    println!("{cli:?} bought {bought} responses");
    bought
}

#[tokio::test]
async fn each_cli_is_cut_off_within_a_response_of_the_cap() {
    for cli in [Cli::Claude, Cli::Codex, Cli::OpenCode] {
        assert!(
            responses_under_a_cap(cli, Script::Commands(slow_commands())).await <= 3,
            "{cli:?}"
        );
    }
}

#[tokio::test]
async fn a_subagent_is_cut_off_at_the_cap() {
    assert!(responses_under_a_cap(Cli::Codex, Script::Delegate(slow_commands())).await <= 4);
    // Its own step counts only when the subagent has returned, and each query takes seconds.
    assert!(responses_under_a_cap(Cli::OpenCode, Script::Delegate(slow_commands())).await <= 9);
}

#[tokio::test]
async fn the_total_with_a_subagent_is_what_the_model_has_served() {
    for (cli, has_sandbox) in [(Cli::Codex, true), (Cli::OpenCode, true), (Cli::OpenCode, false)] {
        let rig = Rig::new(cli, Script::Delegate(vec!["echo \"filter=$RUST_LOG.\"".into()])).await;
        let builder = rig.builder(agent(&rig));
        let attempt = Played::once(if has_sandbox { builder } else { builder.without_sandbox() })
            .await
            .attempt;
        let asked = rig.model.asked();
        assert!(
            asked.iter().any(|asked| asked.text.contains("filter=.")),
            "the subagent ran its command"
        );
        let count = asked.len() as u64;
        let served = Tokens::new(400 * count, 50 * count).with_cache(600 * count, 0);
        assert_eq!((attempt.error, attempt.usage.tokens), (None, Some(served)), "{cli:?}");
        assert_eq!(attempt.usage.cost, Cost::Exact(Money::usd(PRICE * count as f64)), "{cli:?}");
    }
}

#[tokio::test]
async fn codex_is_cut_off_when_its_context_is_too_full() {
    let rig = Rig::new(Cli::Codex, Script::Commands(slow_commands())).await;
    let attempt =
        Played::once(rig.builder(agent(&rig)).stop_when(MaxContext::new(999))).await.attempt;
    assert_eq!(attempt.error_kind(), Some(ErrorKind::ContextFull));
    assert!(rig.model.asked().len() <= 2);
}
