//! Shares what a run has left among its lanes.
//!
//! A lane reserves before each attempt, and no two reservations overlap. So an agent that can be held
//! to an allowance keeps the run within its caps. For one that reports only at the end, a reservation is
//! at least the costliest attempt so far, and only an attempt that runs alone may get less. The agent and the critics of an
//! attempt share one reservation. After a crash, the balances come from the journals again.

use std::sync::Arc;

use ralph_core::run::{Allowance, Money, RunState, Wait};
use tokio::sync::watch;

/// One value for each of the things that a run can be capped on.
#[derive(Clone, Copy, Default)]
pub(crate) struct PerCap<T> {
    iterations: T,
    /// In millionths of a dollar.
    cost: T,
    tokens: T,
    /// The two parts of the default cap.
    billed: T,
    unpriced_tokens: T,
}

impl<T> PerCap<T> {
    fn all(&self) -> [&T; 5] {
        [&self.iterations, &self.cost, &self.tokens, &self.billed, &self.unpriced_tokens]
    }

    fn all_mut(&mut self) -> [&mut T; 5] {
        [
            &mut self.iterations,
            &mut self.cost,
            &mut self.tokens,
            &mut self.billed,
            &mut self.unpriced_tokens,
        ]
    }

    fn cost_and_tokens(&mut self) -> [&mut T; 4] {
        [&mut self.cost, &mut self.tokens, &mut self.billed, &mut self.unpriced_tokens]
    }
}

/// `None` stands for no cap, or for a figure that is unknown.
type Amounts = PerCap<Option<u64>>;

/// What counts against the caps.
pub(crate) fn charged(state: &RunState) -> Amounts {
    Amounts {
        iterations: Some(state.iterations().into()),
        cost: state.charged_cost().map(Money::micros),
        tokens: state.charged_tokens(),
        billed: Some(state.billed_cost().micros()),
        unpriced_tokens: Some(state.unpriced_tokens()),
    }
}

/// One cap.
#[derive(Clone, Copy, Default)]
struct Cap {
    /// What is not spent yet. `None` if there is no cap.
    left: Option<u64>,
    reserved: u64,
    /// The most that one iteration has used.
    largest: Option<u64>,
}

impl Cap {
    /// Reserves as much as it can of what is `wanted`, given what is left. `None` if there is no cap.
    fn reserve(&mut self, wanted: impl Fn(&Self, u64) -> u64) -> Option<u64> {
        let left = self.left?;
        let share = wanted(self, left).min(left.saturating_sub(self.reserved));
        self.reserved += share;
        Some(share)
    }
}

#[derive(Default)]
struct Balances {
    caps: PerCap<Cap>,
    permits: usize,
    /// Among how many lanes what is left is shared.
    lanes: u64,
    /// How many lanes there may be at most.
    most_lanes: u64,
    /// The lanes that have begun and wait for a permit. They come before a new lane.
    waiting: usize,
    is_closed: bool,
    pause: Option<Wait>,
}

#[derive(Clone)]
pub(crate) struct Budget {
    balances: Arc<watch::Sender<Balances>>,
}

/// What a permit is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Iteration,
    /// Judging work that has been paid for, which may call a critic.
    Review,
}

/// The right to make one attempt. Dropping it frees what it has reserved.
pub(crate) struct Permit {
    budget: Budget,
    shares: Amounts,
}

impl Balances {
    fn caps_on(&self, purpose: Purpose) -> impl Iterator<Item = &Cap> {
        // The first is that on iterations.
        self.caps.all().into_iter().skip(usize::from(purpose == Purpose::Review))
    }

    fn is_spent(&self, purpose: Purpose) -> bool {
        (self.is_closed && purpose == Purpose::Iteration)
            || self.caps_on(purpose).any(|cap| cap.left == Some(0))
    }

    fn has_room(&self, purpose: Purpose) -> bool {
        let has_room = |cap: &Cap| {
            let Some(left) = cap.left else { return true };
            // Until one attempt has shown what an attempt costs, only one is made at a time.
            cap.largest.is_some_and(|largest| left.saturating_sub(cap.reserved) >= largest.max(1))
        };
        !self.is_spent(purpose) && (self.permits == 0 || self.caps_on(purpose).all(has_room))
    }
}

impl Budget {
    pub fn new(lanes: u32) -> Self {
        let balances =
            Balances { lanes: lanes.into(), most_lanes: lanes.into(), ..Balances::default() };
        Self { balances: Arc::new(watch::Sender::new(balances)) }
    }

    /// Says how many lanes can work now. A lane that works alone is not held to a part of the budget.
    pub fn share_among(&self, lanes: usize) {
        self.balances.send_modify(|balances| balances.lanes = lanes as u64);
    }

    /// Takes in that an attempt was cut off at its share. How much it needed is unknown, so later
    /// ones get twice as much.
    pub fn widen_shares(&self) {
        self.balances.send_modify(|balances| {
            for cap in balances.caps.cost_and_tokens() {
                cap.largest = cap.largest.map(|largest| largest.saturating_mul(2));
            }
        });
    }

    /// Keeps what one iteration may cost from the lanes, for the run's own review.
    pub fn keep_for_review(&self) {
        self.balances.send_modify(|balances| {
            for cap in balances.caps.cost_and_tokens() {
                cap.left = cap.left.map(|left| left.saturating_sub(cap.largest.unwrap_or(0)));
            }
        });
    }

