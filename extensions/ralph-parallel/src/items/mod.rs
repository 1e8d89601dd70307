//! Gives ready plan items to lanes, and merges each lane that has finished.

mod assignment;
mod board;
mod text_merge;
mod ticking;

use std::collections::VecDeque;

use ralph_core::plan::{ItemStatus, Plan};
use ralph_core::run::{Outcome, Reason, RunState};
use ralph_core::scheduler::MergeScope;
use ralph_core::{Error, Remedy, text};

use self::board::{Board, MOST_TRIES};
use self::ticking::{Edits, PlanVersion};
use crate::budget::Permit;
use crate::crew::{Crew, is_over};
use crate::lane::{self, Lane};
use crate::merging::merge_of;

struct ItemQueue<'c, 'a> {
    crew: &'c mut Crew<'a>,
    plan: &'c Plan,
    board: Board,
    /// The lanes that hold a slot: those at work, those in the queue, and those that were put aside.
    active: Vec<Lane>,
    /// The lanes that are over, in the order in which they are to be merged.
    queue: VecDeque<(Lane, RunState)>,
    /// The lanes of an earlier process that have yet to be taken up again.
    to_resume: Vec<(Lane, Option<RunState>)>,
    /// The lanes that a stop, or the end of the budget, has kept from going on.
    put_aside: Vec<(Lane, Option<RunState>)>,
}

pub(crate) async fn run(crew: &mut Crew<'_>, plan: &Plan) -> Result<Outcome, Error> {
    let board = Board::new(crew.run.state())?;
    let mut items = ItemQueue {
        crew,
        plan,
        board,
        active: Vec::new(),
        queue: VecDeque::new(),
        to_resume: Vec::new(),
        put_aside: Vec::new(),
    };
    items.recall_lanes().await?;
    let mut version: Option<PlanVersion> = None;
    loop {
        items.crew.catch_up().await?;
        items.settle_lanes().await?;
        let run = &items.crew.run;
        if version.as_ref().map(|version| &version.snapshot) != run.state().accepted() {
            version = PlanVersion::read(run, plan, run.state().accepted()).await?;
        }
        let current = version.as_ref().filter(|_| !run.state().awaits_initializer());
        if let Some(current) = current {
            // Lanes are started first, so that they work while the merge is judged.
            items.start_lanes(current).await?;
            if items.merge_next(current).await? {
                continue;
            }
        }
        if !items.crew.is_idle() {
            match items.crew.wait().await? {
                Some((lane, state)) if is_over(&state) => items.queue.push_back((lane, state)),
                Some((lane, state)) => items.put_aside.push((lane, Some(state))),
                None => {}
            }
        } else if let Some(outcome) = items.go_on_without_lanes(current).await? {
            return Ok(outcome);
        }
    }
}

impl ItemQueue<'_, '_> {
    /// Finds what an earlier process has left of each lane that it did not settle.
    async fn recall_lanes(&mut self) -> Result<(), Error> {
        self.crew.catch_up().await?;
        self.settle_lanes().await?;
        for lane in self.board.unsettled() {
            match self.crew.recall(&lane).await? {
                Some(state) if is_over(&state) => {
                    self.active.push(lane.clone());
                    self.queue.push_back((lane, state));
                }
                state => self.to_resume.push((lane, state)),
            }
        }
        Ok(())
    }

    async fn settle_lanes(&mut self) -> Result<(), Error> {
        for lane in self.board.follow(self.crew.run.state())? {
            self.active.retain(|active| active.id != lane);
            self.crew.run.remove_lane(&lane).await?;
        }
        Ok(())
    }

    fn free_slot(&self) -> Option<u32> {
        let is_free = |slot: &u32| self.active.iter().all(|lane| lane.slot != *slot);
        (1..=self.crew.lanes).find(is_free)
    }

