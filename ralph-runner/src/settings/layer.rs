//! Settings as they were written in one place, before they are laid over those of another.

use std::collections::BTreeMap;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches, Parser};
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::Result;

/// Ways to say the same thing, of which the later layer's replaces the earlier one's.
const RIVALS: [&[&str]; 7] = [
    &AGENTS,
    &["goal", "prompt"],
    &["critic", "critic-cmd"],
    &["sandbox", "sandbox-cmd"],
    &["escalate", "escalate-cmd"],
    &["minimize", "maximize"],
    &["parallel", "best-of"],
];

const AGENTS: [&str; 3] = ["agent", "agent-cmd", "agent-acp"];

/// These are in one CLI's spelling, and would be wrong for another.
const OF_ONE_AGENT: [&str; 4] = ["model", "effort", "max-turns", "agent-arg"];

/// These belong to one call of `ralph`, and not to the run.
const OF_ONE_CALL: [&str; 3] = ["json", "verbose", "state-dir"];

/// Each flag's name with its values, as text. So whatever their source, clap alone parses them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer(pub(super) BTreeMap<String, Vec<String>>);

impl Layer {
    /// These settings, with those of `top` in their place where it has any.
    pub fn under(mut self, top: Self) -> Self {
        let agent = |layer: &Self| AGENTS.iter().find_map(|name| layer.0.get(*name)).cloned();
        if agent(&self).zip(agent(&top)).is_some_and(|(old, new)| old != new) {
            self.0.retain(|name, _| !OF_ONE_AGENT.contains(&name.as_str()));
        }
        for rivals in RIVALS {
            if rivals.iter().any(|name| top.0.contains_key(*name)) {
                self.0.retain(|name, _| !rivals.contains(&name.as_str()));
            }
        }
        self.0.extend(top.0);
        self
    }

    /// What describes the run, and what only this call.
    pub fn split(self) -> (Self, Self) {
        let (call, run) =
            self.0.into_iter().partition(|(name, _)| OF_ONE_CALL.contains(&name.as_str()));
        (Self(run), Self(call))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// These settings without the named ones.
    pub fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
        self
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn with(self, name: &str, value: &str) -> Self {
        self.under(Self(BTreeMap::from([(name.into(), vec![value.into()])])))
    }

    pub fn parse(&self) -> Result<Settings> {
        let flags = self
            .0
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}")));
        Settings::try_parse_from(flags).map_err(|error| gist(&error).into())
    }
}

/// Clap's message without its usage text, which is about a command line.
fn gist(error: &clap::Error) -> String {
    let message = error.to_string();
    let lines = message.lines().map(str::trim).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ").trim_start_matches("error: ").to_owned()
}

impl Args for Layer {
    fn augment_args(command: Command) -> Command {
        Settings::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Settings::augment_args_for_update(command)
    }
}

impl FromArgMatches for Layer {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let mut layer = Self::default();
        layer.update_from_arg_matches(matches).map(|()| layer)
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        for arg in Settings::command().get_arguments() {
            let (id, name) = (arg.get_id().as_str(), arg.get_long().unwrap_or_default());
            if matches.value_source(id) == Some(ValueSource::CommandLine) {
                let values = matches.get_raw(id).into_iter().flatten();
                let values: Option<_> = values.map(|raw| raw.to_str().map(Into::into)).collect();
                let not_text = format!("the value of --{name} is not UTF-8; rename the file");
                let values = values.ok_or(clap::Error::raw(ErrorKind::InvalidUtf8, not_text))?;
                self.0.insert(name.to_owned(), values);
            }
        }
        Ok(())
    }
}
