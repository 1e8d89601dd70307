//! Our one comment on an issue. Its first line is a note to ourselves, so that the forge is the record of what was shown.

use serde::{Deserialize, Serialize};

use crate::Project;
use crate::forge::{Comment, ForgeError, Repository};
use crate::project::MARKER;
use crate::text;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    /// The id of the labelling that the comment is about.
    pub labelling: u64,
    /// A fingerprint of the text at that time. Our comment changes the time, and this tells that from an edit.
    pub text: String,
    /// Whether a run has been seen for that labelling.
    pub has_run: bool,
    /// A fingerprint of what the comment asks for, if anything.
    asks: String,
    /// The newest comment when that was first asked. Only a later one can be a reply.
    after: u64,
}

pub(super) struct StatusComment<'a> {
    project: &'a Project,
    thread: u64,
    pub comments: Vec<Comment>,
    ours: Option<Comment>,
    pub note: Note,
}

impl<'a> StatusComment<'a> {
    pub async fn read(
        project: &'a Project,
        repository: &Repository,
        thread: u64,
    ) -> Result<Self, ForgeError> {
        let comments = project.forge.comments(thread).await?;
        let is_ours = |comment: &&Comment| {
            repository.is_us(&comment.author) && comment.body.starts_with(MARKER)
        };
        let ours = comments.iter().find(is_ours).cloned();
        let note =
            ours.as_ref().and_then(|ours| ours.body.strip_prefix(MARKER)?.split_once(" -->"));
        let note = note.and_then(|(json, _)| serde_json::from_str(json).ok()).unwrap_or_default();
        Ok(Self { project, thread, comments, ours, note })
    }

    /// Makes the comment say `text`. Call it once, and then read the comment anew.
    pub async fn show(&mut self, text: &str) -> Result<(), ForgeError> {
        self.note.asks.clear();
        self.put(text).await
    }

    /// Returns the maintainers' replies, if the comment already asks for them on this occasion.
    pub async fn replies(&self, occasion: &str) -> Result<Vec<Comment>, ForgeError> {
        if self.note.asks != text::fingerprint(occasion) {
            return Ok(Vec::new());
        }
        let later: Vec<Comment> =
            self.comments.iter().filter(|comment| comment.id > self.note.after).cloned().collect();
        let mut replies = self.project.of_maintainers(&later).await?;
        replies.retain(|reply| !words_of(reply).is_empty());
        Ok(replies)
    }

    /// Makes the comment say `text`, and from now on takes replies to it.
    pub async fn ask(&mut self, text: &str, occasion: &str) -> Result<(), ForgeError> {
        let asks = text::fingerprint(occasion);
        if self.note.asks != asks {
            self.note.asks = asks;
            self.note.after = self.comments.iter().map(|comment| comment.id).max().unwrap_or(0);
        }
        self.put(text).await
    }

    async fn put(&self, text: &str) -> Result<(), ForgeError> {
        let note = serde_json::to_string(&self.note).unwrap_or_default();
        let body = format!("{MARKER}{note} -->\n{}", self.project.screen().mask(text.trim()));
        if self.ours.as_ref().is_some_and(|ours| ours.body.trim() == body) {
            return Ok(());
        }
        self.project
            .forge
            .put_comment(self.thread, self.ours.as_ref().map(|ours| ours.id), &body)
            .await
    }
}

pub(super) fn words_of(reply: &Comment) -> String {
    text::own_words(&reply.body, 6 << 10)
}
