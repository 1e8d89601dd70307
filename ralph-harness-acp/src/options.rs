//! The settings that a session offers.

use ralph_core::agent::harness::Json;

/// A setting that we may want to change.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub name: &'static str,
    category: &'static str,
    /// An option need not have a category. These are the ids that it then goes by.
    ids: &'static [&'static str],
}

pub(crate) const MODEL: Kind = Kind { name: "model", category: "model", ids: &["model"] };
pub(crate) const MODE: Kind = Kind { name: "mode", category: "mode", ids: &["mode"] };
pub(crate) const EFFORT: Kind = Kind {
    name: "effort",
    category: "thought_level",
    ids: &["effort", "reasoning_effort", "thought_level"],
};

/// A message that has `configOptions`.
pub(crate) struct Options(String);

impl Options {
    pub fn of(message: &str) -> Self {
        Self(message.to_owned())
    }

    pub fn id(&self, kind: Kind) -> Option<String> {
        Some(self.find(kind)?.get("id").text().into_owned())
    }

    pub fn current(&self, kind: Kind) -> Option<String> {
        current(Json::new(&self.0), kind)
    }

    pub fn offers(&self, kind: Kind, value: &str) -> bool {
        let listed = self.find(kind).unwrap_or_default().get("options").items();
        let grouped = listed.iter().flat_map(|group| group.get("options").items());
        grouped.chain(listed.iter().copied()).any(|choice| choice.get("value").text() == value)
    }

    fn find(&self, kind: Kind) -> Option<Json<'_>> {
        find(Json::new(&self.0), kind)
    }
}

/// The value of a setting, in a message that has `configOptions`.
pub(crate) fn current(message: Json<'_>, kind: Kind) -> Option<String> {
    Some(find(message, kind)?.get("currentValue").text().into_owned())
}

fn find(message: Json<'_>, kind: Kind) -> Option<Json<'_>> {
    let options = message.get("configOptions").items();
    let by_category = options.iter().find(|option| option.get("category").text() == kind.category);
    by_category
        .or_else(|| options.iter().find(|option| kind.ids.contains(&&*option.get("id").text())))
        .copied()
}
