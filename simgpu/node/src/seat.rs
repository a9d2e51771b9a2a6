//! The right to change a node, and the clearing away of dead processes.
//!
//! A seat is held by a lock on one byte of the file. Nobody waits for such a lock. The kernel drops it
//! when its holder dies, so whoever can take the lock of an occupied seat has found a dead process.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::engine::Engine;
use crate::ids::SeatId;
use crate::layout::SEATS;
use crate::ledger::Ledger;
use crate::{Error, Node, now_ns};

/// How often processes with queued work are checked for life.
const SWEEP_NS: u64 = 10_000_000;
/// How long a hint that nothing has finished is believed. Its author may have died before announcing.
const HINT_NS: u64 = 500_000;

pub(crate) struct Seat {
    pub node: Node,
    pub id: SeatId,
    /// Opened apart from the mapping, which would keep the locks alive in forked children.
    locks: File,
}

impl Seat {
    pub fn take(node: &Node) -> Result<Seat, Error> {
        let locks = node.reopen()?;
        let occupied = |id: &SeatId| node.layout().occupied[id.0 as usize].load(SeqCst) != 0;
        let mut ids = all().filter(|id| !occupied(id)).chain(all());
        let id = ids.find(|id| lock(&locks, *id, libc::F_WRLCK)).ok_or(Error::Crowded)?;
        let seat = Seat { node: node.clone(), id, locks };
        seat.clear(id);
        Ok(seat)
    }

    /// Declares that this seat will have work and memory for others to clear away.
    pub fn occupy(&self) {
        self.node.layout().calls(self.id).reset();
        self.node.layout().occupied[self.id.0 as usize].store(1, SeqCst);
    }

    pub fn descriptor(&self) -> RawFd {
        self.locks.as_raw_fd()
    }

    /// Brings the engine up to the present and returns it.
    pub fn refresh(&self) -> Engine {
        let wanted_ns = now_ns();
        self.sweep_if_due(wanted_ns);
        loop {
            let (mut engine, version) = self.node.load_engine();
            // If another process got there first, its result serves. So a slow reader cannot starve.
            if engine.now_ns >= wanted_ns {
                return engine;
            }
            let arrived = self.node.advance(&mut engine, wanted_ns);
            if self.publish(&mut engine, version) && arrived {
                return engine;
            }
        }
    }

    /// Announces whatever has finished, cheaply if nothing can have.
    pub fn poll(&self) {
        if now_ns() >= self.node.layout().engine.peek() {
            self.refresh();
        }
    }

    /// Changes the engine at the present time. `change` may run several times.
    pub fn change_engine<R>(&self, mut change: impl FnMut(&mut Engine) -> R) -> R {
        self.sweep_if_due(now_ns());
        loop {
            let (mut engine, version) = self.node.load_engine();
            let now_ns = now_ns();
            let result = self.node.advance(&mut engine, now_ns).then(|| change(&mut engine));
            // The change itself may finish operations or start a turn.
            self.node.advance(&mut engine, now_ns);
            if self.publish(&mut engine, version)
                && let Some(result) = result
            {
                return result;
            }
        }
    }

    /// Changes the ledger, unless `change` fails. It may run several times.
    pub fn change_ledger<R, E>(
        &self,
        mut change: impl FnMut(&mut Ledger) -> Result<R, E>,
    ) -> Result<R, E> {
        let shared = &self.node.layout().ledger;
        loop {
            let (mut ledger, version) = shared.load();
            let result = change(&mut ledger)?;
            if shared.publish(self.id, version, &ledger) {
                return Ok(result);
            }
        }
    }

    fn publish(&self, engine: &mut Engine, version: crate::versioned::Version) -> bool {
        let layout = self.node.layout();
        engine.quiet_until_ns = engine.quiet_until_ns.min(engine.now_ns + HINT_NS);
        let published = layout.engine.publish(self.id, version, engine);
        if published {
            engine.finished.iter().for_each(|done| layout.announce(done));
        }
        published
    }

    /// Clears away every dead process.
    pub fn sweep(&self) {
        all().for_each(|id| self.clear_if_dead(id));
    }

    fn sweep_if_due(&self, now_ns: u64) {
        let next = &self.node.layout().next_sweep_ns;
        if now_ns >= next.load(Relaxed) {
            next.store(now_ns + SWEEP_NS, Relaxed);
            self.node.load_engine().0.busy_seats().for_each(|id| self.clear_if_dead(id));
        }
    }

    fn clear_if_dead(&self, id: SeatId) {
        let occupied = self.node.layout().occupied[id.0 as usize].load(SeqCst) != 0;
        if occupied && id != self.id && lock(&self.locks, id, libc::F_WRLCK) {
            self.clear(id);
            lock(&self.locks, id, libc::F_UNLCK);
        }
    }

    /// Drops the work and memory of a seat whose lock the caller holds. Each step can be repeated.
    pub fn clear(&self, id: SeatId) {
        let layout = self.node.layout();
        let occupied = &layout.occupied[id.0 as usize];
        if occupied.load(SeqCst) == 0 {
            return;
        }
        // The time of a death is unknown, so the work is dropped before the engine moves any further.
        let engine = loop {
            let (mut engine, version) = self.node.load_engine();
            engine.evict(id);
            engine.quiet_until_ns = 0;
            if self.publish(&mut engine, version) {
                break engine;
            }
        };
        let Ok(()) = self.change_ledger(|ledger| {
            for account in ledger.accounts.iter_mut().filter(|account| account.seat == Some(id)) {
                account.calls = layout.calls(id).read();
            }
            ledger.close(id, |seat, gpu| engine.totals(seat, gpu, layout));
            Ok::<_, std::convert::Infallible>(())
        });
        occupied.store(0, SeqCst);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // Closing would not be enough if another thread has forked in the meantime.
        lock(&self.locks, self.id, libc::F_UNLCK);
    }
}

fn all() -> impl Iterator<Item = SeatId> {
    (0..SEATS as u32).map(SeatId)
}

/// Takes or drops a seat's lock without waiting.
fn lock(file: &File, seat: SeatId, kind: libc::c_int) -> bool {
    let range = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: seat.0.into(),
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the call only reads `range`, which is the struct that this command takes.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) == 0 }
}
