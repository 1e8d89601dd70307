//! An attempt that has started and has not been judged yet.

use std::sync::Arc;

use super::{AgentError, Attempt, ErrorKind, MergeFailure, Rollback, Snapshot};

/// How far an open attempt has come, and so what a resume has to do first.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stage {
    /// The agent is at work.
    Running,
    /// The agent has ended, and no gate has started.
    Ended,
    /// Gates were started on this snapshot. Any new file in the tree may be their output.
    Judging(Snapshot),
    /// Files are being restored, so the tree may be half one state and half the other.
    RollingBack(Rollback),
    /// Judging was put off by a wait or a stop, and no gate is running.
    Suspended,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct OpenAttempt {
    /// Its judgement is what the gates had found before the last rollback, if there was one.
    pub attempt: Attempt,
    pub stage: Stage,
    /// The agent's whole final message, for as long as what it claims can be believed.
    pub message: Option<Arc<str>>,
    /// What the attempt asks the owner. It counts for as long as the message does.
    pub question: Option<String>,
    /// The latest snapshot that is known to hold the work which the message is about.
    pub claimed_snapshot: Option<Snapshot>,
    /// The tree when the run was stopped, so that later edits are known to be the user's.
    pub snapshot_at_stop: Option<Snapshot>,
    /// How often judging has started.
    pub judgings: u32,
    /// How often a gate has put off its verdict since the run last stopped.
    pub deferrals: u32,
}

impl OpenAttempt {
    pub fn new(attempt: Attempt) -> Self {
        Self {
            attempt,
            stage: Stage::Running,
            message: None,
            question: None,
            claimed_snapshot: None,
            snapshot_at_stop: None,
            judgings: 0,
            deferrals: 0,
        }
    }

    pub fn start_judging(&mut self, snapshot: Snapshot) {
        self.judgings += 1;
        self.claimed_snapshot = Some(snapshot.clone());
        self.stage = Stage::Judging(snapshot);
    }

    /// A running agent and an unfinished rollback keep their stage, since a resume has to deal with them.
    pub fn suspend(&mut self) {
        if matches!(self.stage, Stage::Ended | Stage::Judging(_)) {
            self.stage = Stage::Suspended;
        }
    }

    /// The run is stopping, and leaves the tree as `snapshot`.
    pub fn leave_as(&mut self, snapshot: Snapshot) {
        if !matches!(self.stage, Stage::RollingBack(_)) {
            self.claimed_snapshot.get_or_insert_with(|| snapshot.clone());
            self.snapshot_at_stop.get_or_insert(snapshot);
        }
    }

    /// Another process has opened the run.
    pub fn reopen(&mut self) {
        // A merge costs nothing to repeat, and its message may hold a question that must not be lost.
        let is_unproven_merge = self.attempt.lane.is_some() && self.claimed_snapshot.is_none();
        if is_unproven_merge {
            self.attempt.merge_failure = Some(MergeFailure::Interrupted);
            self.stage = Stage::Ended;
        } else if self.stage == Stage::Running {
            let why = "the loop's process ended during this attempt";
            self.attempt.error = Some(AgentError::new(ErrorKind::Interrupted, why));
            self.stage = Stage::Ended;
        }
        // The work may have been lost while no process held the run. With no snapshot to compare
        // the tree with, a promise could complete a run that has none of the promised work.
        if self.claimed_snapshot.is_none() {
            self.message = None;
        }
    }
}
