//! Feeding lanes from a tracker or a queue.
//!
//! Give a [`TaskSource`] to [`Parallel::tasks`](crate::Parallel::tasks). The run keeps its own copy of the tasks in its
//! journal, where one record says both that a task's work is merged and that the task is done. The source hears of that
//! afterwards, and again if a crash comes in between. So a run that is resumed loses no task and does none twice.
//!
//! A lane's agent says that its task is done with `<promise>DONE</promise>`. [`check`] tests a source of your own.

mod conformance;
mod gates;
mod journalled;
mod list;
mod plan_file;
mod task;

use ralph_core::LoopBuilder;

pub use self::conformance::check;
pub(crate) use self::list::{SourceList, report_rest, with_first_tasks};
pub use self::plan_file::PlanFile;
pub use self::task::{Progress, Task, TaskSource};

pub(crate) fn with_gates(run: LoopBuilder) -> LoopBuilder {
    run.until(gates::AllTasksDone).gate(gates::TaskChecks)
}
