//! Takes changed files for a sign of life, since many programs print nothing until their end.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, future};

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
        let look = move || has_changed(dir, since, journal.as_deref());
        if ralph_support::blocking(look).await.unwrap_or(false) {
            request.emit(AgentEvent::Activity);
        }
        since = now;
    }
}

fn has_changed(root: PathBuf, since: SystemTime, except: Option<&Path>) -> bool {
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = (since.as_secs() as i64, i64::from(since.subsec_nanos()));
    let is_new = |file: &fs::Metadata| (file.ctime(), file.ctime_nsec()) >= since;
    let mut pending: Vec<PathBuf> = vec![root];
    while let Some(dir) = pending.pop() {
        // Removing a file changes its directory.
        if fs::metadata(&dir).is_ok_and(|dir| is_new(&dir)) {
            return true;
        }
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(_) if Some(entry.path().as_path()) == except => {}
                Ok(file) if file.is_dir() => pending.push(entry.path()),
                Ok(file) if is_new(&file) => return true,
                _ => {}
            }
        }
    }
    false
}
