//! What is found about one tree, and what is then done to it.

use std::sync::Arc;

use super::{Halt, Loop};
use crate::completion::{Answer, gave_up};
use crate::inspection::Scene;
use crate::run::{
    Action, Change, Data, Entry, GateReport, Judgement, Outcome, PlanProgress, Reason, Role,
    Snapshot,
};
use crate::store::Artifact;
use crate::workspace::{Author, Diff, Restore};
use crate::{Phase, text};

/// How many changed files an attempt's record names.
const MOST_CHANGES: usize = 200;

pub(super) struct Trial {
    pub scene: Scene,
    /// The agent was turned away and changed nothing, so the gates would only repeat themselves.
    pub is_needless: bool,
    pub gates_run: u32,
    pub data: Data,
    pub answers: Vec<Answer>,
    pub waiting_for: Vec<String>,
    pub plan: Option<PlanProgress>,
    pub advanced: bool,
    pub uncommitted: bool,
    pub to_restore: Vec<String>,
    /// Something should have been undone, and the workspace cannot.
    standing: bool,
    saved: Vec<String>,
    commits: Vec<String>,
    /// What the user changed while the run was stopped, which is not the agent's to answer for.
    users_edits: Vec<String>,
}

impl Trial {
    pub fn new(phase: Phase, snapshot: Snapshot, awaits_initializer: bool) -> Self {
        let (diff, work, message, reports) = Default::default();
        Self {
            scene: Scene { phase, awaits_initializer, snapshot, diff, work, message, reports },
            is_needless: false,
            gates_run: 0,
            data: Data::new(),
            answers: Vec::new(),
            waiting_for: Vec::new(),
            plan: None,
            advanced: false,
            uncommitted: false,
            to_restore: Vec::new(),
            standing: false,
            saved: Vec::new(),
            commits: Vec::new(),
            users_edits: Vec::new(),
        }
    }

    pub fn reports(&self) -> &[GateReport] {
        &self.scene.reports
    }

    /// Adds a verdict. It replaces an earlier pass of the same gate, and never a failure.
    pub fn add(&mut self, report: GateReport) {
        let reports = Arc::make_mut(&mut self.scene.reports);
        reports.retain(|earlier| earlier.name != report.name || !earlier.passed());
        if reports.iter().all(|earlier| {
            earlier.name != report.name || (earlier.action != report.action && !report.passed())
        }) {
            reports.push(report);
        }
    }

    /// Fails the tree in the engine's own name.
    pub fn fault(&mut self, name: &str, action: Action, evidence: String) {
        self.add(GateReport::new(name, Role::Guard, action, evidence));
    }

    pub fn is_passing(&self) -> bool {
        self.reports().iter().all(GateReport::passed)
    }

    pub fn is_rejected(&self) -> bool {
        self.scene.phase == Phase::Iteration
            && self.reports().iter().any(|report| report.action == Action::Reject)
    }

    /// A file that the gates write on every run is their output. Any other means that the tree which
    /// passed is not the tree that is left.
    pub fn require_settled(&mut self, first: &[String], second: &[String]) {
        let unsettled = text::list(second.iter().filter(|path| !first.contains(path)));
        if !unsettled.is_empty() {
            self.fault(
                "settled tree",
                Action::Keep,
                format!("Running the checks keeps changing other files: {unsettled}"),
            );
        }
    }

    pub fn is_verified(&self) -> bool {
        let verifies = |report: &GateReport| {
            report.role == Role::Review || (report.role == Role::Check && report.tests != Some(0))
        };
        self.reports().iter().any(verifies)
    }

    pub fn detectors_say_done(&self) -> bool {
        self.answers.contains(&Answer::Done)
            && self.answers.iter().all(|answer| matches!(answer, Answer::Done | Answer::Abstains))
    }

    pub fn blocked(&self) -> Option<&str> {
        self.answers.iter().find_map(|answer| {
            if let Answer::Blocked(why) = answer { Some(why.as_str()) } else { None }
        })
    }

