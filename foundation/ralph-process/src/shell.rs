//! Just enough reading of a shell command line to name the programs and scripts that it runs, and to say which are missing.
//! What is not understood is left out, never guessed.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ralph_support::{Remedy, paths, text};
use regex::Regex;

use super::{Command, Supervisor};

/// Words that stand before the program.
const PREFIX_WORDS: &str = "if then else elif do while until ! { time exec env nice nohup command";
const SHELLS: &str = "sh bash dash zsh ksh . source";
const INTERPRETERS: &str = "python python3 node ruby perl php bun tsx";
/// They run the rest of their arguments as a command.
const WRAPPERS: &str = "uv poetry pipenv pdm hatch npx pnpm yarn bundle";
/// With one of these options, the program only reads the file, which is then the work and not the check.
const SYNTAX_CHECKS: [(&str, &str); 3] = [("node", "--check"), ("php", "-l"), ("perl", "-wc")];
/// Piping into these only changes how the output is shown.
const VIEWERS: &str = "tee tail head cat";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(
        r#"(?xs) (?<skip> \#[^\n]* | \d*[<>]+&?\s*[^\s;&|()]* )
        | (?<operator> && | \|\| | [;&|()\n] )
        | (?: '[^']*' | "(?:\\.|[^"\\])*" | \$\([^)]*\)+ | `[^`]*` | \\. | [^\s;&|()<>'"] )+"#,
    )
});

#[derive(Debug, Default)]
struct SimpleCommand {
    /// Where an earlier `cd` has led.
    dir: PathBuf,
    words: Vec<String>,
    piped: bool,
}

fn is_in(set: &str, word: &str) -> bool {
    set.split(' ').any(|member| member == word)
}

fn unquote(word: &str) -> String {
    let inner = |quote| {
        word.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote))
    };
    inner('\'').or(inner('"')).map_or_else(|| word.replace(['\'', '"', '\\'], ""), str::to_owned)
}

fn parse(line: &str) -> Vec<SimpleCommand> {
    let mut commands: Vec<SimpleCommand> = Vec::new();
    let mut current = SimpleCommand::default();
    for token in TOKEN.captures_iter(&format!("{line}\n")) {
        if let Some(operator) = token.name("operator") {
            let dir = match current.words.as_slice() {
                [cd, to] if cd == "cd" => current.dir.join(to),
                _ => current.dir.clone(),
            };
            current.piped = operator.as_str() == "|";
            commands.push(std::mem::replace(
                &mut current,
                SimpleCommand { dir, ..SimpleCommand::default() },
            ));
        } else if token.name("skip").is_none() {
            let word = unquote(&token[0]);
            let is_prefix =
                is_in(PREFIX_WORDS, &word) || word.contains('=') || word.trim().is_empty();
            if !(current.words.is_empty() && is_prefix) {
                current.words.push(word);
            }
            // `timeout` takes options, of which two have a value, and then a duration.
            if let [first, .., last] = current.words.as_slice()
                && first == "timeout"
                && !last.starts_with('-')
                && !["-k", "-s"].contains(&current.words[current.words.len() - 2].as_str())
            {
                current.words.clear();
            }
        }
    }
    commands.retain(|command| !command.words.is_empty());
    commands
}

impl SimpleCommand {
    fn program(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    /// What an interpreter in `set` is given to run: a file, or with `-c` a command line.
    fn operand<'a>(&'a self, set: &str) -> Option<(&'a str, bool)> {
        let name_of = |word: &'a String| {
            let name = word.rsplit('/').next()?;
            Some(if name.starts_with("python3.") { "python3" } else { name })
                .filter(|name| is_in(set, name))
        };
        let mut words = self.words.iter();
        let name = if is_in(WRAPPERS, self.program()) && set == INTERPRETERS {
            words.find_map(name_of)?
        } else {
            name_of(words.next()?)?
        };
        let is_shell = is_in(SHELLS, name);
        let mut inline = false;
        loop {
            let word = words.next()?;
            match word.strip_prefix('-') {
                None => return Some((word, inline)),
                Some(_) if SYNTAX_CHECKS.contains(&(name, word)) => return None,
                Some(flags) if is_shell && !flags.starts_with('-') && flags.contains('n') => {
                    return None;
                }
                Some("c" | "e" | "m" | "p" | "-eval" | "-test") if !is_shell => return None,
                Some("W" | "X" | "r" | "-require" | "-import") if !is_shell => _ = words.next(),
                Some(flags) if is_shell && !flags.starts_with('-') => {
                    inline |= flags.contains('c');
                    if flags.ends_with('o') {
                        words.next();
                    }
                }
                Some(_) => {}
            }
        }
    }

    fn argument_of(&self, set: &str) -> Option<&str> {
        self.operand(set).filter(|(_, inline)| !inline).map(|(file, _)| file)
    }

    fn locate(&self, word: &str) -> Option<PathBuf> {
        let path = self.dir.join(word.trim_start_matches("$PWD/").trim_start_matches("${PWD}/"));
        // After a prefix word such as `env`, an option may take any number of words.
        let plain =
            !word.starts_with('-') && !path.to_string_lossy().contains(['$', '`', '*', '?', '~']);
        plain.then(|| paths::normalize(&path))
    }
}

