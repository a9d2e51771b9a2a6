//! How much of the server each user may occupy, so that a flood costs only its sender.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::net::unix::UCred;
use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::registry::Refusal;
use crate::users;

/// A user's gRPC connections, and those that have yet to say what they are.
const MOST_CLIENTS: usize = 512;
/// How many more are kept for a moment, to be told why they are refused. The rest are just closed.
const MOST_REFUSED: usize = 32;
/// A user's processes on GPUs, each counted once for each of its GPUs.
const MOST_SHIMS: usize = 4096;

/// A user has one piece of work in each lane at a time, so others wait for no more than that.
#[derive(Clone, Copy)]
pub enum Lane {
    Requests,
    /// New jobs and processes, which come in crowds.
    Arrivals,
}

struct Allowance {
    clients: Arc<Semaphore>,
    refused: Arc<Semaphore>,
    shims: Arc<Semaphore>,
    lanes: [Arc<Mutex<()>>; 2],
}

#[derive(Default)]
pub struct Peers(BTreeMap<u32, Arc<Allowance>>);

/// The other end of a connection. It holds its place until the last copy is dropped.
#[derive(Clone)]
pub struct Peer {
    pub credentials: UCred,
    allowance: Arc<Allowance>,
    _place: Arc<OwnedSemaphorePermit>,
    is_refused: bool,
}

impl Peers {
    /// `None` if the user has so many connections that this one is not worth an answer.
    pub fn admit(&mut self, credentials: UCred) -> Option<Peer> {
        let uid = credentials.uid();
        if !self.0.contains_key(&uid) {
            self.0.retain(|_, it| Arc::strong_count(it) > 1 || Arc::strong_count(&it.shims) > 1);
        }
        let places = |most| {
            Arc::new(Semaphore::new(if users::is_trusted(uid) {
                Semaphore::MAX_PERMITS
            } else {
                most
            }))
        };
        let allowance = self.0.entry(uid).or_insert_with(|| {
            let [clients, refused, shims] = [MOST_CLIENTS, MOST_REFUSED, MOST_SHIMS].map(places);
            Arc::new(Allowance { clients, refused, shims, lanes: Default::default() })
        });
        let place = allowance.clients.clone().try_acquire_owned();
        let is_refused = place.is_err();
        let place = place.or_else(|_| allowance.refused.clone().try_acquire_owned()).ok()?;
        Some(Peer {
            credentials,
            allowance: allowance.clone(),
            _place: Arc::new(place),
            is_refused,
        })
    }
}

impl Peer {
    pub fn check_place(&self) -> Result<(), Refusal> {
        if self.is_refused { Err(Refusal::TooManyConnections(MOST_CLIENTS)) } else { Ok(()) }
    }

    /// A place for as long as a shim is attached.
    pub fn shim_place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let place = self.allowance.shims.clone().try_acquire_owned();
        place.map_err(|_| Refusal::TooManyConnections(MOST_SHIMS))
    }

    pub async fn turn(&self, lane: Lane) -> OwnedMutexGuard<()> {
        self.allowance.lanes[lane as usize].clone().lock_owned().await
    }
}
