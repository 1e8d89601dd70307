//! Asking gates and detectors, within their time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::trial::Trial;
use super::{Halt, Loop};
use crate::completion::Answer;
use crate::context::{Cutoff, Log};
use crate::gate::Verdict;
use crate::inspection::Inspector;
use crate::observer::Event;
use crate::policy::Decision;
use crate::run::{Action, Entry, GateReport, Reason, Role, Wait};
use crate::{BoxError, Error, Inspection, Phase, text};

/// How much of one gate's output goes into the journal and the next prompt.
const EVIDENCE: usize = 16 << 10;

/// How often, and for how long at a time, a gate may put off its verdict.
const DEFERRALS: u32 = 6;
const LONGEST_DEFERRAL: Duration = Duration::from_hours(6);

impl Loop {
    /// Asks every gate of `role`. All guards have their say; after a rejection nothing else runs.
    pub(super) async fn examine(&mut self, trial: &mut Trial, role: Role) -> Result<(), Halt> {
        for place in self.parts.places_of(role) {
            if role == Role::Guard || !trial.is_rejected() {
                self.ask_gate(trial, place).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn ask_gate(&mut self, trial: &mut Trial, place: usize) -> Result<(), Halt> {
        trial.gates_run += 1;
        let gate = &self.parts.gates[place];
        let (name, role, started) = (gate.name.clone(), gate.role, Instant::now());
        self.context.observers.emit(|| Event::GateStarted { name: name.clone() });

        let (inspection, log) = self.inspection(trial, &gate.key, &name, gate.part.timeout());
        let span = tracing::info_span!("gate", name, ?role, passed = tracing::field::Empty);
        let asking =
            bounded(inspection.clone(), gate.part.judge(inspection)).instrument(span.clone());
        let ((verdict, timed_out), mut logged) = self.writer.drive(&log, asking).await?;
        self.heed_handle(true)?;
        if timed_out.is_some() {
            self.heed_time_limit()?;
        }

        let mut verdict = match (verdict, timed_out) {
            (verdict, Some(why)) if matches!(role, Role::Check | Role::Review) => {
                let said = verdict.and_then(Result::ok).unwrap_or(Verdict::fail(""));
                let action = if said.passed() { Action::Keep } else { said.action };
                Verdict {
                    action,
                    evidence: format!("{}\n[timed out: {why}]", said.evidence),
                    ..said
                }
            }
            (_, Some(why)) => return Err(self.could_not_judge(trial, &name, why.into())),
            (verdict, None) => verdict
                .unwrap_or(Err("no answer".into()))
                .map_err(|error| self.could_not_judge(trial, &name, error))?,
        };
        if let Some(until) = verdict.retry_at.filter(|_| trial.scene.phase == Phase::Iteration) {
            return Err(self
                .defer(Wait { until, why: format!("{name}: {}", verdict.evidence) })
                .await?);
        }
        if logged == 0 && !verdict.evidence.is_empty() {
            self.writer.write(&log.artifact, verdict.evidence.as_bytes()).await?;
            logged = verdict.evidence.len() as u64;
        }
        span.record("passed", verdict.passed());
        trial.uncommitted |= verdict.uncommitted;
        trial.data.extend(
            verdict.data.take().map(|data| (self.parts.gates[place].key.to_string(), data)),
        );
        if verdict.action == Action::Restore {
            trial.to_restore.extend(verdict.paths.iter().cloned());
        }
        let evidence = text::shorten(&verdict.evidence, EVIDENCE);
        let report = GateReport {
            shortened: role != Role::Review && logged > evidence.len() as u64,
            log: (logged > 0).then(|| log.artifact.name().to_owned()),
            paths: verdict.paths,
            tests: verdict.tests,
            notes: verdict.notes,
            took: Duration::from_millis(started.elapsed().as_millis() as u64),
            ..GateReport::new(&name, role, verdict.action, evidence)
        };
        self.context.observers.emit(|| Event::GateFinished(Box::new(report.clone())));
        trial.add(report);
        Ok(())
    }

    pub(super) async fn detect(&mut self, trial: &mut Trial) -> Result<(), Halt> {
        for place in 0..if trial.is_rejected() { 0 } else { self.parts.detectors.len() } {
            let detector = &self.parts.detectors[place];
            let (inspection, log) = self.inspection(trial, &detector.key, &detector.name, None);
            let asking = bounded(inspection.clone(), detector.part.detect(inspection));
            let ((finding, timed_out), _) = self.writer.drive(&log, asking).await?;
            self.heed_handle(true)?;
            let finding = finding
                .filter(|_| timed_out.is_none())
                .unwrap_or_else(|| Err(timed_out.unwrap_or_default().into()));
            let finding =
                finding.map_err(|error| self.could_not_judge(trial, &detector.name, error))?;
            if let Some(problem) = finding.problem.filter(|_| trial.scene.phase == Phase::Iteration)
            {
                trial.fault(&detector.name, Action::Keep, text::shorten(&problem, EVIDENCE));
            }
            trial.data.extend(finding.data.map(|data| (detector.key.to_string(), data)));
            trial.plan = finding.plan.or(trial.plan.take());
            trial.advanced |= finding.advanced;
            trial
                .waiting_for
                .extend((finding.answer != Answer::Done).then(|| detector.name.clone()));
            trial.answers.push(finding.answer);
        }
        Ok(())
    }

    fn inspection(
        &self,
        trial: &Trial,
        key: &Arc<str>,
        name: &str,
        own_time: Option<Duration>,
    ) -> (Inspection, Arc<Log>) {
        let state = self.state();
        let allowance = self.parts.policies.allowance(state);
        let time =
            own_time.map_or(allowance.gate_time(), |own| self.parts.policies.gate_time(state, own));
        // A tree that is judged a second time must not add to the logs of the first.
        let is_first = state.open.as_ref().map_or(state.baseline().is_none(), |open| {
            open.judgings <= 1 && trial.scene.phase == Phase::Iteration
        });
        let again = if is_first { String::new() } else { format!(".{}", state.records) };
        let log = Log::new(self.artifact(format!(
            "gate-{}-{}{again}.log",
            trial.gates_run,
            text::slug(name)
        )));
        let inspector = Inspector {
            context: Arc::clone(&self.context),
            state: Arc::clone(&self.writer.state),
            files: Arc::clone(&self.files),
            scene: trial.scene.clone(),
            key: Arc::clone(key),
            log: Arc::clone(&log),
            cutoff: Cutoff::default(),
            budget: Mutex::new((allowance, 0)),
            time: time.unwrap_or(Duration::MAX),
            started: Instant::now(),
        };
        (Inspection(Arc::new(inspector)), log)
    }

    /// A gate that the run's own time limit cut off has said nothing about the work.
    fn heed_time_limit(&mut self) -> Result<(), Halt> {
        self.writer.read_clock()?;
        match self.parts.policies.decide(self.state(), Some(Reason::Time)) {
            Decision::Stop { reason, detail } => {
                Err(self.stop(reason, detail + " while a gate was running"))
            }
            _ => Ok(()),
        }
    }

    fn could_not_judge(&self, trial: &Trial, name: &str, error: BoxError) -> Halt {
        if trial.scene.phase != Phase::Iteration
            && self.state().current().is_none()
            && self.reopened.is_some()
        {
            return Halt::Error(Error::refused(format!("cannot use `{name}`: {error}")));
        }
        self.stop(Reason::GateFailed, format!("`{name}` could not judge: {error}"))
    }

    async fn defer(&mut self, wait: Wait) -> Result<Halt, Halt> {
        self.writer.read_clock()?;
        let too_long = wait.until > crate::run::wire::later(self.state().now(), LONGEST_DEFERRAL);
        if too_long || self.state().open.as_ref().is_some_and(|open| open.deferrals >= DEFERRALS) {
            return Ok(self.stop(
                Reason::RateLimit,
                format!("gave up waiting for a verdict from {}", wait.why),
            ));
        }
        self.writer.record(Entry::Waiting(wait)).await?;
        Ok(Halt::Again)
    }
}

/// The answer, unless the part had to be dropped, and why it was cut off, if it was.
async fn bounded<T>(
    inspection: Inspection,
    asking: impl Future<Output = T>,
) -> (Option<T>, Option<String>) {
    let Inspector { cutoff, context, time, .. } = &*inspection.0;
    let answer = cutoff.bound(context, Some(*time), std::future::pending(), asking).await;
    (answer, cutoff.why().map(|why| why.message.clone()))
}
