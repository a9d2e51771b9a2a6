//! The shim's one thread. It notices work ending while the application is busy elsewhere, and rejoins
//! a daemon that has come back. It never launches or records anything.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use gpool_wire::sys::{self, MILLISECOND, Nanos};
use gpool_wire::time::REPORT_PERIOD;

use crate::memory::pools;
use crate::process::Process;
use crate::session::Waiter;
use crate::{driver, lock};

/// How often it checks on the daemon and on the memory pools.
const CHORES: Nanos = 200 * MILLISECOND;

#[derive(Default)]
pub struct Keeper {
    started: AtomicBool,
    stopped: AtomicBool,
    /// Futex: 1 while it may be calling the driver.
    in_driver: AtomicU32,
    /// Futex: 1 while it is sleeping through the reports, because there has been nothing to report.
    resting: AtomicU32,
}

impl Keeper {
    pub fn start(&self, process: &'static Process) {
        if self.started.swap(true, SeqCst) {
            return;
        }
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let mut thread = MaybeUninit::uninit();
        let argument = ptr::from_ref(process).cast_mut().cast();
        // SAFETY: each set is filled before it is read, the thread is used only if it was made, and
        // its argument lives for ever. It inherits a full mask, so it takes none of the job's signals.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            if libc::pthread_create(thread.as_mut_ptr(), ptr::null(), run, argument) == 0 {
                libc::pthread_detach(thread.assume_init());
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        }
    }

    /// There is work to report on. It costs a system call only after a long while with none.
    pub fn wake(&self) {
        if self.resting.load(SeqCst) != 0 && self.resting.swap(0, SeqCst) != 0 {
            sys::wake(&self.resting);
        }
    }

    /// The process is exiting, and the driver is about to be torn down.
    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        let deadline = sys::now() + 200 * MILLISECOND;
        while self.in_driver.load(SeqCst) != 0 && sys::now() < deadline {
            sys::wait(&self.in_driver, 1, MILLISECOND);
        }
    }

    fn keep(&self, process: &'static Process) {
        let (mut chores_at, mut rests_at) = (sys::now() + CHORES, 0);
        loop {
            let now = sys::now();
            let chores = now >= chores_at;
            if chores {
                for gpu in process.gpus() {
                    gpu.rejoin(Waiter::Keeper);
                    gpu.account.stragglers.tidy(gpu.session.seat());
                }
                chores_at = sys::now() + CHORES;
            }
            // Work that comes after this is either seen below, or clears it.
            self.resting.store((now >= rests_at).into(), SeqCst);
            self.in_driver.store(1, SeqCst);
            let period = (!self.stopped.load(SeqCst)).then(|| self.look(process, chores)).flatten();
            self.in_driver.store(0, SeqCst);
            if self.stopped.load(SeqCst) {
                return;
            } else if period.is_some() {
                self.resting.store(0, SeqCst);
                rests_at = now + CHORES;
            }
            sys::wait(&self.resting, 1, chores_at.saturating_sub(now));
            if self.resting.load(SeqCst) == 0 {
                rests_at = rests_at.max(now + 2 * REPORT_PERIOD);
                std::thread::sleep(Duration::from_nanos(period.unwrap_or(REPORT_PERIOD)));
            }
        }
    }

    /// Says how soon to look again, if there was anything to report.
    fn look(&self, process: &'static Process, chores: bool) -> Option<Nanos> {
        let mut soonest = None;
        for gpu in process.gpus() {
            let (seat, mut meter) = (gpu.session.seat(), lock(&gpu.meter));
            let period = (!meter.is_idle()).then(|| meter.period(seat));
            soonest = soonest.into_iter().chain(period).min();
            meter.look(seat);
        }
        if chores {
            driver::relaxed(|| pools::refresh(process));
        }
        soonest
    }
}

extern "C" fn run(process: *mut c_void) -> *mut c_void {
    // SAFETY: `start` passed a `&'static Process`. The name is this thread's own, and a C string.
    let process = unsafe {
        libc::prctl(libc::PR_SET_NAME, c"gpool".as_ptr());
        &*process.cast::<Process>()
    };
    while panic::catch_unwind(AssertUnwindSafe(|| process.keeper.keep(process))).is_err() {
        process.keeper.in_driver.store(0, SeqCst);
        std::thread::sleep(Duration::from_nanos(CHORES));
    }
    ptr::null_mut()
}