    async fn start_lanes(&mut self, plan: &PlanVersion) -> Result<(), Error> {
        let ready: Vec<usize> = plan.list.ready();
        self.crew.budget.share_among(ready.len().min(self.crew.lanes as usize));
        // A call that a crash cut off can turn out to have cost less than was set aside for it.
        if self.crew.is_idle() && !self.crew.budget.is_spent() {
            self.active.retain(|lane| self.put_aside.iter().all(|(other, _)| other.id != lane.id));
            self.to_resume.append(&mut self.put_aside);
        }
        // The owner may have ticked or removed an item while the run was stopped.
        self.to_resume.retain(|(lane, _)| plan.open_item(&lane.key).is_some());
        while let (Some(slot), false) = (self.free_slot(), self.to_resume.is_empty()) {
            if !self.crew.may_start_lanes() {
                return Ok(());
            }
            // It gets no permit yet, since what it was cut off in has to be judged in any case.
            let (lane, state) = self.to_resume.remove(0);
            self.start(Lane { slot, ..lane }, plan, state, None).await?;
        }
        if self.free_slot().is_none() {
            return Ok(());
        }
        for index in ready {
            let Some(slot) = self.free_slot().filter(|_| self.crew.may_start_lanes()) else {
                break;
            };
            let item = &plan.list.items[index];
            if !self.board.may_start(&item.key, &self.active) {
                continue;
            }
            let Some(permit) = self.crew.budget.reserve_for_new_lane() else { break };
            let lane = self.board.add_lane(self.crew.run.state(), slot, item);
            self.start(lane, plan, None, Some(permit)).await?;
        }
        Ok(())
    }

    async fn start(
        &mut self,
        lane: Lane,
        plan: &PlanVersion,
        before: Option<RunState>,
        permit: Option<Permit>,
    ) -> Result<(), Error> {
        let (builder, earlier) =
            assignment::describe(self.crew, &lane, plan, self.board.history(&lane.key)).await?;
        self.active.push(lane.clone());
        self.crew.spawn(lane, builder, before, permit, earlier);
        Ok(())
    }

    /// Merges a lane or blocks an item, if there is one to. Returns whether there was.
    async fn merge_next(&mut self, plan: &PlanVersion) -> Result<bool, Error> {
        if !self.crew.may_merge() {
            return Ok(false);
        }
        if let Some((lane, setback)) = self.board.take_exhausted() {
            if let Some(state) = lane::state_of(&*self.crew.run.store(), &lane).await? {
                let why = format!("{MOST_TRIES} merges were rejected. The last: {setback}");
                self.block(&lane, &state, plan, &why).await?;
            }
            return Ok(true);
        }
        let Some((lane, state)) = self.queue.pop_front() else { return Ok(false) };
        match state.outcome() {
            _ if plan.open_item(&lane.key).is_none() => {
                self.active.retain(|active| active.id != lane.id)
            }
            Some(outcome) if !outcome.is_completed() => {
                self.block(&lane, &state, plan, &outcome.detail).await?;
            }
            _ => self.merge(&lane, &state, plan).await?,
        }
        Ok(true)
    }

    async fn merge(
        &mut self,
        lane: &Lane,
        state: &RunState,
        plan: &PlanVersion,
    ) -> Result<(), Error> {
        let edits = Edits::of_lane(&self.crew.run, self.plan, state).await?;
        let title = text::shorten(lane.item.as_deref().unwrap_or_default(), 200);
        let merge = merge_of(&self.crew.run, state, MergeScope::All, &title).await?;
        let merge = merge.message(format!("The work of lane {}.", lane.number()));
        // A lane may move the plan to an archive when it has done the last of it.
        if edits.is_none() && plan.is_last(&lane.key) {
            return self.crew.merge(merge).await;
        }
        match plan.merged(&lane.key, ItemStatus::Done, edits.as_ref()) {
            Ok(text) => self.crew.merge(merge.write_plan(&self.plan_path(), &text)).await?,
            Err(error) => self.cannot_mark(&error.to_string()),
        }
        Ok(())
    }

