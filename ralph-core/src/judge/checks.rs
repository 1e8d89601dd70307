//! Running the checks of one tree: with their services, once more if one may be flaky, and not at all if the result is known.

use std::collections::BTreeSet;

use super::examination::Examination;
use crate::gate::{Phase, Role};
use crate::halt::Halt;
use crate::observer::Event;
use crate::run::{Action, GateReport};
use crate::verify::Start;
use crate::workspace::Author;

/// How many attempts back the failures of one bisection are looked for. Missing one only costs a run of the checks.
const BISECTION_STEPS: usize = 8;

impl Examination<'_> {
    /// Runs the checks and then the audits. Returns the project's files that they changed.
    pub async fn run_checks(&mut self) -> Result<Vec<String>, Halt> {
        let gates_run_before = self.gates_run;
        let turn = self.wait_for_turn().await?;
        let services =
            self.context.supervisor.start_services(self.context.run.handle.cancelled()).await;
        // An initializer may have yet to write the server.
        let (before, may_be_missing) =
            (self.assessment.clone(), self.assessment.subject.awaits_initializer);
        self.has_services = true;
        let mut result = if services.are_ready() || may_be_missing {
            self.run_checks_and_audits().await
        } else {
            Ok(())
        };
        self.has_services = false;
        if let Some(fault) = self.writer.stop_services(services).await?.filter(|_| !may_be_missing)
        {
            // What the checks have said without their service is not about the work.
            (self.assessment, self.gates_run) = (before, self.gates_run + 1);
            result = result.and(self.stop_if_cancelled()).and_then(|()| self.report_service(fault));
        }
        drop(turn);
        if self.gates_run == gates_run_before {
            return Ok(Vec::new());
        }
        // This snapshot marks the files that the gates made. It is taken after a cancel too, or a
        // resume would take those files for the agent's work.
        let after = self.context.snapshot(Author::Gates, self.snapshot()).await?;
        result?;
        if after == *self.snapshot() {
            self.share_results();
            return Ok(Vec::new());
        }
        self.assessment.reject_if_broken(&after);
        let changed = self.context.changed_paths(self.snapshot(), &after).await?;
        self.move_to(after).await?;
        Ok(changed)
    }

    async fn run_checks_and_audits(&mut self) -> Result<(), Halt> {
        let phase = self.assessment.subject.phase;
        // The last step of a bisection often gives the very tree of a half that has failed, which was a second run.
        let state = &self.writer.state;
        let lane =
            state.current().filter(|now| now.batch.is_empty()).and_then(|now| now.lane.as_ref());
        let failed = state
            .attempts()
            .iter()
            .rev()
            .take(BISECTION_STEPS)
            .filter(|merge| merge.judgement.rejected);
        let has_failed_twice =
            failed.filter(|merge| merge.lanes().any(|other| Some(other) == lane)).count() >= 2;
        let may_reuse =
            if state.parent().is_some() { phase == Phase::Baseline } else { has_failed_twice };
        for gate in self.judge.roster.gates_of(Role::Check) {
            let command = gate.part.command().unwrap_or_default();
            match may_reuse
                .then(|| self.context.run.group.tested(self.snapshot(), &gate.name, command))
            {
                Some(Some(report)) if !self.assessment.is_rejected() => {
                    self.context.run.observers.emit(Event::GateFinished(Box::new(report.clone())));
                    self.assessment.add_report(report);
                }
                _ if self.assessment.is_rejected() => {}
                _ => self.run_gate(gate).await?,
            }
        }
        if phase == Phase::Iteration && self.rules.retries_regressions() && !self.is_second_run() {
            Box::pin(retry_new_failures(self, &Start::default())).await?;
        }
        self.run_gates(Role::Audit).await
    }

    /// While a failing batch is bisected, its halves are the second run. One lane alone is sent back without another only
    /// if it fails just as a batch with it did.
    fn is_second_run(&self) -> bool {
        let Some(now) = self.writer.state.current().filter(|now| now.lane.is_some()) else {
            return false;
        };
        let mut rejected = self
            .writer
            .state
            .attempts()
            .iter()
            .rev()
            .take(BISECTION_STEPS)
            .filter(|merge| merge.judgement.rejected);
        let is_same = |one: &GateReport, other: &GateReport| {
            one.name == other.name
                && (one.evidence == other.evidence
                    || (one.is_whole() && one.failing().eq(other.failing())))
        };
        rejected.any(|earlier| {
            let mut failures = self.assessment.reports().iter().filter(|report| !report.passed());
            !now.batch.is_empty()
                || (earlier.lanes().any(|lane| Some(lane) == now.lane.as_ref())
                    && failures.all(|report| {
                        earlier.judgement.failures().any(|other| is_same(report, other))
                    }))
        })
    }

    /// Spares a run that starts from this tree those checks which depend on nothing else.
    fn share_results(&self) {
        let (state, data) = (&self.writer.state, &self.assessment.data);
        if state.parent().is_some() && self.assessment.subject.phase != Phase::Baseline {
            return;
        }
        let is_plain = |report: &&GateReport| {
            let key = format!("gate:{}", report.name);
            (report.role == Role::Check && report.question.is_none() && !report.timed_out())
                && !(data.contains_key(&key)
                    || state.data.contains_key(&key)
                    || report.command.contains("RALPH_ITEM"))
        };
        let reports = self.assessment.reports().iter().filter(is_plain).cloned().collect();
        self.context.run.group.add_tested(self.snapshot(), reports, state.accepted());
    }

    /// The service may be the project's own server, so an agent gets one iteration in which to mend it.
    fn report_service(&mut self, fault: String) -> Result<(), Halt> {
        let last = self.writer.state.attempts().last();
        let is_again =
            last.is_some_and(|last| last.judgement.failures().any(|gate| gate.name == "service"));
        if is_again || !self.rules.has_agent() || self.assessment.subject.phase != Phase::Iteration
        {
            return Err(Halt::CouldNotJudge { name: "service".into(), error: fault.into() });
        }
        self.assessment.add_failure(
            "service",
            Action::Keep,
            format!("The checks could not be run. {fault}"),
        );
        Ok(())
    }
}

