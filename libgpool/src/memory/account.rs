//! The process's memory on one GPU, and whether more would fit.
//!
//! A process first adds what it wants to its own figure on the page, and then sums the job's. Of two
//! that race, at least one sees the other, so the limit holds with no lock between them.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpool_wire::fence::Fence;
use gpool_wire::page::{CHANGING, UNBOUNDED};
use gpool_wire::size::Bytes;
use gpool_wire::sys::{self, MILLISECOND, Nanos};

use super::overhead::Watch;
use super::pools;
use super::stragglers::Stragglers;
use crate::abi::{OUT_OF_MEMORY, Status};
use crate::process::{self, Gpu};
use crate::session::{Seat, Slice, Waiter, way_to_more};
use crate::{lock, say};

/// The longest wait for the daemon to work out the room on the card, or to measure a context.
const PATIENCE: Nanos = 500 * MILLISECOND;

/// More than any GPU has, and small enough that sums of it cannot overflow.
const ABSURD: u64 = 1 << 50;

static REFUSAL: say::Once = say::Once::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Memory that NVML counts for the process.
    Listed,
    /// Managed memory, which it does not.
    Unlisted,
    Context,
}

#[derive(Default)]
pub struct Account {
    /// The count of changes that are under way. Its lock covers the process's figures on the page.
    changing: Mutex<u32>,
    pub(super) watch: Mutex<Watch>,
    pub stragglers: Stragglers,
}

impl Account {
    /// Copies the figures to a new page, and calls `switch` to start using it.
    pub fn move_to(&self, from: &'static Seat, to: &Seat, switch: impl FnOnce()) {
        let changing = lock(&self.changing);
        let (old, new) = (from.holding, to.holding);
        new.changed_at.store(if *changing > 0 { CHANGING } else { sys::now() }, SeqCst);
        new.unlisted.store(old.unlisted.load(SeqCst), SeqCst);
        new.overhead.store(old.overhead.load(SeqCst), SeqCst);
        new.allocated.store(old.allocated.load(SeqCst), SeqCst);
        switch();
        self.stragglers.leave(from, to);
    }
}

/// A change to the process's memory that is under way. While one lasts, the daemon does not compare
/// the process's figures with NVML's. What it has reserved is given back unless it is kept.
pub struct Change<'a> {
    gpu: &'a Gpu,
    reserved: u64,
    used_for: Use,
}

impl Change<'_> {
    pub fn keep(&mut self) {
        self.reserved = 0;
    }

    /// Charges or refunds memory without asking whether it fits.
    pub fn adjust(&self, from: u64, to: u64) {
        let _figures = lock(&self.gpu.account.changing);
        let holding = self.gpu.session.seat().holding;
        let words = match self.used_for {
            Use::Listed => [Some(&holding.allocated), None],
            Use::Unlisted => [Some(&holding.allocated), Some(&holding.unlisted)],
            Use::Context => [Some(&holding.overhead), None],
        };
        for word in words.into_iter().flatten() {
            let _ = word.fetch_update(SeqCst, SeqCst, |now| {
                Some(now.saturating_add(to).saturating_sub(from))
            });
        }
        self.gpu.account.stragglers.inform(self.gpu.session.seat());
    }
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.adjust(self.reserved, 0);
        let mut changing = lock(&self.gpu.account.changing);
        *changing = changing.saturating_sub(1);
        if *changing == 0 {
            let seat = self.gpu.session.seat();
            seat.holding.changed_at.store(sys::now(), SeqCst);
            // A new context's size is only a guess.
            if self.used_for != Use::Context {
                raise(&seat.page.memory.peak, seat.page.memory.settled());
            }
        }
    }
}

fn raise(mebibytes: &AtomicU32, bytes: u64) {
    mebibytes.fetch_max(bytes.div_ceil(1 << 20).try_into().unwrap_or(u32::MAX), SeqCst);
}

