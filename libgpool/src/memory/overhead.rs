//! What the driver takes for a process by itself: contexts, modules and its own growth.
//!
//! The daemon reads this from NVML once a second. A job can fill its limit in much less, so the shim
//! watches the card's free memory, and asks for an early reading when a change there could matter.

use std::sync::atomic::Ordering::SeqCst;

use gpool_wire::page::UNBOUNDED;
use gpool_wire::sys::{self, Nanos, SECOND};

use super::account::{Change, Use, wait_while};
use crate::process::Gpu;
use crate::{driver, lock};

/// The card's memory that is in use and is not this process's allocations: the overhead, and whatever
/// the neighbours hold. Only its changes mean anything.
#[derive(Default)]
pub struct Watch {
    /// The least that it has been since the overhead was last measured.
    least: Option<i64>,
    /// When a query last caused a measurement.
    queried_at: Nanos,
}

impl Gpu {
    pub fn reserve_context(&self) -> Option<Change<'_>> {
        self.reserve(self.session.seat().page.memory.context.load(SeqCst), Use::Context)
    }

    pub fn release_context(&self, was_last: bool) {
        let estimate = self.session.seat().page.memory.context.load(SeqCst);
        self.change(Use::Context).adjust(if was_last { u64::MAX } else { estimate }, 0);
        self.await_measurement();
    }

    /// Has the overhead measured now, if it may have grown by enough to decide whether `wanted` more
    /// fits. For a query, which wants nothing, any growth is enough, but only once a second.
    pub fn check_overhead(&self, wanted: Option<u64>) {
        let limit = self.session.seat().page.memory.limit.load(SeqCst);
        let Some(other) = (limit != UNBOUNDED).then(|| self.other_memory()).flatten() else {
            return;
        };
        let mut watch = lock(&self.account.watch);
        let growth = watch.least.map_or(u64::MAX, |least| (other - least).max(0) as u64);
        watch.least = watch.least.map(|least| least.min(other));
        let matters = growth > 0
            && match wanted {
                Some(wanted) => limit
                    .checked_sub(self.held().saturating_add(wanted))
                    .is_some_and(|left| growth > left),
                None => sys::now() > watch.queried_at + SECOND,
            };
        if matters && wanted.is_none() {
            watch.queried_at = sys::now();
        }
        drop(watch);
        if matters {
            self.await_measurement();
        }
    }

    /// Has the daemon replace its figure for the overhead with NVML's now. Only a limit is worth the wait.
    pub fn await_measurement(&self) {
        let seat = self.session.seat();
        let has_context = seat.holding.overhead.load(SeqCst) > 0;
        if seat.page.memory.limit.load(SeqCst) != UNBOUNDED && has_context && seat.is_tended() {
            let other = self.other_memory();
            lock(&self.account.watch).least = other;
            seat.holding.unmeasured.store(1, SeqCst);
            seat.ring();
            wait_while(seat, &seat.holding.unmeasured, |unmeasured| unmeasured != 0);
        }
    }

    /// `None` unless the thread's context is on this GPU.
    fn other_memory(&self) -> Option<i64> {
        driver::current_context()?;
        driver::read(driver::cuCtxGetDevice).filter(|device| *device == self.device)?;
        let mut total = 0;
        let free =
            driver::relaxed(|| driver::read(|free| driver::cuMemGetInfo_v2(free, &mut total)))?;
        let holding = self.session.seat().holding;
        let listed = holding.allocated.load(SeqCst).saturating_sub(holding.unlisted.load(SeqCst));
        Some((total.saturating_sub(free) as i64).saturating_sub(listed as i64))
    }
}
