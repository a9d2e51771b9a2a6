//! Owning the socket's path.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use listenfd::ListenFd;

pub struct Socket {
    path: PathBuf,
    listener: UnixListener,
    /// Held while the daemon lives. Whoever has it knows that a socket at the path is a dead one.
    /// There is none if the socket is systemd's.
    lock: Option<File>,
}

impl Socket {
    /// The socket that systemd has passed, or else a new one at `path`.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        const WRONG: &str = "systemd passed something other than a unix socket with a path. Check \
                             ListenStream= in gpoold.socket";
        let Some(listener) = ListenFd::from_env().take_unix_listener(0).context(WRONG)? else {
            return Self::bind(path);
        };
        listener.set_nonblocking(true)?;
        let passed = listener.local_addr()?.as_pathname().context(WRONG)?.to_owned();
        if passed != path {
            tracing::warn!(?passed, configured = ?path, "gpoold.socket overrides the configured socket");
        }
        Ok(Self { path: passed, listener, lock: None })
    }

    /// The node's own daemon can do without it, if no container has a slice.
    pub fn for_containers() -> Option<Self> {
        let folder = Path::new(gpool_wire::container::SOCKETS);
        let bound = fs::create_dir_all(folder)
            .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
            .and_then(|()| Self::try_bind(&folder.join("gpoold.sock")));
        bound.map_err(|error| tracing::warn!(?folder, %error, "cannot listen for containers")).ok()
    }

    fn bind(path: &Path) -> anyhow::Result<Self> {
        Self::try_bind(path).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => "Stop that one, or choose another path with --socket",
                io::ErrorKind::InvalidInput => "Choose a shorter path with --socket",
                _ => "Choose a path that this user can write, with --socket",
            };
            anyhow!("cannot listen on {}: {error}. {remedy}", path.display())
        })
    }

    fn try_bind(path: &Path) -> io::Result<Self> {
        let address = SocketAddr::from_pathname(path)?;
        let existing = fs::symlink_metadata(path).ok();
        if existing.as_ref().is_some_and(|file| !file.file_type().is_socket()) {
            return Err(io::Error::other("something other than a socket is there"));
        }
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let lock =
            File::options().append(true).create(true).open(path.with_added_extension("lock"))?;
        // Anyone who could open it could hold it, and keep the daemon from starting.
        lock.set_permissions(Permissions::from_mode(0o600))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::new(io::ErrorKind::AddrInUse, "another gpoold is running there")
            }
            TryLockError::Error(error) => error,
        })?;
        if existing.is_some() {
            // systemd listens for its gpoold without taking the lock.
            if UnixStream::connect(path).is_ok() {
                let why = "another gpoold is running there, or gpoold.socket is";
                return Err(io::Error::new(io::ErrorKind::AddrInUse, why));
            }
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind_addr(&address)?;
        // Every user may connect. What they may do is decided request by request.
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        Ok(Self { path: path.into(), listener, lock: Some(lock) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn listener(&self) -> io::Result<UnixListener> {
        self.listener.try_clone()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
