//! Finding a tag, such as a promise or a verdict, that a message states and does not merely mention.

use std::collections::HashSet;

pub(crate) fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The text of the last `<tag>` that the message states as its own.
pub(crate) fn last_tag(message: &str, tag: &str, may_end_a_line: bool) -> Option<String> {
    const MARKUP: [char; 3] = ['*', '_', '`'];
    if !message.contains('<') {
        return None;
    }
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    let (mut found, mut fence, mut end) = (None, None::<&str>, 0);
    for raw in message.split_inclusive('\n') {
        end += raw.len();
        let line = raw.trim();
        let run = ['`', '~'].map(|mark| &line[..line.len() - line.trim_start_matches(mark).len()]);
        let run = run.into_iter().find(|run| run.len() >= 3 && !line[run.len()..].contains('`'));
        match (fence, run) {
            (None, Some(run)) => fence = Some(run),
            (Some(opened), Some(run)) if run == line && run.starts_with(opened) => fence = None,
            (None, None) if !line.starts_with('>') => {
                let bare = line.trim_end_matches(|c| MARKUP.contains(&c) || c == '.' || c == '!');
                let Some((before, text)) =
                    bare.strip_suffix(&close).and_then(|rest| rest.rsplit_once(&open))
                else {
                    continue;
                };
                let before =
                    before.trim_end_matches(|c: char| MARKUP.contains(&c) || c.is_whitespace());
                let is_last = may_end_a_line && message[end..].trim_start().is_empty();
                if before.is_empty() || (is_last && ends_a_sentence(before)) {
                    found = Some(squeeze(text));
                }
            }
            _ => {}
        }
    }
    found
}

fn ends_a_sentence(text: &str) -> bool {
    text.ends_with(['.', '!', '?', '。', '！'])
        && !["e.g.", "i.e.", "..."].iter().any(|end| text.ends_with(end))
}

/// Drops what a message merely repeats of the prompt, which may spell the promise: the whole of it,
/// or six of its lines in a row. Fewer may be a form that the agent was asked to fill in.
pub(crate) fn without_echo(message: String, prompt: &str) -> String {
    fn filled(text: &str) -> Vec<(usize, &str)> {
        text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty()).collect()
    }
    fn texts<'a>(lines: &[(usize, &'a str)]) -> Vec<&'a str> {
        lines.iter().map(|(_, line)| *line).collect()
    }
    if !message.contains("<promise>") || !prompt.contains("<promise>") {
        return message;
    }
    let asked = filled(prompt);
    let length = asked.len().clamp(1, 6);
    let asked: HashSet<Vec<&str>> = asked.windows(length).map(texts).collect();
    let message = message.replace(prompt.trim(), "");
    let said = filled(&message);
    let echoes = said.windows(length).filter(|lines| asked.contains(&texts(lines))).flatten();
    // A fence has to keep both of its ends.
    let echoed: HashSet<usize> =
        echoes.filter(|(_, line)| !line.starts_with("```")).map(|(number, _)| *number).collect();
    let own =
        message.split_inclusive('\n').enumerate().filter(|(number, _)| !echoed.contains(number));
    own.map(|(_, line)| line).collect()
}