    pub fn into_judgement(self, progress: bool) -> (Box<Judgement>, Data) {
        let rejected = self.is_rejected();
        let changes = self.scene.work.iter().take(MOST_CHANGES).cloned().collect();
        let mut gates = Arc::unwrap_or_clone(self.scene.reports);
        for check in gates.iter_mut().filter(|gate| gate.role == Role::Check && gate.passed()) {
            (check.shortened, check.evidence) = (check.log.is_some(), String::new());
        }
        let judgement = Judgement {
            gates,
            progress,
            changes,
            commits: self.commits,
            rejected,
            saved: self.saved,
            waiting_for: self.waiting_for,
            plan: self.plan,
        };
        (Box::new(judgement), if rejected || self.standing { Data::new() } else { self.data })
    }
}

fn paths(changes: Vec<Change>) -> Vec<String> {
    changes.into_iter().map(|change| change.path).collect()
}

impl Loop {
    async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, Halt> {
        Ok(if from == to { Diff::default() } else { self.context.tree.diff(from, to).await? })
    }

    fn trees(&self) -> Result<(Snapshot, Snapshot), Halt> {
        let trees = self
            .state()
            .trees
            .as_ref()
            .ok_or_else(|| self.stop(Reason::StoreFailed, "the journal has no baseline"))?;
        Ok((trees.accepted.clone(), trees.seen.clone()))
    }

    pub(super) async fn begin_trial(&mut self, message: Option<Arc<str>>) -> Result<Trial, Halt> {
        let (accepted, before) = self.trees()?;
        let open = self.state().open.as_ref();
        let (under_gates, left_as) =
            open.map(|open| (open.under_gates.clone(), open.left_as.clone())).unwrap_or_default();
        let kind = open.and_then(|open| open.attempt.error_kind());
        let (initializer, is_first_look) =
            open.map(|open| (open.attempt.initializer, open.judgings == 0)).unwrap_or_default();
        if let Some(under_gates) = under_gates {
            self.snapshot(Author::Gates, &under_gates).await?;
        }
        let after = self.snapshot(Author::Agent, &before).await?;
        let mut own = self.diff(&before, &after).await?;
        if let Some(patch) = own.patch.as_ref().filter(|patch| is_first_look && !patch.is_empty()) {
            self.writer.write(&self.artifact(Artifact::DIFF), patch.as_bytes()).await?;
        }

        let mut trial = Trial::new(Phase::Iteration, after.clone(), initializer);
        if let Some(left_as) = left_as {
            trial.users_edits = paths(self.diff(&left_as, &after).await?.changes);
            // The user's touch does not excuse what the agent had done to the same file.
            let agents = paths(self.diff(&before, &left_as).await?.changes);
            trial.users_edits.retain(|path| !agents.contains(path));
            own.changes.retain(|change| !trial.users_edits.contains(&change.path));
        }
        trial.is_needless =
            after == before && kind.is_some_and(|kind| kind.is_refusal() || kind.is_permanent());
        trial.standing = trial.is_needless && accepted != before;
        trial.scene.message = message;
        trial.scene.work =
            own.changes.iter().filter(|change| self.files.is_work(&change.path)).cloned().collect();
        trial.commits = std::mem::take(&mut own.commits);
        trial.scene.diff = Arc::new(own);
        if accepted != before {
            self.move_trial(&mut trial, after.clone()).await?;
        }
        if let Some(fault) = &after.fault {
            trial.fault("repository", Action::Reject, fault.clone());
        }
        if !self.parts.gates.is_empty() && !trial.is_needless {
            self.writer.record(Entry::Judging(after)).await?;
        }
        Ok(trial)
    }

