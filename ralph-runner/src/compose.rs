//! Builds a loop from the settings.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use ralph_core::agent::Agent;
use ralph_core::completion::Promise;
use ralph_core::gate::{
    self, CommandGate, Committed, Critic, Metric, NoPlaceholders, NoRegression, PinnedFiles, Role,
    TestCount, Verdict,
};
use ralph_core::plan::{Plan, PlanIntegrity};
use ralph_core::policy::{
    GateTimeout, IdleTimeout, IterationTimeout, MaxContext, MaxCost, MaxIterations, MaxTime,
    MaxTokens, NoOverage, Stall, StopPolicy,
};
use ralph_core::process::{Command, Environment, Service};
use ralph_core::prompt::Prompt;
use ralph_core::run::ReviewItem;
use ralph_core::sandbox::{AnySandbox, BuiltIn, CommandPrefix};
use ralph_core::store::FileStore;
use ralph_core::verify::{HiddenTests, Verification};
use ralph_core::workspace::{Git, IntoWorkspace};
use ralph_core::{Hook, Loop, LoopBuilder};
use ralph_forge::{TOKEN_VARIABLES, Task, WithTask};
use ralph_goal::{Goal, WithGoal};
use ralph_parallel::{Parallel, choose};

use crate::settings::{Hooks, Limit, Limits, PlanFormat, PlanKey, Reviewer, Settings};
use crate::{Result, agents, runs};

/// The loop that `settings` describe, for the project in the directory `project`.
pub fn describe(settings: &Settings, project: &Path, store: &FileStore) -> Result<LoopBuilder> {
    let workspace = &settings.workspace;
    let run = if !workspace.in_place {
        describe_in(settings, repository(settings, project, store))?
    } else if workspace.branch.is_none() && workspace.start_at.is_none() {
        describe_in(settings, project)?
    } else {
        return Err(
            "a run --in-place has no branch, so --branch and --start-at do not apply".into()
        );
    };
    let run = with_sandbox(run, settings, project)?;
    let run =
        with_hooks(run, &settings.hooks, |command| finding_runs(command, settings, project, store));
    Ok(run.store(store.clone()).environment(environment(settings, Environment::inherit())))
}

/// Lets `ralph report` find the run from a hook, in whichever directory that runs.
fn finding_runs(
    command: Command,
    settings: &Settings,
    project: &Path,
    store: &FileStore,
) -> Command {
    let project = std::path::absolute(project).unwrap_or_default();
    let command = command.env(runs::PROJECT, project).env(runs::STATE_DIR, store.dir());
    // A hook in the sandbox may run the agent's code, and the journal has the output of hidden tests.
    if settings.verification.hidden_tests.is_some() {
        return command;
    }
    let reports = runs::reports_of_hooks(store);
    // If this fails, so does the start, which says why.
    let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&reports);
    std::env::current_exe()
        .into_iter()
        .fold(command.reads(store.dir()).writes(reports), Command::reads)
}

/// All of that loop which is the same on any machine: it lacks a store, an environment, a sandbox and hooks.
pub fn describe_in(settings: &Settings, workspace: impl IntoWorkspace) -> Result<LoopBuilder> {
    let agent = agents::builder(&settings.agent)?;
    let mut run = Loop::builder(agent, prompt(settings), workspace);
    run = run.serial_checks(settings.lanes.serial_gates);
    run = settings.issue_task.iter().fold(with_task(run, settings), WithTask::task);
    run = with_guards(run, settings);
    run = with_checks(run, settings);
    run = with_metric(run, settings)?;
    run = with_goal(run, settings)?;
    run = with_critics(run, settings);
    run = with_services(run, settings)?;
    run = with_verification(run, settings);
    Ok(with_limits(run, settings))
}

fn prompt(settings: &Settings) -> Prompt {
    match (&settings.issue_task, &settings.task.goal) {
        (Some(task), _) => task.prompt(),
        (_, Some(goal)) => goal.strip_prefix('@').map_or_else(|| Prompt::text(goal), Prompt::file),
        _ => Prompt::file(&settings.task.prompt),
    }
}

fn with_goal(run: LoopBuilder, settings: &Settings) -> Result<LoopBuilder> {
    let Some(plan) = plan(settings).filter(|_| settings.task.goal.is_some()) else {
        return Ok(run);
    };
    if settings.task.init_prompt.is_some() {
        return Err("--goal has a planner of its own, so it does not go with --init-prompt".into());
    }
    Ok(run.goal(Goal::new().plan(plan).approved(settings.task.yes).critic(false)))
}

