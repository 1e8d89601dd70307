//! Text that comes from a forge, and text that goes to one.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ralph_core::text::{fenced, shorten};
use regex::Regex;

#[expect(clippy::expect_used, reason = "the patterns are constants, and tests reach each of them")]
fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

const OPTIONS: Options = Options::ENABLE_TABLES.union(Options::ENABLE_TASKLISTS);

/// Formatting characters, such as those of no width and those that turn the writing round, and what else shows nothing.
static INVISIBLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[\p{Cf}\p{Co}\p{Default_Ignorable_Code_Point}[\p{Cc}--[\n\t]]]"));
/// Comments, scripts and tags with all their attributes. One that is not closed hides the rest.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?is)<!--.*?(-->|\z)|<(script|style)\b.*?(</(script|style)>|\z)|<[a-z/!?]("[^"]*("|\z)|'[^']*('|\z)|[^>"'])*(>|\z)"#,
    )
});
static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|reopen(?:s|ed)?)\b:?\s*((?:[\w.-]+/[\w.-]+)?[#!]\d+|gh-\d+|https?://\S+/(?:issues|pulls?)/\d+)",
    )
});

/// What a person sees of this Markdown on the forge, in at most `limit` bytes. A model would also read the rest.
pub(crate) fn visible(markdown: &str, limit: usize) -> String {
    rendered(Parser::new_ext(markdown, OPTIONS), limit)
}

/// The same without quotations, which may be of a stranger or of the agent.
pub(crate) fn own_words(markdown: &str, limit: usize) -> String {
    let mut depth: usize = 0;
    let events = Parser::new_ext(markdown, OPTIONS).filter(|event| {
        match event {
            Event::Start(Tag::BlockQuote(_)) => depth += 1,
            Event::End(TagEnd::BlockQuote(_)) => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    });
    rendered(events, limit)
}

fn rendered<'a>(events: impl Iterator<Item = Event<'a>>, limit: usize) -> String {
    let mut text = String::new();
    // The text of the code block or the HTML block that is being read.
    let mut block: Option<String> = None;
    let mut images: usize = 0;
    // Each open link, with where its text starts.
    let mut links: Vec<(usize, String)> = Vec::new();
    for event in events {
        match event {
            Event::Start(Tag::Image { .. }) => images += 1,
            Event::End(TagEnd::Image) => {
                images = images.saturating_sub(1);
                text += "(an image)";
            }
            _ if images > 0 => {}
            Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock) => {
                block = Some(String::new());
            }
            Event::End(TagEnd::CodeBlock) => {
                text += &format!("\n{}\n", fenced(&block.take().unwrap_or_default()))
            }
            Event::End(TagEnd::HtmlBlock) => {
                let html = block.take().unwrap_or_default() + "\n";
                text += &MARKUP.replace_all(&html, "");
                // The forge goes on hiding text until the comment or the tag ends, past the end of the block.
                if MARKUP.find_iter(&html).any(|markup| markup.end() == html.len()) {
                    break;
                }
            }
            Event::Text(part) | Event::Html(part) => {
                block.as_mut().unwrap_or(&mut text).push_str(&part)
            }
            Event::Code(code) => text += &format!("`{code}`"),
            Event::Start(Tag::Link { dest_url, .. }) => {
                links.push((text.len(), format!("{dest_url:.200}")))
            }
            Event::End(TagEnd::Link) => {
                let (start, url) = links.pop().unwrap_or_default();
                let shown = plain(text.get(start..).unwrap_or_default(), 400);
                if url.starts_with("http")
                    && !url.contains(char::is_whitespace)
                    && !shown.is_empty()
                    && shown != url
                {
                    text += &format!(" ({url})");
                }
            }
            Event::Start(Tag::Item) => text += "\n- ",
            Event::Start(Tag::Heading { .. }) => text += "### ",
            Event::TaskListMarker(is_ticked) => text += if is_ticked { "[x] " } else { "[ ] " },
            Event::End(TagEnd::TableCell) => text += " | ",
            Event::SoftBreak
            | Event::HardBreak
            | Event::End(TagEnd::TableHead | TagEnd::TableRow) => text += "\n",
            Event::End(
                TagEnd::Paragraph | TagEnd::Heading(_) | TagEnd::List(_) | TagEnd::Table,
            ) => text += "\n\n",
            _ => {}
        }
    }
    plain(&text, limit)
}

/// The same for text that is not Markdown, such as a title or a log.
pub(crate) fn plain(text: &str, limit: usize) -> String {
    shorten(INVISIBLE.replace_all(text, "").trim(), limit)
}

/// The references in a commit message that would close an issue when it is merged.
pub(crate) fn closed_by(message: &str) -> impl Iterator<Item = &str> {
    CLOSING.captures_iter(message).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// Whether `text` has this reference, and not only a longer number that starts with it.
pub(crate) fn refers_to(text: &str, reference: &str) -> bool {
    text.split(reference).skip(1).any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

pub(crate) fn fingerprint(text: &str) -> String {
    sha1_smol::Sha1::from(text).digest().to_string()
}
