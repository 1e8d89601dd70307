use std::sync::Arc;
use std::time::SystemTime;

use ralph_support::text;
use serde::Serialize;

use crate::results::TestResults;
use crate::run::{Action, GateReport, ReviewItem, Role};

/// How much of one gate's output goes into the journal and the next prompt.
pub(crate) const LONGEST_EVIDENCE: usize = 16 << 10;

/// A value to journal, if there is one, or why it could not be serialized.
pub(crate) type ToRemember = Option<Result<serde_json::Value, String>>;

pub(crate) fn to_remember(value: impl Serialize) -> ToRemember {
    let value = serde_json::to_value(value);
    Some(value.map_err(|error| format!("what it wants remembered cannot be journalled: {error}")))
}

/// What a gate found, and what is to follow.
///
/// A gate that wraps another can read its verdict, and change a part while keeping the rest:
///
/// ```
/// use ralph_core::gate::{Action, Verdict};
///
/// let inner = Verdict::reject("3 tests are gone").with_tests(9);
/// let lenient = inner.with_action(Action::Keep);
/// assert_eq!((lenient.evidence(), lenient.tests()), ("3 tests are gone", Some(9)));
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Verdict {
    pub(crate) kind: VerdictKind,
    pub(crate) evidence: String,
    /// What goes into the gate's report as it is.
    details: Details,
    pub(crate) is_no_progress: bool,
    pub(crate) uncommitted: bool,
    pub(crate) data: ToRemember,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum VerdictKind {
    Pass,
    Fail,
    Unverified,
    Ask(String),
    RetryAt(SystemTime),
    /// With each file to write, and its content, once the paths at fault have been restored.
    Restore(Vec<(String, String)>),
    Reject,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Details {
    paths: Vec<String>,
    tests: Option<u64>,
    results: Option<Arc<TestResults>>,
    review: Vec<ReviewItem>,
    advice: String,
    metric: Option<f64>,
    notes: Vec<String>,
    flaky: Vec<String>,
    holds_initializer: bool,
}

impl Verdict {
    fn new(kind: VerdictKind, evidence: impl Into<String>) -> Self {
        Self {
            kind,
            evidence: evidence.into(),
            details: Details::default(),
            is_no_progress: false,
            uncommitted: false,
            data: None,
        }
    }

    /// What the judge would journal for this verdict, for a gate that wraps another.
    pub fn report(&self, gate: &str, role: Role) -> GateReport {
        let Details {
            paths,
            tests,
            results,
            review,
            advice,
            metric,
            notes,
            flaky,
            holds_initializer,
        } = self.details.clone();
        let question = match &self.kind {
            VerdictKind::Ask(question) => Some(question.clone()),
            _ => None,
        };
        let evidence = text::shorten(&self.evidence, LONGEST_EVIDENCE);
        GateReport {
            paths,
            tests,
            results,
            review,
            advice,
            metric,
            notes,
            flaky,
            holds_initializer,
            question,
            may_complete: self.kind == VerdictKind::Unverified && role == Role::Final,
            ..GateReport::new(gate, role, self.action(), evidence)
        }
    }

    /// For the verdict of a second run on the same tree, after `first` had failed. It names the flaky tests.
    pub fn after_flaky(mut self, first: &GateReport) -> Self {
        let GateReport { flaky, notes, .. } =
            self.report(&first.name, first.role).after_flaky(first);
        (self.details.flaky, self.details.notes) = (flaky, notes);
        self
    }

    /// The gate passes.
    pub fn pass() -> Self {
        Self::new(VerdictKind::Pass, "")
    }

    /// The work is kept, the agent gets `evidence`, and the run does not complete.
    pub fn fail(evidence: impl Into<String>) -> Self {
        Self::new(VerdictKind::Fail, evidence)
    }

    /// For a [final](Role::Final) gate: the work could not be verified. This is the same as [`fail`](Self::fail),
    /// unless [`require_verified`](crate::LoopBuilder::require_verified) is off. The agent then gets two more
    /// iterations, after which the run completes as unverified, with the first line of `evidence` as the reason.
    pub fn unverified(evidence: impl Into<String>) -> Self {
        Self::new(VerdictKind::Unverified, evidence)
    }

    /// Passes if `passed`, and otherwise fails with `evidence`.
    pub fn pass_if(passed: bool, evidence: impl Into<String>) -> Self {
        if passed { Self::pass() } else { Self::fail(evidence) }
    }

    /// As [`fail`](Self::fail), and `paths` go back to the last accepted state.
    pub fn restore(
        paths: impl IntoIterator<Item = impl Into<String>>,
        evidence: impl Into<String>,
    ) -> Self {
        Self::new(VerdictKind::Restore(Vec::new()), evidence).blaming(paths)
    }

    /// The whole iteration is saved and then undone. Notes files keep what they gained.
    pub fn reject(evidence: impl Into<String>) -> Self {
        Self::new(VerdictKind::Reject, evidence)
    }

    /// No verdict can be had before `time`, as when a reviewer is rate limited. The run waits, and
    /// then judges the same work again. It stops instead, and can be resumed, if the wait is over six
    /// hours or is the seventh for one attempt. To wait for a person, [`ask`](Self::ask).
    pub fn retry_at(time: SystemTime, why: impl Into<String>) -> Self {
        Self::new(VerdictKind::RetryAt(time), why)
    }

    /// The work is kept, and the gate cannot decide without the owner. Once nothing else is left to
    /// do, the run stops, and holds no process. After the answer, the gate is asked again with no agent
    /// call, and finds it in [`Inspection::answer`](crate::Inspection::answer).
    pub fn ask(question: impl Into<String>) -> Self {
        let question: String = text::shorten(&question.into(), LONGEST_EVIDENCE);
        let evidence = format!("This waits for the owner's answer to: {question}");
        Self::new(VerdictKind::Ask(question), evidence)
    }

    /// After a [`restore`](Self::restore), writes `content` to `path`, to keep the good part of an edit.
    pub fn then_write(mut self, path: impl Into<String>, content: impl Into<String>) -> Self {
        if let VerdictKind::Restore(rewrites) = &mut self.kind {
            rewrites.push((path.into(), content.into()));
        }
        self
    }

    /// Says something that the agent should know before it works, such as this gate's rule. It stands
    /// until the gate says something else. A check's goes with the feedback, and any other gate's into
    /// the [brief](crate::LoopBuilder::brief).
    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.details.advice = advice.into();
        self
    }

    /// Says that the [initializer](crate::LoopBuilder::initializer) has not finished. It gets the next iteration too,
    /// and what it has made is not protected until no gate says this. A question is then asked at once.
    pub fn hold_initializer(mut self) -> Self {
        self.details.holds_initializer = true;
        self
    }

    /// Records a number that the gate has measured, for reports to plot.
    pub fn with_metric(mut self, value: f64) -> Self {
        self.details.metric = value.is_finite().then_some(value);
        self
    }

    /// Says that the iteration made no progress, whatever it changed.
    pub fn no_progress(self) -> Self {
        Self { is_no_progress: true, ..self }
    }

    /// Names the paths at fault. A rejection undoes them even if they are notes.
    pub fn blaming(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.details.paths = paths.into_iter().map(Into::into).collect();
        self
    }

    /// Changes what is to follow, and keeps the rest.
    pub fn with_action(self, action: Action) -> Self {
        let kind = match action {
            _ if action == self.action() => return self,
            Action::Pass => VerdictKind::Pass,
            Action::Keep => VerdictKind::Fail,
            Action::Restore => VerdictKind::Restore(Vec::new()),
            Action::Reject => VerdictKind::Reject,
        };
        Self { kind, ..self }
    }

    /// Sets the evidence, which for a pass is what reviews get to see.
    pub fn with_evidence(self, evidence: impl Into<String>) -> Self {
        Self { evidence: evidence.into(), ..self }
    }

    /// Says how many tests were executed. A pass with none verifies nothing.
    pub fn with_tests(mut self, executed: impl Into<Option<u64>>) -> Self {
        self.details.tests = executed.into();
        self
    }

    /// Says what the test runner reported, and with that how many tests were executed.
    pub fn with_results(mut self, results: TestResults) -> Self {
        self.details.tests = results.executed();
        self.details.results = Some(Arc::new(results));
        self
    }

    /// Lists something in the outcome, for the owner to look at before merging. It changes nothing
    /// else. [`ReviewItem`] has the kinds that the built-in gates use.
    pub fn for_review(mut self, kind: impl Into<String>, text: impl Into<String>) -> Self {
        self.details.review.push(ReviewItem { kind: kind.into(), text: text.into() });
        self
    }

    /// Adds a remark for the user, which changes nothing.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.details.notes.push(note.into());
        self
    }

    /// Says that the agent should have committed: the iteration made no progress, and the
    /// workspace does not commit for it.
    pub fn uncommitted(self) -> Self {
        Self { uncommitted: true, ..self }
    }

    /// Journals `value`, for [`Inspection::remembered`](crate::Inspection::remembered) to return
    /// next time. It is dropped if the iteration is rejected. Outside [`Phase::Iteration`](crate::Phase),
    /// a gate that keeps a high-water mark should remember what it finds, and not judge it.
    pub fn remember(self, value: impl Serialize) -> Self {
        Self { data: to_remember(value), ..self }
    }

    /// Whether the gate passed.
    pub fn passed(&self) -> bool {
        self.kind == VerdictKind::Pass
    }

    /// The evidence.
    pub fn evidence(&self) -> &str {
        &self.evidence
    }

    /// What is to follow.
    pub fn action(&self) -> Action {
        match self.kind {
            VerdictKind::Pass => Action::Pass,
            VerdictKind::Fail
            | VerdictKind::Unverified
            | VerdictKind::Ask(_)
            | VerdictKind::RetryAt(_) => Action::Keep,
            VerdictKind::Restore(_) => Action::Restore,
            VerdictKind::Reject => Action::Reject,
        }
    }

    /// The paths at fault.
    pub fn paths(&self) -> &[String] {
        &self.details.paths
    }

    /// How many tests were executed, if the gate could tell.
    pub fn tests(&self) -> Option<u64> {
        self.details.tests
    }

    /// What the test runner reported, if the gate could tell.
    pub fn results(&self) -> Option<&TestResults> {
        self.details.results.as_deref()
    }

    /// What is listed for the owner to look at.
    pub fn review(&self) -> &[ReviewItem] {
        &self.details.review
    }

    /// The remarks for the user.
    pub fn notes(&self) -> &[String] {
        &self.details.notes
    }

    /// The time to which the verdict is [put off](Self::retry_at), if it is.
    pub fn retry_time(&self) -> Option<SystemTime> {
        match self.kind {
            VerdictKind::RetryAt(time) => Some(time),
            _ => None,
        }
    }

    /// What is to be [remembered](Self::remember). A wrapper shares its inner gate's place in the
    /// journal, so one that has data of its own has to keep this beside it.
    pub fn remembered(&self) -> Option<&serde_json::Value> {
        self.data.as_ref()?.as_ref().ok()
    }
}
