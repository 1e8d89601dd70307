//! What subagents spend. No event tells of it, but OpenCode's database does after each of their steps, and its log
//! says when they make one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ralph_core::agent::harness::Json;
use ralph_core::process::Command;
use ralph_core::run::Tokens;

use crate::config;

const MOST_SESSIONS: usize = 1000;

#[derive(Default, Clone, Copy)]
pub(crate) struct Spent {
    pub tokens: Tokens,
    pub dollars: f64,
}

#[derive(Default)]
pub(crate) struct Subagents {
    /// The directory of this call's database, unless that is the user's.
    database: Option<PathBuf>,
    sessions: BTreeSet<String>,
    /// Whether one was started whose session is not known.
    has_unknown: bool,
    is_due: bool,
    /// Whether the last query has yet to be answered for every session.
    is_waiting: bool,
    pub spent: Spent,
}

impl Subagents {
    pub fn new(database: Option<PathBuf>) -> Self {
        Self { database, ..Self::default() }
    }

    /// Notes that the subagent with this session is at work, or has been.
    pub fn saw(&mut self, session: &str) {
        // The id goes into a query.
        let is_id = (1..=64).contains(&session.len())
            && session.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_id && (self.sessions.len() < MOST_SESSIONS || self.sessions.contains(session)) {
            self.sessions.insert(session.into());
            self.is_due = true;
        } else {
            self.has_unknown = true;
        }
    }

    /// Notes that those which are known may have spent more.
    pub fn refresh(&mut self) {
        self.is_due |= !self.sessions.is_empty();
    }

    pub fn query(&mut self, program: &Command) -> Option<Command> {
        std::mem::take(&mut self.is_due).then_some(())?;
        self.is_waiting = true;
        let ids: Vec<String> = self.sessions.iter().map(|id| format!("'{id}'")).collect();
        let sql = format!(
            "select count(*) as sessions, total(cost) as cost, sum(tokens_input) as input, \
             sum(tokens_output + tokens_reasoning) as output, sum(tokens_cache_read) as read, \
             sum(tokens_cache_write) as written from session where id in ({})",
            ids.join(",")
        );
        let command = program.clone().args(["db", "--pure", "--format", "json", &sql]);
        Some(config::with_database(command, self.database.as_deref()))
    }

    pub fn answer(&mut self, stdout: &str) {
        let Some(row) = Json::new(stdout).items().pop() else { return };
        let [sessions, input, output, read, written] =
            row.fields(["sessions", "input", "output", "read", "written"]).map(Json::count);
        let dollars = row.get("cost").number().unwrap_or_default().max(0.0);
        self.spent =
            Spent { tokens: Tokens::new(input, output).with_cache(read, written), dollars };
        self.is_waiting = usize::try_from(sessions) != Ok(self.sessions.len());
    }

    /// Whether `spent` is all that they have spent.
    pub fn are_counted(&self) -> bool {
        !self.has_unknown && !self.is_due && !self.is_waiting
    }
}
