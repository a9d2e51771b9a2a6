//! The shim's one thread. It notices work ending while the application is busy elsewhere, and rejoins
//! a daemon that has come back. It never launches or records anything.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use gpool_wire::sys::{self, MICROSECOND, MILLISECOND, Nanos};

use crate::memory::pools;
use crate::process::Process;
use crate::session::Waiter;
use crate::{driver, lock};

/// How often it checks on the daemon and on the memory pools.
const CHORES: Nanos = 200 * MILLISECOND;

/// It is not woken to look sooner by less than this.
const SLACK: Nanos = 100 * MICROSECOND;

#[derive(Default)]
pub struct Keeper {
    started: AtomicBool,
    stopped: AtomicBool,
    /// Futex: 1 while it may be calling the driver.
    in_driver: AtomicU32,
    /// When it will next look.
    due: AtomicU64,
    /// Futex: counts the times that `due` was brought forward.
    nudges: AtomicU32,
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

    /// Makes sure that it looks by about this time. It costs a system call only if it must wake it.
    pub fn look_by(&self, time: Nanos) {
        if time.saturating_add(SLACK) < self.due.load(SeqCst) {
            self.due.fetch_min(time, SeqCst);
            self.nudges.fetch_add(1, SeqCst);
            sys::wake(&self.nudges);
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
        let mut chores_at = sys::now() + CHORES;
        loop {
            let chores = sys::now() >= chores_at;
            if chores {
                for gpu in process.gpus() {
                    gpu.rejoin(Waiter::Keeper);
                    gpu.account.stragglers.tidy(gpu.session.seat());
                }
                chores_at = sys::now() + CHORES;
            }
            // From here on, whoever needs an earlier look lowers this.
            self.due.store(chores_at, SeqCst);
            self.in_driver.store(1, SeqCst);
            if !self.stopped.load(SeqCst) {
                driver::relaxed(|| self.look(process, chores));
            }
            self.in_driver.store(0, SeqCst);
            if self.stopped.load(SeqCst) {
                return;
            }
            self.sleep();
        }
    }

    fn look(&self, process: &'static Process, chores: bool) {
        for gpu in process.gpus() {
            let (seat, mut meter) = (gpu.session.seat(), lock(&gpu.meter));
            meter.reap_unattended(seat);
            self.due.fetch_min(meter.next_look(seat), SeqCst);
        }
        if chores {
            pools::refresh(process);
        }
    }

    fn sleep(&self) {
        loop {
            let nudges = self.nudges.load(SeqCst);
            match self.due.load(SeqCst).saturating_sub(sys::now()) {
                0 => return,
                left => sys::wait(&self.nudges, nudges, left),
            }
        }
    }
}

extern "C" fn run(process: *mut c_void) -> *mut c_void {
    // SAFETY: `start` passed a `&'static Process`. The two settings are this thread's own, and the
    // name is a C string.
    let process = unsafe {
        libc::prctl(libc::PR_SET_NAME, c"gpool".as_ptr());
        libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong);
        &*process.cast::<Process>()
    };
    while panic::catch_unwind(AssertUnwindSafe(|| process.keeper.keep(process))).is_err() {
        process.keeper.in_driver.store(0, SeqCst);
        std::thread::sleep(std::time::Duration::from_nanos(CHORES));
    }
    ptr::null_mut()
}
