//! Works on several plan items at once, or on one task several times, and merges only what passes.
//!
//! ```no_run
//! use ralph_core::prelude::*;
//! use ralph_parallel::Parallel;
//!
//! # async fn example() -> Result<(), BoxError> {
//! // The same description as for a run that does one item at a time.
//! let describe = || {
//!     let agent = CommandAgent::shell("my-agent");
//!     Ok(Loop::builder(agent, Prompt::file("PROMPT.md"), Git::private("."))
//!         .gate(CommandGate::shell("cargo test"))
//!         .store(FileStore::for_project(".")?))
//! };
//! let outcome = Parallel::items(Plan::file("PLAN.md"), 4, describe).start().await?.run().await?;
//! println!("{outcome}");
//! # Ok(()) }
//! ```
//!
//! A [`Lane`] is an ordinary run with its own journal and repository. The run that is described is the
//! merge queue: it merges the finished lanes in batches, judges the result with its gates, and ends with
//! its reviews and its verification. Its limits on iterations, cost, tokens and time are totals. Other
//! policies, such as a stall, apply to each lane.

mod best_of;
mod budget;
pub mod choose;
mod crew;
mod gates;
mod items;
mod lane;
mod merging;
pub mod source;
mod text_merge;
mod worker;

use std::fmt;
use std::sync::Arc;

use ralph_core::observer::Event;
use ralph_core::plan::Plan;
use ralph_core::run::{Outcome, RunId, RunState};
use ralph_core::scheduler::{NOTES_FILES, Scheduler};
use ralph_core::{BoxError, Error, Handle, Loop, LoopBuilder};

use self::choose::Candidate;
use self::crew::Crew;
use self::gates::{CanHaveLanes, NothingBroken};
use self::items::PlanList;
pub use self::lane::{Lane, count_lanes};
use self::source::SourceList;
pub use self::source::TaskSource;

/// The most lanes that may work at once.
pub const MOST_LANES: u32 = 64;

type Describe<'a> = dyn Fn() -> Result<LoopBuilder, BoxError> + Send + Sync + 'a;
type Chooser = dyn Fn(&[Candidate]) -> Option<usize> + Send + Sync;
type LaneObserver = dyn Fn(&Lane, &Event) + Send + Sync;

enum Work {
    Items(Plan),
    Tasks(Arc<dyn TaskSource>),
    BestOf(Box<Chooser>),
}

/// Describes a run with lanes. Nothing happens until [`start`](Self::start) or [`resume`](Self::resume).
#[must_use]
pub struct Parallel<'a> {
    work: Work,
    lanes: u32,
    describe: Box<Describe<'a>>,
    observers: Vec<Arc<LaneObserver>>,
}

impl<'a> Parallel<'a> {
    /// Gives each [ready](ralph_core::plan::Item::ready) item of `plan` to a lane, with up to `lanes` at once.
    ///
    /// `describe` is called for the run and again for each lane. It need not add the plan. An item is
    /// ticked only when its merged work has passed the guards, and has broken nothing that passed before.
    pub fn items(
        plan: Plan,
        lanes: u32,
        describe: impl Fn() -> Result<LoopBuilder, BoxError> + Send + Sync + 'a,
    ) -> Self {
        Self::new(Work::Items(plan), lanes, describe)
    }

    /// As [`items`](Self::items), for the tasks of a tracker or a queue. See the module [`source`].
    pub fn tasks(
        source: impl TaskSource + 'static,
        lanes: u32,
        describe: impl Fn() -> Result<LoopBuilder, BoxError> + Send + Sync + 'a,
    ) -> Self {
        Self::new(Work::Tasks(Arc::new(source)), lanes, describe)
    }

    /// Has `lanes` lanes each do the whole task, and delivers the one that `chooser` picks among those
    /// that pass. The module [`choose`] has the usual ones. The work of the others stays under refs.
    pub fn best_of(
        lanes: u32,
        chooser: impl Fn(&[Candidate]) -> Option<usize> + Send + Sync + 'static,
        describe: impl Fn() -> Result<LoopBuilder, BoxError> + Send + Sync + 'a,
    ) -> Self {
        Self::new(Work::BestOf(Box::new(chooser)), lanes, describe)
    }

    fn new(
        work: Work,
        lanes: u32,
        describe: impl Fn() -> Result<LoopBuilder, BoxError> + Send + Sync + 'a,
    ) -> Self {
        // Notes that git ignores pass between the run and its lanes only if they are named.
        let notes: Vec<String> = usual_notes(&work);
        let describe = move || Ok(notes.iter().fold(describe()?, LoopBuilder::notes));
        Self { work, lanes, describe: Box::new(describe), observers: Vec::new() }
    }

