//! The shim's side of the handshake. Every step has a timeout.

use std::io::{self, Read};
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use gpool_wire::handshake::{self, HEADER_LEN, Hello, VERSION, Welcome};
use gpool_wire::sys::{self, Nanos, SECOND};

use super::{Seat, site};

const PATIENCE: Nanos = 3 * SECOND;

pub enum Failure {
    Unreachable(io::Error),
    Refused(String),
    /// Refused, and not to use the GPU at all.
    Denied(String),
}

impl Failure {
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Unreachable(error) if error.kind() == io::ErrorKind::TimedOut)
    }

    /// Whether trying again at once would only waste time: the daemon has said no, or hangs.
    pub fn is_lasting(&self) -> bool {
        self.is_silence() || !matches!(self, Self::Unreachable(_))
    }

    pub fn describe(&self, socket: &Path) -> String {
        match self {
            Self::Unreachable(error) => format!("no gpoold answers at {socket:?}: {error}"),
            Self::Refused(reason) | Self::Denied(reason) => {
                format!("gpoold refused this process: {reason}")
            }
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

pub fn join(socket: &Path, uuid: &str) -> Result<Seat, Failure> {
    let (socket, welcome, file) = exchange(socket, hello(uuid))?;
    let file = file.ok_or_else(|| io::Error::other("its page did not arrive"))?;
    Ok(Seat::new(socket.into(), file, welcome.slot as usize)?)
}

pub fn ask(uuid: &str, for_cuda: bool) -> Result<Welcome, Failure> {
    Ok(exchange(site::socket(uuid), Hello { only_asking: true, for_cuda, ..hello(uuid) })?.1)
}

fn hello(uuid: &str) -> Hello {
    let request = site::request().unwrap_or_default().into();
    Hello { version: VERSION, gpu_uuid: uuid.into(), request, ..Hello::default() }
}

fn exchange(path: &Path, hello: Hello) -> Result<(UnixStream, Welcome, Option<OwnedFd>), Failure> {
    // SAFETY: it takes no pointers.
    let fd =
        checked(unsafe { libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0) }
            as isize)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let socket = unsafe { UnixStream::from_raw_fd(fd as RawFd) };
    let timed = Timed { socket: &socket, deadline: sys::now() + PATIENCE };

    timed.retry(|| connect(&socket, path))?;
    let hello = handshake::frame(&hello)?;
    let send = || {
        // SAFETY: the pointer and the length are those of `hello`.
        checked(unsafe {
            libc::send(socket.as_raw_fd(), hello.as_ptr().cast(), hello.len(), libc::MSG_NOSIGNAL)
        })
    };
    timed.retry(send)?;

    // The daemon sends its answer in one piece, so once the header is here the rest is too.
    let mut header = [0; HEADER_LEN];
    let file = timed.retry(|| receive(&socket, &mut header))?;
    let mut body = vec![0; handshake::body_len(header)?];
    socket.set_nonblocking(true)?;
    (&socket).read_exact(&mut body)?;

    let welcome: Welcome = handshake::decode(&body)?;
    match welcome.refusal {
        Some(reason) if welcome.denied => Err(Failure::Denied(reason)),
        Some(reason) => Err(Failure::Refused(reason)),
        None => Ok((socket, welcome, file)),
    }
}

struct Timed<'a> {
    socket: &'a UnixStream,
    deadline: Nanos,
}

impl Timed<'_> {
    /// Makes a blocking call, again if a signal interrupts it, until the deadline.
    fn retry<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            let left =
                self.deadline.checked_sub(sys::now() + 1000).ok_or(io::ErrorKind::TimedOut)?;
            let left = Some(Duration::from_nanos(left + 1000));
            self.socket.set_read_timeout(left)?;
            self.socket.set_write_timeout(left)?;
            match call() {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
                    ) => {}
                result => return result,
            }
        }
    }
}

/// std's `connect` has no timeout, and would wait for ever on a hung daemon whose backlog is full.
fn connect(socket: &UnixStream, path: &Path) -> io::Result<usize> {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    let path = path.as_os_str().as_bytes();
    if path.len() >= address.sun_path.len() {
        return Err(io::Error::other("the path is too long for a socket"));
    }
    address.sun_path.iter_mut().zip(path).for_each(|(to, byte)| *to = *byte as _);
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer and the length are those of `address`.
    checked(
        unsafe { libc::connect(socket.as_raw_fd(), (&raw const address).cast(), length) } as isize
    )
}

/// Fills `bytes`, and takes the descriptor that comes with them, if one does.
fn receive(socket: &UnixStream, bytes: &mut [u8]) -> io::Result<Option<OwnedFd>> {
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        fd: RawFd,
    }
    // SAFETY: all zeros is valid for both of these C structs.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { mem::zeroed() };
    let mut data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    (message.msg_iov, message.msg_iovlen) = (&mut data, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>());

    // SAFETY: the message points to `bytes` and `rights`, with their lengths, and both are live.
    let length = checked(unsafe {
        libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC)
    })?;
    let sent = rights.header.cmsg_type == libc::SCM_RIGHTS
        && rights.header.cmsg_len > size_of::<libc::cmsghdr>();
    // SAFETY: the kernel has just given this process the descriptor, and nothing else owns it.
    let file = sent.then(|| unsafe { OwnedFd::from_raw_fd(rights.fd) });
    if length < bytes.len() {
        return Err(io::Error::other("it closed the connection"));
    }
    Ok(file)
}

fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
