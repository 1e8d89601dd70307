//! One run, with each step made by a new process, as a durable-execution engine or a CI job would.
//!
//! `cargo run --example step_per_process [AGENT]`

use std::env;
use std::process::{Command, ExitCode};
use std::time::SystemTime;

use ralph_core::prelude::*;
use ralph_core::testing::{ScriptedAgent, Turn};
use ralph_examples::{Scratch, agent, print};

/// `EX_TEMPFAIL`: the exit code that asks for another step.
const AGAIN: u8 = 75;

/// The scheduler. It knows nothing about the run but where its journal is.
fn main() -> Result<ExitCode, BoxError> {
    if let Some(journals) = env::var_os("STEP_JOURNALS") {
        return step(FileStore::new(journals));
    }
    let scratch = Scratch::with(&[("count.txt", "")])?;
    let mut job = Command::new(env::current_exe()?);
    job.args(env::args_os().skip(1)).env("STEP_JOURNALS", scratch.state());
    job.current_dir(scratch.project());
    loop {
        match job.status()?.code() {
            Some(0) => return Ok(ExitCode::SUCCESS),
            Some(code) if code == i32::from(AGAIN) => {}
            _ => return Err("the run did not complete".into()),
        }
    }
}

/// One job. It is safe to repeat or to kill: the journal says what is left to do.
#[tokio::main]
async fn step(store: FileStore) -> Result<ExitCode, BoxError> {
    let agent = agent(ScriptedAgent::by_iteration(|n| {
        let done = format!("Counted to {n} in process {}.", std::process::id());
        Turn::new().shell(format!("echo {n} >> count.txt")).say(done)
    }))?;
    let prompt = Prompt::text("Add the next number to count.txt, starting at 1, and stop.");
    let ralph = Loop::builder(agent, prompt, ".")
        .gate(CommandGate::shell("grep -x 3 count.txt"))
        .store(store)
        .observe(print);

    let code = match ralph.open(&"counting".parse()?).await?.step().await? {
        Step::Finished(outcome) => outcome.status().exit_code(),
        Step::Wait(wait) => {
            // A real scheduler would set a timer, and hold no process meanwhile.
            let left = wait.until.duration_since(SystemTime::now()).unwrap_or_default();
            tokio::time::sleep(left).await;
            AGAIN
        }
        _ => AGAIN,
    };
    Ok(code.into())
}
