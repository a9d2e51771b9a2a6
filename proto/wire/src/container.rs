//! What gpool puts in a container, and how a process is known to be in one.
//!
//! A process's mounts say which container it is in and what that was given. The kernel lists them, they
//! are the same for `exec`, and the environment has no part in them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// On the host. It has a socket that takes only shims, so root in a container is no administrator. It
/// is mounted in place of the usual socket's folder, and so outlasts the socket itself.
pub const SOCKETS: &str = "/run/gpool/containers";
/// On the host. Only root can enter it, so only root can mount one of its files.
pub const GRANTS: &str = "/run/gpool-grants/containers";

/// In a container that Kubernetes gave slices: a copy of its grant, mounted from [`GRANTS`].
pub const GRANT: &str = "/run/gpool-grant";
/// In a container that has a CDI device: a folder with a mount that has a profile's name.
pub const PROFILES: &str = "/run/gpool-profile";
/// In either: the shim's folder. It has a file that is also mounted as `/etc/ld.so.preload`.
pub const LIBRARIES: &str = "/usr/lib/gpool";
pub const PRELOAD: &str = "container.preload";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Container {
    /// The name of its file in [`GRANTS`].
    Granted(String),
    /// Anyone can make such a mount, so it is a request like any other.
    Profile {
        name: String,
        /// No other live container has the same.
        mount: u32,
        /// As podman and Docker show it.
        id: Option<String>,
    },
}

/// Each is a path on the host and one in the container. All are read-only.
pub fn mounts(libraries: &str) -> [(String, &'static str); 3] {
    [
        (libraries.into(), LIBRARIES),
        (format!("{libraries}/{PRELOAD}"), crate::node_wide::PRELOAD_FILE),
        (SOCKETS.into(), "/run/gpool"),
    ]
}

/// Whether this process is in such a container.
pub fn is_inside() -> bool {
    [GRANT, PROFILES].iter().any(|path| Path::new(path).exists())
}

/// The profile that this process's container has.
pub fn own_profile() -> Option<String> {
    fs::read_dir(PROFILES).ok()?.next()?.ok()?.file_name().into_string().ok()
}

/// Whether CDI takes it as a device's name. One bad name would make an engine refuse the whole spec.
pub fn is_device_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

pub fn of(pid: u32) -> Option<Container> {
    let mounts = fs::read(format!("/proc/{pid}/mountinfo")).ok()?;
    let device = fs::metadata(crate::grant::FOLDER).map_or(0, |folder| folder.dev());
    read(
        &String::from_utf8_lossy(&mounts),
        &format!("{}:{}", libc::major(device), libc::minor(device)),
    )
}

/// `device` is the one that [`GRANTS`] is on.
fn read(mountinfo: &str, device: &str) -> Option<Container> {
    // Its id, its parent's, its device, its path on that device, and where it is mounted.
    let mounts = || {
        mountinfo.lines().filter_map(|line| {
            <[&str; 5]>::try_from(line.split(' ').take(5).collect::<Vec<_>>()).ok()
        })
    };
    let granted = mounts().filter(|mount| mount[2] == device).find_map(|[.., source, _]| {
        let source = source.trim_end_matches("//deleted");
        let within_run = source.strip_prefix("/run").unwrap_or(source);
        Some(Container::Granted(
            within_run.strip_prefix(&GRANTS["/run".len()..])?.strip_prefix('/')?.into(),
        ))
    });
    let id = || {
        let [.., source, _] = mounts().find(|mount| mount[4] == "/etc/hostname")?;
        let is_id = |name: &&str| name.len() == 64 && name.bytes().all(|it| it.is_ascii_hexdigit());
        Some(source.split('/').find(is_id)?[..12].into())
    };
    granted.or_else(|| {
        mounts().find_map(|[mount, .., place]| {
            let name = place.strip_prefix(PROFILES)?.strip_prefix('/')?.into();
            Some(Container::Profile { name, mount: mount.parse().ok()?, id: id() })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_from_roots_folder_is_a_grant() {
        let granted = Some(Container::Granted("a".into()));
        for (mount, expected) in [
            ("0:25 /gpool-grants/containers/a /run/gpool-grant", &granted),
            ("0:25 /run/gpool-grants/containers/a//deleted /var/run/gpool-grant", &granted),
            ("0:99 /gpool-grants/containers/a /run/gpool-grant", &None),
            ("0:25 /lock/gpool-grants/containers/a /run/gpool-grant", &None),
            ("0:25 /gpool-grants /run/gpool-grants", &None),
        ] {
            assert_eq!(
                &read(&format!("9 1 {mount} ro - tmpfs run rw"), "0:25"),
                expected,
                "{mount}"
            );
        }
    }

    #[test]
    fn a_profile_is_named_by_its_mount_and_yields_to_a_grant() {
        let mounts = format!(
            "7 1 8:1 /var/lib/docker/containers/{}/hostname /etc/hostname rw\n\
             8 1 8:1 /usr/lib/gpool/container.preload /run/gpool-profile/half ro\n",
            "ab".repeat(32)
        );
        let id = Some("abababababab".into());
        assert_eq!(
            read(&mounts, "0:25"),
            Some(Container::Profile { name: "half".into(), mount: 8, id })
        );
        let both = mounts + "9 1 0:25 /gpool-grants/containers/a /run/gpool-grant ro";
        assert_eq!(read(&both, "0:25"), Some(Container::Granted("a".into())));
    }
}
