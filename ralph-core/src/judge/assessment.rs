//! What has been found about one tree so far. Nothing here does I/O.

use std::sync::Arc;

use crate::completion::{Completion, Finding};
use crate::gate::{Phase, Subject, Verdict, VerdictKind};
use crate::run::{Action, Data, GateReport, Judgement, PlanProgress, Role, Snapshot};
use crate::workspace::Author;

#[derive(Clone)]
pub(crate) struct Assessment {
    pub subject: Subject,
    /// What gates and detectors want remembered.
    pub data: Data,
    completions: Vec<Completion>,
    /// The detectors that did not say done.
    waiting_for: Vec<String>,
    pub plan: Option<PlanProgress>,
    /// Whether a detector takes the edits to its files for progress.
    pub advanced: bool,
    /// Whether a gate says that the agent should have committed its work.
    pub uncommitted: bool,
    /// The paths that gates want restored, and that have not been yet.
    pub to_restore: Vec<String>,
    /// What gates want written after that.
    pub to_write: Vec<(String, String)>,
    /// Whether a gate says that the iteration made no progress.
    pub is_no_progress: bool,
    /// What the agent asks the owner.
    pub question: Option<String>,
    advice: Vec<String>,
    pub rollback_failed: bool,
    /// Where undone work is kept.
    pub saved: Vec<String>,
    pub commits: Vec<String>,
    /// What the user changed while the run was stopped. The agent is not blamed for it.
    pub users_edits: Vec<String>,
}

impl Assessment {
    pub fn new(phase: Phase, snapshot: Snapshot, awaits_initializer: bool) -> Self {
        Self {
            subject: Subject {
                phase,
                author: if phase == Phase::Iteration { Author::Agent } else { Author::User },
                awaits_initializer,
                snapshot,
                diff: Arc::default(),
                work: Arc::default(),
                message: None,
                reports: Vec::new(),
            },
            data: Data::new(),
            completions: Vec::new(),
            waiting_for: Vec::new(),
            plan: None,
            advanced: false,
            uncommitted: false,
            to_restore: Vec::new(),
            to_write: Vec::new(),
            is_no_progress: false,
            question: None,
            advice: Vec::new(),
            rollback_failed: false,
            saved: Vec::new(),
            commits: Vec::new(),
            users_edits: Vec::new(),
        }
    }

    /// Takes over what was found before a rollback that an earlier process began. The gates would
    /// pass the restored files, and the attempt would look as if it had done nothing wrong.
    pub fn continue_from(&mut self, earlier: Judgement) {
        for failure in earlier.failures() {
            self.add_report(failure.clone());
        }
        self.saved = earlier.saved;
        if earlier.rejected {
            self.subject.work = earlier.changes.into();
            self.commits = earlier.commits;
        }
    }

    pub fn reports(&self) -> &[GateReport] {
        &self.subject.reports
    }

    /// A gate may be asked twice about one attempt. Its second report replaces a pass, and never a
    /// failure. A failure of another kind is added beside the first.
    pub fn add_report(&mut self, report: GateReport) {
        let reports = &mut self.subject.reports;
        reports.retain(|earlier| earlier.name != report.name || !earlier.passed());
        let adds_nothing = reports.iter().any(|earlier| {
            earlier.name == report.name && (report.passed() || earlier.action == report.action)
        });
        if !adds_nothing {
            reports.push(report);
        }
    }

    pub fn add_verdict(&mut self, verdict: Verdict, report: GateReport) {
        self.uncommitted |= verdict.uncommitted;
        self.is_no_progress |= verdict.is_no_progress;
        if let VerdictKind::Restore(rewrites) = verdict.kind {
            self.to_restore.extend(report.paths.iter().cloned());
            self.to_write.extend(rewrites);
        }
        self.add_report(report);
    }

    pub fn add_finding(&mut self, detector: &str, finding: Finding) {
        if finding.plan.is_some() {
            self.plan = finding.plan;
        }
        if finding.completion != Completion::Done {
            self.waiting_for.push(detector.to_owned());
        }
        self.advanced |= finding.advanced;
        self.advice.extend(finding.advice);
        self.completions.push(finding.completion);
    }

    /// Adds a failure that is no gate's verdict, under a name of its own.
    pub fn add_failure(&mut self, name: &str, action: Action, evidence: String) {
        self.add_report(GateReport::new(name, Role::Guard, action, evidence));
    }

    /// Rejects the iteration if nothing may be built on its state, or if it has what must not leave the run.
    pub fn reject_if_broken(&mut self, snapshot: &Snapshot) {
        if let Some(fault) = &snapshot.fault {
            let name = if snapshot.is_withheld { "secrets and large files" } else { "repository" };
            self.add_failure(name, Action::Reject, fault.clone());
        }
    }

    pub fn is_passing(&self) -> bool {
        !self.reports().iter().any(GateReport::holds_up)
    }

