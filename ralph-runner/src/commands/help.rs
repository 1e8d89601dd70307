//! `ralph flags` and `ralph completions`, and the short help of the commands that take a run's flags.

use std::process::ExitCode;

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use crate::Result;
use crate::settings::Settings;
use crate::term::say;

/// Leaves only the flags that have no heading, which are the common ones, in the help of each command that has them all.
pub fn shorten(all: Command) -> Command {
    ["run", "resume", "doctor", "watch"].into_iter().fold(all, |all, name| {
        all.mut_subcommand(name, |command| {
            let hide_if_rare =
                |arg: Arg| if arg.get_help_heading().is_some() { arg.hide(true) } else { arg };
            command.mut_args(hide_if_rare).after_help("`ralph flags` lists all the other flags.")
        })
    })
}

pub fn flags(markdown: bool) -> Result {
    let mut settings = Settings::command().disable_help_flag(true).help_template("{all-args}");
    say(if markdown { page(&settings) } else { settings.render_help().to_string() }.trim_end());
    Ok(ExitCode::SUCCESS)
}

/// The text of `docs/flags.md`.
fn page(settings: &Command) -> String {
    let mut page = String::from(include_str!("../../assets/flags.md.in"));
    let mut args: Vec<&Arg> = settings.get_arguments().collect();
    args.sort_by_key(|arg| arg.get_help_heading().map_or(arg.get_display_order(), |_| usize::MAX));
    for group in args.chunk_by(|one, other| one.get_help_heading() == other.get_help_heading()) {
        let heading = group.first().and_then(|arg| arg.get_help_heading());
        page += &format!(
            "\n## {}\n\n| Flag | Meaning |\n|---|---|\n",
            heading.unwrap_or("What most runs need")
        );
        page.extend(group.iter().map(|arg| row(arg)));
    }
    page
}

fn row(arg: &Arg) -> String {
    let choices: Vec<String> =
        arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    let value = match arg.get_value_names().and_then(<[_]>::first) {
        _ if arg.is_require_equals_set() => String::new(),
        _ if !choices.is_empty() => format!(" {}", choices.join("|")),
        name => name.map(|name| format!(" {name}")).unwrap_or_default(),
    };
    let defaults = arg.get_default_values().iter().filter(|_| !arg.is_hide_default_value_set());
    let mut meaning = arg.get_help().map(ToString::to_string).unwrap_or_default();
    meaning.extend(defaults.map(|default| format!(" [default: {}]", default.display())));
    let cells = [format!("`--{}{value}`", arg.get_long().unwrap_or_default()), meaning];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

pub fn completions(shell: Shell, mut all: Command) -> Result {
    // The generator panics on a closed pipe.
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(shell, &mut all, "ralph", &mut script);
    say(String::from_utf8_lossy(&script).trim_end());
    Ok(ExitCode::SUCCESS)
}
