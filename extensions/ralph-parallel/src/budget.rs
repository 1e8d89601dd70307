//! Shares what a run has left among its lanes.
//!
//! A lane reserves before each attempt, and no two reservations overlap. So an agent that can be held
//! to an allowance keeps the run within its caps. For one that reports only at the end, a reservation is
//! at least the costliest attempt so far, and only an attempt that runs alone may get less.

use std::sync::Arc;

use ralph_core::run::{Allowance, Money, RunState, Wait};
use tokio::sync::watch;

/// Iterations, millionths of a dollar and tokens. `None` stands for no cap, or for a figure that is unknown.
type Amounts = [Option<u64>; 3];

/// What counts against the caps.
pub(crate) fn charged(state: &RunState) -> Amounts {
    [
        Some(state.iterations().into()),
        state.charged_cost().map(Money::micros),
        state.charged_tokens(),
    ]
}

/// One cap.
#[derive(Clone, Copy, Default)]
struct Pot {
    /// What is not spent yet. `None` if there is no cap.
    left: Option<u64>,
    reserved: u64,
    /// The most that one iteration has used.
    largest: Option<u64>,
}

#[derive(Default)]
struct Books {
    pots: [Pot; 3],
    permits: usize,
    /// Among how many lanes what is left is shared.
    lanes: u64,
    /// The lanes that have begun and wait for a permit. They come before a new lane.
    waiting: usize,
    is_closed: bool,
    pause: Option<Wait>,
}

#[derive(Clone)]
pub(crate) struct Budget {
    books: Arc<watch::Sender<Books>>,
}

/// The right to make one attempt. Dropping it frees what it has reserved.
pub(crate) struct Permit {
    budget: Budget,
    shares: Amounts,
}

impl Books {
    fn is_spent(&self) -> bool {
        self.is_closed || self.pots.iter().any(|pot| pot.left == Some(0))
    }

    fn has_room(&self) -> bool {
        let has_room = |pot: &Pot| {
            let Some(left) = pot.left else { return true };
            // Until one attempt has shown what an attempt costs, only one is made at a time.
            pot.largest.is_some_and(|largest| left.saturating_sub(pot.reserved) >= largest.max(1))
        };
        !self.is_spent() && (self.permits == 0 || self.pots.iter().all(has_room))
    }
}

impl Budget {
    pub fn new(lanes: u32) -> Self {
        let books = Books { lanes: lanes.into(), ..Books::default() };
        Self { books: Arc::new(watch::Sender::new(books)) }
    }

    /// Says how many lanes can work now. A lane that works alone is not held to a part of the budget.
    pub fn share_among(&self, lanes: usize) {
        self.books.send_modify(|books| books.lanes = lanes as u64);
    }

    /// Takes in that an attempt was cut off at its share. How much it needed is unknown, so later
    /// ones get twice as much.
    pub fn widen_shares(&self) {
        self.books.send_modify(|books| {
            for pot in &mut books.pots[1..] {
                pot.largest = pot.largest.map(|largest| largest.saturating_mul(2));
            }
        });
    }

    /// Keeps what one iteration may cost from the lanes, for the run's own review.
    pub fn keep_for_review(&self) {
        self.books.send_modify(|books| {
            for pot in &mut books.pots[1..] {
                pot.left = pot.left.map(|left| left.saturating_sub(pot.largest.unwrap_or(0)));
            }
        });
    }

    /// Starts from what the policies of `run` allow. No lane may be at work.
    pub fn reset(&self, run: &RunState, allowance: Allowance) {
        let left = [
            allowance.iterations().map(u64::from),
            allowance.cost().map(Money::micros),
            allowance.tokens(),
        ];
        self.books.send_modify(|books| {
            for ((pot, left), used) in books.pots.iter_mut().zip(left).zip(charged(run)) {
                // A cap on a figure that is missing cannot be enforced, so nothing more may be spent.
                pot.left = left.map(|left| if used.is_some() { left } else { 0 });
                let mean = used.and_then(|used| used.checked_div(run.iterations().into()));
                pot.largest = pot.largest.max(mean);
            }
            books.pots[0].largest = Some(1);
        });
    }

