//! `ralph doctor`: each part on its own, so that one fault hides no other, and then a whole start.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use console::style;
use ralph_core::Handle;
use ralph_core::agent::Preflight;
use ralph_core::observer::Event;
use ralph_core::process::{Command, Environment, Supervisor};
use ralph_core::run::{Allowance, Status};
use ralph_core::sandbox::{BuiltIn, Mounts};
use ralph_core::workspace::Git;

use crate::display::{limits, lines};
use crate::runs::Runs;
use crate::settings::{Layer, Settings};
use crate::signals::Signals;
use crate::term::{self, say};
use crate::{REFUSED, Result, advice, agents, compose, forge};

pub async fn doctor(flags: Layer) -> Result {
    let with_flags = if flags.is_empty() { "" } else { " and the same flags" };
    let file = Layer::of_job(Path::new("."), &flags)?;
    let mut settings = file.clone().under(flags.clone()).parse()?;
    if let Some(issue) = settings.forge.issue {
        settings = forge::for_issues(Path::new("."), file, flags)?.parse()?;
        let runs = Runs::open(Path::new("."), settings.output.state_dir.as_deref())?;
        settings.issue_task = Some(forge::project(&settings, &runs).await?.task(issue).await?);
    }
    let supervisor = Supervisor::new(
        std::env::current_dir()?,
        compose::environment(&settings, Environment::inherit()),
    );
    let confined = confined(&settings, &supervisor)?;
    let has_sandbox = show("sandbox", sandbox(&confined).await);
    let findings = [
        has_sandbox,
        show("git", git(&settings, &supervisor).await),
        show("commit", signing(confined.is_sandboxed(), &supervisor).await),
        show("agent", agent(&settings, if has_sandbox { &confined } else { &supervisor }).await),
        show("plan", plan(&settings)),
    ];
    let is_ready = findings.iter().all(|is_well| *is_well) && {
        say("  Trying a start, which runs the gates once and calls no agent.");
        show("start", start(&settings).await)
    };
    for warning in settings.warnings() {
        say(lines::notice(warning));
    }
    say(style("\nLimits").bold());
    for (name, limit) in limits::all(&settings) {
        say(format!("  {name:18} {limit}"));
    }
    if is_ready {
        say(style(format!("\nReady. Start with `ralph run`{with_flags}.")).green().bold());
        return Ok(ExitCode::SUCCESS);
    }
    say(style("\nNot ready. Mend what is marked above, and run `ralph doctor` again.")
        .red()
        .bold());
    Ok(REFUSED.into())
}

fn show(part: &str, finding: Result<String>) -> bool {
    let (mark, text) = match &finding {
        Ok(text) => (style("✓").green(), text.clone()),
        Err(error) => (style("✗").red(), advice::with_flags(&error.to_string())),
    };
    say(format!("{mark} {part:7} {}", term::clean(text.trim()).replace('\n', "\n          ")));
    finding.is_ok()
}

/// `supervisor`, with the sandbox that a run would have.
fn confined(settings: &Settings, supervisor: &Supervisor) -> Result<Supervisor> {
    let default = BuiltIn::unless_turned_off(supervisor.environment())
        .filter(|_| settings.workspace.sandbox != Some(false));
    let sandbox = compose::sandbox(settings, supervisor.dir())?.or(default.map(Into::into));
    let in_project = supervisor.clone().with_mounts(Mounts::new().readable(supervisor.dir()));
    Ok(sandbox.into_iter().fold(in_project, Supervisor::with_sandbox))
}

async fn sandbox(supervisor: &Supervisor) -> Result<String> {
    supervisor.prove_sandbox().await?;
    Ok(supervisor
        .sandbox_name()
        .unwrap_or("turned off, so the agent can do all that you can".into()))
}

async fn git(settings: &Settings, supervisor: &Supervisor) -> Result<String> {
    match supervisor.probe(Command::shell("git --version")).await {
        Ok(ran) if ran.exit.success() => {
            if version(&ran.stdout) < version(Git::OLDEST_VERSION) {
                let (found, oldest) = (ran.stdout.trim(), Git::OLDEST_VERSION);
                return Err(format!("{found} is too old; install {oldest} or later").into());
            }
            Ok(ran.stdout)
        }
        _ if settings.workspace.in_place => {
            Ok("not found, so rejected work cannot be undone".into())
        }
        _ => Err("not found; install it, or work --in-place".into()),
    }
}

/// The major and the minor version in such a text as `git version 2.39.5 (Apple Git-154)`.
fn version(text: &str) -> Vec<u32> {
    let numbers = text.split(|letter: char| !letter.is_ascii_digit());
    numbers.filter_map(|number| number.parse().ok()).take(2).collect()
}

