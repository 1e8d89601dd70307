//! From settings to a loop. To make a binary of your own, start by copying this file.

use std::path::Path;

use ralph_core::agent::{Access, Agent, CommandAgent};
use ralph_core::completion::Promise;
use ralph_core::gate::{
    CommandGate, Committed, Critic, NoPlaceholders, NoRegression, PinnedFiles, TestCount,
};
use ralph_core::plan::{Plan, PlanIntegrity};
use ralph_core::policy::{
    GateTimeout, IdleTimeout, IterationTimeout, MaxContext, MaxCost, MaxIterations, MaxTime,
    MaxTokens, NoOverage, Stall, StopPolicy,
};
use ralph_core::process::Environment;
use ralph_core::prompt::Prompt;
use ralph_core::sandbox::{Bubblewrap, CommandPrefix, Sandbox};
use ralph_core::store::FileStore;
use ralph_core::workspace::Git;
use ralph_core::{Hook, Loop, LoopBuilder};

use crate::settings::{Bounds, Iterations, Limits, PlanFormat, PlanKey, Settings};
use crate::{Result, agents};

/// The loop that `settings` describe, for the project in the directory `project`.
pub fn describe(settings: &Settings, project: &Path, store: &FileStore) -> Result<LoopBuilder> {
    let Settings { task, limits, bounds, workspace, hooks, .. } = settings;
    let (agent, prompt) = (agents::builder(&settings.agent)?, Prompt::file(&task.prompt));
    let mut run = if workspace.in_place {
        Loop::builder(agent, prompt, project)
    } else {
        Loop::builder(agent, prompt, worktree(settings, project, store))
    };
    run = run.store(store.clone()).environment(environment(settings));
    run = run.feedback(!task.no_feedback).ok_if_done(task.ok_if_done);
    run = task.init_prompt.iter().map(Prompt::file).fold(run, LoopBuilder::initializer);
    run = task.promise.iter().map(Promise::new).fold(run, LoopBuilder::until);
    run = plan(settings).into_iter().fold(run, LoopBuilder::until);
    run = with_critics(with_checks(with_guards(run, settings), settings), settings);
    run =
        policies(limits).into_iter().chain(per_iteration(bounds)).fold(run, LoopBuilder::stop_when);
    run = sandbox(settings)?.into_iter().fold(run, LoopBuilder::sandbox);

    let hook = |line| {
        let hook = hooks.hook_env.iter().fold(Hook::shell(line), Hook::credential);
        hooks.hook_timeout.into_iter().fold(hook, Hook::with_timeout)
    };
    run = hooks.on_iteration.iter().map(hook).fold(run, LoopBuilder::on_iteration);
    Ok(hooks.on_stop.iter().map(hook).fold(run, LoopBuilder::on_stop))
}

fn worktree(settings: &Settings, project: &Path, store: &FileStore) -> Git {
    let git = Git::worktree(project).under(store.dir());
    let git = settings.workspace.copy.iter().fold(git, Git::copy);
    let git = settings.workspace.setup.iter().fold(git, Git::setup);
    settings.hooks.hook_timeout.into_iter().fold(git, Git::setup_timeout)
}

pub fn environment(settings: &Settings) -> Environment {
    let names = settings.workspace.env.iter().map(String::as_str);
    names.fold(Environment::inherit(), Environment::pass)
}

fn with_guards(run: LoopBuilder, settings: &Settings) -> LoopBuilder {
    let guards = &settings.guards;
    let pinned = guards.protect.iter().fold(PinnedFiles::new(), PinnedFiles::protect);
    let mut run = run.gate(guards.unprotect.iter().fold(pinned, PinnedFiles::except));
    run = plan(settings).map(PlanIntegrity::new).into_iter().fold(run, LoopBuilder::gate);
    if guards.no_placeholders {
        run = run.gate(NoPlaceholders::new());
    }
    if guards.require_commit {
        run = run.gate(Committed::new());
    }
    if !guards.allow_fewer_tests {
        run = run.gate(TestCount::new());
    }
    guards.notes.iter().fold(run, LoopBuilder::notes)
}

fn with_checks(run: LoopBuilder, Settings { task, guards, .. }: &Settings) -> LoopBuilder {
    task.gate.iter().fold(run, |run, line| {
        let pattern = guards.test_pattern.as_deref();
        let check = pattern.into_iter().fold(CommandGate::shell(line), CommandGate::count_tests);
        let check = guards.junit.iter().fold(check, CommandGate::junit);
        if guards.revert_regressions { run.gate(NoRegression::new(check)) } else { run.gate(check) }
    })
}

fn with_critics(run: LoopBuilder, Settings { task, agent, .. }: &Settings) -> LoopBuilder {
    let named = task.critic.iter().map(|critic| agents::named(critic, agent));
    let commands = task.critic_cmd.iter().map(|line| Box::new(CommandAgent::shell(line)) as _);
    named.chain(commands).fold(run, |run, agent: Box<dyn Agent>| {
        run.gate(task.rubric.iter().map(Prompt::file).fold(Critic::new(agent), Critic::rubric))
    })
}

