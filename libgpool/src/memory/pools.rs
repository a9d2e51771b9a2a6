//! Stream-ordered pools, and the driver's pool for graphs. A pool keeps memory that its user has
//! freed, so the charge is what the driver says that the pool holds, and not the sum of allocations.

use std::ffi::c_uint;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::account::Use;
use crate::abi::{Device, DevicePtr, OUT_OF_MEMORY, Placement, Pool, Ptr, SUCCESS, Status, Stream};
use crate::interpose::Call;
use crate::process::{self, Gpu, Process};
use crate::{driver, lock};

const POOL_RESERVED: c_uint = 5;
const POOL_USED: c_uint = 7;
const GRAPHS_RESERVED: c_uint = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Pool(Pool),
    Graphs(Device),
}

impl Source {
    pub fn holds(self) -> Option<u64> {
        driver::read(|bytes| match self {
            Self::Pool(pool) => driver::cuMemPoolGetAttribute(pool, POOL_RESERVED, bytes),
            Self::Graphs(device) => {
                driver::cuDeviceGetGraphMemAttribute(device, GRAPHS_RESERVED, bytes)
            }
        })
    }
}

pub struct Charge {
    gpu: &'static Gpu,
    bytes: u64,
}

pub type Pools = FxHashMap<Source, Charge>;

pub fn create(call: &Call<'_>, out: Ptr<Pool>, placement: Ptr<Placement>) -> Status {
    let status = call.run();
    let made = || Some((out.get()?, process::get().join(placement.get()?.device()?)?));
    if let Some((pool, gpu)) = (status == SUCCESS).then(made).flatten() {
        follow(Source::Pool(pool), gpu);
    }
    status
}

/// A pool with live allocations lingers in the driver, where NVML's figure goes on counting it.
pub fn destroy(call: &Call<'_>, pool: Pool) -> Status {
    // Taken out first, so that the shim's own thread never asks about a pool that has gone.
    let Some(charge) = lock(&process::get().books.pools).remove(&Source::Pool(pool)) else {
        return call.run();
    };
    let used = driver::read(|bytes| driver::cuMemPoolGetAttribute(pool, POOL_USED, bytes));
    let change = charge.gpu.change(Use::Listed);
    let status = call.run();
    if status != SUCCESS {
        lock(&process::get().books.pools).insert(Source::Pool(pool), charge);
        return status;
    }
    change.adjust(charge.bytes, 0);
    drop(change);
    if used != Some(0) {
        charge.gpu.await_measurement();
    }
    status
}

pub fn trim(call: &Call<'_>) -> Status {
    let status = call.run();
    refresh(process::get());
    status
}

pub fn allocate(
    call: &Call<'_>,
    out: Ptr<DevicePtr>,
    bytes: usize,
    pool: Option<Pool>,
    stream: Stream,
) -> Status {
    let (stream, bytes) = (call.stream(stream), bytes as u64);
    // In a capture this only adds a node to a graph, and the memory is taken when that is launched.
    let found = (bytes > 0 && driver::executes(stream)).then(|| find(pool, stream)).flatten();
    let Some((pool, gpu)) = found else { return call.run() };
    let source = Source::Pool(pool);

    let used =
        driver::read(|bytes| driver::cuMemPoolGetAttribute(pool, POOL_USED, bytes)).unwrap_or(0);
    let before = source.holds().unwrap_or(0);
    let status = grow_to(source, gpu, used.saturating_add(bytes), || call.run());
    // The pool may have grown by more than was needed: by a whole chunk, or because its free memory
    // belongs to another stream.
    if status == SUCCESS && source.holds().unwrap_or(0) > before && gpu.overdrawn_by(bytes) {
        out.get().map(|address| driver::cuMemFreeAsync(address, stream));
        trim_all(process::get(), gpu);
        out.set(0);
        return OUT_OF_MEMORY;
    }
    gpu.answered(status, bytes)
}

/// Makes a call after which `source` will hold at least `least`, if that fits, and charges what it
/// then holds.
pub fn grow_to(
    source: Source,
    gpu: &'static Gpu,
    least: u64,
    call: impl FnOnce() -> Status,
) -> Status {
    let process = process::get();
    follow(source, gpu);
    let growth = || least.saturating_sub(source.holds().unwrap_or(0));
    let mut reservations = Vec::new();
    let mut reserved = 0;
    // Making room can trim this very pool, and then it has further to grow.
    loop {
        let more = growth().saturating_sub(reserved);
        if more == 0 && !reservations.is_empty() {
            break;
        }
        let Some(reservation) = gpu.reserve(more, Use::Listed) else { return OUT_OF_MEMORY };
        reservations.push(reservation);
        reserved += more;
    }
    let status = call();
    refresh(process);
    status
}

/// Brings the charges up to date with what the pools hold.
pub fn refresh(process: &Process) {
    if !process.books.pooled.load(Relaxed) {
        return;
    }
    for (source, charge) in lock(&process.books.pools).iter_mut() {
        let holds = driver::relaxed(|| source.holds()).unwrap_or(0);
        if holds != charge.bytes {
            charge.gpu.change(Use::Listed).adjust(charge.bytes, holds);
            charge.bytes = holds;
        }
    }
}

/// Gives back what the process's pools on a GPU are keeping and not using.
pub fn trim_all(process: &Process, gpu: &Gpu) {
    for (source, _) in
        lock(&process.books.pools).iter().filter(|(_, charge)| ptr::eq(charge.gpu, gpu))
    {
        driver::relaxed(|| match *source {
            Source::Pool(pool) => driver::cuMemPoolTrimTo(pool, 0),
            Source::Graphs(device) => driver::cuDeviceGraphMemTrim(device),
        });
    }
    refresh(process);
}

fn follow(source: Source, gpu: &'static Gpu) {
    let books = &process::get().books;
    books.pooled.store(true, Relaxed);
    lock(&books.pools).entry(source).or_insert(Charge { gpu, bytes: 0 });
}

/// The pool that an allocation comes from, and its GPU. `None` if the pool is the host's.
fn find(named: Option<Pool>, stream: Stream) -> Option<(Pool, &'static Gpu)> {
    let process = process::get();
    let Some(pool) = named else {
        let gpu = process::gpu_of(driver::context_of(stream)?)?;
        return Some((driver::read(|pool| driver::cuDeviceGetMemPool(pool, gpu.device))?, gpu));
    };
    let known = lock(&process.books.pools).get(&Source::Pool(pool)).map(|charge| charge.gpu);
    let is_default_of = |device: &Device| {
        driver::read(|pool| driver::cuDeviceGetDefaultMemPool(pool, *device)) == Some(pool)
    };
    let default =
        || process.join((0..driver::read(driver::cuDeviceGetCount)?).find(is_default_of)?);
    Some((pool, known.or_else(default)?))
}
