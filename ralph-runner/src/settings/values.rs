//! How the values of settings are spelled.

use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use ralph_core::agent::Access;
use ralph_core::plan::ItemStatus;
use ralph_core::run::Money;

use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Harness {
    Claude,
    Codex,
    Opencode,
    Gemini,
    Amp,
}

/// `AGENT[:MODEL]`. The model may have colons of its own.
#[derive(Clone)]
pub struct Named {
    pub harness: Harness,
    pub model: Option<String>,
}

impl FromStr for Named {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (name, model) = text.split_once(':').unwrap_or((text, ""));
        let harness = Harness::from_str(name, false).map_err(
            |_| "write claude, codex, opencode, gemini or amp, with :MODEL after it if you like",
        )?;
        Ok(Self { harness, model: (!model.is_empty()).then(|| model.to_owned()) })
    }
}

/// Who reviews the finished work.
#[derive(Clone)]
pub enum Reviewer {
    Own,
    Nobody,
    Other(Named),
}

impl FromStr for Reviewer {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text {
            "self" => Ok(Self::Own),
            "none" => Ok(Self::Nobody),
            _ => text
                .parse()
                .map(Self::Other)
                .map_err(|advice| format!("{advice}; or self, or none")),
        }
    }
}

/// A limit that has a default, and so needs a word for having none.
#[derive(Clone, Copy)]
pub enum Limit<T> {
    AtMost(T),
    Unlimited,
}

impl<T> Limit<T> {
    pub fn most(self) -> Option<T> {
        match self {
            Self::AtMost(most) => Some(most),
            Self::Unlimited => None,
        }
    }
}

pub fn iterations(text: &str) -> Result<Limit<u32>> {
    match text.parse() {
        Ok(most @ 1..) => Ok(Limit::AtMost(most)),
        _ if text == "unlimited" => Ok(Limit::Unlimited),
        _ => Err("write a number above zero, or `unlimited`".into()),
    }
}

#[derive(Clone)]
pub enum PlanKey {
    List(String),
    Title(String),
    Done(String),
}

impl FromStr for PlanKey {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parts = text.split_once('=').map(|(what, key)| (what.trim(), key.trim()));
        match parts.filter(|(_, key)| !key.is_empty()) {
            Some(("list", key)) => Ok(Self::List(key.into())),
            Some(("title", key)) => Ok(Self::Title(key.into())),
            Some(("done", key)) => Ok(Self::Done(key.into())),
            _ => Err("write list=KEY, title=KEY or done=KEY"),
        }
    }
}

pub fn mark(text: &str) -> Result<(String, ItemStatus)> {
    let (mark, status) = text.rsplit_once('=').ok_or("write MARK=STATUS, such as ~=blocked")?;
    Ok((mark.to_owned(), status.parse()?))
}

pub fn access(text: &str) -> Result<Access> {
    match text {
        "read-only" => Ok(Access::ReadOnly),
        "workspace" => Ok(Access::Workspace),
        "full" => Ok(Access::Full),
        _ => Err("write read-only, workspace or full".into()),
    }
}

pub fn duration(text: &str) -> Result<Duration> {
    // To humantime `10M` is ten months, which nobody means here.
    let parsed = humantime::parse_duration(&text.to_lowercase()).ok();
    let sane = Duration::from_millis(1)..=Duration::from_hours(24 * 366);
    let advice = "write a time above zero and up to a year, with its unit, such as 90s, 10m or 2h";
    Ok(parsed.filter(|time| sane.contains(time)).ok_or(advice)?)
}

pub fn dollars(text: &str) -> Result<Limit<Money>> {
    match text.parse() {
        Ok(most) if most > Money::ZERO => Ok(Limit::AtMost(most)),
        _ if text == "unlimited" => Ok(Limit::Unlimited),
        _ => Err("write an amount of dollars above zero, such as 5 or 0.80, or `unlimited`".into()),
    }
}

/// Settings are journalled, so a secret's value must not get into one.
pub fn variable(text: &str) -> Result<String> {
    if text.is_empty() || text.contains('=') {
        return Err("give the variable's name alone, and set its value in your shell".into());
    }
    Ok(text.to_owned())
}

pub fn issue(text: &str) -> std::result::Result<u64, &'static str> {
    text.trim().trim_start_matches('#').parse().map_err(|_| "write the issue's number, such as 42")
}