pub fn plan(Settings { task, guards, .. }: &Settings) -> Option<Plan> {
    let plan = plan_in(task.plan.as_ref()?, &task.plan_format);
    Some(if guards.living_plan { plan.living() } else { plan })
}

pub fn plan_in(file: &Path, format: &PlanFormat) -> Plan {
    let plan = format.plan_key.iter().fold(Plan::file(file), |plan, key| match key {
        PlanKey::List(key) => plan.list_key(key),
        PlanKey::Title(key) => plan.title_key(key),
        PlanKey::Done(key) => plan.done_key(key),
    });
    format.plan_mark.iter().fold(plan, |plan, (mark, status)| plan.mark(mark, *status))
}

/// A policy for each limit that was given. The library has the defaults.
pub fn policies(limits: &Limits) -> Vec<Box<dyn StopPolicy>> {
    let iterations = limits.max_iterations.map(|limit| match limit {
        Iterations::AtMost(most) => MaxIterations::new(most),
        Iterations::Unlimited => MaxIterations::unlimited(),
    });
    let given = [
        boxed(iterations),
        boxed(limits.max_time.map(MaxTime::new)),
        boxed(limits.max_cost.map(MaxCost::new)),
        boxed(limits.max_tokens.map(MaxTokens::new)),
        boxed(limits.stall.map(Stall::after)),
    ];
    given.into_iter().flatten().collect()
}

fn per_iteration(bounds: &Bounds) -> impl Iterator<Item = Box<dyn StopPolicy>> {
    let given = [
        boxed(bounds.max_context.map(MaxContext::new)),
        boxed(bounds.iteration_timeout.map(IterationTimeout::new)),
        boxed(bounds.idle_timeout.map(IdleTimeout::new)),
        boxed(bounds.gate_timeout.map(GateTimeout::new)),
        // Left out, a journalled one would stay in force.
        boxed(Some(if bounds.no_overage { NoOverage::new() } else { NoOverage::off() })),
    ];
    given.into_iter().flatten()
}

fn boxed(policy: Option<impl StopPolicy + 'static>) -> Option<Box<dyn StopPolicy>> {
    Some(Box::new(policy?))
}

pub fn sandbox(Settings { workspace, .. }: &Settings) -> Result<Option<Box<dyn Sandbox>>> {
    let (read, write) = (&workspace.sandbox_read, &workspace.sandbox_write);
    if !workspace.sandbox {
        if workspace.sandbox_offline || !read.is_empty() || !write.is_empty() {
            return Err("--sandbox-read, -write and -offline need --sandbox; add it".into());
        }
        return Ok(workspace
            .sandbox_cmd
            .as_ref()
            .map(|line| Box::new(CommandPrefix::new(line)) as _));
    }
    if workspace.sandbox_cmd.is_some() {
        return Err("--sandbox and --sandbox-cmd are two sandboxes; choose one".into());
    }
    let mut sandbox = Bubblewrap::new();
    for path in read {
        sandbox = sandbox.read(std::path::absolute(path)?);
    }
    for path in write {
        sandbox = sandbox.write(std::path::absolute(path)?);
    }
    Ok(Some(Box::new(if workspace.sandbox_offline { sandbox.offline() } else { sandbox })))
}

/// Settings that work, but hardly as the user expects.
pub fn warnings(settings: &Settings) -> Vec<&'static str> {
    let Settings { agent, task, workspace, .. } = settings;
    let is_command = agent.agent_cmd.is_some();
    let tuned = agent.model.is_some() || agent.effort.is_some() || !agent.agent_arg.is_empty();
    let sandboxed = workspace.sandbox || workspace.sandbox_cmd.is_some();
    let has_critic = !task.critic.is_empty() || !task.critic_cmd.is_empty();
    let unchecked = task.gate.is_empty() && !has_critic;
    let can_end = task.plan.is_some() || task.promise.is_some();
    let all = [
        (
            is_command && (tuned || agent.access.is_some()),
            "--model, --effort, --access and --agent-arg do not reach an --agent-cmd.",
        ),
        (
            // A harness says this itself.
            is_command && agent.access == Some(Access::Full) && !sandboxed,
            "Full access without a sandbox: the agent can do all that you can. Consider --sandbox.",
        ),
        (
            workspace.in_place && (workspace.setup.is_some() || !workspace.copy.is_empty()),
            "--setup and --copy prepare a worktree, so with --in-place they do nothing.",
        ),
        (task.rubric.is_some() && !has_critic, "There is no --critic to use the --rubric."),
        (unchecked && can_end, "There is no --gate, so nothing checks what the agent claims."),
        (
            unchecked && !can_end,
            "There is no --gate, --plan or --promise, so the run goes on until a limit stops it.",
        ),
    ];
    all.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}
