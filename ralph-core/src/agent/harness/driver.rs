//! Running any [`Harness`] as an agent.

use std::io;
use std::path::Path;

use ralph_support::text::{self, Excerpt};
use tokio::time::{Instant, sleep_until};

use super::{Ending, Events, Harness, Options, Parser};
use crate::agent::{Access, AgentError, AgentInfo, AgentRequest, ErrorKind, Preflight, Reply};
use crate::process::{Captured, Command, Lines, Output};
use crate::sandbox::Mounts;

fn program_name<H: Harness>(options: &Options) -> &Path {
    options.program.as_deref().unwrap_or(H::NAME.as_ref())
}

fn program<H: Harness>(options: &Options) -> Command {
    Command::new(program_name::<H>(options))
}

fn with_env(command: Command, options: &Options) -> Command {
    options.env.iter().fold(command, |command, (name, value)| command.env(name, value))
}

fn not_installed<H: Harness>(why: impl std::fmt::Display) -> AgentError {
    AgentError::new(ErrorKind::NotInstalled, format!("{why}; install it with `{}`", H::INSTALL))
}

fn not_started<H: Harness>(error: io::Error) -> AgentError {
    if error.kind() == io::ErrorKind::NotFound { not_installed::<H>(error) } else { error.into() }
}

/// [`Agent::preflight`](crate::agent::Agent::preflight) for a harness. [`harness_agent!`](crate::harness_agent) calls it.
pub async fn preflight<H: Harness>(
    harness: &H,
    options: &Options,
    preflight: &Preflight,
) -> Result<AgentInfo, AgentError> {
    let (name, supervisor) = (H::NAME, preflight.supervisor());
    let mut info = harness.check(supervisor)?;
    let version = with_env(program::<H>(options).arg("--version"), options);
    let version = supervisor.probe(version).await.map_err(not_started::<H>)?;
    if !version.exit.success() {
        let (exit, said) = (version.exit, version.stderr.trim());
        return Err(not_installed::<H>(format!("`{name} --version` failed ({exit}: {said})")));
    }
    info.notes.insert(
        0,
        format!("{name}: version {:.80}", version.stdout.lines().next().unwrap_or_default()),
    );
    try_out(harness, options, preflight).await?;
    info.cost |= info.tokens && options.prices.is_some();
    if options.access == Access::Full && !supervisor.is_sandboxed() {
        info.notes.push(format!(
            "Warning: {name} has full access and no sandbox. It can do anything that you can."
        ));
    }
    Ok(info)
}

/// The user's extra arguments are left out, since the CLI could take one for a prompt and spend money.
async fn try_out<H: Harness>(
    harness: &H,
    options: &Options,
    preflight: &Preflight,
) -> Result<(), AgentError> {
    // In the project, the CLI would run its hooks and write its own files.
    let dir = tempfile::tempdir()?;
    let mounts = Mounts::new().writable(dir.path());
    let supervisor = preflight.supervisor().in_dir(dir.path()).with_mounts(mounts);
    let access = if preflight.is_for_review() { Access::ReadOnly } else { options.access };
    let name = program_name::<H>(options);
    let command = Command::new(preflight.supervisor().find(name).unwrap_or_else(|_| name.into()));
    if let Some(command) = harness.try_own_sandbox(command.clone(), &supervisor, access) {
        let ran = supervisor.probe(with_env(command, options).merge_stderr()).await?;
        if !ran.exit.success() && ["sandbox", "bwrap"].iter().any(|word| ran.stdout.contains(word))
        {
            let (name, said) = (H::NAME, text::shorten(ran.stdout.trim(), 600));
            let why = format!(
                "the sandbox of `{name}` cannot run a command here:\n{said}\nUse the built-in sandbox in its place, or give it full access."
            );
            return Err(AgentError::new(ErrorKind::Config, why));
        }
    }
    let trial = harness.trial(command, &supervisor, access).filter(|_| preflight.is_thorough());
    let Some((command, no_prompt)) = trial else {
        return Ok(());
    };
    let ran = supervisor.probe(with_env(command, options).merge_stderr()).await?;
    if ran.exit.success() || ran.stdout.contains(no_prompt) {
        return Ok(());
    }
    let said = text::shorten(text::without_colours(&ran.stdout).trim(), 600);
    let why = format!(
        "`{}` does not accept the flags or settings that it would get ({}):\n{said}\nIt may be too \
         old or too new. `{}` installs the newest version.",
        H::NAME,
        ran.exit,
        H::INSTALL
    );
    Err(AgentError::new(ErrorKind::Config, why))
}