fn with_services(mut run: LoopBuilder, settings: &Settings) -> Result<LoopBuilder> {
    let workspace = &settings.workspace;
    if workspace.service.is_empty() && workspace.service_ready.is_some() {
        return Err("there is no --service for --service-ready to wait for".into());
    }
    if workspace.sandbox_offline && !workspace.service.is_empty() {
        return Err("with --sandbox-offline, no command could reach a --service".into());
    }
    for (number, line) in (1..).zip(&workspace.service) {
        // The last one is started when the others take connections, so the command can speak for all.
        let ready = workspace.service_ready.iter().filter(|_| number == workspace.service.len());
        let service = ready.fold(Service::shell(line), Service::ready_when);
        run = run
            .service(settings.hooks.hook_timeout.into_iter().fold(service, Service::with_timeout));
    }
    Ok(run)
}

/// The run with lanes that `settings` ask for, if they do. `describe` gives the loop of one lane.
pub(crate) fn lanes<'a>(
    settings: &Settings,
    describe: impl Fn() -> Result<LoopBuilder> + Send + Sync + 'a,
) -> Result<Option<Parallel<'a>>> {
    let (task, lanes) = (&settings.task, &settings.lanes);
    if lanes.parallel.or(lanes.best_of).is_some() && settings.workspace.in_place {
        return Err("each lane needs a repository of its own, so --parallel and --best-of cannot work --in-place".into());
    }
    if let Some(count) = lanes.parallel {
        let plan = plan(settings)
            .ok_or("--parallel gives each lane an item of a plan; name one with --plan")?;
        return Ok(Some(Parallel::items(plan, count, describe)));
    }
    let chooser = match (&task.minimize, &task.maximize) {
        (Some(_), _) => choose::lowest_metric,
        (_, Some(_)) => choose::highest_metric,
        _ => choose::smallest_diff,
    };
    Ok(lanes.best_of.map(|count| Parallel::best_of(count, chooser, describe)))
}

/// The workspace of a run that has a branch of its own.
fn repository(settings: &Settings, project: &Path, store: &FileStore) -> Git {
    let is_linked = settings.workspace.linked_worktree;
    let git = if is_linked { Git::worktree(project) } else { Git::private(project) };
    with_branch_and_setup(git.under(store.dir()), settings)
}

/// Gives `git` the branch and the setup command of `settings`.
pub fn with_branch_and_setup(mut git: Git, settings: &Settings) -> Git {
    if let Some(name) = &settings.workspace.branch {
        git = git.branch(name);
    }
    let of_issue = settings.issue_task.as_ref().map(Task::start);
    if let Some(commit) = of_issue.or(settings.workspace.start_at.as_deref()) {
        git = git.start_at(commit);
    }
    for glob in &settings.workspace.copy {
        git = git.copy(glob);
    }
    if let Some(command) = &settings.workspace.setup {
        git = git.setup(command);
    }
    if let Some(timeout) = settings.hooks.hook_timeout {
        git = git.setup_timeout(timeout);
    }
    git
}

/// Adds the variables that `settings` passes on to `environment`.
pub fn environment(settings: &Settings, mut environment: Environment) -> Environment {
    for name in &settings.workspace.env {
        environment = environment.pass(name);
    }
    // An agent's harness may let one through as its own credential.
    for name in TOKEN_VARIABLES.iter().filter(|_| settings.issue_task.is_some()) {
        environment.set(name, None);
    }
    environment
}

/// What the agent is told, and what must hold for the run to be done.
fn with_task(mut run: LoopBuilder, settings: &Settings) -> LoopBuilder {
    let task = &settings.task;
    if let Some(file) = &task.init_prompt {
        run = run.initializer(Prompt::file(file));
    }
    if let Some(text) = &task.promise {
        run = run.until(Promise::new(text));
    }
    // With lanes for its items, `Parallel` adds the plan.
    if let Some(plan) = plan(settings).filter(|_| settings.lanes.parallel.is_none()) {
        run = run.until(plan);
    }
    run.feedback(!task.no_feedback).brief(!task.no_feedback).ok_if_done(task.ok_if_done)
}

fn with_guards(mut run: LoopBuilder, settings: &Settings) -> LoopBuilder {
    let guards = &settings.guards;
    let mut pinned = PinnedFiles::new();
    for glob in &guards.protect {
        pinned = pinned.protect(glob);
    }
    if let Some(file) =
        settings.output.config.as_ref().filter(|file| file.is_relative() && !file.starts_with(".."))
    {
        pinned = pinned.protect(file.to_string_lossy());
    }
    for glob in &guards.unprotect {
        pinned = pinned.except(glob);
    }
    run = run.standard_guards().gate(pinned);
    // The standard guards have this only with the plan's detector, which the lanes of its items lack.
    if let Some(plan) = plan(settings) {
        run = run.gate(PlanIntegrity::new(plan));
    }
    if guards.no_placeholders {
        run = run.gate(NoPlaceholders::new());
    }
    if guards.require_commit {
        run = run.gate(Committed::new());
    }
    if guards.allow_fewer_tests {
        run = run.without_guard(TestCount::new());
    }
    for glob in &guards.notes {
        run = run.notes(glob);
    }
    run
}

