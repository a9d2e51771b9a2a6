//! The requests that wait, and the recent use that orders them, as they are stored.

use std::collections::BTreeMap;

use anyhow::Context;
use gpool_scheduler::JobId;
use serde::{Deserialize, Serialize};

use super::Store;
use super::record::Record;
use crate::registry::{Lately, Waiter, Wish};
use crate::users::Caller;

pub(super) const QUEUE: &[u8] = b"queue/";
pub(super) const LATELY: &[u8] = b"lately";

#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
enum WaiterRecord {
    #[serde(rename = "1")]
    V1 { job: Record, by_admin: bool, among: Vec<String>, count: usize, since: u64, overtaken: u32 },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
enum LatelyRecord {
    /// Uids, and their GPU seconds.
    #[serde(rename = "1")]
    V1 { at: u64, users: Vec<(u32, f64)> },
}

impl Store {
    /// The requests of this boot. The rest are forgotten.
    pub fn waiters(&mut self) -> Vec<Waiter> {
        let boot = self.boot.clone();
        self.read_live(QUEUE, |bytes| {
            let WaiterRecord::V1 { job, by_admin, among, count, since, overtaken } =
                serde_json::from_slice(bytes)?;
            let Some(job) = job.into_job(&boot)? else { return Ok(None) };
            let by = Caller {
                process: *job.processes.first().context("a request has no process")?,
                uid: job.uid,
                user: job.user.clone(),
                group: job.group.clone(),
                is_admin: by_admin,
            };
            Ok(Some(Waiter { wish: Wish { job, by, among, count }, since, overtaken }))
        })
    }

    pub fn put_waiter(&mut self, Waiter { wish, since, overtaken }: &Waiter) {
        let record = WaiterRecord::V1 {
            job: Record::new(&wish.job, &self.boot),
            by_admin: wish.by.is_admin,
            among: wish.among.clone(),
            count: wish.count,
            since: *since,
            overtaken: *overtaken,
        };
        self.set(super::key(QUEUE, wish.job.key), Some(record));
    }

    pub fn remove_waiter(&mut self, key: JobId) {
        self.set(super::key(QUEUE, key), None::<()>);
    }

    pub fn lately(&mut self) -> Lately {
        let read = self.read(LATELY, |bytes| Ok(serde_json::from_slice(bytes)?)).pop();
        let lately =
            |(_, LatelyRecord::V1 { at, users })| Lately { at, users: BTreeMap::from_iter(users) };
        read.map(lately).unwrap_or_default()
    }

    pub fn put_lately(&mut self, Lately { at, users }: &Lately) {
        let users = users.iter().map(|(uid, seconds)| (*uid, *seconds)).collect();
        self.set(LATELY.into(), Some(LatelyRecord::V1 { at: *at, users }));
    }
}
