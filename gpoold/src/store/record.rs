//! Jobs and GPUs as they are stored: JSON with a version. These types are apart from the live ones so that no
//! refactoring can change what is on disk. A new shape is a new variant of [`Record`].

use std::collections::BTreeMap;
use std::time::Duration;

use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_scheduler::{JobId, Total};
use gpool_wire::grant::Grant;
use serde::{Deserialize, Serialize};

use super::Stretch;
use crate::engine::Tally;
use crate::process::Process;
use crate::registry::{Closure, Expiries, Expiry, Job, Pause, Place, Terms};

#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
pub enum Record {
    #[serde(rename = "1")]
    V1(JobV1),
}

#[derive(Serialize, Deserialize)]
pub struct JobV1 {
    boot: String,
    key: u64,
    id: String,
    uid: u32,
    user: String,
    terms: TermsV1,
    granted: TermsV1,
    paused: bool,
    paused_by_admin: bool,
    /// By UUID.
    gpus: BTreeMap<String, PlaceV1>,
    /// Pids and start times.
    processes: Vec<(u32, u64)>,
    #[serde(default)]
    has_ceiling: bool,
    #[serde(default)]
    overseen: bool,
    /// The text of its file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    grant: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lapses: Vec<String>,
    /// By UUID.
    #[serde(default)]
    tallies: BTreeMap<String, TallyV1>,
    #[serde(default)]
    measured_ms: u64,
    #[serde(default)]
    group: Option<String>,
    #[serde(default)]
    firm: bool,
    /// An administrator's, and the owner's.
    #[serde(default)]
    expiries: [Option<ExpiryV1>; 2],
    #[serde(default)]
    stretches: Vec<Stretch>,
    /// By UUID, in nanoseconds since boot.
    #[serde(default)]
    active_at: BTreeMap<String, u64>,
    #[serde(default)]
    container: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct ExpiryV1 {
    at: u64,
    share: Option<f64>,
    granted: Option<f64>,
    firm: bool,
}

impl From<Expiry> for ExpiryV1 {
    fn from(Expiry { at, share, granted, firm }: Expiry) -> Self {
        Self { at, share: share.map(Share::fraction), granted: granted.map(Share::fraction), firm }
    }
}

impl From<ExpiryV1> for Expiry {
    fn from(ExpiryV1 { at, share, granted, firm }: ExpiryV1) -> Self {
        Self { at, share: share.map(Share::at_most), granted: granted.map(Share::at_most), firm }
    }
}

/// In nanoseconds and bytes.
#[derive(Serialize, Deserialize)]
struct TallyV1 {
    used: u64,
    wanted: u64,
    present: u64,
    peak_memory: u64,
    refused_memory: u64,
    #[serde(default)]
    refusals: u64,
    #[serde(default)]
    refused_by: u32,
}

impl From<Tally> for TallyV1 {
    fn from(Tally { time, peak_memory, refused_memory, refusals, refused_by }: Tally) -> Self {
        let (Total { used, wanted, present, .. }, refused_by) = (time, refused_by as u32);
        Self { used, wanted, present, peak_memory, refused_memory, refusals, refused_by }
    }
}

impl From<TallyV1> for Tally {
    fn from(stored: TallyV1) -> Self {
        let TallyV1 { used, wanted, present, peak_memory, refused_memory, refusals, refused_by } =
            stored;
        let time = Total::new(used, wanted, present);
        Self { time, peak_memory, refused_memory, refusals, refused_by: refused_by.into() }
    }
}

/// Why a GPU takes no new jobs. It outlasts a boot.
#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
pub enum GpuRecord {
    #[serde(rename = "1")]
    V1 { drained: bool, fault: Option<String> },
}

impl From<&Closure> for GpuRecord {
    fn from(closure: &Closure) -> Self {
        Self::V1 { drained: closure.drained, fault: closure.fault.clone() }
    }
}

impl From<GpuRecord> for Closure {
    fn from(GpuRecord::V1 { drained, fault }: GpuRecord) -> Self {
        Self { drained, fault }
    }
}

/// What is reserved for the job on a GPU.
#[derive(Serialize, Deserialize)]
struct PlaceV1 {
    time: bool,
    memory: bool,
}

#[derive(Serialize, Deserialize)]
struct TermsV1 {
    share: Option<f64>,
    cap: Option<f64>,
    memory_bytes: Option<u64>,
    memory_fraction: Option<f64>,
    /// Absent for a normal job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    priority: Option<String>,
}

impl Record {
    pub fn new(job: &Job, boot: &str) -> Self {
        let reserved = |(uuid, place): (&String, &Place)| {
            (
                uuid.clone(),
                PlaceV1 { time: *place != Place::Guest, memory: *place == Place::Reserved },
            )
        };
        Self::V1(JobV1 {
            boot: boot.into(),
            key: job.key.0,
            id: job.id.clone(),
            uid: job.uid,
            user: job.user.clone(),
            terms: job.terms.into(),
            granted: job.granted.into(),
            paused: job.pause.is_some(),
            paused_by_admin: job.pause == Some(Pause::ByAdmin),
            gpus: job.gpus.iter().map(reserved).collect(),
            processes: job.processes.iter().map(|process| (process.pid, process.started)).collect(),
            has_ceiling: job.has_ceiling,
            overseen: job.overseen,
            grant: job.grant.as_ref().map(Grant::to_string),
            lapses: job.lapses.clone(),
            tallies: job.tallies.iter().map(|(uuid, it)| (uuid.clone(), (*it).into())).collect(),
            measured_ms: job.measured.as_millis() as u64,
            group: job.group.clone(),
            firm: job.firm,
            expiries: [job.expiries.by_admin, job.expiries.by_owner].map(|it| it.map(Into::into)),
            stretches: job.stretches.values().cloned().collect(),
            active_at: job.active_at.clone(),
            container: job.container,
        })
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        Ok(serde_json::from_slice(bytes)?)
    }

