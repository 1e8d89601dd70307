//! Keeps a run's copy of the tasks and their source in step.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ralph_core::completion::Promise;
use ralph_core::plan::ItemStatus;
use ralph_core::run::{Reason, RunState};
use ralph_core::scheduler::{LaneMerge, MergeScope, Scheduler};
use ralph_core::{BoxError, Error, LoopBuilder, async_trait, text};
use tokio::time::{Instant, sleep, timeout};

use super::journalled::{
    Tasks, Update, name_of_block, name_of_given, name_of_outdated, name_of_update, settled_by,
};
use super::task::{Progress, Task, TaskSource};
use crate::crew::Crew;
use crate::items::list::{Assignment, List, Marked, Ready};
use crate::lane::Lane;
use crate::merging::Merger;

const MOST_TASKS: usize = 5000;
const POLL: Duration = Duration::from_secs(30);
/// Under this name, the journal has how many attempts the source has heard of.
const REPORTED: &str = "tasks:reported";

pub(crate) struct SourceList {
    source: Arc<dyn TaskSource>,
    tasks: Tasks,
    ready: Vec<Ready>,
    /// When the source was last asked, and how many attempts the run had then.
    asked: Option<(Instant, usize)>,
    has_failed: bool,
}

/// Makes `call` until it succeeds, or has failed five times.
async fn persist<T, F: Future<Output = Result<T, BoxError>>>(
    call: impl Fn() -> F,
) -> Result<T, BoxError> {
    let mut pauses = [1, 4, 15, 40].into_iter();
    loop {
        let result = timeout(Duration::from_mins(1), call())
            .await
            .unwrap_or_else(|_| Err("it gave no answer".into()));
        match (result, pauses.next()) {
            (Ok(answer), _) => return Ok(answer),
            (Err(error), None) => return Err(format!("the task source has failed: {error}").into()),
            (Err(_), Some(seconds)) => sleep(Duration::from_secs(seconds)).await,
        }
    }
}

async fn listed(source: &dyn TaskSource) -> Result<Vec<Task>, BoxError> {
    let tasks = persist(|| source.tasks()).await?;
    if tasks.len() > MOST_TASKS {
        return Err(format!(
            "the task source lists {} tasks, and a run takes at most {MOST_TASKS}",
            tasks.len()
        )
        .into());
    }
    let mut ids: HashSet<&str> = HashSet::new();
    match tasks.iter().find(|task| !ids.insert(&task.id)) {
        Some(twice) => Err(format!("the task source lists the id {:?} twice", twice.id).into()),
        None => Ok(tasks),
    }
}

/// A run has to know its tasks at its baseline, or it would look done.
pub(crate) async fn with_first_tasks(
    run: LoopBuilder,
    source: &dyn TaskSource,
) -> Result<LoopBuilder, BoxError> {
    Ok(run.remember(name_of_update(0), Update { open: listed(source).await?, ..Update::default() }))
}

/// Tells `source` of the merges and blocks that it is not known to have heard of. Returns whether there were any.
pub(crate) async fn report_rest(source: &dyn TaskSource, run: &RunState) -> Result<bool, BoxError> {
    let mut has_reported = false;
    for attempt in run.attempts().iter().skip(run.data(REPORTED)?.unwrap_or(0)) {
        for (id, progress) in settled_by(run, attempt)? {
            persist(|| source.report(run.id(), &id, &progress)).await?;
            has_reported = true;
        }
    }
    Ok(has_reported)
}

impl SourceList {
    pub fn new(source: Arc<dyn TaskSource>) -> Self {
        Self { source, tasks: Tasks::default(), ready: Vec::new(), asked: None, has_failed: false }
    }

    /// A source that takes no notice of a block must not have the task tried again and again. So that is reopened only
    /// if it has changed, was missing in between, or the run is resumed.
    fn update_to(&self, listed: Vec<Task>, after_attempts: usize) -> Update {
        let ids: HashSet<&String> = listed.iter().map(|task| &task.id).collect();
        let entries =
            self.tasks.entries.iter().filter(|entry| entry.is_listed && entry.status.needs_work());
        let gone =
            entries.map(|entry| &entry.task.id).filter(|id| !ids.contains(id)).cloned().collect();
        let is_news = |task: &Task| match self.tasks.get(&task.id) {
            None => true,
            Some(known) if known.status == ItemStatus::Done => false,
            Some(known) => {
                known.task != *task
                    || !known.is_listed
                    || (known.status == ItemStatus::Blocked && self.asked.is_none())
            }
        };
        Update { after_attempts, gone, open: listed.into_iter().filter(is_news).collect() }
    }

    /// The inner error is the source's.
    async fn exchange(&mut self, run: &mut Scheduler) -> Result<Result<(), BoxError>, Error> {
        let (state, source) = (run.state().clone(), &*self.source);
        let ask = async {
            Ok::<_, BoxError>((report_rest(source, &state).await?, listed(source).await?))
        };
        let (has_reported, listed) = match run.wait_for(ask).await? {
            Ok(answers) => answers,
            Err(error) => return Ok(Err(error)),
        };
        let attempts = state.attempts().len();
        if has_reported {
            run.remember(REPORTED, attempts).await?;
        }
        let (order, update) = (
            listed.iter().map(|task| task.id.clone()).collect::<Vec<_>>(),
            self.update_to(listed, attempts),
        );
        if !update.open.is_empty() || !update.gone.is_empty() {
            let (name, was_done) = (name_of_update(self.tasks.updates), self.tasks.is_done());
            self.tasks.apply(&update);
            // This comes first, so that no crash leaves an open task beside an ending.
            if was_done != self.tasks.is_done() {
                run.judge_again().await?;
            }
            run.remember(&name, &update).await?;
        }
        let entries = order.iter().filter_map(|id| self.tasks.get(id));
        let ready =
            entries.filter(|entry| entry.status == ItemStatus::Open && !entry.task.is_waiting);
        self.ready = ready
            .map(|entry| Ready { key: entry.task.id.clone(), title: entry.task.title.clone() })
            .collect();
        Ok(Ok(()))
    }

