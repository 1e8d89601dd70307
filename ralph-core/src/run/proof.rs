use std::collections::BTreeMap;
use std::fmt;

use ralph_plan::ItemChecks;
use serde::{Deserialize, Serialize};

/// The name of the report that holds the claims of the [verification](crate::verify).
pub(crate) const VERIFICATION: &str = "verification";

/// How the name of a gate starts that runs the checks of a plan's items.
pub(crate) const ITEM_CHECKS: &str = "item checks";

/// What those of the gates `names` remember, in the first of `sources` that has it.
pub(crate) fn item_checks_in(
    names: &[String],
    sources: &[&BTreeMap<String, serde_json::Value>],
) -> Result<Vec<ItemChecks>, serde_json::Error> {
    let keys = names
        .iter()
        .filter(|name| name.starts_with(&format!("{ITEM_CHECKS} of ")))
        .map(|name| format!("gate:{name}"));
    keys.filter_map(|key| sources.iter().find_map(|data| data.get(&key)))
        .map(ItemChecks::deserialize)
        .collect()
}

/// One thing that has to hold for work to be verified, with its evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// `clean_checkout`, `owners_checks`, `work_done`, `item_checks`, `hidden_tests`, `review`, or the name of a final gate of yours.
    pub claim: String,
    /// Whether it holds.
    pub state: ClaimState,
    /// The evidence, or the objection, for a person.
    pub text: String,
}

/// Whether a [`Claim`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimState {
    /// There is evidence for it.
    Held,
    /// The owner has accepted the work without that, in advance or when asked.
    Granted,
    /// There is an objection.
    Failed,
}

impl fmt::Display for ClaimState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Held => "held",
            Self::Granted => "granted",
            Self::Failed => "failed",
        })
    }
}

/// Such as `work_done held: 3 files have changed.`
impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.claim, self.state, self.text)
    }
}
