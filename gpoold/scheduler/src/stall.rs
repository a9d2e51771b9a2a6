//! Work that may be waiting for a launch that its job has yet to make, as a collective kernel spins
//! until its peer's starts. Holding that launch would waste one GPU, or hang the job.

use gpool_wire::time::TURN;

use crate::{MILLISECOND, Nanos, SECOND};

const STUCK: Nanos = 100 * MILLISECOND;

/// A job whose work is only late may go on until its debt would take this long to repay.
pub(crate) const OVERDRAFT: Nanos = 150 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stall {
    #[default]
    None,
    /// A few turns overdue. The job's idle processes may launch, within the overdraft.
    Late,
    /// Long overdue. Only a pause holds the job, and it carries the debt.
    Stuck,
}

impl Stall {
    /// With `busy` processes taking turns, work takes that many times as long as expected.
    ///
    /// Work that only takes far longer than expected looks the same, and would be let off again and again.
    /// So it must also be overdue by as long as the job's earlier `debt` would take to repay.
    pub(crate) fn of(waited: Nanos, expected: Nanos, busy: u64, debt: Nanos) -> Self {
        let ample = expected.saturating_mul(2 * busy + 2);
        match waited {
            _ if waited > ample.max(STUCK).saturating_add(debt.min(SECOND)) => Self::Stuck,
            _ if waited > ample.max((busy + 1) * TURN) => Self::Late,
            _ => Self::None,
        }
    }
}
