//! Telling when the work is done, as opposed to not broken.

mod promise;

use std::path::PathBuf;

use async_trait::async_trait;
pub use promise::Promise;
use serde::Serialize;

use crate::gate::{Gate, ToRemember, to_remember};
use crate::run::PlanProgress;
use crate::{BoxError, Inspection};

/// Says whether the work is done. [`Promise`] and [`Plan`](crate::plan::Plan) are built in.
///
/// # Contract
///
/// - A run completes only if every gate passes and every detector says done, so a detector can
///   hold a run open but never overrule a gate.
/// - It is asked before the first iteration, and after each one that is not rejected.
/// - It changes nothing in the tree, and keeps no state but what it has [remembered](Finding::remember).
/// - `Err` means that it could not tell. That refuses a run at its start, and stops one later.
#[async_trait]
pub trait CompletionDetector: Send + Sync {
    /// The detector's name, under which its data is journalled.
    fn name(&self) -> &str;

    /// The files that it reads and the agent is meant to edit. They are never pinned, and editing
    /// them is progress only if the finding [says so](Finding::advanced).
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The guard that keeps the agent from fooling this detector, for
    /// [`standard_guards`](crate::LoopBuilder::standard_guards).
    fn guard(&self) -> Option<Box<dyn Gate>> {
        None
    }

    /// A second such gate, which may run the agent's code, and so comes after the checks.
    fn audit(&self) -> Option<Box<dyn Gate>> {
        None
    }

    /// Looks at the tree and at the agent's final message.
    async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError>;

    /// Carries out the owner's change to a plan. `contents` are those of its [`files`](Self::files),
    /// and the result is the new content of the first. Doing it twice must change nothing more.
    /// The default, `None`, is for a detector that has no plan.
    fn amend(
        &self,
        _contents: &[String],
        _amendment: Amendment<'_>,
    ) -> Result<Option<String>, BoxError> {
        Ok(None)
    }
}

/// A change that the owner wants in a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Amendment<'a> {
    /// A new open item with this title.
    Add(&'a str),
    /// The open or blocked item with this title goes.
    Remove(&'a str),
    /// The blocked items with these titles are open again.
    Reopen(&'a [String]),
    /// Every blocked item is open again.
    ReopenAll,
}

ralph_support::forward! { CompletionDetector {
    fn name(&self) -> &str;
    fn files(&self) -> Vec<PathBuf>;
    fn guard(&self) -> Option<Box<dyn Gate>>;
    fn audit(&self) -> Option<Box<dyn Gate>>;
    fn amend(&self, contents: &[String], amendment: Amendment<'_>) -> Result<Option<String>, BoxError>;
    async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError>;
}}

/// A detector from an async closure.
///
/// ```
/// use ralph_core::completion::{self, Finding};
///
/// let released = completion::from_fn("release notes", |tree| async move {
///     Ok(Finding::done_if(tree.read("RELEASE.md").await?.is_some()))
/// });
/// ```
pub fn from_fn<F, Fut>(name: impl Into<String>, detect: F) -> impl CompletionDetector
where
    F: Fn(Inspection) -> Fut + Send + Sync,
    Fut: Future<Output = Result<Finding, BoxError>> + Send,
{
    struct FromFn<F>(String, F);

    #[async_trait]
    impl<F, Fut> CompletionDetector for FromFn<F>
    where
        F: Fn(Inspection) -> Fut + Send + Sync,
        Fut: Future<Output = Result<Finding, BoxError>> + Send,
    {
        fn name(&self) -> &str {
            &self.0
        }

        async fn detect(&self, inspection: Inspection) -> Result<Finding, BoxError> {
            self.1(inspection).await
        }
    }
    FromFn(name.into(), detect)
}

/// What a detector found.
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct Finding {
    pub(crate) completion: Completion,
    pub(crate) problem: Option<String>,
    pub(crate) plan: Option<PlanProgress>,
    pub(crate) advanced: bool,
    pub(crate) advice: Option<String>,
    pub(crate) data: ToRemember,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Completion {
    #[default]
    NotYet,
    Done,
    Abstains,
    Blocked(String),
}

impl Finding {
    /// There is more to do.
    pub fn not_yet() -> Self {
        Self::default()
    }

    /// All is done.
    pub fn done() -> Self {
        Self { completion: Completion::Done, ..Self::default() }
    }

    /// Done if `done`, and otherwise not yet.
    pub fn done_if(done: bool) -> Self {
        if done { Self::done() } else { Self::not_yet() }
    }

    /// No objection, but no evidence either: the run completes only if another detector says done.
    pub fn abstain() -> Self {
        Self { completion: Completion::Abstains, ..Self::default() }
    }

    /// What is left cannot be done. The run stops.
    pub fn blocked(why: impl Into<String>) -> Self {
        Self { completion: Completion::Blocked(why.into()), ..Self::default() }
    }

    /// Not yet, because of something that the agent is to be told and can put right.
    pub fn problem(evidence: impl Into<String>) -> Self {
        Self { problem: Some(evidence.into()), ..Self::default() }
    }

    /// Adds how far a plan has come.
    pub fn with_plan(self, plan: PlanProgress) -> Self {
        Self { plan: Some(plan), ..self }
    }

    /// Says whether the agent's edits to the detector's [files](CompletionDetector::files) were progress.
    pub fn advanced(self, advanced: bool) -> Self {
        Self { advanced, ..self }
    }

    /// Says something for the next prompt's [brief](crate::LoopBuilder::brief), such as why a claim
    /// did not count.
    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    /// Journals `value`, for [`Inspection::remembered`] to return next time.
    pub fn remember(self, value: impl Serialize) -> Self {
        Self { data: to_remember(value), ..self }
    }

    /// Whether it says that all is done.
    pub fn is_done(&self) -> bool {
        self.completion == Completion::Done
    }

    /// Whether it [abstains](Self::abstain), which a detector that wraps another has to pass on.
    ///
    /// ```
    /// use ralph_core::completion::Finding;
    ///
    /// assert!(Finding::abstain().abstains() && !Finding::not_yet().abstains());
    /// ```
    pub fn abstains(&self) -> bool {
        self.completion == Completion::Abstains
    }

    /// Why what is left cannot be done, if it says so.
    pub fn blocked_reason(&self) -> Option<&str> {
        match &self.completion {
            Completion::Blocked(why) => Some(why),
            _ => None,
        }
    }

    /// How far the plan has come, if it says.
    pub fn plan(&self) -> Option<&PlanProgress> {
        self.plan.as_ref()
    }
}
