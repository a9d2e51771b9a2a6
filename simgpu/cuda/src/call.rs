//! One call into the driver: its lock, its cost, its waits and its result.

use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use simgpu::{CountedCall, Ticket, now_ns};

use crate::costs::STATE_QUERY_NS;
use crate::driver::Driver;
use crate::host;
use crate::process::Process;
use crate::status::{Result, Status, ensure};

/// The longest sleep. A prediction can be too late if a neighbour dies, so it is made again this often.
const HORIZON_NS: u64 = 10_000_000;

pub struct Call {
    process: &'static Process,
    /// `None` only inside [`Call::nap_until`] and [`Call::unlocked`].
    driver: Option<MutexGuard<'static, Driver>>,
    /// The null stream means the thread's own default stream, not the legacy one.
    pub per_thread: bool,
    busy_until_ns: u64,
}

/// Runs a handler that needs no initialised driver.
pub fn bare(handler: impl FnOnce() -> Result) -> u32 {
    let result = catch_unwind(AssertUnwindSafe(handler)).unwrap_or(Err(Status::UNKNOWN));
    result.map_or_else(|status| status.code, |()| 0)
}

/// Runs the handler of an exported function.
pub fn locked(symbol: &'static str, handler: impl FnOnce(&mut Call) -> Result) -> u32 {
    bare(|| {
        let process = Process::get()?;
        ensure(!host::in_callback(), Status::NOT_PERMITTED)?;
        process.requested_failure(symbol)?;
        let mut call = Call::new(process);
        call.per_thread = is_per_thread(symbol);
        let result = handler(&mut call);
        if result.is_err_and(|status| status.stale) {
            call.fault();
            writeln!(
                std::io::stderr(),
                "simgpu: {symbol} was given a handle that has been destroyed"
            )
            .ok();
        }
        let busy_until_ns = call.busy_until_ns;
        drop(call);
        // This is the processor time that a real driver spends on the call, not a wait.
        while busy_until_ns != 0 && now_ns() < busy_until_ns {
            std::hint::spin_loop();
        }
        result
    })
}

pub fn is_per_thread(symbol: &str) -> bool {
    symbol.ends_with("_ptsz") || symbol.ends_with("_ptds")
}

impl Call {
    pub fn new(process: &'static Process) -> Call {
        Call { process, driver: Some(lock(process)), per_thread: false, busy_until_ns: 0 }
    }

    pub fn process(&self) -> &'static Process {
        self.process
    }

    /// Makes the call last at least this much longer.
    pub fn costs(&mut self, ns: u64) {
        self.busy_until_ns = now_ns() + ns;
    }

    /// Charges and counts a query for a context or for the state of a capture.
    pub fn charge_query(&mut self, query: CountedCall) {
        self.costs(STATE_QUERY_NS);
        self.client.count(query);
    }

    /// Counts a misuse in the record, against the current GPU or else the first.
    pub fn fault(&mut self) {
        let gpu = self.current_gpu().unwrap_or(self.devices[0].gpu);
        self.client.fault(gpu);
    }

    /// Sleeps until all of these have finished. Other threads may destroy anything meanwhile.
    pub fn wait_for(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        for ticket in tickets {
            self.wait_for_any(&[ticket], 0);
        }
    }

    /// Sleeps until one of these has finished, waking no more often than every `least_ns`.
    pub fn wait_for_any(&mut self, tickets: &[Ticket], least_ns: u64) {
        loop {
            self.client.poll();
            if tickets.iter().any(Ticket::is_done) {
                return;
            }
            let now_ns = now_ns();
            self.nap_until(
                self.client.predict(tickets, now_ns + HORIZON_NS).max(now_ns + least_ns),
            );
        }
    }

    /// Sleeps without the lock, and may wake early.
    pub fn nap_until(&mut self, wake_ns: u64) {
        let _slack = NoTimerSlack::new();
        let span = Duration::from_nanos(wake_ns.saturating_sub(now_ns()));
        let driver = self.driver.take().expect("the driver is locked");
        let woken = self.process.released.wait_timeout(driver, span);
        self.driver = Some(woken.unwrap_or_else(PoisonError::into_inner).0);
    }

    pub fn unlocked(&mut self, action: impl FnOnce()) {
        self.driver = None;
        action();
        self.driver = Some(lock(self.process));
    }
}

fn lock(process: &'static Process) -> MutexGuard<'static, Driver> {
    process.driver.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Deref for Call {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver.as_ref().expect("the driver is locked")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Driver {
        self.driver.as_mut().expect("the driver is locked")
    }
}

/// Makes this thread's sleeps exact while it lives. By default they may run 50 µs over.
struct NoTimerSlack(libc::c_int);

impl NoTimerSlack {
    fn new() -> NoTimerSlack {
        // SAFETY: the request takes no arguments and only reads a setting of this thread.
        let previous = NoTimerSlack(unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) });
        previous.replace_with(1);
        previous
    }

    fn replace_with(&self, ns: libc::c_int) {
        if self.0 > 1 {
            // SAFETY: the request takes one integer and only changes a setting of this thread.
            unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, ns as libc::c_ulong) };
        }
    }
}

impl Drop for NoTimerSlack {
    fn drop(&mut self) {
        self.replace_with(self.0);
    }
}
