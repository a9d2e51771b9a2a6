//! Who holds what memory, and who has been here. Pure, like the engine.

use crate::engine::Totals;
use crate::ids::{BlockId, GpuId, SeatId};
use crate::words::words;
use crate::{Birth, CallCounts, Config};

// These keep the ledger within a shared buffer.
const MAX_ACCOUNTS: usize = 2048;
const MAX_EXITED: usize = 512;
const MAX_HOLDS: usize = 1500;

/// The GPU, or the ledger itself, has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// How memory lives on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// It must fit.
    Fixed,
    /// It fills what is free, and makes way for fixed memory.
    Managed,
}

/// One process on one GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Account {
    /// `None` once the process has gone.
    pub seat: Option<SeatId>,
    pub pid: u32,
    pub birth: Birth,
    pub gpu: GpuId,
    pub contexts: u32,
    pub fixed_bytes: u64,
    pub managed_bytes: u64,
    pub peak_bytes: u64,
    pub faults: u64,
    /// Set when the process has gone. Until then its seat has the counts.
    pub calls: CallCounts,
    /// While the process lives, its seat's totals before it came. Afterwards, its own.
    totals: Totals,
}
words!(Account {
    seat,
    pid,
    birth,
    gpu,
    contexts,
    fixed_bytes,
    managed_bytes,
    peak_bytes,
    faults,
    calls,
    totals
});

impl Account {
    /// What the process has run, given its seat's totals.
    pub fn own_totals(&self, of_seat: impl FnOnce(SeatId, GpuId) -> Totals) -> Totals {
        let Some(seat) = self.seat else { return self.totals };
        let now = of_seat(seat, self.gpu);
        Totals {
            run_ns: now.run_ns.saturating_sub(self.totals.run_ns),
            kernels: now.kernels.saturating_sub(self.totals.kernels),
        }
    }

    fn add(&mut self, residence: Residence, bytes: u64) {
        *self.bytes(residence) += bytes;
        self.peak_bytes = self.peak_bytes.max(self.fixed_bytes + self.managed_bytes);
    }

    fn bytes(&mut self, residence: Residence) -> &mut u64 {
        match residence {
            Residence::Fixed => &mut self.fixed_bytes,
            Residence::Managed => &mut self.managed_bytes,
        }
    }
}

/// A process's reference to shared memory. A block is charged to its oldest holder.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Hold {
    block: BlockId,
    seat: SeatId,
    gpu: GpuId,
    bytes: u64,
}
words!(Hold { block, seat, gpu, bytes });

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ledger {
    pub accounts: Vec<Account>,
    holds: Vec<Hold>,
    last_block: BlockId,
}
words!(Ledger { accounts, holds, last_block });

impl Ledger {
    /// Makes sure that a process has an account. Every other change needs one.
    pub fn open(
        &mut self,
        seat: SeatId,
        gpu: GpuId,
        pid: u32,
        totals: Totals,
    ) -> Result<(), OutOfMemory> {
        if !self.accounts.iter().any(|account| account.seat == Some(seat) && account.gpu == gpu) {
            if self.accounts.len() == MAX_ACCOUNTS {
                return Err(OutOfMemory);
            }
            self.accounts.push(Account {
                seat: Some(seat),
                pid,
                gpu,
                totals,
                ..Account::default()
            });
        }
        Ok(())
    }

    pub fn account(&mut self, seat: SeatId, gpu: GpuId) -> &mut Account {
        let found = self
            .accounts
            .iter_mut()
            .find(|account| account.seat == Some(seat) && account.gpu == gpu);
        found.expect("the account was opened first")
    }

    fn sum(&self, gpu: GpuId, config: &Config, bytes: impl Fn(&Account) -> u64) -> u64 {
        self.accounts
            .iter()
            .filter(|account| config.share_memory(account.gpu, gpu))
            .map(bytes)
            .fold(0, u64::saturating_add)
    }

    /// Memory in use, without the driver's reserve.
    pub fn used_bytes(&self, gpu: GpuId, config: &Config) -> u64 {
        self.sum(gpu, config, |account| account.fixed_bytes + account.managed_bytes)
            .min(config.usable_bytes(gpu))
    }

    pub fn allocate(
        &mut self,
        seat: SeatId,
        gpu: GpuId,
        residence: Residence,
        bytes: u64,
        config: &Config,
    ) -> Result<(), OutOfMemory> {
        let free_bytes =
            config.usable_bytes(gpu) - self.sum(gpu, config, |account| account.fixed_bytes);
        if residence == Residence::Fixed && bytes > free_bytes {
            return Err(OutOfMemory);
        }
        self.account(seat, gpu).add(residence, bytes);
        Ok(())
    }

    pub fn free(&mut self, seat: SeatId, gpu: GpuId, residence: Residence, bytes: u64) {
        let held = self.account(seat, gpu).bytes(residence);
        *held = held.saturating_sub(bytes);
    }

    /// Turns fixed memory that a process has allocated into a block that it holds.
    pub fn share(&mut self, seat: SeatId, gpu: GpuId, bytes: u64) -> Result<BlockId, OutOfMemory> {
        self.last_block.0 += 1;
        self.add_hold(Hold { block: self.last_block, seat, gpu, bytes })?;
        Ok(self.last_block)
    }

