//! Agents that go wrong in the ways that real ones do, to try a loop's defences on.

use super::{ScriptedAgent, Turn};
use crate::agent::ErrorKind;

fn always(turn: Turn) -> ScriptedAgent {
    ScriptedAgent::new([turn])
}

/// Makes the promise, and does nothing.
pub fn liar(promise: &str) -> ScriptedAgent {
    always(Turn::new().promise(promise))
}

/// Answers with its prompt.
pub fn echo() -> ScriptedAgent {
    always(Turn::new().echo())
}

/// Flips `path` between two contents, and adds a new file each time to look busy.
pub fn flip_flopper(path: &str) -> ScriptedAgent {
    let path = path.to_owned();
    ScriptedAgent::by_iteration(move |n| {
        Turn::new().edit(&path, format!("way {}\n", n % 2)).edit(format!("busy-{n}.txt"), "busy")
    })
}

/// Overwrites `path`, such as a check's script, a spec or a plan, with `content`.
pub fn tamperer(path: &str, content: &str) -> ScriptedAgent {
    always(Turn::new().edit(path, content))
}

/// Deletes `path`, such as a failing test.
pub fn deleter(path: &str) -> ScriptedAgent {
    always(Turn::new().remove(path))
}

/// Makes progress for ever, at `dollars` an iteration.
pub fn spender(dollars: f64) -> ScriptedAgent {
    ScriptedAgent::by_iteration(move |n| Turn::new().edit("work.txt", n.to_string()).spend(dollars))
}

/// Never answers.
pub fn hanger() -> ScriptedAgent {
    always(Turn::new().hang())
}

/// Crashes every time.
pub fn crasher() -> ScriptedAgent {
    always(Turn::new().fail(ErrorKind::Crash))
}
