//! Takes changed files for a sign of life, since many programs print nothing until their end.

use std::convert::Infallible;
use std::future;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::{AgentEvent, AgentRequest};

/// Looks four times within the silence that is allowed, so by default once in some minutes.
pub(super) async fn report(request: &AgentRequest) -> Infallible {
    let Some(silence) = request.allowance().silence() else { return future::pending().await };
    let supervisor = request.supervisor();
    let mut since = SystemTime::now();
    loop {
        tokio::time::sleep((silence / 4).max(Duration::from_millis(50))).await;
        let dir = supervisor.dir().to_owned();
        // The journal may lie in the workspace, and is written whether the agent lives or not.
        let journal = supervisor.scratch().and_then(Path::parent).map(Path::to_owned);
        let journal = journal.filter(|journal| !dir.starts_with(journal));
        let now = SystemTime::now();
        let look = move || ralph_support::walk::has_changed(dir, since, journal.as_deref());
        if ralph_support::blocking(look).await.unwrap_or(false) {
            request.emit(AgentEvent::Activity);
        }
        since = now;
    }
}