    /// Puts another state of the tree on trial.
    async fn move_trial(&self, trial: &mut Trial, snapshot: Snapshot) -> Result<(), Halt> {
        if trial.scene.phase == Phase::Iteration {
            let mut diff = self.diff(&self.trees()?.0, &snapshot).await?;
            diff.changes.retain(|change| !trial.users_edits.contains(&change.path));
            trial.scene.diff = Arc::new(diff);
        }
        trial.scene.snapshot = snapshot;
        Ok(())
    }

    /// Runs the checks and audits, and returns the project's files that they changed.
    pub(super) async fn run_checks(&mut self, trial: &mut Trial) -> Result<Vec<String>, Halt> {
        let before = trial.gates_run;
        let mut examined = self.examine(trial, Role::Check).await;
        if examined.is_ok() {
            examined = self.examine(trial, Role::Audit).await;
        }
        if examined.is_ok() && trial.gates_run == before {
            return Ok(Vec::new());
        }
        // Also after a cancel, or what they wrote would pass for the agent's work on resume.
        let settled = self.snapshot(Author::Gates, &trial.scene.snapshot).await?;
        examined?;
        if settled == trial.scene.snapshot {
            return Ok(Vec::new());
        }
        if let Some(fault) = &settled.fault {
            trial.fault("repository", Action::Reject, fault.clone());
        }
        let touched = paths(self.diff(&trial.scene.snapshot, &settled).await?.changes);
        self.move_trial(trial, settled).await?;
        Ok(touched)
    }

    /// Runs the reviews until one objects. One that changed the tree is void.
    pub(super) async fn review(&mut self, trial: &mut Trial) -> Result<(), Halt> {
        for place in self.parts.places_of(Role::Review) {
            let judged = trial.scene.snapshot.clone();
            let asked = self.ask_gate(trial, place).await;
            let now = self.snapshot(Author::Agent, &judged).await?;
            if now != judged {
                let files = text::list(paths(self.diff(&judged, &now).await?.changes));
                let name = self.parts.gates[place].name.clone();
                Arc::make_mut(&mut trial.scene.reports).retain(|report| report.name != name);
                let evidence =
                    format!("The reviewer changed the tree ({files}), so its verdict is void.");
                trial.add(GateReport::new(&name, Role::Review, Action::Keep, evidence));
                trial.scene.snapshot = now;
                self.undo(trial, &judged, true, &[]).await?;
            }
            asked?;
            if !trial.is_passing() {
                break;
            }
        }
        self.restore_paths(trial).await
    }

    pub(super) async fn restore_paths(&mut self, trial: &mut Trial) -> Result<(), Halt> {
        let mut restored = std::mem::take(&mut trial.to_restore);
        restored.retain(|path| !trial.users_edits.contains(path));
        if restored.is_empty() || trial.is_rejected() {
            return Ok(());
        }
        self.undo(trial, &self.trees()?.0, false, &restored).await?;
        trial.scene.work = trial
            .scene
            .work
            .iter()
            .filter(|change| !restored.contains(&change.path))
            .cloned()
            .collect();
        Ok(())
    }

    async fn undo(
        &mut self,
        trial: &mut Trial,
        to: &Snapshot,
        whole: bool,
        paths: &[String],
    ) -> Result<(), Halt> {
        // Undoing an ignore rule brings to light what it hid, which then has to go too.
        for round in 0..4 {
            let from = trial.scene.snapshot.clone();
            let restore = Restore { from: &from, to, whole, paths, attempt: self.attempt_number() };
            let is_due = match round {
                0 => from != *to,
                _ => self
                    .diff(to, &from)
                    .await?
                    .changes
                    .iter()
                    .any(|change| restore.covers(&change.path)),
            };
            if !is_due {
                break;
            }
            self.writer.record(Entry::Undoing).await?;
            let Some(saved) = self.context.tree.restore(restore).await? else {
                trial.standing = true;
                break;
            };
            trial.saved.push(saved);
            let now = self.snapshot(Author::User, &from).await?;
            self.move_trial(trial, now).await?;
        }
        Ok(())
    }

