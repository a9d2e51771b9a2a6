//! A job's priority, and its name in commands and messages.

use std::fmt;
use std::str::FromStr;

/// In rising order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// It takes only time that nobody else wants.
    Background,
    #[default]
    Normal,
    /// It goes first, within its share.
    Interactive,
}

#[derive(Debug, thiserror::Error)]
#[error("a priority is interactive, normal or background")]
pub struct Unknown;

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Background => "background",
            Self::Normal => "normal",
            Self::Interactive => "interactive",
        })
    }
}

impl FromStr for Priority {
    type Err = Unknown;

    fn from_str(text: &str) -> Result<Self, Unknown> {
        let mut all = [Self::Background, Self::Normal, Self::Interactive].into_iter();
        all.find(|priority| text.eq_ignore_ascii_case(&priority.to_string())).ok_or(Unknown)
    }
}
