//! Who is calling. These look-ups may ask a directory service, so no lock is held around them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::CString;

use gpool_config::{Config, names_user};
use nix::unistd::{Group, Uid, User, geteuid, getgrouplist};

use crate::process::Process;
use crate::registry::Refusal;

/// The other end of a connection, as the kernel names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub process: Process,
    pub uid: u32,
    pub user: String,
    pub group: Option<String>,
    pub is_admin: bool,
}

/// What the config says of who is who.
pub struct Roster {
    admin_group: Option<String>,
    groups: BTreeMap<String, gpool_config::Group>,
}

impl Roster {
    pub fn of(config: &Config) -> Self {
        Self { admin_group: config.admin_group.clone(), groups: config.groups.clone() }
    }

    /// The configured group that lists the user, or else their primary group if that is configured, or
    /// else the one of theirs with the largest quota. A primary group that is not configured is only a
    /// label, and one that has the user's own name is not even that.
    pub fn group(&self, uid: u32) -> Option<String> {
        let account = account(uid);
        let user = account.as_ref().map_or("", |account| &account.name);
        let lists = |group: &gpool_config::Group| {
            group.members.iter().flatten().any(|member| names_user(member, user, uid))
        };
        if let Some((name, _)) = self.groups.iter().find(|(_, group)| lists(group)) {
            return Some(name.clone());
        }
        let account = account.as_ref()?;
        let primary = Group::from_gid(account.gid).ok().flatten().map(|group| group.name);
        let joined = (self.groups.iter())
            .filter(|(name, _)| is_member(account, name).unwrap_or(false))
            .min_by_key(|(name, group)| (primary.as_ref() != Some(name), Reverse(group.quota)));
        joined.map(|(name, _)| name.clone()).or(primary.filter(|name| name != user))
    }

    fn is_admin(&self, uid: u32) -> bool {
        let is_in = |group| is_member(&account(uid)?, group);
        is_trusted(uid) || self.admin_group.as_deref().and_then(is_in).unwrap_or(false)
    }
}

impl Caller {
    /// `None` if the process has gone, or is in a pid namespace that the daemon cannot see into.
    pub fn identify(pid: u32, uid: u32, roster: &Roster) -> Option<Self> {
        let (group, is_admin) = (roster.group(uid), roster.is_admin(uid));
        Some(Self { process: Process::find(pid)?, uid, user: name(uid), group, is_admin })
    }

    pub fn require_admin(&self, deed: &'static str) -> Result<(), Refusal> {
        if self.is_admin { Ok(()) } else { Err(Refusal::AdminOnly(deed)) }
    }
}

/// Root and the daemon's own user, who need no look-up.
pub fn is_trusted(uid: u32) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

/// The user's name, or else their number.
pub fn name(uid: u32) -> String {
    account(uid).map_or_else(|| uid.to_string(), |user| user.name)
}

/// The uid of a user who is given by name or by number.
pub fn find(user: &str) -> Option<u32> {
    user.parse().ok().or_else(|| Some(User::from_name(user).ok()??.uid.as_raw()))
}

fn account(uid: u32) -> Option<User> {
    User::from_uid(Uid::from_raw(uid)).ok()?
}

fn is_member(user: &User, group: &str) -> Option<bool> {
    let group = Group::from_name(group).ok()??;
    Some(getgrouplist(&CString::new(&*user.name).ok()?, user.gid).ok()?.contains(&group.gid))
}
