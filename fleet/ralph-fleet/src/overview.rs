//! Where a run stands, from its journal and its workflow together.

use std::process::ExitCode;

use ralph_core::run::{RunId, RunState, Status, Summary};
use ralph_core::store::StoreError;
use ralph_runner::display::ending;
use ralph_runner::term::{self, field, quote};
use ralph_runner::{REFUSED, Result};
use ralph_temporal::{Fleet, FleetError, Progress};
use serde_json::{Value, json};

use crate::advice;
use crate::job::Request;

pub struct Overview {
    pub run: RunId,
    pub request: Request,
    pub stage: Stage,
    pub is_active: bool,
    /// Whether its workflow is paused in Temporal.
    pub is_paused: bool,
    /// These two are there once a worker has started the run.
    pub state: Option<RunState>,
    pub summary: Option<Summary>,
    problem: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It waits for a worker.
    Queued,
    /// A worker would not start it, or would not resume it.
    Refused,
    /// Too many of its turns have failed.
    Failed,
    /// Its journal says where it stands.
    Journalled,
}

impl Overview {
    pub async fn of(fleet: &Fleet, run: &RunId) -> Result<Self> {
        Self::new(fleet.progress(run).await.map_err(with_advice)?)
    }

    pub fn new(progress: Progress) -> Result<Self> {
        let request: Request = progress.input().map_err(|_| {
            format!("run {} was submitted by another program than ralph-fleet", progress.run)
        })?;
        let Progress { run, state, is_active, is_paused, has_failed, is_unopened, problem, .. } =
            progress;
        let mut summary = state.as_ref().map(|state| state.summary(is_active));
        if let Some(summary) = &mut summary {
            if has_failed {
                (summary.outcome, summary.verified) = (Status::Failed, false);
                summary.detail = problem.clone().unwrap_or_default();
            }
            summary.detail = advice::with_flags(&summary.detail);
        }
        let is_between_turns =
            summary.as_ref().is_some_and(|summary| summary.outcome == Status::Paused);
        let stage = match (is_active, is_unopened) {
            _ if has_failed => Stage::Failed,
            (true, true) => Stage::Queued,
            (true, false) if is_between_turns => Stage::Queued,
            (false, true) => Stage::Refused,
            (_, false) => Stage::Journalled,
        };
        let mut problem = problem.map(|problem| advice::with_flags(&problem));
        if stage == Stage::Refused {
            problem.get_or_insert_with(|| "Temporal has no workflow for it".into());
        }
        Ok(Self { run, request, stage, is_active, is_paused, state, summary, problem })
    }

    pub fn started(&self) -> Result<&RunState> {
        self.state.as_ref().ok_or_else(|| match &self.problem {
            Some(problem) => format!("run {} has not started: {problem}", self.run).into(),
            None => format!("run {} has not started yet; it waits for a worker", self.run).into(),
        })
    }

    /// The summary, unless it is that of an earlier stop.
    fn current(&self) -> Option<&Summary> {
        self.summary.as_ref().filter(|_| self.stage == Stage::Journalled)
    }

    pub fn in_brief(&self) -> String {
        match (self.current(), self.stage) {
            (Some(summary), _) => ending::in_brief(summary),
            (None, Stage::Refused) => "refused".into(),
            (None, Stage::Failed) => "failed".into(),
            (None, _) => "queued".into(),
        }
    }

    pub fn is_completed(&self) -> bool {
        self.current().is_some_and(|summary| summary.outcome == Status::Completed)
    }

    pub fn exit_code(&self) -> ExitCode {
        let otherwise =
            if self.stage == Stage::Failed { Status::Failed.exit_code() } else { REFUSED };
        self.current().map_or(otherwise, |summary| summary.outcome.exit_code()).into()
    }

    /// The summary object of `ralph`, with the repository and the last problem.
    pub fn json(&self) -> Value {
        let mut object = match &self.summary {
            Some(summary) => json!(summary),
            None => json!({
                "type": "summary", "run": self.run, "review": [], "questions": [], "blocked": [],
                "iterations": 0, "cost_usd": 0.0, "cost_exact": true, "tokens": 0,
                "workspace": null, "branch": null, "commit": null, "pull_request": null,
            }),
        };
        if self.current().is_none() {
            object["outcome"] = json!(self.in_brief());
            object["reason"] = Value::Null;
            object["detail"] = json!(self.problem.as_deref().unwrap_or_default());
            object["verified"] = json!(false);
        }
        object["repo"] = json!(self.request.repo);
        object["paused"] = json!(self.is_paused);
        object["problem"] = json!(self.problem);
        object
    }

    pub fn verdict(&self) -> Vec<String> {
        let mut lines = match (self.current(), self.stage) {
            (Some(summary), _) => ending::verdict(summary),
            (None, Stage::Refused) => vec!["Refused".into()],
            (None, Stage::Failed) => vec!["Failed".into()],
            (None, _) => vec!["Queued: waiting for a worker".into()],
        };
        if self.is_paused {
            lines.push(field("paused", "in Temporal, so no new turn starts"));
        }
        let label = if self.is_active { "retrying" } else { "problem" };
        lines.extend(self.problem.iter().map(|problem| field(label, problem)));
        lines
    }

    pub fn unpause(&self) -> String {
        format!("temporal workflow unpause --workflow-id ralph/{}", self.run)
    }

    /// Where the work is, and commands to paste, each under a label.
    pub fn next_steps(&self) -> Vec<(&'static str, String)> {
        let run = &self.run;
        let mut steps = vec![("repo", term::clean(&self.request.repo))];
        if let Some(branch) = self.summary.as_ref().and_then(|summary| summary.branch.as_ref()) {
            steps.push((
                "fetch",
                format!("git fetch {} {}", quote(&self.request.repo), quote(branch)),
            ));
        }
        // Somebody may have pushed to the branch since.
        let verified = self.summary.iter().filter(|summary| summary.verified);
        steps.extend(verified.filter_map(|summary| {
            Some(("merge", format!("git merge {}", summary.commit.as_ref()?)))
        }));
        let is_objection =
            |state: &RunState| state.open_questions().any(|question| question.is_objection());
        if self.current().is_some() && self.state.as_ref().is_some_and(is_objection) {
            steps.push(("accept", format!("ralph-fleet accept --run {run}")));
        }
        if self.current().is_some_and(|now| !now.questions.is_empty() || !now.blocked.is_empty()) {
            steps.push(("answer", format!("ralph-fleet answer --run {run} 'TEXT'")));
        }
        if self.is_paused {
            steps.push(("unpause", self.unpause()));
        }
        if self.is_active {
            steps.push(("watch", format!("ralph-fleet logs {run} --follow")));
            steps.push(("stop", format!("ralph-fleet stop {run}")));
            return steps;
        }
        if self.state.is_some() {
            steps.push(("report", format!("ralph-fleet report {run}")));
        }
        if !self.is_completed() {
            let flag = self.state.as_ref().map(ending::flag_to_raise).unwrap_or_default();
            steps.push(("resume", format!("ralph-fleet resume {run}{flag}")));
        }
        steps
    }
}

pub fn with_advice(error: FleetError) -> ralph_core::BoxError {
    match error {
        FleetError::Store(StoreError::NotFound(_)) => {
            format!("{error}; `ralph-fleet list` shows the runs").into()
        }
        error => error.into(),
    }
}
