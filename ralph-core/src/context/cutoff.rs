use std::sync::OnceLock;
use std::time::Duration;

use ralph_support::text;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::handle::Handle;
use crate::process::Stopwatch;
use crate::run::{AgentError, ErrorKind};

/// A call that has been cut off gets this long to end its processes and report its usage.
const GRACE: Duration = Duration::from_secs(8);

/// Tells one call of an agent or gate to end, and why.
#[derive(Default)]
pub(crate) struct Cutoff {
    why: OnceLock<AgentError>,
    wake: Notify,
}

impl Cutoff {
    /// Only the first reason is kept.
    pub fn cut(&self, kind: ErrorKind, why: impl AsRef<str>) {
        let _ = self.why.set(AgentError::new(kind, why));
        self.wake.notify_waiters();
    }

    pub fn why(&self) -> Option<&AgentError> {
        self.why.get()
    }

    pub async fn reached(&self) {
        let woken = self.wake.notified();
        if self.why().is_none() {
            woken.await;
        }
    }

    /// Runs `call`, and cuts it off after `time_limit`, when `handle` cancels, or when `other_reason`
    /// resolves. Returns `None` if the call then did not end, and had to be dropped.
    pub async fn run<T>(
        &self,
        call: impl Future<Output = T>,
        handle: &Handle,
        time_limit: Option<Duration>,
        other_reason: impl Future<Output = AgentError>,
    ) -> Option<T> {
        let time_limit = time_limit.unwrap_or(ralph_support::CENTURY).min(ralph_support::CENTURY);
        let stopwatch = Stopwatch::start();
        let watch = async {
            tokio::select! {
                biased;
                () = self.reached() => {}
                () = handle.cancelled() => self.cut(ErrorKind::Interrupted, "the loop was cancelled"),
                () = stopwatch.reach(time_limit) => {
                    self.cut(ErrorKind::Timeout, format!("stopped after {}", text::duration(time_limit)));
                }
                reason = other_reason => self.cut(reason.kind, reason.message),
            }
            sleep(GRACE).await;
        };
        // A call that is always ready to go on uses up tokio's budget for the task. The watch would
        // then never see its timer, so it is exempt from that budget.
        tokio::select! {
            biased;
            result = call => Some(result),
            () = tokio::task::unconstrained(watch) => None,
        }
    }
}
