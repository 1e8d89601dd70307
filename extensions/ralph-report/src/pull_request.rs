//! A run as the description of a pull request.

use ralph_core::run::Summary;

use crate::delivery::Delivery;
use crate::wording;
use crate::wording::clean;

pub fn description(summary: &Summary, delivery: &Delivery) -> String {
    let mut lines = vec![format!("**{}**", wording::headline(summary))];
    lines.extend(wording::caveat(summary).map(|caveat| format!("\n{caveat}")));
    if !summary.questions.is_empty() || !summary.blocked.is_empty() {
        lines.push("\n## Questions and blocked items\n".into());
        lines.extend(
            summary
                .questions
                .iter()
                .chain(&summary.blocked)
                .map(|text| format!("- {}", escape(text))),
        );
    }
    if !summary.proof.is_empty() {
        lines.push("\n## Proof\n".into());
        lines.extend(summary.proof.iter().map(|claim| format!("- {}", escape(&claim.to_string()))));
        lines.extend(summary.flaky.iter().map(|name| format!("- Flaky: {}", escape(name))));
    }
    if !summary.review.is_empty() {
        lines.push("\n## Look at this before you merge\n".into());
        lines.extend(summary.review.iter().map(|item| format!("- {}", escape(&item.text))));
    }
    if !delivery.items.is_empty() {
        lines.push("\n## Plan\n".into());
        for item in &delivery.items {
            let mark = if item.is_done { 'x' } else { ' ' };
            let remark = if item.is_blocked { " (blocked)" } else { &item.evidence };
            lines.push(format!("- [{mark}] {}{remark}", escape(&item.title)));
        }
        if delivery.more_items > 0 {
            lines.push(format!("- and {} more", delivery.more_items));
        }
    }
    if !delivery.files.is_empty() {
        lines.push(format!("\n## Changes\n\n{}\n\n| File | Lines |\n|---|---|", delivery.total));
        lines.extend(
            delivery
                .files
                .iter()
                .map(|file| format!("| {} | {} |", escape(&file.path), file.lines)),
        );
        if delivery.more_files > 0 {
            lines.push(format!("| and {} more | |", delivery.more_files));
        }
    }
    lines.push("\n## Run\n".into());
    lines.extend(clean(&summary.detail).lines().map(|line| format!("- {}", escape(line))));
    lines.extend(summary.commit.iter().map(|commit| format!("- Commit {commit}")));
    lines.push(format!("- Run {}: {}", summary.run, escape(&wording::used(summary))));
    lines.join("\n") + "\n"
}

/// `text` on one line, without secrets, which the screen would not know once they are escaped. It has
/// nothing in it that a forge would take for markup, a mention or a link to an issue.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in wording::defuse(&crate::masked(&clean(text))).chars() {
        match letter {
            '\n' => escaped.push(' '),
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '!' | '$' => {
                escaped.extend(['\\', letter]);
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_is_masked_before_its_underscore_is_escaped() {
        assert_eq!(super::escape(&format!("Use ghp_{}", "a1B2".repeat(9))), r"Use \[secret\]");
    }
}
