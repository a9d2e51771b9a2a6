//! The host's part in a stream: host functions, waits for and writes of values in memory, and what a
//! spinning kernel does to memory.
//!
//! Each holds its stream in the engine, until a thread of the driver has done it and lets the stream go.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use simgpu::{StreamId, Ticket, Work, now_ns};

use crate::call::Call;
use crate::costs::{KERNEL_NS, LAUNCH_NS};
use crate::handle::StreamHandle;
use crate::memory::Word;
use crate::process::Process;
use crate::status::{Result, Status, valid};
use crate::stream::{Command, Target};

const POLL_NS: u64 = 100_000;
/// The bits of a wait's flags that choose its comparison.
const COMPARISON: u32 = 3;

type HostFunction = unsafe extern "C" fn(usize);
type StreamCallback = unsafe extern "C" fn(StreamHandle, u32, usize);

#[derive(Clone, Copy)]
pub enum Action {
    Function { function: HostFunction, data: usize },
    Callback { function: StreamCallback, stream: StreamHandle, data: usize },
    Wait { word: Word, value: u64, comparison: u32 },
    Write { word: Word, value: u64 },
    Rendezvous { signal: Word, value: u64, awaited: Word, target: u64 },
}

impl Action {
    /// What must end before it is done, and what holds its stream meanwhile.
    fn work(self) -> (Work, Work) {
        match self {
            // A kernel does nothing until its context has had a turn.
            Action::Rendezvous { .. } => (Work::Compute { ns: KERNEL_NS, kernels: 0 }, Work::Spin),
            _ => (Work::Mark, Work::Hold),
        }
    }
}

/// A stream's actions, each with the mark that comes just before its hold. The first is being served, so
/// there is a thread exactly while this is not empty. It is shared because it can outlive its stream.
#[derive(Clone, Default)]
pub struct HostQueue(Arc<Mutex<VecDeque<(Ticket, Action)>>>);

impl HostQueue {
    fn with<R>(&self, change: impl FnOnce(&mut VecDeque<(Ticket, Action)>) -> R) -> R {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

/// Host functions may not call CUDA.
pub fn in_callback() -> bool {
    IN_CALLBACK.get()
}

impl Call {
    pub fn enqueue_on_host(&mut self, target: Target, action: Action) -> Result {
        let queue = self.streams.get(target.stream)?.host.clone();
        let (mark, hold) = action.work();
        // The mark and the hold must be neighbours, which fails only if the queue was full between them.
        let (reached, hold) = loop {
            let reached = self.enqueue(target, mark)?;
            if let Some(hold) = self.client.submit(target.queue, hold) {
                break (reached, hold);
            }
            self.wait_for([reached]);
        };
        queue.with(|actions| actions.push_back((reached, action)));
        if queue.with(|actions| actions.len()) == 1 {
            let process = self.process();
            spawn_without_signals(move || serve(process, hold.queue.stream, &queue))?;
        }
        Ok(())
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Function { function, data } => {
                // SAFETY: the application gave this function to be called so, with this argument.
                self.unlocked(|| unsafe { function(data) });
            }
            Action::Callback { function, stream, data } => {
                // SAFETY: the application gave this callback to be called so, with this argument.
                self.unlocked(|| unsafe { function(stream, 0, data) });
            }
            Action::Wait { word, value, comparison } => {
                self.watch(word, |found| satisfies(word, found, value, comparison));
            }
            Action::Write { word, value } => drop(word.write(self, value)),
            Action::Rendezvous { signal, value, awaited, target } => {
                signal.write(self, value).ok();
                self.watch(awaited, |found| found >= target);
            }
        }
    }

    /// Sleeps until a word is right, or its memory has been freed.
    fn watch(&mut self, word: Word, is_right: impl Fn(u64) -> bool) {
        while word.read(self).is_ok_and(|found| !is_right(found)) {
            self.nap_until(now_ns() + POLL_NS);
        }
    }
}

fn satisfies(word: Word, found: u64, value: u64, comparison: u32) -> bool {
    let unused_bits = 64 - 8 * word.bytes;
    match comparison {
        0 => (found.wrapping_sub(value) << unused_bits).cast_signed() >= 0,
        1 => found == value,
        2 => found & value != 0,
        _ => !(found | value) << unused_bits != 0,
    }
}

fn serve(process: &'static Process, stream: StreamId, queue: &HostQueue) {
    IN_CALLBACK.set(true);
    let mut call = Call::new(process);
    while let Some((reached, action)) = queue.with(|actions| actions.front().cloned()) {
        call.wait_for([reached]);
        call.perform(action);
        call.client.release(stream);
        process.released.notify_all();
        queue.with(VecDeque::pop_front);
    }
}

/// A thread that took the application's signals would change how it behaves.
fn spawn_without_signals(body: impl FnOnce() + Send + 'static) -> Result {
    // SAFETY: all zeroes is a valid signal set, and the calls touch only these two sets.
    let previous = unsafe {
        let (mut all, mut previous) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        previous
    };
    let thread = std::thread::Builder::new().name("simgpu-host".into()).spawn(body);
    // SAFETY: the call only reads the set that was saved above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
    thread.map(drop).map_err(|_| Status::OPERATING_SYSTEM)
}

fn issue(call: &mut Call, stream: StreamHandle, action: Action) -> Result {
    call.costs(LAUNCH_NS);
    let target = call.target(stream)?;
    call.issue(target, Command::Host(action))
}

/// A function pointer that the application passed.
pub struct Callable<F>(Option<F>);

impl<F> simgpu::abi::Arg for Callable<F> {
    unsafe fn from_raw(raw: usize) -> Self {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: `F` is a function pointer, and the caller says that `raw` is null or such a function.
        Callable((raw != 0).then(|| unsafe { std::mem::transmute_copy(&raw) }))
    }
}

pub fn launch(
    call: &mut Call,
    stream: StreamHandle,
    function: Callable<HostFunction>,
    data: usize,
) -> Result {
    issue(
        call,
        stream,
        Action::Function { function: function.0.ok_or(Status::INVALID_VALUE)?, data },
    )
}

pub fn add_callback(
    call: &mut Call,
    stream: StreamHandle,
    function: Callable<StreamCallback>,
    data: usize,
    flags: u32,
) -> Result {
    valid(flags == 0)?;
    let target = call.target(stream)?;
    call.forbid_capture_of(target)?;
    issue(
        call,
        stream,
        Action::Callback { function: function.0.ok_or(Status::INVALID_VALUE)?, stream, data },
    )
}

pub fn wait_32(
    call: &mut Call,
    stream: StreamHandle,
    address: u64,
    value: u32,
    flags: u32,
) -> Result {
    let word = Word::at(call, address, 4)?;
    issue(call, stream, Action::Wait { word, value: value.into(), comparison: flags & COMPARISON })
}

pub fn wait_64(
    call: &mut Call,
    stream: StreamHandle,
    address: u64,
    value: u64,
    flags: u32,
) -> Result {
    let word = Word::at(call, address, 8)?;
    issue(call, stream, Action::Wait { word, value, comparison: flags & COMPARISON })
}

pub fn write_32(call: &mut Call, stream: StreamHandle, address: u64, value: u32) -> Result {
    let word = Word::at(call, address, 4)?;
    issue(call, stream, Action::Write { word, value: value.into() })
}

pub fn write_64(call: &mut Call, stream: StreamHandle, address: u64, value: u64) -> Result {
    let word = Word::at(call, address, 8)?;
    issue(call, stream, Action::Write { word, value })
}