    async fn block(
        &mut self,
        lane: &Lane,
        state: &RunState,
        plan: &PlanVersion,
        why: &str,
    ) -> Result<(), Error> {
        let Some(index) = plan.open_item(&lane.key) else { return Ok(()) };
        // A lane that has given up may have said why in the plan, or added what has to come first.
        let edits = Edits::of_lane(&self.crew.run, self.plan, state).await?;
        let text = match plan.merged(&lane.key, ItemStatus::Blocked, edits.as_ref()) {
            Ok(text) => text,
            Err(error) => {
                self.cannot_mark(&error.to_string());
                return Ok(());
            }
        };
        let title = text::shorten(&plan.list.items[index].title, 200);
        let question = state.open_questions().find(|question| question.gate.is_none());
        // The agent's text may contain a tag such as `<promise>`. Tags only count alone on a line or at the
        // end of a message, so put the text on one line, with a sentence after it.
        let why: Vec<&str> =
            question.map_or(why, |_| "it waits for your answer").split_whitespace().collect();
        let why = text::shorten(why.join(" ").trim_end_matches('.'), 1000).replace('\n', " ");
        let kept_as = lane.kept_as(self.crew.run.state().id());
        let subject = format!("block the item: {title}");
        let mut merge = (merge_of(&self.crew.run, state, MergeScope::GivenFiles, &subject).await?)
            .write_plan(&self.plan_path(), &text)
            .message(format!("{title}: {why}. Its work is kept as {kept_as}."));
        if let Some(question) = question {
            merge = merge.ask(&question.text);
        }
        self.crew.merge(merge).await?;

        let last = self.crew.run.state().attempts().last().filter(|_| self.crew.may_merge());
        let rejection = last.filter(|last| last.judgement.rejected);
        if let Some(failure) = rejection.and_then(|last| last.judgement.failures().next()) {
            self.cannot_mark(&format!("`{}` rejects that: {}", failure.name, failure.evidence));
        }
        Ok(())
    }

    fn plan_path(&self) -> String {
        self.crew.run.locate(self.plan.path())
    }

    fn cannot_mark(&mut self, why: &str) {
        let detail = format!("an item of {} cannot be marked: {why}", self.plan.path().display());
        self.crew.wind_down(Reason::GateFailed, detail);
    }

    /// No lane is at work, and none can be started.
    async fn go_on_without_lanes(
        &mut self,
        plan: Option<&PlanVersion>,
    ) -> Result<Option<Outcome>, Error> {
        let is_done = plan.is_none_or(|plan| plan.list.done == plan.list.total);
        // The last merge may have completed the run, although a stop was due.
        if is_done && let Some(outcome) = self.crew.prepare().await? {
            return Ok(Some(outcome));
        }
        if let Some(outcome) = self.crew.stop_if_due().await? {
            return Ok(Some(outcome));
        }
        let Some(plan) = plan.filter(|plan| !is_done && plan.list.ready().is_empty()) else {
            // Either the items are done and something else is not, or a policy is about to stop the run.
            return self.crew.step().await;
        };
        let path = self.plan.path().display();
        let (reason, mut detail) = match self.crew.run.state().open_questions().next() {
            Some(_) => {
                (Reason::Question, format!("nothing can go on without you; {}", Remedy::Answer))
            }
            None => (
                Reason::PlanBlocked,
                format!("all that is left in {path} is blocked, or waits for what is"),
            ),
        };
        let blocked = plan.list.items.iter().filter(|item| item.status == ItemStatus::Blocked);
        for why in
            blocked.filter_map(|item| self.board.history(&item.key)?.why_blocked.as_ref()).take(20)
        {
            detail.extend(["\n", why]);
        }
        self.crew.run.stop_for(reason, &detail).await.map(Some)
    }
}
