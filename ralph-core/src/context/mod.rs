//! What agents and gates share with the engine while they run.

mod clock;
mod cutoff;
mod outbox;
mod shared;

use std::sync::Arc;

pub(crate) use self::clock::{Clock, Stopwatch};
pub(crate) use self::cutoff::Cutoff;
pub(crate) use self::outbox::{Log, Message, Outbox};
pub(crate) use self::shared::Shared;
use crate::BoxError;
use crate::handle::Handle;
use crate::observer::{Event, Observer};
use crate::process::Supervisor;
use crate::run::{Entry, Snapshot};
use crate::store::StateStore;
use crate::workspace::{Author, Capture, Diff, Tree};

/// What belongs to the whole run.
pub(crate) struct RunContext {
    pub clock: Clock,
    pub observers: Observers,
    pub outbox: Outbox,
    pub handle: Handle,
    pub store: Arc<dyn StateStore>,
    pub shared: Arc<Shared>,
}

impl RunContext {
    /// Journals what an agent call wants remembered.
    pub fn remember(&self, name: String, value: serde_json::Value) {
        self.shared.tell(&name, &value);
        self.outbox.record(Entry::Data { name, value });
    }
}

/// What belongs to one working tree of a run.
pub(crate) struct TreeContext {
    pub run: Arc<RunContext>,
    pub tree: Box<dyn Tree>,
    /// Runs commands in that tree.
    pub supervisor: Supervisor,
}

impl TreeContext {
    pub async fn snapshot(&self, by: Author, previous: &Snapshot) -> Result<Snapshot, BoxError> {
        self.tree.snapshot(Capture::new(by, Some(previous))).await
    }

    pub async fn diff(&self, from: &Snapshot, to: &Snapshot) -> Result<Diff, BoxError> {
        if from == to {
            return Ok(Diff::default());
        }
        self.tree.diff(from, to).await
    }

    pub async fn changed_paths(
        &self,
        from: &Snapshot,
        to: &Snapshot,
    ) -> Result<Vec<String>, BoxError> {
        let changes = self.diff(from, to).await?.changes;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Observers(Vec<Arc<dyn Observer>>);

impl Observers {
    pub fn add(&mut self, observer: impl Observer + 'static) {
        self.0.push(Arc::new(observer));
    }

    pub fn emit(&self, event: Event) {
        for observer in &self.0 {
            observer.observe(&event);
        }
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.emit(Event::Notice { text: text.into() });
    }
}
