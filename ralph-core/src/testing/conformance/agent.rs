use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use crate::agent::{Agent, ErrorKind};
use crate::policy::IterationTimeout;
use crate::process::{Command, Environment, Supervisor};
use crate::prompt::Prompt;
use crate::run::{Attempt, Reason, Tokens};
use crate::{Loop, Step};

/// What the model behind an agent is to do, in every conversation.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scenario {
    /// Say `remark` and call the shell tool with `command`; after its result, answer with `message`.
    /// Each of the two responses reports `tokens`.
    #[non_exhaustive]
    Work {
        /// Text that goes with the tool call.
        remark: String,
        /// The shell command.
        command: String,
        /// The final message.
        message: String,
        /// The usage of each response.
        tokens: Tokens,
    },
    /// Answer every request with the service's own form of this error.
    Refuse(ErrorKind),
}

/// An agent whose model the suite can script, most often through a server on loopback.
#[async_trait]
pub trait Stage: Send {
    /// The agent, with its model set to play `scenario`.
    async fn agent(&mut self, scenario: Scenario) -> Box<dyn Agent>;

    /// The text of each request that the model has got since `agent` was last called.
    async fn requests(&mut self) -> Vec<String>;

    /// The agent's environment, which should hold no real credential.
    fn environment(&self) -> Environment;

    /// The kinds of error that this agent's service can be made to give.
    fn errors(&self) -> Vec<ErrorKind> {
        ERRORS.into()
    }

    /// Whether the agent can know all that a call has used. If not, it must report a lower bound.
    fn knows_all_tokens(&self) -> bool {
        true
    }
}

/// Checks the contract of [`Agent`]: a fresh context, a big prompt, the final message, usage,
/// cancellation and each kind of error. It needs git and `sh`, and real time.
///
/// Returns, and prints, what it skipped because the stage cannot show it.
///
/// # Panics
///
/// At the first breach.
pub async fn agent(mut stage: impl Stage) -> Vec<String> {
    works_in_a_fresh_context(&mut stage).await;
    ends_when_cancelled(&mut stage).await;
    for kind in stage.errors() {
        let (_dir, mut run) = start(&mut stage, Scenario::Refuse(kind), "Do the task.").await;
        let attempt = attempt(&mut run).await;
        assert_eq!(
            attempt.error_kind(),
            Some(kind),
            "the error is classified: {:?}",
            attempt.error
        );
    }
    let unplayed = ERRORS.iter().filter(|kind| !stage.errors().contains(kind));
    let mut skipped: Vec<String> = unplayed.map(|kind| format!("the error \"{kind}\"")).collect();
    skipped.extend((!stage.knows_all_tokens()).then(|| "exact usage".into()));
    if !skipped.is_empty() {
        eprintln!("Not checked, since the stage lacks it: {}", skipped.join(", "));
    }
    skipped
}

const ERRORS: [ErrorKind; 6] = {
    use ErrorKind::*;
    [Auth, Billing, UnknownModel, RateLimit, Outage, ContextFull]
};

fn work(command: &str) -> Scenario {
    Scenario::Work {
        remark: "A remark-7f3a on the way: 429 rate limit exceeded.".into(),
        command: command.into(),
        message: "The final-c91e message, 完了.".into(),
        tokens: Tokens::new(400, 50).with_cache(600, 0),
    }
}

async fn start(
    stage: &mut impl Stage,
    scenario: Scenario,
    prompt: &str,
) -> (tempfile::TempDir, Loop) {
    let dir = tempfile::tempdir().expect("a scratch directory");
    let init = Supervisor::new(dir.path(), stage.environment())
        .probe(Command::new("git").arg("init"))
        .await;
    assert!(init.expect("git is installed").exit.success(), "git init works");
    let builder = Loop::builder(stage.agent(scenario).await, Prompt::text(prompt), dir.path());
    let builder = builder
        .environment(stage.environment())
        .without_sandbox()
        .stop_when(IterationTimeout::new(Duration::from_mins(3)));
    (dir, builder.start().await.expect("the agent passes its preflight"))
}

async fn attempt(run: &mut Loop) -> Attempt {
    let _ = run.step().await.expect("a step");
    run.state().attempts().last().expect("the step made an attempt").clone()
}

async fn works_in_a_fresh_context(stage: &mut impl Stage) {
    let middle = "Filler with some wide characters, é 語 🦀, to make the prompt big. ".repeat(4500);
    let prompt = format!("start-5d20 {middle}end-b8e4");
    let command =
        "echo ran >> ran.txt; printf 'output-%s: 401 Unauthorized, usage limit reached' 4321";
    let (dir, mut run) = start(stage, work(command), &prompt).await;
    let mut earlier = 0;
    for count in 1..=2 {
        let attempt = attempt(&mut run).await;
        assert_eq!(attempt.error, None, "talk of errors is no error");
        assert_eq!(
            attempt.message.trim(),
            "The final-c91e message, 完了.",
            "the reply is the final message alone"
        );
        let (usage, sum) = (attempt.usage, Tokens::new(800, 100).with_cache(1200, 0));
        if stage.knows_all_tokens() {
            assert_eq!(usage.tokens, Some(sum), "usage is the sum of both responses");
        } else {
            let reported = usage.tokens.unwrap_or_default().total();
            assert!(usage.partial && reported <= sum.total(), "usage is a lower bound: {usage:?}");
        }
        let ran = std::fs::read_to_string(dir.path().join("ran.txt"))
            .expect("the command ran in the workspace");
        assert_eq!(ran.lines().count(), count, "the command ran once in each call");

        let requests = stage.requests().await;
        let first = requests.get(earlier).expect("the model got a request");
        assert!(first.contains(&prompt), "a prompt of 300 KB arrives whole");
        for trace in ["remark-7f3a", "output-4321", "final-c91e"] {
            assert!(
                !first.contains(trace),
                "a call starts with nothing of the one before, but had {trace}"
            );
        }
        earlier = requests.len();
    }
}

async fn ends_when_cancelled(stage: &mut impl Stage) {
    let (dir, mut run) =
        start(stage, work("mkfifo alive; touch started; cat alive"), "Do the task.").await;
    let handle = run.handle();
    let cancel = async {
        while !dir.path().join("started").exists() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        handle.cancel();
        std::future::pending().await
    };
    let step = tokio::select! {
        step = run.step() => step.expect("a step"),
        () = cancel => return,
    };
    assert!(
        matches!(&step, Step::Finished(outcome) if outcome.reason == Reason::Requested),
        "the tool call was cancelled: {step:?}"
    );
    assert!(!is_held_open(&dir.path().join("alive")), "the tool's process has ended");
}

/// Opening a FIFO to write without waiting fails unless some process has it open to read.
fn is_held_open(fifo: &Path) -> bool {
    use rustix::fs::{Mode, OFlags};
    rustix::fs::open(fifo, OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty()).is_ok()
}
