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
use ralph_core::workspace::Git;

use crate::display::{limits, lines};
use crate::runs::Runs;
use crate::settings::{Layer, Settings};
use crate::signals::Signals;
use crate::term::{self, say};
use crate::{REFUSED, Result, advice, agents, compose};

pub async fn doctor(flags: Layer) -> Result {
    let with_flags = if flags.is_empty() { "" } else { " and the same flags" };
    let settings = Layer::of_project(Path::new("."))?.under(flags).parse()?;
    let supervisor = Supervisor::new(
        std::env::current_dir()?,
        compose::environment(&settings, Environment::inherit()),
    );
    let findings = [
        show("git", git(&settings, &supervisor).await),
        show("commit", signing(&settings, &supervisor).await),
        show("agent", agent(&settings, &supervisor).await),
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
    say(format!("{mark} {part:6} {}", term::clean(text.trim()).replace('\n', "\n         ")));
    finding.is_ok()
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
async fn signing(settings: &Settings, supervisor: &Supervisor) -> Result<String> {
    const TRY: &str = r#"[ "$(git config $2 --bool commit.gpgSign)" = true ] || exit 0
        export GIT_OBJECT_DIRECTORY="$1"
        git config user.email > /dev/null || export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b
        git commit-tree -S -m trial "$(git mktree < /dev/null)""#;
    // The sandbox hides the home directory, and with it the user's global settings.
    let scope = if settings.workspace.sandbox { "--local" } else { "" };
    let objects = tempfile::tempdir()?;
    let command = Command::shell(TRY).arg("sh").arg(objects.path()).arg(scope);
    let ran = supervisor.run(command, tokio::time::sleep(Duration::from_secs(20))).await?;
    let remedy = "Pass the key's agent on with --env SSH_AUTH_SOCK, unlock the key, or run `git config \
                  commit.gpgSign false` in this repository";
    match (ran.exit.success(), ran.stdout.is_empty()) {
        (true, true) => Ok("needs no signature".into()),
        (true, false) if !settings.workspace.sandbox => Ok("can be signed".into()),
        (true, false) => Err("this repository has its commits signed, and the sandbox hides your \
                              key. Run `git config commit.gpgSign false` here"
            .into()),
        (false, _) => {
            let said = ran.stderr.lines().next().unwrap_or("signing did not end");
            Err(format!("the agent's commits could not be signed: {said}\n{remedy}").into())
        }
    }
}

/// The agent's version and credential are among the notices of the start.
async fn agent(settings: &Settings, supervisor: &Supervisor) -> Result<String> {
    let agent = agents::builder(&settings.agent)?;
    // Behind a prefix, it may be installed only in a container.
    if settings.workspace.sandbox_cmd.is_none() {
        Preflight::new(supervisor.clone(), Allowance::default()).admit(&agent).await?;
    }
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
        Err(_) if settings.task.init_prompt.is_some() => {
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
    // A shell exits with 127 if it does not find a program, as `npm test` does without its runner.
    let failures = state.baseline().into_iter().flat_map(|baseline| baseline.failures());
    for gate in failures.filter(|_| settings.task.init_prompt.is_none()) {
        let lacks_module = gate
            .evidence
            .lines()
            .any(|line| line.contains(": No module named ") && !line.contains("Error"));
        if gate.evidence.ends_with("[exit code 127]") || lacks_module {
            let name = &gate.name;
            return Err(format!("`{name}` calls a tool that is not installed in the run's directory; have --setup install it").into());
        }
    }
    Ok(match compose::sandbox(settings, &runs.project, runs.store.dir())? {
        Some(_) => "the prompt, workspace, gates and sandbox work".into(),
        None => "the prompt, workspace and gates work; there is no sandbox (--sandbox)".into(),
    })
}
