//! The real agent CLIs against scripted models on loopback. Run with `scripts/system-tests`.
#![allow(missing_docs, clippy::expect_used, clippy::unwrap_used)]

mod acp;
mod amp;
mod caps;
mod forges;
#[allow(dead_code)]
#[path = "../../../examples/gemini.rs"]
mod gemini;
mod guides;
mod logins;
mod model;
mod rig;
mod runner;
mod scenarios;
mod schema;
mod settings;
mod srt;

macro_rules! for_each_cli {
    ($($scenario:ident),* $(,)?) => {
        for_each_cli!(@ claude, Claude, $($scenario)*);
        for_each_cli!(@ codex, Codex, $($scenario)*);
        for_each_cli!(@ opencode, OpenCode, $($scenario)*);
    };
    (@ $module:ident, $Cli:ident, $($scenario:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $scenario() {
                crate::scenarios::$scenario(crate::rig::Cli::$Cli).await;
            }
        )*}
    };
}

for_each_cli! {
    commits_three_times_to_a_verified_finish,
    cannot_write_when_read_only,
    ends_the_run_at_the_first_401,
    leaves_the_wait_after_a_429_to_the_loop,
    leaves_nothing_running_when_cancelled,
    conforms,
    accepts_the_flags_in_a_dry_run,
}

#[tokio::test]
async fn the_gemini_example_conforms() {
    scenarios::conforms(rig::Cli::Gemini).await;
}
