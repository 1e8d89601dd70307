use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use ralph_support::ParseError;
use serde::{Deserialize, Serialize};

const LANE: &str = "--lane-";

/// The name of a run: up to 64 ASCII letters, digits, `-` and `_`, starting with a letter or digit,
/// so that it is safe as a file name and in a branch name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RunId(Arc<str>);

impl RunId {
    /// A new name that starts with `time` in UTC, such as `20261225-134501-k3x9`.
    pub fn starting_at(time: SystemTime) -> Self {
        let time = jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX);
        let suffix: String = (0..4).map(|_| fastrand::digit(36)).collect();
        Self(format!("{}-{suffix}", time.strftime("%Y%m%d-%H%M%S")).into())
    }

    /// The name of this run's lane with this number, such as `night--lane-3`.
    #[must_use]
    pub fn lane(&self, number: u32) -> Self {
        Self(format!("{self}{LANE}{number}").into())
    }

    /// The number in a name that [`lane`](Self::lane) has made. A user may choose such a name too, so only
    /// a run's journal says whether it is a lane.
    pub fn lane_number(&self) -> Option<u32> {
        self.0.rsplit_once(LANE)?.1.parse().ok()
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RunId {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        let id = Self(name.into());
        // The name of a lane is that of its run, which may have the full length, and an ending.
        let ending = id.lane_number().map_or(0, |number| format!("{LANE}{number}").len());
        let valid = name.len().saturating_sub(ending) <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
        if !valid {
            return Err(ParseError::new(name, "a run's name: up to 64 letters, digits, - and _"));
        }
        Ok(id)
    }
}

impl TryFrom<String> for RunId {
    type Error = ParseError;

    fn try_from(name: String) -> Result<Self, ParseError> {
        name.parse()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
