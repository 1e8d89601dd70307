//! Running gates and detectors on one tree, and collecting what they say.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ralph_support::text;
use tokio::sync::MutexGuard;

use super::assessment::Assessment;
use super::roster::Named;
use super::rules::{Rules, Source};
use super::{Judge, ask};
use crate::BoxError;
use crate::context::{Log, TreeContext};
use crate::gate::{
    FinalStage, Gate, GateCall, Inspection, LONGEST_EVIDENCE, Phase, Role, ToRemember, Verdict,
};
use crate::halt::Halt;
use crate::observer::Event;
use crate::run::{Action, GateReport, Reason, Snapshot, Wait};
use crate::workspace::{Accept, Author};
use crate::writer::Writer;

pub(super) struct Examination<'a> {
    pub judge: &'a Judge,
    pub context: &'a Arc<TreeContext>,
    pub writer: &'a mut Writer,
    pub assessment: Assessment,
    pub rules: Rules,
    /// Set while the final gates run.
    pub final_stage: Option<Arc<FinalStage>>,
    pub item_checks: BTreeMap<String, String>,
    pub has_services: bool,
    /// Numbers the logs.
    pub gates_run: u32,
    /// Keeps the logs of a tree that is judged again apart from the earlier ones.
    log_suffix: String,
}

impl<'a> Examination<'a> {
    pub fn new(
        judge: &'a Judge,
        context: &'a Arc<TreeContext>,
        writer: &'a mut Writer,
        phase: Phase,
        snapshot: Snapshot,
    ) -> Self {
        let state = &writer.state;
        let (is_first_time, awaits_initializer) = match &state.open {
            Some(open) => (open.judgings == 0, open.attempt.initializer),
            None => (state.baseline().is_none() && state.sessions == 1, state.awaits_initializer()),
        };
        let log_suffix = if is_first_time { String::new() } else { format!(".{}", state.records) };
        let assessment = Assessment::new(phase, snapshot, awaits_initializer);
        let rules = Rules { scope: judge.scope, source: Source::Agent };
        Self {
            judge,
            context,
            writer,
            assessment,
            rules,
            final_stage: None,
            item_checks: BTreeMap::new(),
            has_services: false,
            gates_run: 0,
            log_suffix,
        }
    }

    /// The tree as it is now, as far as the examination has followed it.
    pub fn snapshot(&self) -> &Snapshot {
        &self.assessment.subject.snapshot
    }

    pub fn has_checks(&self) -> bool {
        self.judge.has_checks(&[&self.assessment.data, &self.writer.state.data])
    }

    pub fn requires_verified(&self) -> bool {
        self.judge
            .requires_verified(self.context, &[&self.assessment.data, &self.writer.state.data])
    }

    /// Asks every gate of `role`. After a rejection, only guards are still asked, so that the agent
    /// hears of every rule that it broke, and none of its code is run.
    pub async fn run_gates(&mut self, role: Role) -> Result<(), Halt> {
        for gate in self.judge.roster.gates_of(role) {
            if role == Role::Guard || !self.assessment.is_rejected() {
                self.run_gate(gate).await?;
            }
        }
        Ok(())
    }

    pub async fn run_gate(&mut self, gate: &Named<dyn Gate>) -> Result<(), Halt> {
        let observers = &self.context.run.observers;
        self.gates_run += 1;
        observers.emit(Event::GateStarted { name: gate.name.clone() });
        let inspection = self.inspection(gate, gate.part.timeout());
        let answer = self.writer.drive(ask::ask_gate(&*gate.part, inspection)).await?;
        self.stop_if_cancelled()?;
        // Work that a final gate had no time for is done all the same, and only not verified.
        if answer.was_cut_off && gate.part.role() != Role::Final {
            self.stop_if_out_of_time()?;
        }
        let (mut verdict, report) = answer.result.map_err(|error| could_not_judge(gate, error))?;

        if let Some(until) = verdict.retry_time()
            && self.writer.state.current().is_some()
            && matches!(self.assessment.subject.phase, Phase::Iteration | Phase::Completing)
        {
            let why = format!("{}: {}", gate.name, verdict.evidence);
            return Err(Halt::Deferred(Wait { until, why }));
        }
        self.remember(gate, verdict.data.take())?;
        observers.emit(Event::GateFinished(Box::new(report.clone())));
        self.assessment.add_verdict(verdict, report);
        Ok(())
    }

    /// Asks a gate in another `context`, as an experiment that observers do not hear of. Returns `None` if
    /// it could not judge.
    pub async fn try_gate(
        &mut self,
        gate: &Named<dyn Gate>,
        context: &Arc<TreeContext>,
    ) -> Result<Option<GateReport>, Halt> {
        self.gates_run += 1;
        let call = self.call(&gate.name, &gate.data_key, gate.part.timeout());
        let inspection = Inspection::new(GateCall { context: Arc::clone(context), ..call });
        let services = match self.has_services {
            true => None,
            false => Some(context.supervisor.start_services(context.run.handle.cancelled()).await),
        };
        let answer = self.writer.drive(ask::ask_gate(&*gate.part, inspection)).await?;
        if let Some(services) = services {
            self.writer.stop_services(services).await?;
        }
        // The files that it made are marked, or they would be taken for the agent's work.
        let after = self.context.snapshot(Author::Gates, self.snapshot()).await?;
        self.move_to(after).await?;
        self.stop_if_cancelled()?;
        Ok(answer.result.ok().map(|(_, report)| report))
    }

