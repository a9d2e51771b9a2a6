//! The variables that take a job's shim into Apptainer, even with `--cleanenv`.
//!
//! They must not break a command that has no use for them. A bind needs a mount point, which a writable
//! image or a build cannot be given, so files go where Apptainer keeps the host's libraries instead.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use gpool_wire::DEFAULT_SOCKET;

use crate::embedded;

const LIBRARIES: &str = "/.singularity.d/libs";

/// musl's loader ends a program that preloads the shim, but passes over a path that leads nowhere. So
/// the path goes through the folder of glibc's loader, which an image such as Alpine does not have.
const WAY_IN: &str = if cfg!(target_arch = "x86_64") { "/lib64/../.." } else { "" };

/// `inside` is what the container's environment must have. A variable with no value is to be unset.
pub fn variables(
    shim: &Path,
    socket: &Path,
    inside: &[(&str, Option<OsString>)],
) -> Vec<(String, Option<OsString>)> {
    let libraries = Path::new(LIBRARIES);
    // A socket that the daemon made itself is made anew when it restarts. systemd's lasts.
    let is_lasting = socket == Path::new(DEFAULT_SOCKET)
        && socket.exists()
        && !socket.with_added_extension("lock").exists();
    let (files, folder, reached_at) = match is_lasting {
        true => (vec![shim, socket], None, libraries.join("gpoold.sock")),
        false => (vec![shim], socket.parent().filter(|it| it.exists()), socket.into()),
    };
    let shim_inside = format!("{WAY_IN}{LIBRARIES}/libgpool.so");
    let preload = embedded::prepended("APPTAINERENV_LD_PRELOAD", shim_inside.as_ref());
    let own = [("LD_PRELOAD", Some(preload)), (gpool_wire::env::SOCKET, Some(reached_at.into()))];
    let passed = own.into_iter().chain(inside.iter().cloned());
    let lists = [("APPTAINER_CONTAINLIBS", files), ("APPTAINER_BIND", Vec::from_iter(folder))];
    (passed.map(|(name, value)| (format!("APPTAINERENV_{name}"), value)))
        .chain(lists.map(|(name, paths)| (name.into(), listed(name, &paths))))
        .collect()
}

/// The variable's list, with these paths in place of any that gpool put there before.
fn listed(variable: &str, paths: &[&Path]) -> Option<OsString> {
    let existing = env::var(variable).unwrap_or_default();
    let is_ours = |entry: &Path| {
        paths.contains(&entry) || entry.ends_with("libgpool.so") || entry.ends_with("gpoold.sock")
    };
    let kept =
        existing.split(',').map(Path::new).filter(|it| !it.as_os_str().is_empty() && !is_ours(it));
    // Apptainer would split a path at either of these.
    let can_be_listed = |path: &&Path| !path.to_string_lossy().contains([',', ':']);
    let all: Vec<_> =
        kept.chain(paths.iter().copied().filter(can_be_listed)).map(Path::as_os_str).collect();
    (!all.is_empty()).then(|| all.join(OsStr::new(",")))
}