    /// Takes in that what a lane is charged has gone from `before` to `after`.
    pub fn charge(&self, before: Amounts, after: Amounts) {
        let has_iterated = after[0] > before[0];
        self.books.send_modify(|books| {
            for ((pot, before), after) in books.pots.iter_mut().zip(before).zip(after) {
                let used = after.map(|after| after.saturating_sub(before.unwrap_or(0)));
                pot.left = pot.left.map(|left| used.map_or(0, |used| left.saturating_sub(used)));
                if has_iterated {
                    pot.largest = pot.largest.max(used);
                }
            }
        });
    }

    pub fn is_spent(&self) -> bool {
        self.books.borrow().is_spent()
    }

    /// No permit is given from now on.
    pub fn close(&self) {
        self.books.send_modify(|books| books.is_closed = true);
    }

    /// Has every lane sit out a wait that one of them was given.
    pub fn pause(&self, wait: Wait) {
        self.books.send_modify(|books| {
            books.pause =
                books.pause.take().into_iter().chain([wait]).max_by_key(|wait| wait.until);
        });
    }

    pub fn latest_pause(&self) -> Option<Wait> {
        self.books.borrow().pause.clone()
    }

    /// A permit for the first attempt of a new lane, if there is room for one now.
    pub fn reserve_for_new_lane(&self) -> Option<Permit> {
        let is_wanted_by_others = self.books.borrow().waiting > 0;
        if is_wanted_by_others { None } else { self.try_reserve() }
    }

    /// Waits for a permit. `None` if there will be none.
    pub async fn reserve(&self) -> Option<Permit> {
        let mut changes = self.books.subscribe();
        let _waiting = Waiting::new(self);
        loop {
            if let Some(permit) = self.try_reserve() {
                return Some(permit);
            }
            if changes.wait_for(|books| books.is_spent() || books.has_room()).await.ok()?.is_spent()
            {
                return None;
            }
        }
    }

    fn try_reserve(&self) -> Option<Permit> {
        let mut shares: Amounts = [None; 3];
        let is_reserved = self.books.send_if_modified(|books| {
            if !books.has_room() {
                return false;
            }
            for (index, pot) in books.pots.iter_mut().enumerate() {
                let Some(left) = pot.left else { continue };
                let wanted = match pot.largest {
                    _ if index == 0 => 1,
                    Some(largest) => largest.max(left.div_ceil(books.lanes.max(1))),
                    None => left,
                };
                let share = wanted.min(left.saturating_sub(pot.reserved));
                pot.reserved += share;
                shares[index] = Some(share);
            }
            books.permits += 1;
            true
        });
        is_reserved.then(|| Permit { budget: self.clone(), shares })
    }
}

impl Permit {
    pub fn allowance(&self) -> Allowance {
        let (mut allowance, [_, cost, tokens]) = (Allowance::default(), self.shares);
        if let Some(cost) = cost {
            allowance = allowance.limit_cost(Money::from_micros(cost));
        }
        if let Some(tokens) = tokens {
            allowance = allowance.limit_tokens(tokens);
        }
        allowance
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.books.send_modify(|books| {
            for (pot, share) in books.pots.iter_mut().zip(self.shares) {
                pot.reserved -= share.unwrap_or(0);
            }
            books.permits -= 1;
        });
    }
}

/// Counts a lane among those that wait, until it is dropped.
struct Waiting<'a>(&'a Budget);

impl<'a> Waiting<'a> {
    fn new(budget: &'a Budget) -> Self {
        budget.books.send_modify(|books| books.waiting += 1);
        Self(budget)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.books.send_modify(|books| books.waiting -= 1);
    }
}
