//! From the settings to a forge, and to the settings of an issue's run.

use std::path::Path;

use ralph_core::run::RunState;
use ralph_core::workspace::guess;
use ralph_forge::{Client, Project, Task};

use crate::Result;
use crate::runs::Runs;
use crate::settings::{Layer, Settings};

/// They say what the task is and where its work goes, which for an issue the issue does.
const OF_ANOTHER_TASK: [&str; 11] = [
    "prompt",
    "goal",
    "yes",
    "init-prompt",
    "promise",
    "plan",
    "parallel",
    "ok-if-done",
    "in-place",
    "branch",
    "start-at",
];

pub async fn project(settings: &Settings, runs: &Runs) -> Result<Project> {
    let client = Client::of_origin(&runs.project, settings.forge.forge).await?;
    let project = Project::new(client, &runs.project, runs.store.clone());
    let project = settings.forge.base.iter().fold(project, Project::base);
    Ok(settings.forge.allow_bot.iter().fold(project, Project::allow_bot))
}

/// The settings of a run for an issue. The file's are for the project's usual task, so those about that are left out.
pub fn for_issues(project: &Path, file: Layer, flags: Layer) -> Result<Layer> {
    if let Some(name) = OF_ANOTHER_TASK.iter().find(|name| flags.has(name)) {
        return Err(format!("--{name} does not go with a task from an issue; leave it out").into());
    }
    let mut layer = file.without(&OF_ANOTHER_TASK).under(flags);
    if !layer.has("gate") {
        let guessed = guess::guess(project)
            .ok_or("a pull request needs a check to be verified by; name one with --gate")?;
        layer = layer.with("gate", &guessed.gate);
        if let Some(setup) = guessed.setup.filter(|_| !layer.has("setup")) {
            layer = layer.with("setup", &setup);
        }
    }
    Ok(layer)
}

/// What a resume of `run` takes from a file of settings.
pub fn file_for(run: &RunState, file: Layer) -> Result<Layer> {
    Ok(if Task::of(run)?.is_some() { file.without(&OF_ANOTHER_TASK) } else { file })
}

/// `layer` as the settings of a run that exists. The text of its issue is never read again.
pub fn settings_of(layer: &Layer, state: &RunState) -> Result<Settings> {
    Ok(Settings { issue_task: Task::of(state)?, ..layer.parse()? })
}
