//! Hands each event to the run's observers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ralph_support::screen::Screen;

use super::Clock;
use crate::observer::{Event, Observer, StampedEvent};
use crate::run::RunId;

type StampedObserver = dyn Fn(&StampedEvent) + Send + Sync;

/// The observers that a builder has collected.
#[derive(Clone, Default)]
pub(crate) struct ObserverList {
    pub plain: Vec<Arc<dyn Observer>>,
    pub stamped: Vec<Arc<StampedObserver>>,
}

/// The observers of one run.
#[derive(Clone)]
pub(crate) struct Observers {
    pub list: ObserverList,
    pub run: RunId,
    pub parent: Option<RunId>,
    pub clock: Clock,
    pub screen: Screen,
}

impl Observers {
    pub fn emit(&self, event: Event) {
        if self.list.plain.is_empty() && self.list.stamped.is_empty() {
            return;
        }
        let Ok(event) = self.screen.mask_all(event) else { return };
        for observer in &self.list.plain {
            survive_panic(|| observer.observe(&event));
        }
        if !self.list.stamped.is_empty() {
            let (run, parent) = (self.run.clone(), self.parent.clone());
            let stamped = StampedEvent { run, parent, at: self.clock.now(), event };
            for observer in &self.list.stamped {
                survive_panic(|| observer(&stamped));
            }
        }
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.emit(Event::Notice { text: text.into() });
    }
}

/// An observer only reads, so its panic can leave nothing of the run half changed.
fn survive_panic(observe: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(observe)).is_err() {
        tracing::warn!("an observer panicked, and has missed an event");
    }
}