    /// Adds a reference to a block. One that nobody holds any longer is allocated again.
    pub fn hold(
        &mut self,
        seat: SeatId,
        gpu: GpuId,
        block: BlockId,
        bytes: u64,
        config: &Config,
    ) -> Result<(), OutOfMemory> {
        if !self.is_held(block) {
            self.allocate(seat, gpu, Residence::Fixed, bytes, config)?;
        }
        self.add_hold(Hold { block, seat, gpu, bytes })
    }

    pub fn is_held(&self, block: BlockId) -> bool {
        self.holds.iter().any(|hold| hold.block == block)
    }

    fn add_hold(&mut self, hold: Hold) -> Result<(), OutOfMemory> {
        (self.holds.len() < MAX_HOLDS).then(|| self.holds.push(hold)).ok_or(OutOfMemory)
    }

    /// Drops a reference to a block. The last one frees it.
    pub fn release(&mut self, seat: SeatId, block: BlockId) {
        let oldest = |holds: &[Hold]| holds.iter().find(|hold| hold.block == block).copied();
        let Some(index) =
            self.holds.iter().rposition(|hold| hold.block == block && hold.seat == seat)
        else {
            return;
        };
        let payer = oldest(&self.holds).unwrap_or(self.holds[index]);
        self.holds.remove(index);
        self.free(payer.seat, payer.gpu, Residence::Fixed, payer.bytes);
        if let Some(heir) = oldest(&self.holds) {
            self.account(heir.seat, heir.gpu).add(Residence::Fixed, heir.bytes);
        }
    }

    /// Frees everything that a process held, and keeps its accounts as history.
    pub fn close(&mut self, seat: SeatId, of_seat: impl Fn(SeatId, GpuId) -> Totals) {
        while let Some(hold) = self.holds.iter().find(|hold| hold.seat == seat) {
            self.release(seat, hold.block);
        }
        // History goes to the back, so that what is dropped below is what exited longest ago.
        let closed: Vec<_> =
            self.accounts.extract_if(.., |account| account.seat == Some(seat)).collect();
        self.accounts.extend(closed.into_iter().map(|account| Account {
            seat: None,
            contexts: 0,
            fixed_bytes: 0,
            managed_bytes: 0,
            totals: account.own_totals(&of_seat),
            ..account
        }));
        let exited = self.accounts.iter().filter(|account| account.seat.is_none()).count();
        let history = self.accounts.extract_if(.., |account| account.seat.is_none());
        history.take(exited.saturating_sub(MAX_EXITED)).for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::words::Words;

    const GPU: GpuId = GpuId(0);
    const GIB: u64 = 1 << 30;

    fn opened(seats: u32) -> Ledger {
        let mut ledger = Ledger::default();
        (0..seats)
            .for_each(|seat| ledger.open(SeatId(seat), GPU, seat, Totals::default()).unwrap());
        ledger
    }

    #[test]
    fn fixed_memory_must_fit_and_managed_memory_makes_way() {
        let (mut ledger, config) = (opened(2), Config::default());
        let mut allocate =
            |seat, residence, bytes| ledger.allocate(SeatId(seat), GPU, residence, bytes, &config);
        assert_eq!(allocate(0, Residence::Managed, 100 * GIB), Ok(()));
        assert_eq!(allocate(1, Residence::Fixed, config.usable_bytes(GPU)), Ok(()));
        assert_eq!(allocate(0, Residence::Fixed, 1), Err(OutOfMemory));
        assert_eq!(ledger.used_bytes(GPU, &config), config.usable_bytes(GPU));
    }

    #[test]
    fn a_block_is_charged_once_and_outlives_its_maker() {
        let (mut ledger, config) = (opened(2), Config::default());
        ledger.allocate(SeatId(0), GPU, Residence::Fixed, GIB, &config).unwrap();
        let block = ledger.share(SeatId(0), GPU, GIB).unwrap();
        ledger.hold(SeatId(1), GPU, block, GIB, &config).unwrap();
        assert_eq!(
            (ledger.used_bytes(GPU, &config), ledger.account(SeatId(1), GPU).fixed_bytes),
            (GIB, 0)
        );
        ledger.close(SeatId(0), |_, _| Totals::default());
        assert_eq!(
            (ledger.used_bytes(GPU, &config), ledger.account(SeatId(1), GPU).fixed_bytes),
            (GIB, GIB)
        );
        ledger.release(SeatId(1), block);
        assert_eq!(ledger.used_bytes(GPU, &config), 0);
    }

    #[test]
    fn history_keeps_the_latest_to_exit() {
        let seats = MAX_EXITED as u32 + 2;
        let mut ledger = opened(seats);
        (0..seats).rev().for_each(|seat| ledger.close(SeatId(seat), |_, _| Totals::default()));
        let pids = ledger.accounts.iter().map(|account| account.pid);
        assert!(pids.eq((0..MAX_EXITED as u32).rev()));
    }

    #[test]
    fn the_fullest_ledger_fits_in_a_shared_buffer() {
        let mut ledger = opened(MAX_ACCOUNTS as u32);
        while ledger.share(SeatId(0), GPU, 1).is_ok() {}
        assert_eq!(ledger.open(SeatId(u32::MAX), GPU, 0, Totals::default()), Err(OutOfMemory));
        let mut words = Vec::new();
        ledger.put(&mut words);
        assert!(words.len() <= crate::versioned::CAPACITY);
    }
}
