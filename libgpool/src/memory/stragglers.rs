//! The pages that a process has left, for as long as one of its job's processes has not followed.
//!
//! Each daemon has pages of its own. A process that was stopped while its siblings moved may go on when
//! there is no daemon to move to. So those who have moved keep their figures up to date on the old page,
//! and count there whoever is not on their own.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use crate::lock;
use crate::session::Seat;

#[derive(Default)]
pub struct Stragglers(Mutex<Vec<&'static Seat>>);

impl Stragglers {
    /// Call it when the process's figures are on the new page.
    pub fn leave(&self, old: &'static Seat, new: &Seat) {
        let mut left = lock(&self.0);
        if old.page_id().is_some_and(|id| Some(id) != new.page_id()) {
            old.hang_up();
            left.push(old);
        } else {
            // It may be the same page, and closing any descriptor of a file drops all of its locks.
            old.close();
            new.show_alive();
        }
        left.iter().for_each(|old| old.holding.moved_to.store(new.page_id().unwrap_or(0), SeqCst));
    }

    /// Call it after each change to the process's figures, and before the job's are summed.
    pub fn inform(&self, current: &Seat) {
        for old in lock(&self.0).iter() {
            old.holding.allocated.store(current.holding.allocated.load(SeqCst), SeqCst);
            old.holding.overhead.store(current.holding.overhead.load(SeqCst), SeqCst);
        }
    }

    /// What they hold. One process can be on several of the pages, so these are not added up.
    pub fn held(&self, current: &Seat) -> u64 {
        let on_page = |old: &&Seat| elsewhere(old, current).fold(0, u64::saturating_add);
        lock(&self.0).iter().map(on_page).max().unwrap_or(0)
    }

    /// Closes the pages that everyone has left for the same one.
    pub fn tidy(&self, current: &Seat) {
        let mut left = lock(&self.0);
        left.extract_if(.., |old| elsewhere(old, current).next().is_none()).for_each(Seat::close);
    }

    /// Safe to call between `fork` and `exec`.
    pub fn close(&self) {
        self.0.try_lock().iter().flat_map(|left| left.iter()).for_each(|old| old.close());
    }
}

/// The holdings on an old page of the live processes that are not on the current one.
fn elsewhere(old: &Seat, current: &Seat) -> impl Iterator<Item = u64> {
    let holdings = old.page.memory.in_use().filter(|(number, holding)| {
        *number != old.number
            && Some(holding.moved_to.load(SeqCst)) != current.page_id()
            && old.is_alive(*number) == Some(true)
    });
    holdings.map(|(_, holding)| holding.total())
}
