use tokio::sync::watch;

use crate::run::Reason;

/// Stops a loop from outside. Clones control the same loop, and either way the run can be resumed.
#[derive(Debug, Clone)]
pub struct Handle {
    asked: watch::Sender<Asked>,
    reason: Reason,
}

#[derive(Debug, Clone, Copy, Default)]
struct Asked {
    stop: Option<Reason>,
    now: bool,
}

impl Handle {
    /// A handle to give to [`LoopBuilder::handle`](crate::LoopBuilder::handle), so that the start
    /// can be cancelled too, or several loops stopped at once.
    pub fn new() -> Self {
        Self { asked: watch::Sender::default(), reason: Reason::Requested }
    }

    /// A clone whose stops are recorded as caused by a signal.
    #[must_use]
    pub fn for_signals(&self) -> Self {
        Self { asked: self.asked.clone(), reason: Reason::Signal }
    }

    /// Stops once the iteration in progress has been judged. A wait ends at once.
    pub fn stop(&self) {
        self.asked.send_modify(|asked| asked.stop = Some(self.reason));
    }

    /// Ends the agent or gate that is running, and stops. Its work is judged on resume.
    pub fn cancel(&self) {
        self.asked.send_replace(Asked { stop: Some(self.reason), now: true });
    }

    /// Why the loop has been asked to stop, if it has.
    pub fn stop_reason(&self) -> Option<Reason> {
        self.asked.borrow().stop
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.asked.borrow().now
    }

    /// Resolves when the loop has been asked to stop.
    pub async fn stop_requested(&self) {
        let _ = self.asked.subscribe().wait_for(|asked| asked.stop.is_some()).await;
    }

    pub(crate) async fn cancelled(&self) {
        let _ = self.asked.subscribe().wait_for(|asked| asked.now).await;
    }
}

impl Default for Handle {
    fn default() -> Self {
        Self::new()
    }
}
