//! Gives ready items to lanes, and merges the lanes that have finished.

mod assignment;
pub(crate) mod list;
mod merge_queue;
mod plan_list;
mod progress;
mod ticking;

use std::time::Duration;

use ralph_core::run::{Outcome, Reason, RunState};
use ralph_core::scheduler::MergeScope;
use ralph_core::{Error, Remedy, text};

use self::list::List;
use self::merge_queue::{MergeQueue, is_slow_to_merge};
pub(crate) use self::plan_list::PlanList;
use self::progress::{MOST_TRIES, Progress};
use crate::MOST_LANES;
use crate::budget::Permit;
use crate::crew::{Crew, POLL, is_over};
use crate::lane::{self, Lane};
use crate::merging::merge_of;

struct Items<'c, 'a> {
    crew: &'c mut Crew<'a>,
    list: &'c mut dyn List,
    progress: Progress,
    /// The lanes that hold a slot: those at work, those that were put aside, and those that are about to be merged.
    in_slots: Vec<Lane>,
    queue: MergeQueue,
    /// The lanes of an earlier process that have yet to be taken up again.
    to_resume: Vec<(Lane, Option<RunState>)>,
    /// The lanes that a stop, or the end of the budget, has kept from going on.
    put_aside: Vec<(Lane, Option<RunState>)>,
}

pub(crate) async fn run(crew: &mut Crew<'_>, list: &mut dyn List) -> Result<Outcome, Error> {
    let (progress, queue) = (Progress::new(crew.run.state())?, MergeQueue::new(crew.lanes));
    let mut items = Items {
        crew,
        list,
        progress,
        in_slots: Vec::new(),
        queue,
        to_resume: Vec::new(),
        put_aside: Vec::new(),
    };
    items.recall_lanes().await?;
    loop {
        items.crew.catch_up().await?;
        items.settle_lanes().await?;
        let has_list =
            items.list.refresh(items.crew).await? && !items.crew.run.state().awaits_initializer();
        let mut patience = POLL;
        if has_list {
            // Lanes are started first, so that they work while the merge is judged.
            items.start_lanes().await?;
            let time_left = items.queue.time_left().filter(|_| items.crew.may_merge());
            let is_due = items.crew.is_idle() || time_left.is_none_or(|left| left.is_zero());
            if is_due && items.merge_next().await? {
                items.collect_lanes(Duration::ZERO).await?;
                continue;
            }
            patience = time_left.map_or(POLL, |left| left.min(POLL));
        }
        if !items.crew.is_idle() {
            items.collect_lanes(patience).await?;
        } else if let Some(outcome) = items.go_on_without_lanes(has_list).await? {
            return Ok(outcome);
        }
    }
}

impl Items<'_, '_> {
    /// Finds what an earlier process has left of each lane that it did not settle.
    async fn recall_lanes(&mut self) -> Result<(), Error> {
        self.crew.catch_up().await?;
        self.settle_lanes().await?;
        for lane in self.progress.unsettled() {
            match self.crew.recall(&lane).await? {
                Some(state) if is_over(&state) => {
                    self.crew.run.release_lane(&lane.id).await;
                    self.queue.push(self.crew.run.state(), lane, state, false);
                }
                state => self.to_resume.push((lane, state)),
            }
        }
        Ok(())
    }

    async fn settle_lanes(&mut self) -> Result<(), Error> {
        // After a resume these are all that were ever settled, and only the last batch can have been left lying.
        for lane in
            self.progress.follow(self.crew.run.state())?.iter().rev().take(MOST_LANES as usize)
        {
            self.in_slots.retain(|other| other.id != *lane);
            self.queue.remove(lane);
            self.crew.run.remove_lane(lane).await;
        }
        Ok(())
    }

    /// Waits for a lane to end, and takes all that have.
    async fn collect_lanes(&mut self, mut patience: Duration) -> Result<(), Error> {
        while let Some((lane, state)) = self.crew.wait(std::mem::take(&mut patience)).await? {
            if !is_over(&state) {
                self.put_aside.push((lane, Some(state)));
                continue;
            }
            let run = &self.crew.run;
            run.release_lane(&lane.id).await;
            let frees_slot = self.crew.lanes > 1 && is_slow_to_merge(run.state(), &state);
            self.in_slots.retain(|other| !frees_slot || other.id != lane.id);
            self.queue.push(run.state(), lane, state, frees_slot);
        }
        Ok(())
    }

    fn free_slot(&self) -> Option<u32> {
        let is_free = |slot: &u32| self.in_slots.iter().all(|lane| lane.slot != *slot);
        (1..=self.crew.lanes).find(is_free)
    }

    async fn start_lanes(&mut self) -> Result<(), Error> {
        self.crew.budget.share_among(self.list.ready().len().min(self.crew.lanes as usize));
        if self.crew.is_idle() && !self.crew.budget.is_spent() {
            self.in_slots
                .retain(|lane| self.put_aside.iter().all(|(other, _)| other.id != lane.id));
            self.to_resume.append(&mut self.put_aside);
        }
        // The owner may have ticked or removed an item while the run was stopped.
        self.to_resume.retain(|(lane, _)| self.list.is_open(&lane.key));
        while let (Some(slot), false) = (self.free_slot(), self.to_resume.is_empty()) {
            if !self.crew.may_start_lanes() {
                return Ok(());
            }
            // It gets no permit yet, since what it was cut off in has to be judged in any case.
            let (lane, state) = self.to_resume.remove(0);
            self.start(Lane { slot, ..lane }, state, None).await?;
        }
        for index in 0..self.list.ready().len() {
            let Some(slot) = self.free_slot().filter(|_| self.crew.may_start_lanes()) else {
                break;
            };
            let item = &self.list.ready()[index];
            let is_held_back = self.queue.is_full() && self.progress.history(&item.key).is_none();
            if is_held_back
                || !self
                    .progress
                    .may_start(&item.key, self.in_slots.iter().chain(self.queue.lanes()))
            {
                continue;
            }
            let Some(permit) = self.crew.budget.reserve_for_new_lane() else { break };
            let lane = self.progress.add_lane(self.crew.run.state(), slot, item);
            self.start(lane, None, Some(permit)).await?;
        }
        Ok(())
    }