/// Runs each check that has newly failed once more, and takes its second report if that is as good as before.
pub(super) async fn retry_new_failures(
    exam: &mut Examination<'_>,
    start: &Start,
) -> Result<(), Halt> {
    for gate in exam.judge.roster.gates_of(Role::Check) {
        let Some(place) =
            exam.assessment.reports().iter().position(|report| report.name == gate.name)
        else {
            continue;
        };
        let first = exam.assessment.reports()[place].clone();
        if is_plain_failure(&first)
            && is_new_failure(exam, &first, start)
            && let Some(second) = exam.try_gate(gate, exam.context).await?
            && (second.passed()
                || (second.is_whole() && second.failing().count() < first.failing().count()))
        {
            let report = second.after_flaky(&first);
            exam.context.run.observers.emit(Event::GateFinished(Box::new(report.clone())));
            exam.assessment.subject.reports[place] = report;
        }
    }
    Ok(())
}

pub(super) fn is_plain_failure(report: &GateReport) -> bool {
    report.role == Role::Check
        && report.action == Action::Keep
        && report.question.is_none()
        && report.metric.is_none()
        && !report.timed_out()
}

/// Whether the check passed the last time, or now fails in none of the same tests but old ones.
pub(super) fn is_new_failure(exam: &Examination<'_>, check: &GateReport, start: &Start) -> bool {
    let Some(before) = exam.writer.state.last_kept_report(&check.name) else { return false };
    let new: BTreeSet<String> =
        Start::failures_of(check).filter(|failure| !start.is_old_failure(failure)).collect();
    before.passed()
        || (before.is_whole()
            && !new.is_empty()
            && Start::failures_of(before).all(|failure| !new.contains(&failure)))
}
