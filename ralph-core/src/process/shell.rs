//! Just enough reading of a shell command line to name the programs and scripts that it runs.
//! What is not understood is left out, never guessed.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::{Command, Supervisor};
use crate::{paths, text};

/// Words that stand before the program.
const LEADERS: &str = "if then else elif do while until ! { time exec env nice nohup command";
const SHELLS: &str = "sh bash dash zsh ksh . source";
const INTERPRETERS: &str = "python python3 node ruby perl php bun tsx";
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
struct Simple {
    /// Where an earlier `cd` has led.
    dir: PathBuf,
    words: Vec<String>,
    piped: bool,
}

fn is_in(set: &str, word: &str) -> bool {
    set.split(' ').any(|member| member == word)
}

fn parse(line: &str) -> Vec<Simple> {
    let mut commands: Vec<Simple> = Vec::new();
    let mut current = Simple::default();
    for token in TOKEN.captures_iter(&format!("{line}\n")) {
        if let Some(operator) = token.name("operator") {
            let dir = match current.words.as_slice() {
                [cd, to] if cd == "cd" => current.dir.join(to),
                _ => current.dir.clone(),
            };
            current.piped = operator.as_str() == "|";
            commands.push(std::mem::replace(&mut current, Simple { dir, ..Simple::default() }));
        } else if token.name("skip").is_none() {
            let word = token[0].replace(['\'', '"', '\\'], "");
            let leads = is_in(LEADERS, &word) || word.contains('=') || word.trim().is_empty();
            if !(current.words.is_empty() && leads) {
                current.words.push(word);
            }
            if matches!(current.words.as_slice(), [first, _] if first == "timeout") {
                current.words.clear();
            }
        }
    }
    commands.retain(|command| !command.words.is_empty());
    commands
}

impl Simple {
    fn program(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    /// The file that an interpreter in `set` is given to run.
    fn argument_of(&self, set: &str) -> Option<&str> {
        let name = self.program().rsplit('/').next()?;
        let mut rest = self.words.iter().skip(1);
        let first = rest.find(|word| !word.starts_with('-') || is_in("-c -ec -m --test", word))?;
        let inline = !is_in(SHELLS, name) && self.words.iter().any(|word| word == "-e");
        (is_in(set, name) && !first.starts_with('-') && !inline).then_some(first)
    }

    fn locate(&self, word: &str) -> Option<PathBuf> {
        let path = self.dir.join(word);
        // After a leader such as `env`, an option may take any number of words.
        let plain =
            !word.starts_with('-') && !path.to_string_lossy().contains(['$', '`', '*', '?', '~']);
        plain.then(|| paths::normalize(&path))
    }
}

/// The scripts whose exit code is the command line's verdict. One whose output is piped into a
/// comparison is the thing being tested.
pub(crate) fn scripts(line: &str) -> Vec<PathBuf> {
    let commands = parse(line);
    let judges = commands.iter().enumerate().filter(|(index, command)| {
        !command.piped || commands.get(index + 1).is_some_and(|next| is_in(VIEWERS, next.program()))
    });
    let scripts = judges.filter_map(|(_, command)| {
        let given = command.argument_of(SHELLS).or(command.argument_of(INTERPRETERS));
        command.locate(given.or(Some(command.program()).filter(|program| program.contains('/')))?)
    });
    scripts.collect()
}

/// The first program or shell script of `line` that does not exist. Unless `all`, only the first
/// command is looked at, since it may make the others.
pub(crate) async fn missing(
    supervisor: &Supervisor,
    line: &str,
    all: bool,
) -> io::Result<Option<String>> {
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
        let probe = probe.args([program, script.unwrap_or(".")]);
        match supervisor.probe(probe).await?.exit.code() {
            Some(3) => return Ok(Some(program.to_owned())),
            Some(4) => return Ok(script.map(str::to_owned)),
            _ => {}
        }
    }
    Ok(None)
}