impl Gpu {
    pub fn change(&self, used_for: Use) -> Change<'_> {
        let mut changing = lock(&self.account.changing);
        *changing += 1;
        self.session.seat().holding.changed_at.store(CHANGING, SeqCst);
        Change { gpu: self, reserved: 0, used_for }
    }

    /// Sets memory aside for an allocation that is about to be made, if it fits.
    pub fn reserve(&self, bytes: u64, used_for: Use) -> Option<Change<'_>> {
        // The job's other processes may have moved to a new daemon's page, where the old one's sums
        // would miss them.
        self.rejoin(Waiter::Application);
        self.check_overhead(Some(bytes));
        let refused = match self.try_reserve(bytes, used_for) {
            Ok(change) => return Some(change),
            Err(fence) => fence,
        };
        // As the driver does when a card is full, take back what the process's pools are not using.
        pools::trim_all(process::get(), self);
        // Two processes that race can both be refused. Different pauses let one of them through.
        let tries = if self.others_are_changing() { 4 } else { 1 };
        for _ in 0..tries {
            std::thread::sleep(Duration::from_micros(sys::now() % 200));
            if let Ok(change) = self.try_reserve(bytes, used_for) {
                return Some(change);
            }
        }
        self.explain(refused, bytes, used_for);
        None
    }

    fn try_reserve(&self, bytes: u64, used_for: Use) -> Result<Change<'_>, Fence> {
        let mut change = self.change(used_for);
        change.reserved = bytes.min(ABSURD);
        change.adjust(0, change.reserved);
        self.exceeded().map_or(Ok(change), Err)
    }

    /// Whether the job now holds more than it may. If so the first refusal has been explained, as one
    /// of `bytes`, which the caller must give back.
    pub fn overdrawn_by(&self, bytes: u64) -> bool {
        self.exceeded().inspect(|fence| self.explain(*fence, bytes, Use::Listed)).is_some()
    }

    fn exceeded(&self) -> Option<Fence> {
        let seat = self.session.seat();
        let limit = seat.page.memory.limit.load(SeqCst);
        if self.sum(seat, false) > limit && self.sum(seat, true) > limit {
            return Some(Fence::Limit);
        }
        let room = self.room()?;
        (self.sum(seat, false) > room && self.sum(seat, true) > room)
            .then(|| seat.page.memory.room_fence.load(SeqCst).into())
    }

    /// The most that the job can hold beside the others' reservations and under its ceilings.
    pub fn room(&self) -> Option<u64> {
        let seat = self.session.seat();
        let memory = &seat.page.memory;
        if memory.room.load(SeqCst) != UNBOUNDED && seat.is_tended() {
            let question = memory.asked.fetch_add(1, SeqCst).wrapping_add(1);
            seat.ring();
            wait_while(seat, &memory.answered, |answered| {
                (question.wrapping_sub(answered) as i32) > 0
            });
        }
        Some(memory.room.load(SeqCst)).filter(|room| *room != UNBOUNDED)
    }

    pub fn held(&self) -> u64 {
        self.sum(self.session.seat(), true)
    }

    pub fn slice(&self) -> Option<Slice> {
        let limit = self.session.seat().page.memory.limit.load(SeqCst);
        (limit != UNBOUNDED).then(|| Slice { limit, used: self.held(), pids: None })
    }

    /// Passes on the driver's answer to an allocation, and explains its first refusal.
    pub fn answered(&self, status: Status, bytes: u64) -> Status {
        if status == OUT_OF_MEMORY {
            self.count_refusal(Fence::Card);
            REFUSAL.say(format_args!(
                "the driver refused {} on GPU {}: the card has run out of memory, not the job's \
                 limit. `gpoolctl status` shows what holds it",
                Bytes(bytes),
                self.device
            ));
        }
        status
    }

    fn others_are_changing(&self) -> bool {
        self.session.seat().page.memory.in_use().any(|(_, holding)| {
            holding.changed_at.load(SeqCst).saturating_add(MILLISECOND) > sys::now()
                && (!std::ptr::eq(holding, self.session.seat().holding)
                    || *lock(&self.account.changing) > 0)
        })
    }

    fn count_refusal(&self, fence: Fence) {
        let memory = &self.session.seat().page.memory;
        memory.refused_by.store(fence as u32, SeqCst);
        memory.refusals.fetch_add(1, SeqCst);
    }

    fn explain(&self, fence: Fence, bytes: u64, used_for: Use) {
        let what = if used_for == Use::Context { "a CUDA context of about " } else { "" };
        let memory = &self.session.seat().page.memory;
        raise(&memory.refused, self.held().saturating_add(bytes));
        self.count_refusal(fence);
        if REFUSAL.is_said() {
            return;
        }
        let (bytes, device, held) = (Bytes(bytes), self.device, Bytes(self.held()));
        match fence {
            Fence::Limit => REFUSAL.say(format_args!(
                "refused {what}{bytes} on GPU {device}: the job's memory limit is {}, and it holds \
                 {held}. {}",
                Bytes(memory.limit.load(SeqCst)),
                way_to_more()
            )),
            Fence::UserCeiling | Fence::GroupCeiling => REFUSAL.say(format_args!(
                "refused {what}{bytes} on GPU {device}: its {}'s jobs would pass their memory \
                 ceiling there. `gpoolctl status` shows what they hold",
                if fence == Fence::UserCeiling { "user" } else { "group" }
            )),
            Fence::Others | Fence::Card => REFUSAL.say(format_args!(
                "refused {what}{bytes} on GPU {device}: the card has run out of memory that other \
                 jobs have not reserved. `gpoolctl status` shows them"
            )),
        }
    }

    /// What the job holds. Leaving out processes that have ended costs a system call for each.
    fn sum(&self, seat: &Seat, only_live: bool) -> u64 {
        let memory = &seat.page.memory;
        // Read first: a process that moves is on the new page before it has left the old.
        let absent = self.account.stragglers.held(seat).max(memory.absent.load(SeqCst));
        let totals = memory.in_use().map(|(number, holding)| (number, holding.total()));
        let counted =
            totals.filter(|(number, total)| *total > 0 && !(only_live && seat.has_ended(*number)));
        counted.fold(absent, |sum, (_, total)| sum.saturating_add(total))
    }
}

pub(super) fn wait_while(seat: &Seat, word: &AtomicU32, pending: impl Fn(u32) -> bool) {
    let deadline = sys::now() + PATIENCE;
    loop {
        let value = word.load(SeqCst);
        if !pending(value) || sys::now() > deadline || !seat.is_tended() {
            return;
        }
        sys::wait(word, value, 50 * MILLISECOND);
    }
}
