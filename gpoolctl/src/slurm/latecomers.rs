//! Jobs that start with no Prolog, as a requeued one does if it comes back to its node within two minutes.
//!
//! The job's TaskProlog knocks on a socket, and waits for it to close. No message passes: the kernel says
//! who has knocked, and the controller what they were given.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use gpool_wire::grant::FOLDER;
use gpool_wire::slurm;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Uid, User};

use super::folder::Folder;
use super::prolog;

const PATIENCE: Duration = Duration::from_secs(8);
/// How long the controller is left alone about a job that it has said has no GPU.
const REST: Duration = Duration::from_secs(30);

fn socket() -> PathBuf {
    Path::new(FOLDER).join("socket")
}

pub fn knock() -> io::Result<usize> {
    let mut stream = UnixStream::connect(socket())?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.read(&mut [0])
}

pub fn listen() -> io::Result<UnixListener> {
    let _ = fs::remove_file(socket());
    let listener = UnixListener::bind(socket())?;
    fs::set_permissions(socket(), Permissions::from_mode(0o666)).map(|()| listener)
}

pub fn serve(listener: &UnixListener) {
    let mut refused = BTreeMap::new();
    for stream in listener.incoming().flatten() {
        refused.retain(|_, at: &mut Instant| at.elapsed() < REST);
        admit(&stream, &mut refused).unwrap_or_else(|error| eprintln!("gpoolctl: {error:#}"));
    }
}

fn admit(stream: &UnixStream, refused: &mut BTreeMap<u32, Instant>) -> anyhow::Result<()> {
    let peer = getsockopt(stream, PeerCredentials)?;
    let pid = peer.pid().to_string();
    let Some(job) = slurm::by_ancestry(&pid).and_then(|job| job.parse().ok()) else {
        return Ok(());
    };
    let user = User::from_uid(Uid::from_raw(peer.uid())).ok().flatten();
    let folder = Folder::lock()?;
    if folder.get(job).is_some() || refused.contains_key(&job) {
        return Ok(());
    }
    let controller = folder.controller().context("no Prolog of gpool's has run here")?;
    let sluid = slurm::job_of(&pid).filter(|id| *id != job.to_string());
    let mut entry = prolog::pending(job, sluid, peer.uid(), controller);
    entry.grant.user = user.map_or(entry.grant.user, |user| user.name);
    folder.put(&entry)?;
    drop(folder);
    eprintln!("gpoolctl: job {job} has started, and no Prolog has said so");
    prolog::look_up(entry)?;
    refused.extend(Folder::lock()?.get(job).is_none().then(|| (job, Instant::now())));
    Ok(())
}