    /// Adds an observer of the lanes' events. Those that `describe` adds get only the run's own.
    pub fn observe_lanes(
        mut self,
        observer: impl Fn(&Lane, &Event) + Send + Sync + 'static,
    ) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    /// Starts a new run.
    ///
    /// # Errors
    ///
    /// As [`LoopBuilder::start`]. It is also refused in place, and if items wait for each other in a circle.
    pub async fn start(self) -> Result<ParallelLoop<'a>, Error> {
        let run = self.new_queue().await?.start().await?;
        Ok(ParallelLoop { run, parallel: self })
    }

    /// Takes up a run again, with the lanes that were at work.
    ///
    /// # Errors
    ///
    /// As [`LoopBuilder::resume`].
    pub async fn resume(self, run: &RunId) -> Result<ParallelLoop<'a>, Error> {
        let run = self.queue()?.resume(run).await?;
        Ok(ParallelLoop { run, parallel: self })
    }

    /// As [`LoopBuilder::dry_run`]. No lane is started.
    pub async fn dry_run(self) -> Result<RunState, Error> {
        self.new_queue().await?.dry_run().await
    }

    async fn new_queue(&self) -> Result<LoopBuilder, Error> {
        match &self.work {
            Work::Tasks(source) => {
                source::with_first_tasks(self.queue()?, &**source).await.map_err(refusal)
            }
            _ => self.queue(),
        }
    }

    fn queue(&self) -> Result<LoopBuilder, Error> {
        if !(1..=MOST_LANES).contains(&self.lanes) {
            return Err(Error::Refused(format!("a run may have from 1 to {MOST_LANES} lanes")));
        }
        let builder = (self.describe)().map_err(refusal)?;
        Ok(match &self.work {
            Work::Items(plan) => builder
                .until(plan.clone())
                .gate(CanHaveLanes(Some(plan.clone())))
                .gate(NothingBroken),
            Work::Tasks(_) => {
                source::with_gates(builder.gate(CanHaveLanes(None)).gate(NothingBroken))
            }
            Work::BestOf(_) => builder.gate(CanHaveLanes(None)),
        })
    }
}

impl fmt::Debug for Parallel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parallel").field("lanes", &self.lanes).finish_non_exhaustive()
    }
}

fn usual_notes(work: &Work) -> Vec<String> {
    // An `AGENTS.md` that git ignores is the user's private one, which no run takes along.
    let shared = NOTES_FILES.iter().filter(|name| **name != "AGENTS.md");
    let mut notes: Vec<String> = shared.map(|name| (*name).to_owned()).collect();
    let Work::Items(plan) = work else { return notes };
    let beside_plan = plan.path().with_file_name("progress.txt").to_string_lossy().into_owned();
    if plan.path().is_relative() && !beside_plan.contains(['*', '?', '[', ']', '{', '}', '\\']) {
        notes.push(beside_plan);
    }
    notes
}

fn refusal(error: BoxError) -> Error {
    Error::Refused(error.to_string())
}

/// A run with lanes that is open. Dropping it, or the future of [`run`](Self::run), ends its processes.
#[derive(Debug)]
pub struct ParallelLoop<'a> {
    run: Loop,
    parallel: Parallel<'a>,
}

/// It can be started and run on any task.
const _: fn(Parallel<'static>) -> Box<dyn Send> =
    |parallel| Box::new(async move { parallel.start().await?.run().await });

impl ParallelLoop<'_> {
    /// The run's name.
    pub fn id(&self) -> &RunId {
        self.run.id()
    }

    /// A handle that stops or cancels the run, and with it every lane.
    pub fn handle(&self) -> Handle {
        self.run.handle()
    }

    /// Runs to the end. Each lane is a task on the present tokio runtime.
    ///
    /// # Errors
    ///
    /// When the journal or the working tree of the run itself fails, or a [`TaskSource`] cannot be told of the last merge. Every other ending is an [`Outcome`].
    pub async fn run(self) -> Result<Outcome, Error> {
        if let Some(outcome) = self.run.state().outcome() {
            if let Work::Tasks(source) = &self.parallel.work {
                source::report_rest(&**source, self.run.state()).await.map_err(refusal)?;
            }
            return Ok(outcome.clone());
        }
        let Parallel { work, lanes, describe, observers } = self.parallel;
        let mut crew = Crew::new(Scheduler::new(self.run), lanes, describe, observers);
        let result = match work {
            Work::Items(plan) => Box::pin(items::run(&mut crew, &mut PlanList::new(plan))).await,
            Work::Tasks(source) => {
                Box::pin(items::run(&mut crew, &mut SourceList::new(source))).await
            }
            Work::BestOf(chooser) => Box::pin(best_of::run(&mut crew, &*chooser)).await,
        };
        // After an error, lanes may still be at work.
        crew.abort().await;
        result
    }
}
