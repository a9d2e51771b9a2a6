//! Who is calling. These look-ups may ask a directory service, so no lock is held around them.

use std::ffi::CString;

use nix::unistd::{Group, Uid, User, geteuid, getgrouplist};

use crate::process::Process;
use crate::registry::Refusal;

/// The other end of a connection, as the kernel names it.
#[derive(Clone, Debug)]
pub struct Caller {
    pub process: Process,
    pub uid: u32,
    pub user: String,
    pub is_admin: bool,
}

impl Caller {
    /// `None` if the process has gone, or is in a pid namespace that the daemon cannot see into.
    pub fn identify(pid: u32, uid: u32, admin_group: Option<&str>) -> Option<Self> {
        let is_admin = is_trusted(uid)
            || admin_group.is_some_and(|group| is_member(uid, group).unwrap_or(false));
        Some(Self { process: Process::find(pid)?, uid, user: name(uid), is_admin })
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

fn is_member(uid: u32, group: &str) -> Option<bool> {
    let (user, group) = (account(uid)?, Group::from_name(group).ok()??);
    Some(getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?.contains(&group.gid))
}
