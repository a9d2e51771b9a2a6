//! All of the shim's state in this process. It is made when CUDA is first used, and never freed.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, Once, OnceLock};

use gpool_meter::{ContextId, Meter, Table};

use crate::abi::{Context, Device, Event};
use crate::batches::{self, Finishing, Orderings};
use crate::context::Contexts;
use crate::graph::Timed;
use crate::keeper::Keeper;
use crate::memory::{Account, Books};
use crate::session::Session;
use crate::{capture, driver, lock, streams};

/// More than any machine has.
const MOST_GPUS: usize = 64;

pub struct Process {
    /// By CUDA's ordinal, once the process uses it.
    gpus: [OnceLock<Box<Gpu>>; MOST_GPUS],
    pub contexts: Mutex<Contexts>,
    pub books: Books,
    pub finishing: Finishing,
    pub graphs: Timed,
    pub keeper: Keeper,
}

/// This process on one GPU.
pub struct Gpu {
    pub device: Device,
    pub session: Session,
    pub meter: Mutex<Meter>,
    pub table: &'static Table,
    pub orderings: Orderings,
    pub account: Account,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

#[inline]
pub fn existing() -> Option<&'static Process> {
    // SAFETY: the pointer is null or from `Box::leak`.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

#[inline]
pub fn get() -> &'static Process {
    existing().unwrap_or_else(start)
}

#[cold]
fn start() -> &'static Process {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // The shim has its own copy of std, so this silences its panics and nobody else's.
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: both handlers are functions of this library, which is never unloaded. The driver is
        // loaded by now, so `at_exit` runs before the driver's own destructors.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_forked_child));
            libc::atexit(at_exit);
        }
    });
    let fresh: &'static Process = Box::leak(Box::new(Process {
        gpus: [const { OnceLock::new() }; MOST_GPUS],
        contexts: Mutex::default(),
        books: Books::default(),
        finishing: Finishing::default(),
        graphs: Timed::default(),
        keeper: Keeper::default(),
    }));
    // If another thread got there first, its state is the one.
    let _ =
        PROCESS.compare_exchange(ptr::null_mut(), ptr::from_ref(fresh).cast_mut(), AcqRel, Acquire);
    existing().unwrap_or(fresh)
}

/// The child has none of its parent's threads, contexts or memory, and any of the locks may be held.
/// It drops the parent's connections, which would otherwise outlive the parent, and starts afresh.
extern "C" fn in_forked_child() {
    if let Some(parents) = existing() {
        for gpu in parents.gpus() {
            gpu.session.seat().close();
            gpu.account.stragglers.close();
        }
    }
    PROCESS.store(ptr::null_mut(), Release);
    capture::forget_all();
    streams::forget_all();
}

extern "C" fn at_exit() {
    if let Some(process) = existing() {
        process.keeper.stop();
    }
}

impl Process {
    /// The GPUs that the process has used.
    pub fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter_map(|gpu| gpu.get().map(|gpu| &**gpu))
    }

    pub fn joined(&self, device: Device) -> Option<&Gpu> {
        self.gpus.get(usize::try_from(device).ok()?)?.get().map(|gpu| &**gpu)
    }

    /// The first call for a GPU joins the job there. `None` if the driver has no such device.
    pub fn join(&'static self, device: Device) -> Option<&'static Gpu> {
        self.joined(device).or_else(|| {
            let (cell, uuid) =
                (self.gpus.get(usize::try_from(device).ok()?)?, driver::uuid(device)?);
            let gpu = cell.get_or_init(|| {
                let session = Session::open(uuid, self.gpus().any(|gpu| gpu.session.has_leave()));
                let table = Box::leak(Box::default());
                Box::new(Gpu {
                    device,
                    session,
                    meter: Mutex::new(Meter::new(table)),
                    table,
                    orderings: Orderings::default(),
                    account: Account::default(),
                })
            });
            self.keeper.start(self);
            Some(&**gpu)
        })
    }

    /// Stops metering a context that may be about to go, and forgets which GPU it is on.
    pub fn forget(&self, context: Context) {
        streams::forget_all();
        for gpu in self.gpus() {
            let events = lock(&gpu.meter).forget_context(ContextId(context.0), gpu.session.seat());
            batches::await_other_threads();
            driver::relaxed(|| {
                events.iter().for_each(|it| _ = driver::cuEventDestroy_v2(Event(it.0)))
            });
        }
    }
}

pub fn gpu_of(context: Context) -> Option<&'static Gpu> {
    let known = lock(&get().contexts).device_of(context);
    get().join(known.or_else(|| driver::within(context, || driver::read(driver::cuCtxGetDevice)))?)
}

/// The thread's current context, and its GPU.
pub fn current() -> Option<(Context, &'static Gpu)> {
    let context = driver::current_context()?;
    Some((context, gpu_of(context)?))
}