    fn fail(&mut self, crew: &mut Crew<'_>, error: &BoxError) {
        self.has_failed = true;
        crew.halt(Reason::StoreFailed, error.to_string());
    }
}

#[async_trait]
impl List for SourceList {
    fn name(&self) -> String {
        "the source's tasks".into()
    }

    async fn refresh(&mut self, crew: &mut Crew<'_>) -> Result<bool, Error> {
        let attempts = crew.run.state().attempts().len();
        let is_due =
            self.asked.is_none_or(|(then, before)| before != attempts || then.elapsed() >= POLL);
        if is_due && !self.has_failed {
            self.tasks = Tasks::of(crew.run.state()).map_err(crate::refusal)?;
            match self.exchange(&mut crew.run).await? {
                Ok(()) => {}
                // A stop would make the run forget that it has completed, and a resume would call an agent for nothing.
                Err(error) if self.tasks.is_done() => return Err(crate::refusal(error)),
                Err(error) => self.fail(crew, &error),
            }
            if self.tasks.is_done() && attempts == 0 && !self.tasks.entries.is_empty() {
                crew.halt(Reason::NoProgress, "the source has withdrawn every task".into());
            }
            self.asked = Some((Instant::now(), attempts));
        }
        Ok(true)
    }

    fn ready(&self) -> &[Ready] {
        &self.ready
    }

    fn is_open(&self, key: &str) -> bool {
        self.tasks.get(key).is_some_and(|entry| entry.status == ItemStatus::Open)
    }

    fn is_done(&self) -> bool {
        self.tasks.is_done()
    }

    fn blocked_keys(&self) -> Vec<&str> {
        self.tasks.with(ItemStatus::Blocked).map(|task| &*task.id).collect()
    }

    async fn assign(
        &mut self,
        crew: &mut Crew<'_>,
        lane: &Lane,
        _: Option<&RunState>,
    ) -> Result<Assignment, Error> {
        let (run, source) = (crew.run.state().id().clone(), Arc::clone(&self.source));
        if let Err(error) = crew
            .run
            .wait_for(persist(|| source.report(&run, &lane.key, &Progress::Started)))
            .await?
        {
            self.fail(crew, &error);
        }
        let name = name_of_given(&lane.id);
        if let (None, Some(entry)) = (
            crew.run
                .state()
                .data::<Task>(&name)
                .map_err(|error| Error::Refused(error.to_string()))?,
            self.tasks.get(&lane.key),
        ) {
            crew.run.remember(&name, &entry.task).await?;
        }
        let Task { id, title, details, check, .. } =
            self.tasks.get(&lane.key).map(|entry| entry.task.clone()).unwrap_or_default();
        let about_check =
            check.as_ref().map(|check| format!("\n\nCheck: {check}")).unwrap_or_default();
        let prompt = format!(
            "---\n\n# Your task\n\nWork on this task and on no other. Other agents are working on others now, so leave their \
             files alone where you can. When it is done, end with `<promise>DONE</promise>` on a line of its own.\n\n{}",
            text::fenced(
                format!("{id}: {title}\n\n{}{about_check}", text::shorten(&details, 64 << 10))
                    .trim_end()
            )
        );
        Ok(Assignment { prompt, done: Box::new(Promise::new("DONE")), check, plan: None })
    }

    async fn merges<'l>(
        &mut self,
        run: &mut Scheduler,
        lanes: &'l [(Lane, RunState)],
    ) -> Marked<Vec<LaneMerge<'l>>> {
        let (mut merger, mut merges) = (Merger::default(), Vec::<LaneMerge<'l>>::new());
        for (lane, state) in lanes {
            let title = text::shorten(lane.item.as_deref().unwrap_or_default(), 200);
            let given: Option<Task> = run.state().data(&name_of_given(&lane.id)).ok().flatten();
            if given.as_ref()
                != self.tasks.get(&lane.key).map(|entry| entry.task.clone().waiting(false)).as_ref()
            {
                if merges.is_empty() {
                    run.remember(&name_of_outdated(&lane.id), true).await?;
                    let merge = merger
                        .next(
                            run,
                            state,
                            MergeScope::GivenFiles,
                            &format!("start again on: {title}"),
                        )
                        .await?;
                    merges.push(merge.message(format!(
                        "{title}: the task has changed, so a new lane goes on with it."
                    )));
                }
                break;
            }
            let merge = merger.next(run, state, MergeScope::All, &title).await?;
            merges.push(merge.message(format!("The work of lane {}.", lane.number())));
        }
        Ok(Ok(merges))
    }

    /// A question goes to the source, whose users answer it in the task.
    async fn block<'l>(
        &self,
        run: &mut Scheduler,
        (lane, state): &(Lane, RunState),
        why: &str,
        merge: LaneMerge<'l>,
    ) -> Marked<LaneMerge<'l>> {
        let questions = state.open_questions().map(|question| &*question.text);
        run.remember(
            &name_of_block(&lane.id),
            [why].into_iter().chain(questions).collect::<Vec<_>>().join("\n"),
        )
        .await?;
        Ok(Ok(merge))
    }
}
