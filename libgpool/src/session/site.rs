//! What the environment and the machine say about this process. Each is read once, on one of the
//! application's threads: the shim's own must not race with its `setenv`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gpool_wire::grant::Grant;
use gpool_wire::notice::Notice;
use gpool_wire::{DEFAULT_SOCKET, container, env, governed};

/// Leaves room in a message for the rest.
const LONGEST_REQUEST: usize = 1024;

/// Where the daemon for a GPU listens. In node-wide mode, only root can take one of the node's GPUs
/// to another daemon, and the same goes for those that Slurm hands out. In one of gpool's containers
/// nobody can.
pub fn socket(uuid: &str) -> &'static Path {
    static NAMED: OnceLock<Option<PathBuf>> = OnceLock::new();
    let usual = Path::new(DEFAULT_SOCKET);
    let is_governed = || {
        // SAFETY: it takes no arguments.
        let is_root = unsafe { libc::geteuid() } == 0;
        container::is_inside() || !is_root && governed::why(uuid).is_some()
    };
    match NAMED.get_or_init(|| variable(env::SOCKET).map(PathBuf::from)) {
        Some(named) if named != usual && !is_governed() => named,
        _ => usual,
    }
}

/// What the process's job asked for, if `gpoolctl run` started it.
pub fn request() -> Option<&'static str> {
    static REQUEST: OnceLock<Option<String>> = OnceLock::new();
    let read = || variable(env::REQUEST)?.into_string().ok().filter(|r| r.len() <= LONGEST_REQUEST);
    REQUEST.get_or_init(read).as_deref()
}

/// The memory limit to keep while no daemon answers: the job's first one, or its container's, or else
/// the site's ceiling.
pub fn limit_when_alone(uuid: &str, for_cuda: bool) -> Option<u64> {
    if let Some(grant) = Grant::own() {
        return grant.limit(uuid);
    }
    let contained = || {
        let profile = container::own_profile()?;
        Notice::read(socket(uuid))?.limit(uuid, &profile)
    };
    let inherited = || env::read_limit(variable(env::MEMORY_LIMITS)?.to_str()?, uuid);
    let ceiling = || Notice::read(socket(uuid))?.gpu(uuid)?;
    contained().or_else(inherited).or_else(|| (for_cuda && request().is_none()).then(ceiling)?)
}

/// Whether this would be a new job, at a site that lets none start while the daemon is down. What
/// Slurm or Kubernetes has granted is always admitted.
pub fn must_fail_alone(uuid: &str) -> bool {
    let is_new = || request().is_none() && Grant::own().is_none();
    Notice::read(socket(uuid)).is_some_and(|notice| notice.fail_when_down) && is_new()
}

/// How this job's owner can get a larger memory limit.
pub fn way_to_more() -> String {
    let own = || match container::own_profile() {
        Some(_) => "Give the container a larger gpool/slice".into(),
        None => "Start it with a larger --memory, or use `gpoolctl set-memory`".into(),
    };
    Grant::own().and_then(|grant| grant.advice).unwrap_or_else(own)
}

pub fn notice() -> Option<String> {
    variable(env::NOTICE)?.into_string().ok()
}

pub fn has_been_warned() -> bool {
    variable(env::WARNED).is_some()
}

/// A set-user-ID program's environment is its caller's, and is not believed.
fn variable(name: &str) -> Option<OsString> {
    // SAFETY: it takes no pointers.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    std::env::var_os(name).filter(|value| !value.is_empty() && !is_privileged)
}
