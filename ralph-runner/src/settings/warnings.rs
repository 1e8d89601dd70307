//! Settings that work, but not as the user is likely to expect.

use super::{Limit, Settings};

impl Settings {
    /// The flags that leave the agent more room than it has by default.
    pub(crate) fn relaxed_guards(&self) -> Vec<String> {
        let Self { guards, verification, .. } = self;
        let mut flags: Vec<String> = Vec::new();
        for (is_set, flag) in [
            (guards.allow_fewer_tests, "--allow-fewer-tests"),
            (guards.living_plan, "--living-plan"),
            (verification.no_fresh_checkout, "--no-fresh-checkout"),
        ] {
            if is_set {
                flags.push(flag.into());
            }
        }
        flags.extend(guards.unprotect.iter().map(|glob| format!("--unprotect {glob}")));
        let may_change = verification.may_change_tests.iter();
        flags.extend(may_change.map(|glob| format!("--may-change-tests {glob}")));
        flags
    }

    pub fn warnings(&self) -> Vec<&'static str> {
        let Self { agent, task, workspace, lanes, limits, .. } = self;
        let mut warnings = Vec::new();
        if agent.agent_cmd.is_some() {
            let has_options = agent.model.is_some() || agent.effort.is_some();
            if has_options || agent.access.is_some() || !agent.agent_arg.is_empty() {
                warnings.push(
                    "--model, --effort, --access and --agent-arg do not reach an --agent-cmd.",
                );
            }
        }
        if workspace.in_place && (workspace.setup.is_some() || !workspace.copy.is_empty()) {
            warnings
                .push("--setup and --copy prepare a worktree, so with --in-place they do nothing.");
        }
        if workspace.in_place {
            warnings.push(
                "In place, what you edit during an iteration is taken for the agent's work, and may \
                 be undone with it. Stop the run before you edit.",
            );
        }
        if lanes.serial_gates && lanes.parallel.is_none() && lanes.best_of.is_none() {
            warnings.push("Without --parallel or --best-of, --serial-gates does nothing.");
        }
        if lanes.parallel.is_some()
            && (limits.max_cost.and_then(Limit::most).is_some() || limits.max_tokens.is_some())
        {
            warnings.push(
                "Under a cap, the first iteration runs alone, to learn what to reserve for one.",
            );
        }
        if task.yes && task.goal.is_none() {
            warnings.push("Without a --goal, there is no draft for --yes to approve.");
        }
        let has_critic =
            task.critic.iter().any(|critic| !matches!(critic, super::Reviewer::Nobody))
                || !task.critic_cmd.is_empty()
                || task.goal.is_some();
        if task.rubric.is_some() && !has_critic {
            warnings.push("There is no --critic to use the --rubric.");
        }
        if task.gate.is_empty() && !has_critic && task.minimize.is_none() && task.maximize.is_none()
        {
            warnings.push(if task.plan.is_some() || task.promise.is_some() {
                "There is no --gate, so nothing checks what the agent claims."
            } else {
                "There is no --gate, --plan or --promise, so the run goes on until a limit stops it."
            });
        }
        warnings
    }
}