    pub fn checks_pass(&self) -> bool {
        self.reports().iter().all(|report| report.role != Role::Check || !report.holds_up())
    }

    /// Only an iteration can be rejected. In a baseline there is nothing to go back to.
    pub fn is_rejected(&self) -> bool {
        self.subject.phase == Phase::Iteration
            && self.reports().iter().any(|report| report.action == Action::Reject)
    }

    /// `has_worked` says whether the agent changed the project.
    pub fn is_progress(&self, has_worked: bool) -> bool {
        (has_worked || self.advanced)
            && !self.is_rejected()
            && !self.uncommitted
            && !self.is_no_progress
    }

    /// What gates remember about work that does not count would become their new baseline, so it is dropped.
    pub fn data_to_keep(&self) -> Data {
        if self.rollback_failed || self.is_rejected() { Data::new() } else { self.data.clone() }
    }

    /// Takes the changes to `paths` out of the agent's work, since they are about to be restored.
    pub fn discount(&mut self, paths: &[String]) {
        let work = self.subject.work.iter().filter(|change| !paths.contains(&change.path));
        self.subject.work = work.cloned().collect();
    }

    pub fn detectors_say_done(&self) -> bool {
        self.completions.contains(&Completion::Done)
            && self
                .completions
                .iter()
                .all(|completion| matches!(completion, Completion::Done | Completion::Abstains))
    }

    pub fn blocked_reason(&self) -> Option<&str> {
        self.completions.iter().find_map(|completion| match completion {
            Completion::Blocked(why) => Some(why.as_str()),
            _ => None,
        })
    }

    /// What the journal keeps of all this.
    pub fn to_judgement(&self, progress: bool) -> Judgement {
        let mut gates = self.subject.reports.clone();
        // The output of a passing check is the bulk of a healthy run, and its log has all of it.
        for check in gates.iter_mut().filter(|gate| gate.role == Role::Check && gate.passed()) {
            check.shortened = check.log.is_some();
            check.evidence = String::new();
        }
        for gate in &mut gates {
            gate.command = String::new();
            gate.results = gate.results.as_ref().map(|results| Arc::new(results.abridged()));
        }
        Judgement {
            gates,
            progress,
            changes: self.subject.work.iter().take(Judgement::MOST_CHANGES).cloned().collect(),
            commits: self.commits.clone(),
            rejected: self.is_rejected(),
            saved: self.saved.clone(),
            waiting_for: self.waiting_for.clone(),
            plan: self.plan.clone(),
            question: self.question.clone(),
            advice: self.advice.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Action::{Keep, Pass, Reject, Restore};

    fn assess(phase: Phase, actions: &[Action]) -> Assessment {
        let mut assessment = Assessment::new(phase, Snapshot::new("tree"), false);
        for action in actions {
            assessment.add_report(GateReport::new("gate", Role::Check, *action, "output".into()));
        }
        assessment
    }

    fn kept(actions: &[Action]) -> Vec<Action> {
        assess(Phase::Iteration, actions).reports().iter().map(|report| report.action).collect()
    }

    #[test]
    fn a_second_report_replaces_a_pass_and_never_a_failure() {
        assert_eq!(kept(&[Pass, Pass]), [Pass]);
        assert_eq!(kept(&[Pass, Keep]), [Keep]);
        assert_eq!(kept(&[Restore, Pass]), [Restore]);
        assert_eq!(kept(&[Keep, Keep]), [Keep]);
        assert_eq!(kept(&[Restore, Reject]), [Restore, Reject]);
    }

    #[test]
    fn only_an_iteration_can_be_rejected() {
        assert!(assess(Phase::Iteration, &[Reject]).is_rejected());
        assert!(!assess(Phase::Edited, &[Reject]).is_rejected());
    }

    #[test]
    fn detectors_say_done_when_one_does_and_none_objects() {
        let done = |findings: Vec<Finding>| {
            let mut assessment = assess(Phase::Iteration, &[]);
            for finding in findings {
                assessment.add_finding("detector", finding);
            }
            assessment.detectors_say_done()
        };
        assert!(done(vec![Finding::done(), Finding::abstain()]));
        assert!(!done(vec![Finding::abstain()]));
        assert!(!done(vec![Finding::done(), Finding::not_yet()]));
        assert!(!done(vec![]));
    }

    #[test]
    fn the_journal_keeps_the_output_of_failing_checks_only() {
        let evidence = |action| {
            assess(Phase::Iteration, &[action]).to_judgement(false).gates.remove(0).evidence
        };
        assert_eq!((evidence(Pass).as_str(), evidence(Keep).as_str()), ("", "output"));
    }

    #[test]
    fn a_rejection_outlasts_the_process_that_made_it() {
        let mut resumed = assess(Phase::Iteration, &[]);
        resumed.continue_from(assess(Phase::Iteration, &[Reject]).to_judgement(false));
        resumed.add_report(GateReport::new("gate", Role::Check, Pass, String::new()));
        assert!(resumed.is_rejected());
    }
}