    /// Whether the work is done, provided that the gates pass.
    pub(super) fn looks_done(&self, trial: &Trial) -> bool {
        if !self.parts.detectors.is_empty() {
            return trial.detectors_say_done();
        }
        // An initializer sets the checks up. Their passing then says nothing about the task.
        let verifies =
            self.parts.gates.iter().any(|gate| matches!(gate.role, Role::Check | Role::Review));
        verifies && !trial.scene.awaits_initializer
    }

    /// Rolls back or accepts the work, and journals the judgement.
    pub(super) async fn close_trial(&mut self, mut trial: Trial) -> Result<(), Halt> {
        let rejected = trial.is_rejected();
        if rejected {
            let blamed =
                |path: &String| trial.reports().iter().any(|report| report.paths.contains(path));
            let notes = trial
                .scene
                .diff
                .changes
                .iter()
                .filter(|change| change.after.is_some() && self.files.is_note(&change.path));
            let kept: Vec<String> = notes
                .map(|change| &change.path)
                .filter(|path| !blamed(path))
                .chain(&trial.users_edits)
                .cloned()
                .collect();
            self.undo(&mut trial, &self.trees()?.0, true, &kept).await?;
        }
        let (mut snapshot, accepted) = (trial.scene.snapshot.clone(), !trial.standing);
        if accepted && !trial.is_needless {
            let what = if rejected { "notes from rejected iteration" } else { "work of iteration" };
            let subject = snapshot.head.as_ref().map(|_| {
                format!("{what} {}", self.state().current().map_or(0, |open| open.iteration))
            });
            snapshot =
                self.accept(&snapshot, subject.as_deref().filter(|_| !trial.uncommitted)).await?;
        }
        let succeeded = self.state().current().is_some_and(|attempt| attempt.error.is_none());
        if accepted && !rejected && trial.scene.awaits_initializer && !trial.is_needless {
            Box::pin(self.pin_again(&mut trial)).await?;
        }
        let changed =
            !trial.scene.work.is_empty() || (succeeded && !self.context.tree.sees_changes());
        let progress = !rejected && !trial.uncommitted && (changed || trial.advanced);
        let (ending, edited) = (self.ending(&trial).map(Box::new), !trial.users_edits.is_empty());
        let (judgement, mut data) = trial.into_judgement(progress);
        data.retain(|name, value| self.state().data.get(name) != Some(value));
        let goes_on = ending.is_none();
        self.writer.record(Entry::Judged { judgement, snapshot, accepted, data, ending }).await?;
        if edited && goes_on {
            Box::pin(self.adopt_tree(Author::User, true)).await?;
        }
        Ok(())
    }

    fn ending(&self, trial: &Trial) -> Option<Outcome> {
        if !trial.is_needless && trial.is_passing() && self.looks_done(trial) {
            return Some(self.completion(Reason::Done, trial));
        }
        if let Some(why) = trial.blocked() {
            return Some(self.state().conclude(Reason::PlanBlocked, why));
        }
        let message = trial.scene.message.as_deref().filter(|message| gave_up(message))?;
        Some(self.state().conclude(
            Reason::AgentBlocked,
            format!("the agent gave up: {}", text::shorten(message.trim(), 2048)),
        ))
    }

    pub(super) fn completion(&self, reason: Reason, trial: &Trial) -> Outcome {
        let verifiers = trial
            .reports()
            .iter()
            .filter(|report| matches!(report.role, Role::Check | Role::Review));
        let passed = text::list(verifiers.map(|report| format!("`{}`", report.name)));
        let detail = match (trial.is_verified(), passed.is_empty()) {
            (true, _) => format!("passed {passed}"),
            (false, true) => "nothing verified this: there is no check or review".to_owned(),
            (false, false) => format!("nothing verified this: {passed} executed no test"),
        };
        Outcome { verified: trial.is_verified(), ..self.state().conclude(reason, detail) }
    }
}