/// Signs a commit that goes nowhere, with the variables that the agent would have.
async fn signing(is_sandboxed: bool, supervisor: &Supervisor) -> Result<String> {
    const TRY: &str = r#"[ "$(git config --bool commit.gpgSign)" = true ] || exit 0
        export GIT_OBJECT_DIRECTORY="$1"
        git config user.email > /dev/null || export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b
        git commit-tree -S -m trial "$(git mktree < /dev/null)""#;
    if is_sandboxed {
        let asked = supervisor.probe(Command::shell("git config --bool commit.gpgSign")).await?;
        return Ok(match asked.stdout.trim() {
            "true" => "not signed, since the sandbox hides your key; `ralph merge --squash` signs the result",
            _ => "needs no signature",
        }
        .into());
    }
    let objects = tempfile::tempdir()?;
    let command = Command::shell(TRY).arg("sh").arg(objects.path());
    let ran = supervisor.run(command, tokio::time::sleep(Duration::from_secs(20))).await?;
    let remedy = "Pass the key's agent on with --env SSH_AUTH_SOCK, unlock the key, or run `git config \
                  commit.gpgSign false` in this repository";
    match (ran.exit.success(), ran.stdout.is_empty()) {
        (true, true) => Ok("needs no signature".into()),
        (true, false) => Ok("can be signed".into()),
        (false, _) => {
            let said = ran.stderr.lines().next().unwrap_or("signing did not end");
            Err(format!("the agent's commits could not be signed: {said}\n{remedy}").into())
        }
    }
}

/// The agent's version and credential are among the notices of the start.
async fn agent(settings: &Settings, supervisor: &Supervisor) -> Result<String> {
    let agent = agents::builder(&settings.agent)?;
    Preflight::new(supervisor.clone(), Allowance::default()).admit(&agent).await?;
    Ok(agent.name().to_owned())
}

fn plan(settings: &Settings) -> Result<String> {
    let Some(plan) = compose::plan(settings) else { return Ok("none".into()) };
    let path = plan.path().display();
    match plan.load(".") {
        Ok(list) => {
            let notes = advice::with_flags(&list.notes.join("\n"));
            Ok(format!("{path}: {}\n{notes}", lines::progress(&list.progress())))
        }
        Err(_) if settings.task.init_prompt.is_some() || settings.task.goal.is_some() => {
            Ok(format!("{path} is left to the first iteration to write"))
        }
        Err(error) => Err(format!("cannot read {path}: {error}").into()),
    }
}

async fn start(settings: &Settings) -> Result<String> {
    let runs = Runs::open(Path::new("."), settings.output.state_dir.as_deref())?;
    let show = |event: &Event| {
        let mut event = event.clone();
        advice::add_flags(&mut event, advice::with_flags);
        match &event {
            Event::Notice { text, .. } => _ = say(lines::notice(text)),
            Event::GateFinished(report) => {
                lines::gate(report).iter().for_each(|line| _ = say(line));
            }
            _ => {}
        }
    };
    // Ctrl-C must not leave the trial's worktree behind.
    let (handle, signals) = (Handle::new(), Signals::install()?);
    let describe = || {
        let builder = compose::describe(settings, Path::new("."), &runs.store)?;
        Ok(builder.observe(show).handle(handle.clone()))
    };
    let (builder, lanes) = (describe()?, compose::lanes(settings, describe)?);
    let dry_run = async {
        match lanes {
            Some(lanes) => lanes.dry_run().await,
            None => builder.dry_run().await,
        }
    };
    let state = tokio::select! {
        state = dry_run => state?,
        never = signals.relay(handle.for_signals(), |_| handle.cancel()) => match never {},
    };
    if let Some(outcome) = state.outcome().filter(|outcome| outcome.status() != Status::Completed) {
        return Err(outcome.detail.clone().into());
    }
    let baseline = state.baseline().map(|baseline| &baseline.gates[..]).unwrap_or_default();
    let has_metric = settings.task.minimize.is_some() || settings.task.maximize.is_some();
    if has_metric
        && baseline.iter().all(|gate| gate.metric.is_none())
        && settings.task.init_prompt.is_none()
    {
        return Err(
            "the metric's command printed no number; count its lines with `| grep -c`".into()
        );
    }
    if let Some(gate) = baseline.iter().find(|gate| gate.timed_out()) {
        let name = &gate.name;
        return Err(format!(
            "`{name}` did not end in time; take it out of watch mode, or raise --gate-timeout"
        )
        .into());
    }
    // A shell exits with 127 if it does not find a program, as `npm test` does without its runner.
    let failures = state.baseline().into_iter().flat_map(|baseline| baseline.failures());
    for gate in failures.filter(|_| settings.task.init_prompt.is_none()) {
        let lacks_module = gate
            .evidence
            .lines()
            .any(|line| line.contains(": No module named ") && !line.contains("Error"));
        if gate.lacks_program() || lacks_module {
            let name = &gate.name;
            return Err(format!("`{name}` calls a tool that is not installed in the run's directory; have --setup install it").into());
        }
    }
    Ok("the prompt, workspace and gates work".into())
}