/// The scripts whose exit code is the command line's verdict. One whose output is piped into a
/// comparison is the thing being tested.
pub fn scripts(line: &str) -> Vec<PathBuf> {
    let commands = parse(line);
    let deciding = commands.iter().enumerate().filter(|(index, command)| {
        !command.piped || commands.get(index + 1).is_some_and(|next| is_in(VIEWERS, next.program()))
    });
    let scripts = deciding.flat_map(|(_, command)| {
        // Unquoting takes one kind of quote away, so this cannot go deep.
        if let Some((inner, true)) = command.operand(SHELLS) {
            return scripts(inner)
                .iter()
                .map(|script| paths::normalize(&command.dir.join(script)))
                .collect();
        }
        let given = command.argument_of(SHELLS).or(command.argument_of(INTERPRETERS));
        let script = given.or(Some(command.program()).filter(|program| program.contains('/')));
        Vec::from_iter(script.and_then(|script| command.locate(script)))
    });
    scripts.collect()
}

/// For a line such as `TOOL | grep -c error`: the same line, in which the tool's exit code goes to stderr after
/// `marker`. A pipe hides that code, and `sh` has no `pipefail`. Also returns the tool's own command.
pub fn reporting_status_before_pipe<'a>(line: &'a str, marker: &str) -> Option<(String, &'a str)> {
    let (mut start, mut depth) = (0, 0_usize);
    for operator in TOKEN.captures_iter(line).filter_map(|token| token.name("operator")) {
        match operator.as_str() {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            "|" => {
                let (before, tool, after) = (
                    &line[..start],
                    line[start..operator.start()].trim(),
                    &line[operator.start()..],
                );
                let is_in_block = is_in(
                    "if then else elif fi do done case esac while until { } !",
                    tool.split_whitespace().next()?,
                );
                let report = format!(r"printf '{marker}%s\n' $? >&2");
                return (!is_in_block)
                    .then(|| (format!("{before} {{ {tool}; {report}; }} {after}"), tool));
            }
            _ => start = operator.end(),
        }
    }
    None
}

/// As [`Command::shell`], for a line that the owner wrote, and no agent. A sandbox lets it read each
/// script that it names by an absolute path.
pub fn owners_command(line: &str) -> Command {
    with_own_scripts(Command::shell(line), line)
}

fn with_own_scripts(mut command: Command, line: &str) -> Command {
    command.scripts = scripts(line).into_iter().filter(|script| script.is_absolute()).collect();
    command
}

/// The directories that `line` changes to by an absolute path.
pub fn absolute_dirs(line: &str) -> Vec<PathBuf> {
    parse(line).into_iter().map(|command| command.dir).filter(|dir| dir.is_absolute()).collect()
}

/// Says that `program` is [`missing`], and what to do. `remedy` is for one that is missing everywhere.
pub async fn explain_missing(supervisor: &Supervisor, program: &str, remedy: &str) -> String {
    let exists_outside = supervisor.find(program).is_ok()
        || tokio::fs::try_exists(supervisor.dir().join(program)).await.unwrap_or(false);
    if supervisor.is_sandboxed() && exists_outside {
        return format!("`{program}` was not found in the sandbox; {}", Remedy::ShowInSandbox);
    }
    format!("`{program}` was not found; {remedy}")
}

/// The first program or shell script of `line` that does not exist. Unless `all`, only the first
/// command is looked at, since it may make the others.
pub async fn missing(supervisor: &Supervisor, line: &str, all: bool) -> io::Result<Option<String>> {
    if supervisor.is_faked(line) {
        return Ok(None);
    }
    let commands = parse(line);
    let commands = commands.iter().filter(|command| command.program() != "cd");
    for command in commands.take(if all { 32 } else { 1 }) {
        let program = command.program();
        // A function's name is followed by parentheses, and an assignment may change PATH.
        let defined = line.replace(' ', "").contains(&format!("{program}()"));
        if command.locate(program).is_none() || defined || line.contains("PATH=") {
            continue;
        }
        let script = command.argument_of(SHELLS).filter(|script| command.locate(script).is_some());
        let test = r#"cd "$1" || exit 0; command -v "$2" || exit 3; [ -e "$3" ] || exit 4"#;
        let probe = Command::shell(test).arg("sh").arg(Path::new(".").join(&command.dir));
        let probe = with_own_scripts(probe.args([program, script.unwrap_or(".")]), line);
        match supervisor.probe(probe).await?.exit.code() {
            Some(3) => return Ok(Some(program.to_owned())),
            Some(4) => return Ok(script.map(str::to_owned)),
            _ => {}
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<Vec<String>> {
        parse(line).into_iter().map(|command| command.words).collect()
    }

    fn names(line: &str) -> Vec<String> {
        scripts(line).iter().map(|script| script.display().to_string()).collect()
    }

    #[test]
    fn a_line_splits_at_operators_and_not_within_quotes() {
        assert_eq!(words("a 'b; c' && d \"e | f\""), [["a", "b; c"], ["d", "e | f"]]);
        assert_eq!(words("a $(b; c) 2>&1 > log # d"), [["a", "$(b; c)"]]);
    }

    #[test]
    fn assignments_and_prefix_words_are_not_the_program() {
        assert_eq!(words("A=1 env time timeout 5 make B=2"), [["make", "B=2"]]);
    }

    #[test]
    fn a_script_is_found_behind_cd_an_interpreter_or_another_shell() {
        assert_eq!(names("cd ci && ./run.sh"), ["ci/run.sh"]);
        assert_eq!(names("python3 -W error check.py"), ["check.py"]);
        assert_eq!(names("cd a; bash -euo pipefail -c 'sh ../b.sh'"), ["b.sh"]);
    }

    #[test]
    fn what_cannot_be_known_or_is_being_tested_is_no_script() {
        for line in ["python3 -m pytest", "sh $SCRIPT", "./tool | diff - expected", "'", ""] {
            assert_eq!(names(line), [""; 0], "{line}");
        }
        assert_eq!(names("./check | tee log"), ["check"]);
    }
}
