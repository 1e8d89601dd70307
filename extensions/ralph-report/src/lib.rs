//! A run as an HTML page, or as the text of a pull request. Both are returned as strings.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_report::Report;
//!
//! # async fn example(run: RunId) -> Result<(), BoxError> {
//! let (store, repository) = (FileStore::for_project(".")?, Git::private("."));
//! let report = Report::read(&store, &run, &repository).await?;
//! let report = report.with_plan(&Plan::file("PLAN.md")).await;
//! std::fs::write("report.html", report.html().await?)?;
//! println!("{}", report.pull_request());
//! # Ok(()) }
//! ```
//!
//! What agents and gates wrote stays text in both: it cannot run a script, mention a person or close an
//! issue.

mod delivery;
mod html;
mod plot;
mod pull_request;
mod section;
mod timeline;
pub mod wording;

use std::fmt;
use std::sync::LazyLock;

use ralph_core::BoxError;
use ralph_core::plan::Plan;
use ralph_core::process::Environment;
use ralph_core::run::{RunId, RunState, Summary};
use ralph_core::store::{StateStore, StoreError};
use ralph_core::text::Screen;
use ralph_core::workspace::Git;

use self::delivery::Delivery;

/// What is to be said about one run.
pub struct Report<'a> {
    store: &'a dyn StateStore,
    state: RunState,
    summary: Summary,
    repository: Option<Git>,
    delivery: Delivery,
    facts: Vec<(&'static str, String)>,
}

impl<'a> Report<'a> {
    /// Reads `run` as it stands now, with its lanes and the files that it has changed in `repository`.
    /// Work whose branch has moved since it was verified is reported as unverified.
    pub async fn read(
        store: &'a dyn StateStore,
        run: &RunId,
        repository: &Git,
    ) -> Result<Self, StoreError> {
        let (state, is_live) = current_state(store, run).await?;
        let tip = repository.merge_status(&state).await.unwrap_or_default().tip;
        let summary = state.summary_at(is_live, tip.as_deref());
        Ok(Self::new(store, state, summary).with_changes(repository).await)
    }

    /// A report from the journal alone, for a caller that knows how the run stands.
    pub fn new(store: &'a dyn StateStore, state: RunState, summary: Summary) -> Self {
        Self {
            store,
            state,
            summary,
            repository: None,
            delivery: Delivery::default(),
            facts: Vec::new(),
        }
    }

    /// Lists the files that the run has changed in `repository`. None is listed if git cannot tell.
    pub async fn with_changes(mut self, repository: &Git) -> Self {
        self.delivery.add_files(&self.state, repository).await;
        Self { repository: Some(repository.clone()), ..self }
    }

    /// Lists the items of `plan`, as the run's accepted work has them.
    pub async fn with_plan(mut self, plan: &Plan) -> Self {
        self.delivery.add_items(&self.state, self.repository.as_ref(), plan).await;
        self
    }

    /// Adds a line to the facts at the top of the page, such as a command that merges the work.
    #[must_use]
    pub fn with_fact(mut self, label: &'static str, text: impl Into<String>) -> Self {
        self.facts.push((label, text.into()));
        self
    }

    /// How the run stands.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// One page, with no script and nothing to fetch. It has each iteration's diff and gate output.
    pub async fn html(&self) -> Result<String, BoxError> {
        Ok(masked(&html::render(self).await?))
    }

    /// The description of a pull request, in Markdown.
    pub fn pull_request(&self) -> String {
        pull_request::description(&self.summary, &self.delivery)
    }
}

/// A run masks what it journals, but one of an earlier release did not.
fn masked(text: &str) -> String {
    static SCREEN: LazyLock<Screen> = LazyLock::new(|| {
        let screen = Screen::default();
        Environment::inherit().register_secrets(&screen);
        screen
    });
    SCREEN.mask(text).into()
}

impl fmt::Debug for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report").field("summary", &self.summary).finish_non_exhaustive()
    }
}

/// The state of `run` with all that its lanes have used by now, and whether a process holds it. If the
/// store cannot tell, none is taken to.
pub async fn current_state(
    store: &dyn StateStore,
    run: &RunId,
) -> Result<(RunState, bool), StoreError> {
    // This is asked first. A run that ended between the two calls would otherwise look crashed.
    let is_live = match store.is_live(run).await {
        Err(StoreError::LivenessUnknown) => false,
        is_live => is_live?,
    };
    let (state, _) = ralph_parallel::count_lanes(store, store.state(run).await?).await?;
    Ok((state, is_live))
}