/// [`Agent::run`](crate::agent::Agent::run) for a harness. [`harness_agent!`](crate::harness_agent) calls it.
pub async fn run<H: Harness>(
    harness: &H,
    options: &Options,
    request: AgentRequest,
) -> Result<Reply, AgentError> {
    let mut request = request.with_own_account();
    if let Some(prices) = options.prices {
        request = request.with_prices(prices);
    }
    if harness.check(request.supervisor()).is_ok_and(|info| !info.cost) {
        request = request.without_cost();
    }
    // An agent that a wrapper called before this one may have used all that was left.
    if request.allowance().is_spent() {
        return Err(AgentError::new(ErrorKind::Budget, "the run's cap was reached"));
    }
    let command = harness.command(program::<H>(options), &request).args(&options.args);
    let mut command = with_env(command, options).stdin(request.prompt());
    if options.access_for(&request) == Access::ReadOnly {
        command = command.read_only();
    }
    let mut child = request.supervisor().spawn(command).await.map_err(not_started::<H>)?;

    let mut parser = harness.parser(&request);
    let mut events = Events { request: &request, give_up: None };
    let (mut stdout, mut stderr) = (Lines::default(), Lines::default());
    let mut complaints = Excerpt::new(1024, 2048);
    let program = with_env(program::<H>(options), options);
    let start_query = |command: Command| Box::pin(request.supervisor().probe(command));
    let mut query = None;
    let exit = loop {
        let give_up_at = events.give_up.as_ref().map(|(at, _)| *at);
        query = query.or_else(|| parser.query(&program).map(start_query));
        let output = tokio::select! {
            output = child.read(told_to_stop(&request, give_up_at)) => output?,
            Some(answer) = async { Some(query.as_mut()?.await) } => {
                query = None;
                take_answer(&mut parser, answer, &mut events);
                continue;
            }
        };
        match output {
            Output::Stdout(bytes) => {
                request.log(bytes).await;
                stdout.push(bytes, |line| parser.stdout(line, &mut events));
            }
            Output::Stderr(bytes) => {
                request.log(bytes).await;
                stderr.push(bytes, |line| {
                    take_stderr(&mut parser, line, &mut complaints, &mut events)
                });
            }
            Output::Exited(exit) => break exit,
        }
    };
    stdout.finish(|line| parser.stdout(line, &mut events));
    stderr.finish(|line| take_stderr(&mut parser, line, &mut complaints, &mut events));
    // A query that is still running may have been too early to see all.
    if let Some(running) = query {
        take_answer(&mut parser, running.await, &mut events);
    }
    if let Some(last) = parser.query(&program) {
        take_answer(&mut parser, start_query(last).await, &mut events);
    }
    let given_up = events.give_up.take().filter(|_| exit.interrupted());
    let ending =
        Ending { exit, stderr: text::without_colours(&complaints.into_string()).into_owned() };
    parser.finish(&ending, &mut events).map_err(|error| match given_up {
        // A CLI that got as far as its own report has the better wording, and the reset time.
        Some((_, reason)) if reason.kind != error.kind => reason,
        _ => error,
    })
}

fn take_stderr(
    parser: &mut impl Parser,
    line: &str,
    complaints: &mut Excerpt,
    events: &mut Events<'_>,
) {
    if !parser.is_routine(line) {
        complaints.push(line.as_bytes());
        complaints.push(b"\n");
    }
    parser.stderr(line, events);
}

fn take_answer(parser: &mut impl Parser, answer: io::Result<Captured>, events: &mut Events<'_>) {
    if let Some(answer) = answer.ok().filter(|answer| answer.exit.success()) {
        parser.answer(&answer.stdout, events);
    }
}

async fn told_to_stop(request: &AgentRequest, give_up_at: Option<Option<Instant>>) {
    match give_up_at {
        None => request.cancelled().await,
        Some(None) => {}
        Some(Some(at)) => tokio::select! {
            () = request.cancelled() => {}
            () = sleep_until(at) => {}
        },
    }
}