    /// Asks a gate for what it remembers or lists, and not for a verdict. Observers hear nothing.
    pub async fn consult(&mut self, gate: &Named<dyn Gate>) -> Result<Verdict, Halt> {
        let inspection = self.inspection(gate, None);
        let answer = self.writer.drive(ask::consult_gate(&*gate.part, inspection)).await?;
        self.stop_if_cancelled()?;
        let mut verdict = answer.map_err(|error| could_not_judge(gate, error))?;
        self.remember(gate, verdict.data.take())?;
        Ok(verdict)
    }

    /// Where checks have to run one tree at a time, waits until no other run of the group runs its own. The wait
    /// counts against no gate's time.
    pub async fn wait_for_turn(&mut self) -> Result<Option<MutexGuard<'a, ()>>, Halt> {
        let run = &self.context.run;
        let Some(turn) = &run.group.checks_lock else { return Ok(None) };
        let wait = async {
            tokio::select! {
                biased;
                () = run.handle.cancelled() => Err(Halt::Requested),
                turn = turn.lock() => Ok(Some(turn)),
            }
        };
        self.writer.drive(wait).await?
    }

    pub async fn run_detectors(&mut self) -> Result<(), Halt> {
        for detector in &self.judge.roster.detectors {
            let inspection = self.inspection(detector, None);
            let answer = self.writer.drive(ask::ask_detector(&*detector.part, inspection)).await?;
            self.stop_if_cancelled()?;
            let mut finding = answer.map_err(|error| could_not_judge(detector, error))?;
            if let Some(problem) = &finding.problem
                && self.assessment.subject.phase == Phase::Iteration
            {
                let evidence = text::shorten(problem, LONGEST_EVIDENCE);
                self.assessment.add_failure(&detector.name, Action::Keep, evidence);
            }
            self.remember(detector, finding.data.take())?;
            self.assessment.add_finding(&detector.name, finding);
        }
        Ok(())
    }

    /// Goes on with the tree as it is after the judge's own changes to it.
    pub async fn refresh_snapshot(&mut self) -> Result<(), Halt> {
        let now = self.context.snapshot(Author::User, self.snapshot()).await?;
        self.move_to(now).await
    }

    /// Goes on with `snapshot` as the tree that is being judged.
    pub async fn move_to(&mut self, snapshot: Snapshot) -> Result<(), Halt> {
        if let Some(accepted) = self.writer.state.accepted()
            && self.assessment.subject.phase == Phase::Iteration
        {
            let mut diff = self.context.diff(accepted, &snapshot).await?;
            diff.changes.retain(|change| !self.assessment.users_edits.contains(&change.path));
            self.assessment.subject.diff = Arc::new(diff);
        }
        self.assessment.subject.snapshot = snapshot;
        Ok(())
    }

    /// Makes the tree the state that later work builds on. With a `subject`, a workspace that has a
    /// branch commits what the agent has not.
    pub async fn accept(&mut self, subject: Option<&str>) -> Result<(), Halt> {
        let keep = self.writer.state.snapshots_in_use();
        let accept = Accept::new(self.snapshot(), &keep, subject);
        self.assessment.subject.snapshot = self.context.tree.accept(accept).await?;
        if let Some(refusal) = self.assessment.subject.snapshot.refusal.take() {
            self.assessment.add_report(GateReport::new(
                "commit hook",
                Role::Final,
                Action::Keep,
                refusal,
            ));
        }
        Ok(())
    }

    fn inspection<T: ?Sized>(
        &mut self,
        part: &Named<T>,
        own_limit: Option<Duration>,
    ) -> Inspection {
        Inspection::new(self.call(&part.name, &part.data_key, own_limit))
    }

    pub fn call(&mut self, name: &str, data_key: &str, own_limit: Option<Duration>) -> GateCall {
        self.writer.update_time();
        let state = &self.writer.state;
        let slug = text::slug(name);
        let log_name = format!("gate-{}-{slug}{}.log", self.gates_run, self.log_suffix);
        GateCall {
            context: Arc::clone(self.context),
            state: Arc::clone(state),
            files: Arc::clone(&self.judge.files),
            subject: self.assessment.subject.clone(),
            name: name.to_owned(),
            data_key: data_key.to_owned(),
            log: Log::new(self.writer.artifact(log_name), &self.writer.outbox),
            allowance: self.judge.allowance(state),
            time_limit: self.judge.policies.gate_time(state, own_limit),
            has_verification: self.judge.roster.verification.is_some()
                || self.judge.roster.is_verified_elsewhere,
            more_tests: self
                .judge
                .roster
                .verification
                .iter()
                .flat_map(|rules| rules.more_tests.clone())
                .collect(),
            final_stage: self.final_stage.clone(),
            item_checks: self.item_checks.clone(),
        }
    }

    fn remember<T: ?Sized>(&mut self, part: &Named<T>, data: ToRemember) -> Result<(), Halt> {
        if let Some(value) =
            data.transpose().map_err(|error| could_not_judge(part, error.into()))?
        {
            self.assessment.data.insert(part.data_key.clone(), value);
        }
        Ok(())
    }

    pub fn stop_if_cancelled(&self) -> Result<(), Halt> {
        if self.context.run.handle.is_cancelled() { Err(Halt::Requested) } else { Ok(()) }
    }

    /// A gate that the run's own time limit cut off has said nothing about the work.
    fn stop_if_out_of_time(&mut self) -> Result<(), Halt> {
        self.writer.update_time();
        match self.judge.policies.time_limit_reached(&self.writer.state) {
            Some(detail) => Err(Halt::Stop(Reason::Time, detail + " while a gate was running")),
            None => Ok(()),
        }
    }
}

fn could_not_judge<T: ?Sized>(part: &Named<T>, error: BoxError) -> Halt {
    Halt::CouldNotJudge { name: part.name.clone(), error }
}