    async fn start(
        &mut self,
        lane: Lane,
        before: Option<RunState>,
        permit: Option<Permit>,
    ) -> Result<(), Error> {
        let (builder, earlier) =
            assignment::describe(self.crew, self.list, &lane, self.progress.history(&lane.key))
                .await?;
        self.in_slots.push(lane.clone());
        self.crew.spawn(lane, builder, before, permit, earlier);
        Ok(())
    }

    /// Merges lanes or blocks an item, if there is one to. Returns whether there was.
    async fn merge_next(&mut self) -> Result<bool, Error> {
        if !self.crew.may_merge() {
            return Ok(false);
        }
        if let Some((lane, setback)) = self.progress.take_exhausted() {
            if let Some(state) = lane::state_of(&*self.crew.run.store(), &lane).await? {
                let why = format!("{MOST_TRIES} merges were rejected. The last: {setback}");
                self.block(&(lane, state), &why).await?;
            }
            return Ok(true);
        }
        let unwanted = self
            .queue
            .lanes()
            .find(|lane| !self.list.is_open(&lane.key))
            .map(|lane| lane.id.clone());
        if let Some(lane) = unwanted {
            self.queue.remove(&lane);
            self.in_slots.retain(|other| other.id != lane);
            return Ok(true);
        }
        let batch = self.queue.next_batch();
        let Some(first) = batch.first() else { return Ok(false) };
        if let Some(outcome) = first.1.outcome().filter(|outcome| !outcome.is_completed()) {
            let (first, why) = (first.clone(), outcome.detail.clone());
            self.block(&first, &why).await?;
            return Ok(true);
        }
        match self.list.merges(&mut self.crew.run, batch).await? {
            Ok(merges) => self.crew.merge(&merges).await?,
            Err(error) => self.cannot_mark(&error.to_string()),
        }
        self.crew
            .run
            .state()
            .attempts()
            .last()
            .into_iter()
            .for_each(|merge| self.queue.follow(merge));
        Ok(true)
    }

    async fn block(
        &mut self,
        finished @ (lane, state): &(Lane, RunState),
        why: &str,
    ) -> Result<(), Error> {
        if !self.list.is_open(&lane.key) {
            return Ok(());
        }
        let title = text::shorten(lane.item.as_deref().unwrap_or_default(), 200);
        let question = state.open_questions().find(|question| question.gate.is_none());
        // The agent's text may contain a tag such as `<promise>`. Tags only count alone on a line or at the
        // end of a message, so put the text on one line, with a sentence after it.
        let why: Vec<&str> =
            question.map_or(why, |_| "it waits for your answer").split_whitespace().collect();
        let why = text::shorten(why.join(" ").trim_end_matches('.'), 1000).replace('\n', " ");
        let why = format!(
            "{title}: {why}. Its work is kept as {}.",
            lane.kept_as(self.crew.run.state().id())
        );
        let subject = format!("block the item: {title}");
        let merge =
            merge_of(&self.crew.run, state, MergeScope::GivenFiles, &subject).await?.message(&why);
        match self.list.block(&mut self.crew.run, finished, &why, merge).await? {
            Ok(merge) => self.crew.merge(&[merge]).await?,
            Err(error) => self.cannot_mark(&error.to_string()),
        }

        let last = self.crew.run.state().attempts().last().filter(|_| self.crew.may_merge());
        let rejection = last.filter(|last| last.judgement.rejected);
        if let Some(failure) = rejection.and_then(|last| last.judgement.failures().next()) {
            self.cannot_mark(&format!("`{}` rejects that: {}", failure.name, failure.evidence));
        }
        Ok(())
    }

    fn cannot_mark(&mut self, why: &str) {
        self.crew.halt(
            Reason::GateFailed,
            format!("an item of {} cannot be marked: {why}", self.list.name()),
        );
    }

    /// No lane is at work, and none can be started.
    async fn go_on_without_lanes(&mut self, has_list: bool) -> Result<Option<Outcome>, Error> {
        let is_done = !has_list || self.list.is_done();
        // The last merge may have completed the run, although a stop was due.
        if is_done && let Some(outcome) = self.crew.prepare().await? {
            return Ok(Some(outcome));
        }
        if let Some(outcome) = self.crew.stop_if_due().await? {
            return Ok(Some(outcome));
        }
        if is_done || !self.list.ready().is_empty() {
            // Either the items are done and something else is not, or a policy is about to stop the run.
            return self.crew.step().await;
        }
        let (reason, mut detail) = match self.crew.run.state().open_questions().next() {
            Some(_) => {
                (Reason::Question, format!("nothing can go on without you; {}", Remedy::Answer))
            }
            None => (
                Reason::PlanBlocked,
                format!(
                    "all that is left in {} is blocked, or waits for what is",
                    self.list.name()
                ),
            ),
        };
        let blocked = self.list.blocked_keys().into_iter();
        for why in
            blocked.filter_map(|key| self.progress.history(key)?.why_blocked.as_ref()).take(20)
        {
            detail.extend(["\n", why]);
        }
        self.crew.run.stop_for(reason, &detail).await.map(Some)
    }
}
