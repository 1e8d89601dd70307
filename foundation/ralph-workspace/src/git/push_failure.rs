//! Tells from the output of a failed `git push --porcelain --atomic` whether another try could work.

use ralph_process::Captured;
use ralph_support::text;

/// Hosts word their rejections freely, so it is the reasons that pass by themselves which are listed.
const PASSING: [&str; 9] = [
    "cannot lock ref",
    "failed to lock",
    "failed to update ref",
    "transaction failed",
    "internal server error",
    "temporar",
    "timed out",
    "timeout",
    "try again",
];

/// Lasting causes that git reports with no reason for a ref, or with one of those above.
const LASTING: [&str; 4] =
    ["exists; cannot create", "exceeds maximum allowed size", "http 413", "returned error: 413"];

pub(super) enum PushFailure {
    /// A ref is not where its lease says.
    Stale,
    NotAtomic,
    /// The remote will not have this work. These are its words.
    Rejected(String),
    /// The remote could not take the push just now. These are its words.
    Busy(String),
    /// The remote has given no reason, as when it was not reached.
    Other,
}

impl PushFailure {
    pub fn of(ran: &Captured) -> Self {
        let stderr = ran.stderr.to_lowercase();
        if stderr.contains("does not support --atomic") {
            return Self::NotAtomic;
        }
        // Only the last field is read, since the name of a ref may have any words.
        let refused = ran.stdout.lines().filter(|line| line.starts_with('!'));
        let summaries: Vec<&str> = refused.filter_map(|line| line.rsplit('\t').next()).collect();
        if summaries.contains(&"[rejected] (stale info)") {
            return Self::Stale;
        }
        let mut reasons: Vec<&str> = summaries
            .iter()
            .filter_map(|summary| summary.strip_prefix("[remote rejected] (")?.strip_suffix(')'))
            // This is said of the other refs when one has failed.
            .filter(|reason| !reason.starts_with("atomic push fail"))
            .collect();
        reasons.dedup();
        let is_lasting =
            |reason: &&str| !PASSING.iter().any(|words| reason.to_lowercase().contains(words));
        let lasts =
            reasons.iter().any(is_lasting) || LASTING.iter().any(|words| stderr.contains(words));
        if !lasts && reasons.is_empty() {
            return Self::Other;
        }
        let lines = ran.stderr.lines().map(|line| line.trim_start_matches("remote:").trim());
        let lines = lines.filter(|line| !line.is_empty() && !line.contains("failed to push some"));
        let said: Vec<&str> = reasons.into_iter().chain(lines).collect();
        let said = text::shorten(said.join("; ").trim_end_matches('.'), 2048);
        if lasts { Self::Rejected(said) } else { Self::Busy(said) }
    }
}
