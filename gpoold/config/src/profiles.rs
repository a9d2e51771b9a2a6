//! Terms with a name.

use std::collections::BTreeSet;
use std::fmt;

use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_api::v1::create_job_response;
use serde::Deserialize;

use crate::Config;
use crate::values::{or_none, parsed};

/// The profile that states nothing.
pub const NONE: &str = "none";

const BUILT_IN: [(&str, Share); 3] =
    [("half", Share::HALF), ("quarter", Share::QUARTER), ("eighth", Share::EIGHTH)];

/// What a job has on each of its GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terms {
    #[serde(deserialize_with = "or_none")]
    pub share: Option<Share>,
    #[serde(deserialize_with = "or_none")]
    pub cap: Option<Share>,
    #[serde(deserialize_with = "or_none")]
    pub memory: Option<Size>,
    #[serde(deserialize_with = "parsed")]
    pub priority: Priority,
}

/// What a job asks for. Whatever it leaves out comes from its profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub profile: Option<String>,
    pub share: Option<Share>,
    pub cap: Option<Option<Share>>,
    pub memory: Option<Option<Size>>,
    pub priority: Option<Priority>,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no profile named {name:?}. The profiles are: {known}")]
pub struct NoSuchProfile {
    name: String,
    known: String,
}

impl Config {
    pub fn terms(&self, choice: &Choice) -> Result<Terms, NoSuchProfile> {
        let profile = self.profile(choice.profile.as_ref().unwrap_or(&self.default_profile))?;
        Ok(Terms {
            share: choice.share.or(profile.share),
            cap: choice.cap.unwrap_or(profile.cap),
            memory: choice.memory.unwrap_or(profile.memory),
            priority: choice.priority.unwrap_or(profile.priority),
        })
    }

    /// For a job that asks for nothing.
    pub fn default_terms(&self) -> Terms {
        self.terms(&Choice::default()).unwrap_or_default()
    }

    pub fn profile_names(&self) -> BTreeSet<&str> {
        self.profiles.keys().map(String::as_str).chain(BUILT_IN.map(|(name, _)| name)).collect()
    }

    fn profile(&self, name: &str) -> Result<Terms, NoSuchProfile> {
        let slice = |(_, part): (_, Share)| Terms {
            share: Some(part),
            memory: Some(Size::Part(part)),
            ..Terms::default()
        };
        let built_in = BUILT_IN.into_iter().find(|(it, _)| *it == name).map(slice);
        let none = (name == NONE).then(Terms::default);
        none.or(self.profiles.get(name).copied()).or(built_in).ok_or_else(|| {
            let known: Vec<_> = self.profile_names().into_iter().chain([NONE]).collect();
            NoSuchProfile { name: name.chars().take(128).collect(), known: known.join(", ") }
        })
    }
}

impl From<Terms> for create_job_response::Terms {
    fn from(terms: Terms) -> Self {
        Self {
            share: terms.share.map(Share::fraction),
            cap: terms.cap.map(Share::fraction),
            memory: Some(Size::to_message(terms.memory)),
            priority: terms.priority.to_string(),
        }
    }
}

impl TryFrom<create_job_response::Terms> for Terms {
    type Error = anyhow::Error;

    fn try_from(terms: create_job_response::Terms) -> anyhow::Result<Self> {
        Ok(Self {
            share: terms.share.map(Share::from_fraction).transpose()?,
            cap: terms.cap.map(Share::from_fraction).transpose()?,
            memory: Size::from_message(terms.memory.unwrap_or_default())?,
            priority: terms.priority.parse()?,
        })
    }
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [share, cap] = [self.share, self.cap].map(|part| part.map(|part| part.to_string()));
        let memory = self.memory.map(|size| match size {
            Size::Bytes(bytes) => gpool_wire::size::Bytes(bytes).to_string(),
            Size::Part(part) => part.to_string(),
        });
        let [share, cap, memory] = [share, cap, memory].map(|text| text.unwrap_or("none".into()));
        write!(f, "[share {share}, cap {cap}, memory {memory}, priority {}]", self.priority)
    }
}