fn with_checks(mut run: LoopBuilder, settings: &Settings) -> LoopBuilder {
    let guards = &settings.guards;
    for command in &settings.task.gate {
        let mut check = CommandGate::shell(command);
        if let Some(pattern) = &guards.test_pattern {
            check = check.count_tests(pattern);
        }
        if let Some(file) = &guards.junit {
            check = check.junit(file);
        }
        run = if guards.revert_regressions {
            run.gate(NoRegression::new(check))
        } else {
            run.gate(check)
        };
    }
    run
}

fn with_metric(run: LoopBuilder, settings: &Settings) -> Result<LoopBuilder> {
    let task = &settings.task;
    let mut metric = match (&task.minimize, &task.maximize) {
        (Some(command), _) => Metric::minimize(command),
        (None, Some(command)) => Metric::maximize(command),
        (None, None) if task.target.is_some() || task.metric_pattern.is_some() => {
            return Err(
                "--target and --metric-pattern need --minimize or --maximize; add one".into()
            );
        }
        (None, None) => return Ok(run),
    };
    if let Some(target) = task.target {
        metric = metric.target(target);
    }
    if let Some(pattern) = &task.metric_pattern {
        metric = metric.pattern(pattern);
    }
    Ok(run.metric(metric))
}

fn with_critics(mut run: LoopBuilder, settings: &Settings) -> LoopBuilder {
    let task = &settings.task;
    let mut reviewers: Vec<Box<dyn Agent>> = Vec::new();
    let is_left_to_default = task.critic.is_empty() && task.critic_cmd.is_empty();
    let default = (is_left_to_default && task.goal.is_some() && settings.agent.agent_cmd.is_none())
        .then_some(&Reviewer::Own);
    for reviewer in task.critic.iter().chain(default) {
        match reviewer {
            Reviewer::Own => reviewers.push(Box::new(run.agent())),
            Reviewer::Other(named) => reviewers.push(agents::named(named, &settings.agent)),
            Reviewer::Nobody => {}
        }
    }
    for command in &task.critic_cmd {
        reviewers.push(Box::new(agents::command(command, &settings.agent)));
    }
    for reviewer in reviewers {
        let mut critic = Critic::new(reviewer);
        if let Some(file) = &task.rubric {
            critic = critic.rubric(Prompt::file(file));
        }
        run = run.gate(critic);
    }
    run
}

/// What the settings change about the standard final gates, and add to them.
fn with_verification(mut run: LoopBuilder, settings: &Settings) -> LoopBuilder {
    let verification = &settings.verification;
    run = verification.require_verified.into_iter().fold(run, LoopBuilder::require_verified);
    let mut rules = verification.tests.iter().fold(Verification::new(), Verification::tests);
    rules = verification.may_change_tests.iter().fold(rules, Verification::may_change);
    if verification.no_fresh_checkout {
        rules = rules.without_clean_checkout();
    }
    if verification.known_failures {
        rules = rules.known_failures();
    }
    if settings.guards.allow_fewer_tests {
        rules = rules.allow_fewer();
    }
    run = run.verification(rules);
    if let Some(dir) = &verification.hidden_tests {
        run = run.gate(HiddenTests::new(dir));
    }
    let relaxed = settings.relaxed_guards();
    if !relaxed.is_empty() {
        // What a guard lists stays in the outcome, even if a resume switches the guards on again.
        let text = format!("Guards were switched off or relaxed: {}", relaxed.join(", "));
        let verdict = Verdict::pass().for_review(ReviewItem::GUARD_OFF, text);
        let list =
            gate::from_fn("relaxed guards", move |_| std::future::ready(Ok(verdict.clone())));
        run = run.gate(list.with_role(Role::Guard));
    }
    run
}

fn with_limits(mut run: LoopBuilder, settings: &Settings) -> LoopBuilder {
    for policy in policies(&settings.limits) {
        run = run.stop_when(policy);
    }
    let bounds = &settings.bounds;
    if let Some(tokens) = bounds.max_context {
        run = run.stop_when(MaxContext::new(tokens));
    }
    if let Some(time) = bounds.iteration_timeout {
        run = run.stop_when(IterationTimeout::new(time));
    }
    if let Some(time) = bounds.idle_timeout {
        run = run.stop_when(IdleTimeout::new(time));
    }
    if let Some(time) = bounds.gate_timeout {
        run = run.stop_when(GateTimeout::new(time));
    }
    match bounds.no_overage {
        Some(true) => run.stop_when(NoOverage::new()),
        Some(false) => run.stop_when(NoOverage::off()),
        None => run,
    }
}

