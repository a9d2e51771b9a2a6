//! The end of a job: its grant goes, and its owner is told what it used.

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use gpool_config::ReportTo;
use nix::unistd::{Uid, User, initgroups, setgid, setuid};

use super::folder::{Entry, Folder};
use crate::client::Client;
use crate::{local, render};

/// The node takes no other job in this one's place meanwhile.
const PATIENCE: Duration = Duration::from_secs(3);

/// With a `key`, only that run of the job is ended. This process ends up as the job's user.
pub fn run(key: Option<u64>) -> anyhow::Result<()> {
    let (job, folder) = (super::number("SLURM_JOB_ID")?, Folder::lock()?);
    let entry = folder.get(job);
    if key.is_some() && key != entry.as_ref().map(|entry| entry.grant.key) {
        return Ok(());
    }
    folder.remove(job);
    drop(folder);
    let Some(Entry { grant, note }) = entry else { return Ok(()) };

    let usage = Client::at(gpool_wire::DEFAULT_SOCKET.into()).waiting(PATIENCE).usage(&grant.id);
    let is_this_run = |run: &gpool_api::v1::Run| run.started == grant.started;
    let report = match usage.map(|usage| usage.runs.into_iter().rfind(is_this_run)) {
        Ok(Some(run)) => render::run(&run),
        _ => format!(
            "what job {} used of the GPU is not known, because gpoold was not running.",
            grant.id
        ),
    };
    let wanted = local::config().unwrap_or_default().slurm.report_to;
    let commented = match wanted.contains(&ReportTo::AdminComment) {
        true => note.controller.comment(job, &format!("gpool: {}", report.replace('\n', " "))),
        false => Ok(()),
    };
    if let Some(path) = note.stderr.filter(|_| wanted.contains(&ReportTo::Stderr)) {
        let lines: String = report.lines().map(|line| format!("gpool: {line}\n")).collect();
        append_as(grant.uid, &path, &lines)
            .with_context(|| format!("cannot add job {job}'s usage to {path:?}"))?;
    }
    commented
}

/// The path is the user's choice, so it is opened with their rights, and only if it is their own file.
fn append_as(uid: u32, path: &Path, text: &str) -> anyhow::Result<()> {
    let user = User::from_uid(Uid::from_raw(uid))?.context("its user is not known")?;
    initgroups(&CString::new(user.name)?, user.gid)?;
    setgid(user.gid)?;
    setuid(user.uid)?;
    if !path.metadata()?.is_file() {
        return Ok(());
    }
    let mut file = File::options().append(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    ensure!(file.metadata()?.uid() == uid, "it is another user's");
    Ok(file.write_all(text.as_bytes())?)
}