    pub fn stretches(&self) -> Vec<Stretch> {
        let Self::V1(job) = self;
        job.stretches.clone()
    }

    /// `None` for a job of another boot, which has ended.
    pub fn into_job(self, boot: &str) -> anyhow::Result<Option<Job>> {
        let Self::V1(job) = self;
        if job.boot != boot {
            return Ok(None);
        }
        let place = |(uuid, place)| match place {
            PlaceV1 { memory: true, .. } => (uuid, Place::Reserved),
            PlaceV1 { time: true, .. } => (uuid, Place::GuestWithShare),
            PlaceV1 { .. } => (uuid, Place::Guest),
        };
        let pause = if job.paused_by_admin { Pause::ByAdmin } else { Pause::ByOwner };
        let [by_admin, by_owner] = job.expiries.map(|it| it.map(Into::into));
        Ok(Some(Job {
            key: JobId(job.key),
            id: job.id,
            uid: job.uid,
            user: job.user,
            terms: job.terms.try_into()?,
            granted: job.granted.try_into()?,
            pause: job.paused.then_some(pause),
            gpus: job.gpus.into_iter().map(place).collect(),
            processes: job
                .processes
                .iter()
                .map(|&(pid, started)| Process { pid, started })
                .collect(),
            has_ceiling: job.has_ceiling,
            overseen: job.overseen,
            grant: job.grant.as_deref().and_then(Grant::parse),
            lapses: job.lapses,
            tallies: job.tallies.into_iter().map(|(uuid, it)| (uuid, it.into())).collect(),
            measured: Duration::from_millis(job.measured_ms),
            group: job.group,
            firm: job.firm,
            expiries: Expiries { by_admin, by_owner },
            stretches: job.stretches.into_iter().map(|it| (it.uuid.clone(), it)).collect(),
            active_at: job.active_at,
            container: job.container,
        }))
    }
}

impl From<Terms> for TermsV1 {
    fn from(terms: Terms) -> Self {
        let (memory_bytes, memory_fraction) = match terms.memory {
            Some(Size::Bytes(bytes)) => (Some(bytes), None),
            Some(Size::Part(part)) => (None, Some(part.fraction())),
            None => (None, None),
        };
        let (share, cap) = (terms.share.map(Share::fraction), terms.cap.map(Share::fraction));
        let priority = (terms.priority != Priority::Normal).then(|| terms.priority.to_string());
        Self { share, cap, memory_bytes, memory_fraction, priority }
    }
}

impl TryFrom<TermsV1> for Terms {
    type Error = anyhow::Error;

    fn try_from(terms: TermsV1) -> anyhow::Result<Self> {
        let share = |fraction: Option<f64>| fraction.map(Share::from_fraction).transpose();
        let part = share(terms.memory_fraction)?.map(Size::Part);
        let memory = terms.memory_bytes.map(Size::Bytes).or(part);
        let priority = terms.priority.map(|name| name.parse()).transpose()?.unwrap_or_default();
        Ok(Self { share: share(terms.share)?, cap: share(terms.cap)?, memory, priority })
    }
}

#[cfg(test)]
pub(super) mod tests;