    /// Starts from what the policies of `run` allow. No lane may be at work.
    pub fn reset(&self, run: &RunState, allowance: Allowance) {
        let left = [
            allowance.iterations().map(u64::from),
            allowance.cost().map(Money::micros),
            allowance.tokens(),
            allowance.billed().map(Money::micros),
            allowance.unpriced_tokens(),
        ];
        self.balances.send_modify(|balances| {
            for ((cap, left), used) in
                balances.caps.all_mut().into_iter().zip(left).zip(charged(run).all())
            {
                // A cap on a figure that is missing cannot be enforced, so nothing more may be spent.
                cap.left = left.map(|left| if used.is_some() { left } else { 0 });
                let mean = used.and_then(|used| used.checked_div(run.iterations().into()));
                cap.largest = cap.largest.max(mean);
            }
            balances.caps.iterations.largest = Some(1);
            // Under the default cap an agent may never report, so no attempt runs alone to show what one costs.
            balances.caps.billed.largest.get_or_insert(0);
            balances.caps.unpriced_tokens.largest.get_or_insert(0);
        });
    }

    /// Takes in that what a lane is charged has gone from `before` to `after`.
    pub fn charge(&self, before: Amounts, after: Amounts) {
        let has_iterated = after.iterations > before.iterations;
        self.balances.send_modify(|balances| {
            for ((cap, before), after) in
                balances.caps.all_mut().into_iter().zip(before.all()).zip(after.all())
            {
                let used = after.map(|after| after.saturating_sub(before.unwrap_or(0)));
                cap.left = cap.left.map(|left| used.map_or(0, |used| left.saturating_sub(used)));
                if has_iterated {
                    cap.largest = cap.largest.max(used);
                }
            }
        });
    }

    pub fn is_spent(&self) -> bool {
        self.balances.borrow().is_spent(Purpose::Iteration)
    }

    /// No permit is given from now on.
    pub fn close(&self) {
        self.balances.send_modify(|balances| balances.is_closed = true);
    }

    /// Has every lane sit out a wait that one of them was given.
    pub fn pause(&self, wait: Wait) {
        self.balances.send_modify(|balances| {
            balances.pause =
                balances.pause.take().into_iter().chain([wait]).max_by_key(|wait| wait.until);
        });
    }

    /// Forgets a pause that is over. It would otherwise hold again if the clock were set back.
    pub fn end_pause(&self, wait: &Wait) {
        self.balances.send_modify(|balances| drop(balances.pause.take_if(|pause| pause == wait)));
    }

    pub fn latest_pause(&self) -> Option<Wait> {
        self.balances.borrow().pause.clone()
    }

    /// A permit for the first attempt of a new lane, if there is room for one now.
    pub fn reserve_for_new_lane(&self) -> Option<Permit> {
        let is_wanted_by_others = self.balances.borrow().waiting > 0;
        if is_wanted_by_others { None } else { self.try_reserve(Purpose::Iteration) }
    }

    /// Waits for a permit. `None` if there will be none.
    pub async fn reserve(&self, purpose: Purpose) -> Option<Permit> {
        let mut changes = self.balances.subscribe();
        let _waiting = Waiting::new(self);
        loop {
            if let Some(permit) = self.try_reserve(purpose) {
                return Some(permit);
            }
            if changes
                .wait_for(|balances| balances.is_spent(purpose) || balances.has_room(purpose))
                .await
                .ok()?
                .is_spent(purpose)
            {
                return None;
            }
        }
    }

    fn try_reserve(&self, purpose: Purpose) -> Option<Permit> {
        let mut shares = Amounts::default();
        let is_reserved = self.balances.send_if_modified(|balances| {
            if !balances.has_room(purpose) {
                return false;
            }
            let (lanes, most_lanes) = (balances.lanes.max(1), balances.most_lanes.max(1));
            let caps = &mut balances.caps;
            let fair_share = |cap: &Cap, left: u64| {
                cap.largest.map_or(left, |largest| largest.max(left.div_ceil(lanes)))
            };
            // This leaves room for every lane that may yet start.
            let equal_share =
                |cap: &Cap, left: u64| cap.largest.unwrap_or(0).max(left / most_lanes).max(1);
            shares = Amounts {
                iterations: caps
                    .iterations
                    .reserve(|_, _| u64::from(purpose == Purpose::Iteration)),
                cost: caps.cost.reserve(fair_share),
                tokens: caps.tokens.reserve(fair_share),
                billed: caps.billed.reserve(equal_share),
                unpriced_tokens: caps.unpriced_tokens.reserve(equal_share),
            };
            balances.permits += 1;
            true
        });
        is_reserved.then(|| Permit { budget: self.clone(), shares })
    }
}

impl Permit {
    pub fn allowance(&self) -> Allowance {
        let (mut allowance, Amounts { cost, tokens, billed, unpriced_tokens, .. }) =
            (Allowance::default(), self.shares);
        if let Some(cost) = cost {
            allowance = allowance.limit_cost(Money::from_micros(cost));
        }
        if let Some(billed) = billed {
            allowance = allowance.limit_billed(Money::from_micros(billed));
        }
        if let Some(tokens) = tokens {
            allowance = allowance.limit_tokens(tokens);
        }
        if let Some(tokens) = unpriced_tokens {
            allowance = allowance.limit_unpriced_tokens(tokens);
        }
        allowance
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.balances.send_modify(|balances| {
            for (cap, share) in balances.caps.all_mut().into_iter().zip(self.shares.all()) {
                cap.reserved -= share.unwrap_or(0);
            }
            balances.permits -= 1;
        });
    }
}

/// Counts a lane among those that wait, until it is dropped.
struct Waiting<'a>(&'a Budget);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget) -> Self {
        budget.balances.send_modify(|balances| balances.waiting += 1);
        Self(budget)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.balances.send_modify(|balances| balances.waiting -= 1);
    }
}
