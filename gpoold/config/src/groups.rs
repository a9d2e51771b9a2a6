//! Users who have a quota or a memory ceiling between them.

use std::collections::BTreeMap;

use gpool_api::quantity::{Percent, Share, Size};
use serde::Deserialize;

use crate::values::{is_unix_group, or_none};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    /// Of each GPU's time.
    #[serde(deserialize_with = "or_none")]
    pub quota: Option<Share>,
    #[serde(deserialize_with = "or_none")]
    pub memory_ceiling: Option<Size>,
    /// Beside the members of the unix group that has its name.
    pub members: Option<Vec<String>>,
}

/// An error has the name of the group at fault, and what is wrong.
pub fn check(groups: &BTreeMap<String, Group>) -> Result<(), (&str, String)> {
    let (mut promised, mut listed) = (0, BTreeMap::new());
    for (name, group) in groups {
        let fault = |why| Err((name.as_str(), why));
        if group.members.is_none() && !is_unix_group(name) {
            return fault(format!(
                "there is no unix group named {name:?}, and it lists no members"
            ));
        }
        promised += group.quota.map_or(0, Share::millionths);
        if promised > Share::ALL.millionths() {
            let sum = groups.values().filter_map(|it| it.quota).map(Share::fraction).sum();
            return fault(format!("the quotas add up to {}, and the most is 100%", Percent(sum)));
        }
        for user in group.members.iter().flatten() {
            if let Some(other) = listed.insert(user, name).filter(|other| *other != name) {
                return fault(format!("{user:?} is listed in both {other:?} and {name:?}"));
            }
        }
    }
    Ok(())
}
