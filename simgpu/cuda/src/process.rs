//! The driver's life in a process: initialisation, fork and exit.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

use simgpu::abi::Out;
use simgpu::{CUDA_VERSION, Client, Node};

use crate::device::{self, Device};
use crate::driver::{Driver, Objects};
use crate::loading;
use crate::status::{Result, Status, ensure, valid};

pub struct Process {
    pub node: Node,
    pub driver: Mutex<Driver>,
    /// Signalled when the host releases a stream, which may end a wait earlier than was predicted.
    pub released: Condvar,
    pub function_load: Duration,
    descriptor: RawFd,
}

static PROCESS: OnceLock<Result<Process>> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);

impl Process {
    pub fn get() -> Result<&'static Process> {
        ensure(!FORKED.load(Relaxed), Status::NOT_INITIALIZED)?;
        ensure(!EXITING.load(Relaxed), Status::DEINITIALIZED)?;
        PROCESS.get().and_then(|process| process.as_ref().ok()).ok_or(Status::NOT_INITIALIZED)
    }

    fn start() -> Result<Process> {
        let node = Node::from_env().map_err(|_| Status::NO_DEVICE)?;
        let gpus =
            device::visible(node.config(), node.permitted_gpus(), |name| std::env::var(name).ok())?;
        let function_load = loading::load_time(node.config())?;
        let client = Client::attach(&node).map_err(|_| Status::OUT_OF_MEMORY)?;
        let mut objects = Objects::default();
        let devices = gpus.into_iter().map(|gpu| Device::new(gpu, &mut objects)).collect();
        // SAFETY: both handlers are plain functions of this library, which is never unloaded.
        unsafe {
            libc::pthread_atfork(None, None, Some(in_forked_child));
            libc::atexit(at_exit);
        }
        let descriptor = client.descriptor();
        let driver = Mutex::new(Driver { client, devices, objects });
        Ok(Process { node, driver, released: Condvar::new(), function_load, descriptor })
    }

    /// Fails if that was requested of this function.
    pub fn requested_failure(&self, symbol: &str) -> Result {
        self.node.take_failure(symbol).map_or(Ok(()), |code| Err(Status { code, stale: false }))
    }
}

extern "C" fn in_forked_child() {
    if !FORKED.swap(true, SeqCst)
        && let Some(Ok(process)) = PROCESS.get()
    {
        // SAFETY: the descriptor is this child's copy, which nothing uses again now that `FORKED` is set.
        unsafe { libc::close(process.descriptor) };
    }
}

extern "C" fn at_exit() {
    // Once the process is dead its work is dropped, so what has run until now must be counted first.
    if let Ok(process) = Process::get()
        && let Ok(mut driver) = process.driver.try_lock()
    {
        driver.client.poll();
    }
    EXITING.store(true, SeqCst);
}

pub fn init(flags: u32) -> Result {
    valid(flags == 0)?;
    ensure(!FORKED.load(Relaxed), Status::NOT_INITIALIZED)?;
    PROCESS.get_or_init(Process::start).as_ref().map_err(|status| *status)?;
    Process::get()?.requested_failure("cuInit")
}

pub fn version(out: Out<i32>) -> Result {
    out.set(CUDA_VERSION)
}

/// A thread's number. Unlike the system's, it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadId(u64);

impl ThreadId {
    pub fn current() -> ThreadId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        thread_local!(static ID: Cell<u64> = const { Cell::new(0) });
        if ID.get() == 0 {
            ID.set(NEXT.fetch_add(1, Relaxed));
        }
        ThreadId(ID.get())
    }
}