/// Adds the hooks, each with its command as `prepare` leaves it.
pub fn with_hooks(
    mut run: LoopBuilder,
    hooks: &Hooks,
    prepare: impl Fn(Command) -> Command,
) -> LoopBuilder {
    let hook = |line: &String| {
        let hook = hooks.hook_env.iter().fold(Hook::shell(line), Hook::credential);
        hooks.hook_timeout.into_iter().fold(hook, Hook::with_timeout).with_command(&prepare)
    };
    if let Some(line) = &hooks.on_iteration {
        run = run.on_iteration(hook(line));
    }
    if let Some(line) = &hooks.on_stop {
        run = run.on_stop(hook(line));
    }
    run
}

/// The plan that `settings` names, if any.
pub fn plan(settings: &Settings) -> Option<Plan> {
    let of_goal = settings.task.goal.as_ref().map(|_| Path::new("PLAN.md"));
    let plan = plan_in(settings.task.plan.as_deref().or(of_goal)?, &settings.task.plan_format);
    Some(if settings.guards.living_plan { plan.living() } else { plan })
}

pub(crate) fn plan_in(file: &Path, format: &PlanFormat) -> Plan {
    let mut plan = Plan::file(file);
    for key in &format.plan_key {
        plan = match key {
            PlanKey::List(key) => plan.list_key(key),
            PlanKey::Title(key) => plan.title_key(key),
            PlanKey::Done(key) => plan.done_key(key),
        };
    }
    for (mark, status) in &format.plan_mark {
        plan = plan.mark(mark, *status);
    }
    plan
}

/// A policy for each limit on the run that was given. The library has the defaults.
pub(crate) fn policies(limits: &Limits) -> Vec<Box<dyn StopPolicy>> {
    let mut policies: Vec<Box<dyn StopPolicy>> = Vec::new();
    match limits.max_iterations {
        Some(Limit::AtMost(most)) => policies.push(Box::new(MaxIterations::new(most))),
        Some(Limit::Unlimited) => policies.push(Box::new(MaxIterations::unlimited())),
        None => {}
    }
    if let Some(time) = limits.max_time {
        policies.push(Box::new(MaxTime::new(time)));
    }
    if let Some(cost) = limits.max_cost {
        policies.push(Box::new(cost.most().map_or(MaxCost::unlimited(), MaxCost::new)));
    }
    if let Some(tokens) = limits.max_tokens {
        policies.push(Box::new(MaxTokens::new(tokens)));
    }
    if let Some(iterations) = limits.stall {
        policies.push(Box::new(Stall::after(iterations)));
    }
    policies
}

/// Gives `run` the sandbox that `settings` ask for. If they say nothing, it keeps the library's default.
pub fn with_sandbox(run: LoopBuilder, settings: &Settings, project: &Path) -> Result<LoopBuilder> {
    Ok(match sandbox(settings, project)? {
        Some(sandbox) => run.sandbox(sandbox),
        None if settings.workspace.sandbox == Some(false) => run.without_sandbox(),
        None => run,
    })
}

/// The sandbox that `settings` ask for, if they do.
pub(crate) fn sandbox(settings: &Settings, project: &Path) -> Result<Option<AnySandbox>> {
    let workspace = &settings.workspace;
    let (read, write) = (&workspace.sandbox_read, &workspace.sandbox_write);
    let is_adjusted = workspace.sandbox_offline || !read.is_empty() || !write.is_empty();
    match (&workspace.sandbox_cmd, workspace.sandbox) {
        (Some(_), Some(true)) => {
            return Err("--sandbox and --sandbox-cmd are two sandboxes; choose one".into());
        }
        (Some(_), _) if is_adjusted => {
            return Err("--sandbox-read, -write and -offline are for the built-in sandbox, not for --sandbox-cmd".into());
        }
        (Some(prefix), _) => return Ok(Some(CommandPrefix::new(prefix).into())),
        (None, Some(false)) if workspace.sandbox_offline => {
            return Err("--sandbox-offline needs the sandbox, and that is turned off".into());
        }
        (None, Some(false)) => return Ok(None),
        (None, None) if !is_adjusted => return Ok(None),
        (None, _) => {}
    }
    let mut sandbox = BuiltIn::new();
    for path in read {
        sandbox = sandbox.read(std::path::absolute(project.join(path))?);
    }
    for path in write {
        sandbox = sandbox.write(std::path::absolute(project.join(path))?);
    }
    Ok(Some(if workspace.sandbox_offline { sandbox.offline() } else { sandbox }.into()))
}
